package replica

// This file is for tools that work on the replicas' directories of a stopped node.

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/replica/producers"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// IsHealing reports whether a directory with these files is that of a replica which was damaged, and
// is being copied anew. It still has its old segments.
func IsHealing(names []string) bool { return slices.ContainsFunc(names, isSetAside) }

// KeepOldSegments turns those old segments into set-aside files. The broker would otherwise
// remove them once the replica is in the ISR, however little it had copied.
func KeepOldSegments(dir manifest.Dir, leaderEpoch int32) error {
	names, err := dir.FS.List(dir.Path)
	for _, name := range names {
		if isSetAside(name) {
			err = errors.Join(err, dir.FS.Rename(dir.File(name), dir.File(manifest.KeptAsideName(name, leaderEpoch))))
		}
	}
	return errors.Join(err, dir.Sync())
}

// A RebuiltState is a log's leader epochs and producer state, as its batches show them. A
// directory that has them stored spares the broker's start a reading of the whole log.
type RebuiltState struct {
	epochs    epochs
	producers *producers.State
	now       int64 // Unix milliseconds
}

// RebuildState reads and checks every batch of a log, and lends each to visit too.
func RebuildState(log *partition.Log, visit func(record.Batch) error) (*RebuiltState, error) {
	s := &RebuiltState{producers: producers.New(), now: time.Now().UnixMilli()}
	return s, replay(log, log.StartOffset(), log.EndOffset(), func(batch record.Batch) error {
		s.Add(batch)
		return visit(batch)
	})
}

// Add takes the log's next batch.
func (s *RebuiltState) Add(batch record.Batch) {
	s.epochs = s.epochs.with(batch.LeaderEpoch(), batch.BaseOffset())
	s.producers.Add(batch, batch.BaseOffset(), s.now)
	s.producers.Committed(math.MaxInt64)
}

// Store durably writes the state into the directory of a log that ends at end.
func (s *RebuiltState) Store(dir manifest.Dir, end int64) error {
	if len(s.epochs) == 0 {
		return nil
	}
	return errors.Join(kafkadir.WriteEpochs(dir, s.epochs), kafkadir.WriteSnapshot(dir, end, s.producers.Snapshot()))
}
