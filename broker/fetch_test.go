package broker_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/record"
)

func TestAFetchWaitsForItsBytesAndWakesOnAnAppend(t *testing.T) {
	r := startRigWithTopic(t)
	consumer, request := dial(t, r.broker.Addr()), fetching("t", 0)
	request.MaxWaitMillis = 20
	began := time.Now()
	if got := ask[*kmsg.FetchResponse](consumer, request).Topics[0].Partitions[0]; got.RecordBatches == nil || time.Since(began) < 20*time.Millisecond {
		t.Fatalf("%+v after %v", got, time.Since(began))
	}

	request.MaxWaitMillis, request.MinBytes = math.MaxInt32, 1000
	consumer.Send(request)
	r.produce("t", batchOf("small"))
	r.produce("t", batchOf(strings.Repeat("x", 1000)))
	got := wiretest.Receive[*kmsg.FetchResponse](consumer.Client, request).Topics[0].Partitions[0]
	same(t, "batches", len(batchesIn(t, got.RecordBatches)), 2)

	request.Topics[0].Partitions[0].FetchOffset = 2
	consumer.Send(request)
	r.deleteTopic("t")
	got = wiretest.Receive[*kmsg.FetchResponse](consumer.Client, request).Topics[0].Partitions[0]
	if got.ErrorCode == 0 || got.RecordBatches == nil || got.HighWatermark != -1 {
		t.Errorf("%+v", got)
	}
}

func TestOnlyTheFirstBatchMayPassTheLimits(t *testing.T) {
	r := startRig(t)
	r.create("t", 3)
	large := batchOf(strings.Repeat("x", 900<<10))
	for _, partition := range []int32{1, 1, 2} {
		r.tryProduce("t", partition, large)
	}
	request := fetching("t", 0, 0, 0)
	request.MaxBytes = 1 << 10
	var sizes []int
	for _, p := range ask[*kmsg.FetchResponse](r.client, request).Topics[0].Partitions {
		sizes = append(sizes, len(p.RecordBatches))
	}
	same(t, "bytes", sizes, []int{0, len(large), 0})
}

func TestASessionTellsOnlyNewsAndTakesTurns(t *testing.T) {
	r := startRig(t, "max.incremental.fetch.session.cache.slots=1")
	r.create("t", 3)
	for _, partition := range []int32{0, 0, 0, 1, 2} {
		r.tryProduce("t", partition, batchOf("v"))
	}
	request := fetching("t", 0, 0, 0)
	request.MaxBytes, request.SessionEpoch = 1, 0
	response := ask[*kmsg.FetchResponse](r.client, request)
	same(t, "partitions in a full response", len(response.Topics[0].Partitions), 3)
	same(t, "the session of a second client", ask[*kmsg.FetchResponse](r.client, request).SessionID, 0)

	request.SessionID = response.SessionID
	next := func() *kmsg.FetchResponse {
		request.SessionEpoch++
		return ask[*kmsg.FetchResponse](r.client, request)
	}
	offsets, served := make([]int64, 3), []int32{0}
	for range 4 {
		moved := served[len(served)-1]
		offsets[moved]++
		request.Topics[0].Partitions = fetching("t", offsets...).Topics[0].Partitions[moved : moved+1]
		told := next().Topics[0].Partitions
		same(t, "partitions told of", len(told), 1)
		served = append(served, told[0].Partition)
	}
	same(t, "turns", served, []int32{0, 1, 2, 0, 0})

	request.Topics, request.ForgottenTopics = nil, []kmsg.FetchRequestForgottenTopic{{Topic: "t", Partitions: []int32{0}}}
	same(t, "topics told of", len(next().Topics), 0)
	request.SessionEpoch++
	wantCode(t, "a skipped epoch", next().ErrorCode, kerr.InvalidFetchSessionEpoch)
	request.SessionEpoch = -2
	next()
	request.SessionEpoch = 6
	wantCode(t, "a closed session", next().ErrorCode, kerr.FetchSessionIDNotFound)
}

func TestOffsetsByTime(t *testing.T) {
	r := startRigWithTopic(t, "log.retention.ms=-1", "log.retention.check.interval.ms=10")
	check := func(want map[int64][2]int64) {
		t.Helper()
		for millis, want := range want {
			got := r.list("t", millis)
			same(t, "code, offset and time", []int64{int64(got.ErrorCode), got.Offset, got.Timestamp}, []int64{0, want[0], want[1]})
		}
	}
	check(map[int64][2]int64{-1: {0, -1}, -2: {0, -1}, -3: {-1, -1}, 0: {-1, -1}})
	for _, millis := range []int64{200, 900, 100, 900, 500} {
		r.produce("t", encode(record.Options{}, record.Record{Timestamp: time.UnixMilli(millis)}))
	}
	check(map[int64][2]int64{-1: {5, -1}, -2: {0, -1}, -3: {1, 900}, -4: {0, -1}, -5: {-1, -1}, 0: {0, 200}, 201: {1, 900}, 901: {-1, -1}})
	same(t, "the new start", r.deleteBefore("t", 4).LowWatermark, 4)
	check(map[int64][2]int64{-2: {4, -1}, -3: {4, 500}, 0: {4, 500}})
	wantCode(t, "below the start", r.fetch("t", 3).ErrorCode, kerr.OffsetOutOfRange)
	wantCode(t, "above the end", r.fetch("t", 6).ErrorCode, kerr.OffsetOutOfRange)
	wantCode(t, "deleting past the end", r.deleteBefore("t", 6).ErrorCode, kerr.OffsetOutOfRange)

	r.set("", "log.retention.ms=1000")
	eventually(t, "all has expired", func() bool { return r.offset("t", -2) == 5 })
	check(map[int64][2]int64{-1: {5, -1}, 0: {-1, -1}})
}

