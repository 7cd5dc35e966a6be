package replica

import (
	"sync/atomic"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/partition"
)

// Traffic counts what clients have produced to a topic and fetched from it on this broker.
type Traffic struct{ RecordsIn, BytesIn, BytesOut atomic.Int64 }

// Status is a replica at one moment.
type Status struct {
	Topic          string
	Index          int32
	Role           metadata.Partition
	Leads, Offline bool
	Compacts       bool
	HighWatermark  int64
	FollowerLag    int64 // the most offsets by which a follower trails this leader
	Log            partition.Stats
}

// Sent counts bytes that have gone to a consumer.
func (r *Replica) Sent(bytes int64) { r.traffic.BytesOut.Add(bytes) }

// Traffic returns each topic's traffic, by name.
func (m *Manager) Traffic() map[string]*Traffic {
	byName := map[string]*Traffic{}
	for _, h := range m.hostedTopics() {
		byName[h.topic.Name] = h.traffic
	}
	return byName
}

// Statuses describes every replica, but for those whose logs have yet to be opened.
func (m *Manager) Statuses() (all []Status) {
	for r := range m.replicas() {
		r.mu.Lock()
		log, known := r.log, !r.mustOpen()
		s := Status{
			Topic: r.topic, Index: r.ref.Index, Role: r.isr.Role, Leads: r.isr.Leads(), Offline: r.fault != nil, Compacts: r.settings.Compact,
			HighWatermark: r.isr.HighWatermark, FollowerLag: r.isr.Lag(r.logStart(), r.durableEnd()),
		}
		r.mu.Unlock()
		if log != nil {
			s.Log = log.Stats()
		}
		if known {
			all = append(all, s)
		}
	}
	return all
}
