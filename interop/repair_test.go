package interop_test

import (
	"bytes"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// A mishap damages some batches, which lie end to end in the bytes it is given.
type mishap struct {
	topic    string
	skipped  int // batches of the third round of transactions that come before them
	batches  int
	damage   func(data []byte)
	truncate bool
	lossless bool // the CRC still vouches for the records
	aborts   int  // how many of the round's first batches are in transactions that the repair aborts
}

func flipBit(data []byte) { data[len(data)-1] ^= 1 }

var mishaps = []mishap{
	{topic: "flipped-bit", batches: 1, damage: flipBit},
	{topic: "zeroed-run", batches: 3, damage: func(data []byte) { clear(data) }},
	{topic: "lying-length", batches: 1, damage: func(data []byte) { data[11] += 7 }, lossless: true},
	{topic: "truncated", batches: 1, damage: flipBit, truncate: true},
	// The round ends with a commit, a batch and a commit. The next has an abort in place of each commit.
	{topic: "flipped-abort", skipped: 11, batches: 1, damage: flipBit},
	{topic: "zeroed-aborts", skipped: 11, batches: 3, damage: func(data []byte) { clear(data) }},
	{topic: "zeroed-commit", skipped: 6, batches: 2, damage: func(data []byte) { clear(data) }},
	{topic: "cut-transactions", skipped: 3, batches: 1, damage: func(data []byte) { clear(data) }, truncate: true, aborts: 3},
}

func TestKafkaServesAfterRepair(t *testing.T) {
	broker := jvm.StartBroker(t, nil)
	partitions := map[string]*model{}
	for _, m := range mishaps {
		kafkaTransacts(t, broker, smallShape, m.topic, (*workload).batch)
		partitions[m.topic] = snapshot(t, broker, m.topic)
	}
	broker.Stop(t)
	for _, m := range mishaps {
		m.strike(t, partitions[m.topic])
	}

	broker.Start(t)
	for _, m := range mishaps {
		t.Run("damaged/"+m.topic, func(t *testing.T) {
			served, err := broker.TryConsume(t, m.topic, kafka.Uncommitted)
			if err == nil {
				t.Fatal("Kafka served the damaged partition")
			}
			t.Logf("after %d records: %v", len(served), err)
			logdump(t, damaged, "verify", broker.Dir(m.topic))

			path := files(t, broker.Dir(m.topic), segment.LogExt)[0]
			before := readFile(t, path)
			logdump(t, couldNotRun, m.repairArgs(t, broker.Dir(m.topic))...)
			if !bytes.Equal(before, readFile(t, path)) {
				t.Error("repair changed a directory that Kafka has open")
			}
		})
	}
	broker.Stop(t)

	for _, m := range mishaps {
		logdump(t, sound, m.repairArgs(t, broker.Dir(m.topic))...)
	}

	broker.Start(t)
	for _, m := range mishaps {
		t.Run("repaired/"+m.topic, func(t *testing.T) {
			serves(t, broker, partitions[m.topic])
			knowsItsProducers(t, broker.Dir(m.topic))
			partitions[m.topic] = kafkaAppends(t, broker, partitions[m.topic])
		})
	}
	broker.Stop(t)
	for _, m := range mishaps {
		t.Run("reopen/"+m.topic, func(t *testing.T) { reopens(t, broker.Dir(m.topic), partitions[m.topic]) })
	}
}

// knowsItsProducers reads the snapshot that Kafka takes at the log's end as it starts.
func knowsItsProducers(t *testing.T, dir string) {
	t.Helper()
	snapshots := files(t, dir, kafkadir.SnapshotExt)
	producers := must(kafkadir.ReadSnapshot(manifest.Dir{FS: vfs.OS(), Path: dir}, baseOf(snapshots[len(snapshots)-1])))(t)
	if len(producers) <= plainProducer {
		t.Errorf("Kafka knows only the producers %v", producers)
	}
}

// snapshot notes what Kafka serves of a topic.
func snapshot(t *testing.T, broker *kafka.Broker, topic string) *model {
	t.Helper()
	p := &model{topic: topic, dir: broker.Dir(topic), aborted: map[int64]bool{}}
	p.records = broker.Consume(t, topic, kafka.Uncommitted)
	for _, r := range p.records {
		p.aborted[r.Offset] = true
	}
	for _, r := range broker.Consume(t, topic, kafka.Committed) {
		delete(p.aborted, r.Offset)
	}
	return p
}

// strike damages the first segment, and takes from p the records that are lost.
func (m mishap) strike(t *testing.T, p *model) {
	t.Helper()
	const batchesPerRound = 7
	path := files(t, p.dir, segment.LogExt)[0]
	batches := batchesIn(t, path)
	round := batches[2*batchesPerRound:]
	before, hit := batches[:2*batchesPerRound+m.skipped], round[m.skipped:][:m.batches]
	for _, batch := range round[:m.aborts] {
		for offset := batch.BaseOffset(); batch.Transactional() && offset <= batch.LastOffset(); offset++ {
			p.aborted[offset] = true
		}
	}
	position, size := len(slices.Concat(before...)), len(slices.Concat(hit...))
	editFile(t, path, func(data []byte) { m.damage(data[position:][:size]) })

	lost := func(offset int64) bool {
		return !m.lossless && offset >= hit[0].BaseOffset() && (m.truncate || offset <= hit[len(hit)-1].LastOffset())
	}
	p.records = slices.DeleteFunc(p.records, func(r record.Record) bool { return lost(r.Offset) })
	maps.DeleteFunc(p.aborted, func(offset int64, _ bool) bool { return lost(offset) })
}

func (m mishap) repairArgs(t *testing.T, dir string) []string {
	t.Helper()
	args := []string{"repair", dir, "--apply", "--backup", filepath.Join(t.TempDir(), "backup")}
	if m.truncate {
		args = append(args, "--truncate")
	}
	return args
}
