// Package markers ends transactions. Once the transaction coordinator has stored its decision, a
// commit or abort marker must reach every partition that the transaction wrote to. Only then is
// the transaction complete, and can the producer begin its next one.
//
// Markers for partitions that this broker leads are appended directly. The others go to their
// leaders in WriteTxnMarkers requests, over the port between nodes. Either is repeated until it
// succeeds.
package markers

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/member"
	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/group"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/record"
)

// replicationTime bounds the wait for a marker to reach the ISR. The marker is then written again.
const replicationTime = 30 * time.Second

// A Writer writes the markers of one broker's transaction coordinator, and those that
// the coordinators of other brokers send.
type Writer struct {
	Member       *member.Member
	Replicas     *replica.Manager
	Groups       *coordinator.Coordinator[*group.Machine]
	Transactions *coordinator.Coordinator[*txn.Machine]

	givenUp atomic.Uint64 // how many requests to other brokers have got no answer
	fence   fence
}

// Finish writes a decided transaction's markers until all are committed, and then completes
// the transaction. It gives up when the lease ends, since the next coordinator starts again.
func (w *Writer) Finish(lease coordinator.Lease, d txn.Decision) {
	ctx, left := lease.Context, d.Partitions
	complete := func(m *txn.Machine, now time.Time) error {
		if ctx.Err() == nil { // otherwise m is a later machine, which has a Finish of its own
			m.Complete(now, d)
		}
		return nil
	}
	pauses := retry.Doubling(10*time.Millisecond, time.Second)
	for {
		left = w.send(ctx, d.Producer, record.Marker{Commit: d.Commit, CoordinatorEpoch: lease.Epoch}, left)
		if left == nil && coordinator.Try(ctx, w.Transactions, lease.Partition, complete) == nil || !retry.Sleep(ctx, pauses.NextBackOff()) {
			return
		}
	}
}

// send writes a marker to partitions, at all their leaders at once, and returns the
// partitions that still need it. A partition that has been deleted needs none.
func (w *Writer) send(ctx context.Context, p txn.Producer, marker record.Marker, partitions []records.TopicPartition) (left []records.TopicPartition) {
	image, byLeader := w.Member.Image(), map[int32][]records.TopicPartition{}
	for _, partition := range partitions {
		if role := image.Partition(image.Ref(partition.Topic, partition.Index)); role != nil {
			byLeader[role.Leader] = append(byLeader[role.Leader], partition)
		}
	}
	failed := make(chan []records.TopicPartition, len(byLeader))
	for leader, led := range byLeader {
		go func() {
			var again []records.TopicPartition
			for i, err := range w.sendTo(ctx, leader, p, marker, led) {
				// INVALID_PRODUCER_EPOCH means that the partition has had a marker of a later epoch, and
				// POLICY_VIOLATION that it is mirrored, and so has refused the transaction's records too.
				if err != nil && !errors.Is(err, kerr.InvalidProducerEpoch) && !errors.Is(err, kerr.PolicyViolation) {
					again = append(again, led[i])
				}
			}
			failed <- again
		}()
	}
	for range byLeader {
		left = append(left, <-failed...)
	}
	return left
}

// Begin appends a marker to partitions that this broker leads, and returns what waits until it is
// committed on each. A marker for __consumer_offsets goes through the group coordinator, which
// must then apply or drop the transaction's offsets.
func (w *Writer) Begin(p txn.Producer, marker record.Marker, partitions []records.TopicPartition) (wait func(context.Context) []error) {
	errs, waits := make([]error, len(partitions)), make([]func(context.Context) error, len(partitions))
	replicas := make([]*replica.Replica, len(partitions))
	for i, partition := range partitions {
		replicas[i], errs[i] = w.Replicas.Lookup(w.Member.Image().Topic(partition.Topic), partition.Index)
	}
	replica.Overlap(len(partitions), func(i int) *replica.Replica { return replicas[i] }, func(i int) {
		batch := record.EncodeMarker(0, record.Producer{ID: p.ID, Epoch: p.Epoch}, marker, time.Time{})
		if errs[i] == nil && partitions[i].Topic == records.OffsetsTopic {
			waits[i] = w.Groups.WriteMarker(partitions[i].Index, batch)
		} else if errs[i] == nil {
			var pending replica.Pending
			pending, errs[i] = replicas[i].Append(replica.Append{Batch: batch, Own: true, AllReplicas: true, Timeout: replicationTime, LeaderEpoch: replica.AnyEpoch})
			waits[i] = pending.Wait
		}
	})
	return func(ctx context.Context) []error {
		for i, wait := range waits {
			if errs[i] == nil {
				errs[i] = wait(ctx)
			}
		}
		return errs
	}
}

// Answer calls write for each marker of a WriteTxnMarkers request, and puts the errors of its
// partitions into a response.
func Answer(request *kmsg.WriteTxnMarkersRequest, write func(txn.Producer, record.Marker, []records.TopicPartition) []error) *kmsg.WriteTxnMarkersResponse {
	response := kmsg.NewPtrWriteTxnMarkersResponse()
	for _, m := range request.Markers {
		var partitions []records.TopicPartition
		for _, topic := range m.Topics {
			for _, index := range topic.Partitions {
				partitions = append(partitions, records.TopicPartition{Topic: topic.Topic, Index: index})
			}
		}
		errs := slices.Repeat([]error{kerr.InvalidRequest}, len(partitions))
		if m.ProducerID >= 0 && m.ProducerEpoch >= 0 {
			marker := record.Marker{Commit: m.Committed, CoordinatorEpoch: m.CoordinatorEpoch}
			errs = write(txn.Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch}, marker, partitions)
		}
		answer := kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID}
		for _, topic := range m.Topics {
			answered := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: topic.Topic}
			for _, index := range topic.Partitions {
				answered.Partitions = append(answered.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: index, ErrorCode: kerrors.Code(errs[0])})
				errs = errs[1:]
			}
			answer.Topics = append(answer.Topics, answered)
		}
		response.Markers = append(response.Markers, answer)
	}
	return response
}
