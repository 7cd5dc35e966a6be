package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/testing/history"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

const diverged history.Anomaly = "replicas differ"

// A replica is a partition as one node's disk has it.
type replica struct {
	history.Place
	node       host
	start, end int64
	records    []record.Record // those of aborted transactions too
	committed  []int64         // the offsets of the others
}

func (r *replica) String() string {
	return fmt.Sprintf("%s-%d on node %d", r.Topic, r.Partition, r.node)
}

// A cell is the latest value of a key.
type cell struct {
	offset int64
	value  string
}

// table returns the keys that are not deleted. Compaction must not change it.
func (r *replica) table() map[string]cell {
	table := map[string]cell{}
	for _, stored := range r.records {
		if stored.Value == nil {
			delete(table, string(stored.Key))
		} else {
			table[string(stored.Key)] = cell{stored.Offset, string(stored.Value)}
		}
	}
	return table
}

func (n *node) readReplica(place history.Place) (*replica, error) {
	r := &replica{Place: place, node: n.id}
	dir, disk := path.Join(dataDir, fmt.Sprintf("%s-%d", place.Topic, place.Partition)), n.copyOfDisk()
	if _, err := disk.Stat(dir); err != nil && records.IsInternal(place.Topic) {
		return r, nil // it gets its directory from its first write
	}
	log, err := partition.Open(dir, partition.Options{FS: disk, ReadOnly: true})
	if err != nil {
		return nil, fmt.Errorf("%v: %w", r, err)
	}
	defer log.Close()
	r.start, r.end = log.StartOffset(), log.EndOffset()
	for stored, err := range log.Scan(r.start) {
		if err != nil {
			return nil, fmt.Errorf("%v: %w", r, err)
		}
		stored.Key, stored.Value = bytes.Clone(stored.Key), bytes.Clone(stored.Value)
		r.records = append(r.records, stored)
	}
	for stored, err := range log.ScanCommitted(r.start) {
		if err != nil {
			return nil, fmt.Errorf("%v: %w", r, err)
		}
		r.committed = append(r.committed, stored.Offset)
	}
	return r, nil
}

// checkReplicas reads every replica from its disk. Clients see only leaders, so a follower's
// fault would otherwise show only if that follower happened to be elected.
func (s *simulation) checkReplicas(found history.Findings, topics *sideTopics) {
	var partitions [][]*replica
	s.story.must(s.clients.Await("replicas that end alike", func(ctx context.Context, admin *kadm.Client) error {
		listed, err := admin.ListTopicsWithInternal(ctx)
		partitions = nil
		listed.EachPartition(func(p kadm.PartitionDetail) {
			replicas, readErr := s.readReplicas(p)
			partitions, err = append(partitions, replicas), errors.Join(err, readErr)
		})
		return err
	}))
	for _, replicas := range partitions {
		for _, r := range replicas {
			topics.check(found, r)
			compare(found, replicas[0], r)
		}
	}
}

// readReplicas fails while a follower has yet to copy something, such as the expiry of a group's member.
func (s *simulation) readReplicas(p kadm.PartitionDetail) (replicas []*replica, _ error) {
	for _, id := range p.Replicas {
		r, err := s.nodes[id-1].readReplica(history.Place{Topic: p.Topic, Partition: p.Partition})
		if err != nil {
			return nil, err
		}
		replicas = append(replicas, r)
		if first := replicas[0]; r.end != first.end {
			return nil, fmt.Errorf("%v ends at %d, and %v at %d", first, first.end, r, r.end)
		}
	}
	return replicas, nil
}

// compare allows for each replica expiring and compacting in its own time.
func compare(found history.Findings, a, b *replica) {
	if a.Topic == keyedTopic || records.IsInternal(a.Topic) {
		if !maps.Equal(a.table(), b.table()) {
			found.Add(diverged, "%v has the keys %#v, and %v has %#v", a, a.table(), b, b.table())
		}
		return
	}
	start := max(a.start, b.start)
	ours, theirs := a.linesFrom(start), b.linesFrom(start)
	for i := range min(len(ours), len(theirs)) {
		if ours[i] != theirs[i] {
			found.Add(diverged, "%v has %s, and %v has %s", a, ours[i], b, theirs[i])
		}
	}
	if len(ours) != len(theirs) {
		found.Add(diverged, "from offset %d on, %v has %d records, and %v has %d", start, a, len(ours), b, len(theirs))
	}
}

func (r *replica) linesFrom(offset int64) (lines []string) {
	for _, stored := range r.records {
		if _, committed := slices.BinarySearch(r.committed, stored.Offset); stored.Offset >= offset {
			lines = append(lines, fmt.Sprintf("%q at offset %d (time %d, committed %t)", stored.Value, stored.Offset, stored.Timestamp.UnixMilli(), committed))
		}
	}
	return lines
}
