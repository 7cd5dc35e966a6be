package replica

import (
	"slices"

	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/record"
)

// Compaction drops a tombstone once every replica has had it. A replica that then goes
// back, to an old copy of its directory or by losing unsynced records, would never get that
// tombstone again, and would serve the deleted key once it leads.
//
// So such a replica starts again from nothing if the leader has compacted any of what it
// lacks. It waits for that evidence, since without a leader its log may be the last one.

// forgetWentBack clears the node's flag once no replica has need of it.
func (m *Manager) forgetWentBack() {
	if !m.config.Data.Node().WentBack {
		return
	}
	for r := range m.replicas() {
		r.mu.Lock()
		wentBack := r.wentBack
		r.mu.Unlock()
		if wentBack {
			return
		}
	}
	if err := m.config.Data.Update(func(n *datadir.Node) { n.WentBack = false }); err != nil {
		m.warnSeldom(m.config.Logger, "could not note that the replicas have caught up", err)
	}
}

// startOverIfCompacted empties a replica that went back, if the batches that it has been
// sent have a gap. They then no longer follow its log, which it reports as an error.
func (r *Replica) startOverIfCompacted(at position, batches []record.Batch) error {
	r.mu.Lock()
	if at.start == at.end { // it has no key that could have been deleted
		r.wentBack = false
	}
	startsOver := r.wentBack && r.isAt(at) && !r.role.Trusts(r.manager.config.Self.ID) && hasGap(at.end, batches)
	if startsOver {
		r.highWatermark = at.start
	}
	r.mu.Unlock()
	if !startsOver {
		return nil
	}
	r.logger.Warn("copying a replica anew, since it had gone back and may have missed tombstones")
	if err := r.cut(at, at.start); err != nil {
		return err
	}
	return errMovedOn
}

// hasGap reports whether any offset from next on lacks its record.
func hasGap(next int64, batches []record.Batch) bool {
	return slices.ContainsFunc(batches, func(batch record.Batch) bool {
		offsets := batch.LastOffset() + 1 - next
		next += offsets
		return int64(batch.Count()) < offsets
	})
}
