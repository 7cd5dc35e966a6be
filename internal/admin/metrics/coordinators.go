package metrics

import (
	"context"
	"strconv"
	"time"

	"github.com/kauri/kauri/internal/coordinator/group"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/records"
)

// A scrape waits this long for coordinators that are busy, and then for the partitions' leaders.
// It leaves out what it has not learnt by then, so that a hung disk or node costs only those series.
const coordinatorPatience, leaderPatience = 500 * time.Millisecond, time.Second

func (r *Sources) collectGroups(s scrape) {
	ctx, cancel := context.WithTimeout(context.Background(), coordinatorPatience)
	defer cancel()
	var offsets []group.Committed
	r.Node.Groups.Glance(ctx, func(m *group.Machine) { offsets = append(offsets, m.AllOffsets()...) })
	partitions := map[records.TopicPartition]bool{}
	for _, o := range offsets {
		partitions[o.TopicPartition] = true
	}
	ctx, cancel = context.WithTimeout(context.Background(), leaderPatience)
	defer cancel()
	ends := r.Node.Ends(ctx, partitions)

	committed := s.series("group_committed_offset", "A group's offset, at its coordinator.", "group", "topic", "partition")
	lag := s.series("group_lag", "The offsets from there to the partition's high watermark.", "group", "topic", "partition")
	for _, o := range offsets {
		labels := []string{asLabel(o.Group), asLabel(o.Topic), strconv.Itoa(int(o.Index))}
		committed(o.Offset, labels...)
		if end, known := ends[o.TopicPartition]; known {
			lag(max(end-o.Offset, 0), labels...)
		}
	}
}

// collectTransactions asks the partitions too, since a transaction that hangs has no coordinator.
func (r *Sources) collectTransactions(s scrape) {
	ctx, cancel := context.WithTimeout(context.Background(), coordinatorPatience)
	defer cancel()
	oldest := r.Node.Health.LongestUnstable()
	r.Node.Transactions.Glance(ctx, func(m *txn.Machine) {
		if began, found := m.OldestOpen(); found {
			oldest = max(oldest, time.Since(began))
		}
	})
	s.series("oldest_open_transaction_seconds", "The age of the oldest that is coordinated here, or open in a partition led here.")(int64(oldest.Seconds()))
}