func TestLeaderEpochsShowWhatAPowerCutTook(t *testing.T) {
	r := startRig(t)
	r.create("t", 1, "no.sync=true")
	r.produce("t", batchOf("kept", "kept"))
	r.restart()
	r.produce("t", batchOf("lost", "lost"))
	r.cutPower()
	r.produce("t", batchOf("new", "new", "new"))
	same(t, "the leader epoch", r.metadata("t")[0].Partitions[0].LeaderEpoch, 4)

	for epoch, want := range map[int32][2]int64{0: {0, 2}, 2: {0, 2}, 4: {4, 5}, 5: {-1, -1}} {
		got := ask[*kmsg.OffsetForLeaderEpochResponse](r.client, &kmsg.OffsetForLeaderEpochRequest{Version: 4, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: 4, LeaderEpoch: epoch}}},
		}}).Topics[0].Partitions[0]
		same(t, "epoch and end", [2]int64{int64(got.LeaderEpoch), got.EndOffset}, want)
	}
	request := fetching("t", 4)
	p := &request.Topics[0].Partitions[0]
	p.LastFetchedEpoch = 2
	same(t, "where it diverges", ask[*kmsg.FetchResponse](r.client, request).Topics[0].Partitions[0].DivergingEpoch.EndOffset, 2)
	for epoch, want := range map[int32]*kerr.Error{2: kerr.FencedLeaderEpoch, 5: kerr.UnknownLeaderEpoch} {
		p.CurrentLeaderEpoch = epoch
		wantCode(t, "another epoch", ask[*kmsg.FetchResponse](r.client, request).Topics[0].Partitions[0].ErrorCode, want)
	}
}

func TestSettingsActWhileTheTopicIsServed(t *testing.T) {
	r := startRigWithTopic(t, "log.cleaner.backoff.ms=10", "log.retention.check.interval.ms=10")
	keyed := func(key, value string) record.Batch {
		return encode(record.Options{}, record.Record{Key: []byte(key), Value: []byte(value)})
	}
	r.produce("t", keyed("a", "old"))
	r.produce("t", keyed("b", "only"))
	r.produce("t", keyed("a", "new"))
	r.produce("t", encode(record.Options{}, record.Record{Key: []byte("c")}))
	r.set("t", "cleanup.policy=compact", "max.compaction.lag.ms=1", "delete.retention.ms=0")
	eventually(t, "it is compacted", func() bool { return strings.Join(r.values("t"), " ") == "1=only 2=new" })
	if last := batchesIn(t, r.fetch("t", 3).RecordBatches); len(last) != 1 || last[0].LastOffset() != 3 {
		t.Errorf("a consumer in the gap at the end gets %d batches", len(last))
	}
	wantCode(t, "deleting records", r.deleteBefore("t", 2).ErrorCode, kerr.PolicyViolation)

	r.set("t", "cleanup.policy=delete", "segment.bytes=1048576", "retention.bytes=1048576")
	large := batchOf(strings.Repeat("x", 600<<10))
	for range 5 {
		r.produce("t", large)
	}
	eventually(t, "two segments are left", func() bool { return r.offset("t", -2) == 7 })
	r.set("t", "max.message.bytes=1000")
	wantCode(t, "a large batch", r.tryProduce("t", 0, large).ErrorCode, kerr.MessageTooLarge)
}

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
	r := startRigWithTopic(t)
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
			r.log.want(t, "logdump repair '/data/t-0'")
			must(t, r.broker.Close())
		}
	}
}

func TestAnOldBatchThatClaimsFreshOffsetsIsNotServed(t *testing.T) {
	const lastOffsetDelta = 26
	r := startRigWithTopic(t)
	r.produce("t", batchOf("old"))
	r.restart()
	r.produce("t", batchOf("fresh"))
	flip(t, r.disk, firstSegmentOfT, lastOffsetDelta)
	wantCode(t, "fetch", r.fetch("t", 1).ErrorCode, kerr.KafkaStorageError)
}

func TestSoundBatchesAreServedThoughTheEpochCheckpointIsWrong(t *testing.T) {
	r := startRigWithTopic(t)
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
