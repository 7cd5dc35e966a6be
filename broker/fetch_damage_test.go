package broker_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/record"
)

const firstSegmentOfT = "/data/t-0/00000000000000000000.log"

// fetchUntilRefused reads partition 0 as a client that checks no CRC does. It returns
// the bytes that it was served, and the error that ended them, or 0 at the log's end.
func (c client) fetchUntilRefused(topic string, maxBytes int32) (served []byte, code int16) {
	c.t.Helper()
	for offset := int64(0); ; {
		request := fetching(topic, offset)
		request.Topics[0].Partitions[0].PartitionMaxBytes = maxBytes
		got := ask[*kmsg.FetchResponse](c, request).Topics[0].Partitions[0]
		if got.ErrorCode != 0 || len(got.RecordBatches) == 0 {
			return served, got.ErrorCode
		}
		served = append(served, got.RecordBatches...)
		batches := batchesIn(c.t, got.RecordBatches)
		offset = batches[len(batches)-1].LastOffset() + 1
	}
}

func TestFetchServesWhatPrecedesADamagedBatchAndThenAnError(t *testing.T) {
	const batches, damaged = 12, 5
	r := startRig(t)
	r.create("t", 1)
	for range batches {
		r.produce("t", batchOf("pay 100", strings.Repeat("x", 2500)))
	}
	sound, _ := r.fetchUntilRefused("t", 1<<20)
	size := len(sound) / batches
	must(t, r.broker.Close())
	stopped := r.disk

	for field, position := range map[string]int{
		"base offset": 7, "length": 11, "leader epoch": 15, "magic": 16, "CRC": 17, "last offset delta": 26,
		"value": record.HeaderSize + 10, "last byte": size - 1,
	} {
		for _, maxBytes := range []int{1, 2*size + size/2, 1 << 20} {
			what := fmt.Sprintf("with a damaged %s and at most %d bytes a fetch", field, maxBytes)
			r.disk = stopped.Clone()
			flip(t, r.disk, firstSegmentOfT, int64(damaged*size+position))
			r.start()
			served, code := r.fetchUntilRefused("t", int32(maxBytes))
			if !bytes.Equal(served, sound[:damaged*size]) {
				t.Fatalf("%s, %d bytes were served, and %d precede the damage", what, len(served), damaged*size)
			}
			wantCode(t, what, code, kerr.KafkaStorageError)
			r.wantLogged("logdump repair '/data/t-0'")
			must(t, r.broker.Close())
		}
	}
}

func TestAnOldBatchThatClaimsFreshOffsetsIsNotServed(t *testing.T) {
	const lastOffsetDelta = 26
	r := startRig(t)
	r.create("t", 1)
	r.produce("t", batchOf("old"))
	r.restart()
	r.produce("t", batchOf("fresh"))
	flip(t, r.disk, firstSegmentOfT, lastOffsetDelta)
	wantCode(t, "fetch", r.fetch("t", 1).ErrorCode, kerr.KafkaStorageError)
}

func TestSoundBatchesAreServedThoughTheEpochCheckpointIsWrong(t *testing.T) {
	r := startRig(t)
	r.create("t", 1)
	r.produce("t", batchOf("one"))
	r.restart()
	r.produce("t", batchOf("two"))
	must(t, r.broker.Close())
	checkpoint, err := r.disk.Create("/data/t-0/leader-epoch-checkpoint")
	must(t, err)
	_, err = checkpoint.WriteAt([]byte("0\n1\n0 0\n"), 0)
	must(t, errors.Join(err, checkpoint.Close()))
	r.start()
	same(t, "values", strings.Join(r.values("t"), " "), "0=one 1=two")
}
