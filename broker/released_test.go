package broker_test

import (
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/broker"
)

// testdata/v1 was written by the first release, and must never change.
func TestADataDirectoryOfVersion1Opens(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	const century = "3155760000000" // so that nothing in it expires
	b, err := broker.Start(broker.Config{DataDir: dir, Listen: "127.0.0.1:0", Settings: map[string]string{
		"offsets.retention.minutes": century, "transactional.id.expiration.ms": century,
	}})
	must(t, err)
	defer b.Close()
	r := &rig{client: dial(t, b.Addr())}

	same(t, "partitions", len(r.metadata("t")[0].Partitions), 2)
	wantCode(t, "a deleted topic", r.metadata("gone")[0].ErrorCode, kerr.UnknownTopicOrPartition)
	same(t, "committed records", r.committedValues(0), "plain idempotent committed")
	same(t, "the offset", r.committedOffset("g", true).Offset, 2)
	same(t, "a retry", r.produce("t", sequenced(900, 0, 0, "idempotent")), 1)
	x := r.transactor("x", true, 1e9)
	same(t, "the transactional producer", []int64{x.id, int64(x.epoch)}, []int64{0, 3})
	same(t, "whether a new producer id is beyond Kafka's", r.newProducerID() >= beyondKafka, true)
	wantCode(t, "the default that was changed", r.tryProduce("t", 1, batchOf(string(make([]byte, 5000)))).ErrorCode, kerr.MessageTooLarge)
}
