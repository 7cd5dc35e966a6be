package replica

import (
	"iter"
	"sync/atomic"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/partition"
)

// Traffic counts what a topic's leaders here have taken and given, without replication.
type Traffic struct{ RecordsIn, BytesIn, BytesOut atomic.Int64 }

// Scrubbing counts the checks for damage.
type Scrubbing struct {
	Bytes   atomic.Int64
	Damaged atomic.Int64 // replicas found so, by any read
	EndedAt atomic.Int64 // Unix seconds of the last whole round
}

// Status is a replica at one moment.
type Status struct {
	Topic          string
	Index          int32
	Role           metadata.Partition
	Leads, Offline bool
	Compacts       bool
	HighWatermark  int64
	FollowerLag    int64 // the most offsets by which one trails this leader
	Log            partition.Stats
}

// Sent counts bytes that have gone to a consumer.
func (r *Replica) Sent(bytes int64) { r.traffic.BytesOut.Add(bytes) }

// Traffic yields each topic's.
func (m *Manager) Traffic() iter.Seq2[string, *Traffic] {
	return func(yield func(string, *Traffic) bool) {
		for _, h := range m.hostedTopics() {
			if !yield(h.topic.Name, h.traffic) {
				return
			}
		}
	}
}

// Statuses describes every replica.
func (m *Manager) Statuses() (all []Status) {
	for r := range m.replicas() {
		if !r.putOff.Load() {
			all = append(all, r.status())
		}
	}
	return all
}

func (r *Replica) status() Status {
	s := Status{Topic: r.topic, Index: r.index}
	if r.gate.TryRLock() { // it may be recovering, for long
		if r.log != nil {
			s.Log = r.log.Stats()
		}
		r.gate.RUnlock()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s.Role, s.Leads, s.Offline, s.Compacts, s.HighWatermark = r.role, r.leads(), r.fault != nil, r.settings.Compact, r.highWatermark
	for _, f := range r.followers {
		s.FollowerLag = max(s.FollowerLag, r.stored-max(f.end, r.start))
	}
	return s
}
