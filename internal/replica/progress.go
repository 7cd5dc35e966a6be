package replica

import "iter"

// Progress is how far a replica's records have come. Stable <= Committed <= Given.
type Progress struct {
	Topic          string
	Index          int32
	Leads, Offline bool
	// CanCommit says that the ISR is large enough for Committed to rise.
	CanCommit bool
	// Term changes whenever offsets may be given out again, so that they cannot be compared with earlier ones.
	Term      uint64
	Given     int64 // the offset that the next batch gets
	Committed int64 // the high watermark
	Stable    int64 // the last stable offset
}

// Progress yields the progress of every replica, but for those whose logs have yet to be
// opened. It waits for no disk, and allocates nothing for a replica.
func (m *Manager) Progress() iter.Seq2[*Replica, Progress] {
	return func(yield func(*Replica, Progress) bool) {
		for r := range m.replicas() {
			if p, known := r.progress(); known && !yield(r, p) {
				return
			}
		}
	}
}

func (r *Replica) progress() (_ Progress, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.retired || r.mustOpen() {
		return Progress{}, false
	}
	committed := r.isr.HighWatermark
	return Progress{
		Topic: r.topic, Index: r.ref.Index, Leads: r.isr.Leads(), Offline: r.fault != nil, CanCommit: r.isr.Role.CanCommit(),
		Term: r.term, Given: r.next, Committed: committed, Stable: r.producers.LastStableOffset(committed),
	}, true
}

// KnownHighWatermark returns the high watermark, or false if the log is offline or unopened. It opens no log.
func (r *Replica) KnownHighWatermark() (_ int64, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.isr.HighWatermark, r.fault == nil && !r.mustOpen()
}
