package backup

import (
	"context"
	"maps"
	"slices"

	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/fdpool"
	"github.com/kauri/kauri/partition"
)

// An original is a log, or a snapshot of one.
type original interface {
	Backup(ctx context.Context, dir string) (end int64, err error)
	StageBackup(ctx context.Context, dir string) (end int64, err error)
}

// snapshots hold the compacted logs from just after their cutoffs until they are copied, by the
// directory's name. They only spare retries: a log that has none is copied as it is then, and checked like any other.
type snapshots map[string]*heldLog

type heldLog struct {
	log      *sourceLog
	snapshot *partition.Snapshot // nil if there is none, or none any more
	end      int64
}

// takeSnapshots takes those of __consumer_offsets first, so that no commit is newer than another log's snapshot.
func takeSnapshots(ctx context.Context, from *source, search *cutoffSearch) snapshots {
	all := snapshots{}
	if len(search.transactions) == 0 {
		return all
	}
	// A snapshot takes a descriptor, and a mapping for each sealed segment.
	descriptors, mappings := fdpool.ProcessLimit()/8, 16<<10
	for _, ofOffsets := range []bool{true, false} {
		var names []string
		for _, name := range slices.Sorted(maps.Keys(search.sightings)) {
			topic, _, _ := datadir.ParsePartitionName(name)
			wanted := ofOffsets && topic == records.OffsetsTopic || !ofOffsets && search.compacted[name] && !records.IsInternal(topic)
			if sealed := len(search.sightings[name].sealed); wanted && descriptors > 0 && mappings >= sealed {
				descriptors, mappings = descriptors-1, mappings-sealed
				names, all[name] = append(names, name), new(heldLog)
			}
		}
		_ = inParallel(ctx, names, func(ctx context.Context, name string) error { // copying the log meets any error again
			all[name].take(ctx, from, name)
			return nil
		})
	}
	return all
}

func (h *heldLog) take(ctx context.Context, from *source, name string) {
	var err error
	if h.log, err = from.open(name); err != nil {
		return
	}
	if h.snapshot, err = h.log.Snapshot(ctx); err == nil {
		h.end = h.snapshot.EndOffset()
	}
}

// of returns the snapshot of a log, or else the log.
func (all snapshots) of(name string, log *sourceLog) original {
	if held := all[name]; held != nil && held.snapshot != nil && held.log == log {
		return held.snapshot
	}
	return log
}

// endOf returns where a log's snapshot ended, or 0 if it has had none.
func (all snapshots) endOf(name string) int64 {
	if held := all[name]; held != nil {
		return held.end
	}
	return 0
}

// release may be called for different names at once.
func (all snapshots) release(name string) {
	if held := all[name]; held != nil && held.snapshot != nil {
		held.snapshot.Close()
		held.snapshot = nil
	}
}

func (all snapshots) close() {
	for name := range all {
		all.release(name)
	}
}
