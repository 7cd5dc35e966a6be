package interop_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

func TestKafkaRebuildsTheSameIndexes(t *testing.T) {
	partitions := kauriWritesAll(t, suiteShape())
	broker := install(t, partitions...)
	for _, p := range partitions {
		for path := range derivedIndexes(t, broker.Dir(p.topic)) {
			check(t, os.RemoveAll(path))
		}
	}
	broker.Start(t)
	for _, p := range partitions {
		broker.EndOffset(t, p.topic)
	}
	broker.Stop(t)
	for _, p := range partitions {
		for path := range derivedIndexes(t, p.dir) {
			name := filepath.Base(path)
			ours, theirs := readFile(t, path), readFile(t, filepath.Join(broker.Dir(p.topic), name))
			if !bytes.Equal(ours, theirs) {
				t.Errorf("%s of %s:\nkauri %x\nKafka %x", name, p.topic, ours, theirs)
			}
		}
	}
}

// Unless the broker has to use our indexes, serving from them proves nothing.
func TestKafkaReliesOnKauriIndexes(t *testing.T) {
	all := kauriWritesAll(t, smallShape)
	offsets, times, aborts := all[0], all[1], all[len(all)-1]
	// The first entry of each index is made to point at the second's place.
	editFile(t, files(t, offsets.dir, segment.IndexExt)[0], func(data []byte) { copy(data[4:8], data[12:16]) })
	editFile(t, files(t, times.dir, segment.TimeIndexExt)[0], func(data []byte) { copy(data[8:12], data[20:24]) })
	check(t, os.Remove(files(t, aborts.dir, segment.TxnIndexExt)[0]))
	broker := install(t, offsets, times, aborts)
	broker.Start(t)

	probes, want := probeOffsets(offsets.records)
	sameOffset := func(a, b record.Record) bool { return a.Offset == b.Offset }
	if slices.EqualFunc(broker.RecordsAt(t, offsets.topic, probes), want, sameOffset) {
		t.Error("a wrong .index changed no lookup")
	}

	log := open(t, times.dir, partition.Options{ReadOnly: true})
	moments := probeTimes(times.records, maxLookups)
	if slices.EqualFunc(broker.OffsetsAt(t, times.topic, moments), moments, func(theirs int64, at time.Time) bool {
		right := must(log.OffsetAt(at))(t)
		return theirs == right
	}) {
		t.Error("a wrong .timeindex changed no lookup")
	}

	if len(broker.Consume(t, aborts.topic, kafka.Committed)) == len(aborts.committed()) {
		t.Error("a missing .txnindex exposed no aborted record")
	}
}
