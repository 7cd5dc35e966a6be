package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/record"
)

// markerTime bounds the wait for a marker's replicas. It is then written again.
const markerTime = 30 * time.Second

// finish writes a decided transaction's markers, for as long as this broker is
// its coordinator. The next one would go on.
func (b *Broker) finish(lease coordinator.Lease, d txn.Decision) {
	ctx, left := lease.Context, slices.Clone(d.Partitions)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		errs, all := b.sendMarkers(ctx, d.Producer, record.Marker{Commit: d.Commit, CoordinatorEpoch: lease.Epoch}, left), left
		left = nil
		for i, err := range errs {
			if err != nil && !errors.Is(err, kerr.InvalidProducerEpoch) { // a later epoch has had its own
				left = append(left, all[i])
			}
		}
		if left == nil && coordinator.Try(ctx, b.transactions, lease.Partition, func(m *txn.Machine, now time.Time) error {
			if ctx.Err() == nil { // or m is a later machine, with a finish of its own
				m.Complete(now, d)
			}
			return nil
		}) == nil {
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// beginMarkers ends a transaction on partitions of this broker, side by side.
func (b *Broker) beginMarkers(p txn.Producer, marker record.Marker, partitions []txn.Partition) (wait func(context.Context) []error) {
	errs, waits := make([]error, len(partitions)), make([]func(context.Context) error, len(partitions))
	replicas := make([]*replica.Replica, len(partitions))
	for i, partition := range partitions {
		replicas[i], errs[i] = b.replica(topicRef{name: partition.Topic}, partition.Index)
	}
	replica.Overlap(len(partitions), func(i int) *replica.Replica { return replicas[i] }, func(i int) {
		batch := record.EncodeMarker(0, record.Producer{ID: p.ID, Epoch: p.Epoch}, marker, time.Time{})
		if errs[i] == nil && partitions[i].Topic == records.OffsetsTopic {
			waits[i] = b.groups.WriteMarker(partitions[i].Index, batch)
		} else if errs[i] == nil {
			var pending replica.Pending
			pending, errs[i] = replicas[i].Append(replica.Append{Batch: batch, Own: true, AllReplicas: true, Timeout: markerTime, LeaderEpoch: replica.AnyEpoch})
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

// writeTxnMarkers lets an operator abort a transaction that hangs. Only a coordinator commits.
func (b *Broker) writeTxnMarkers(call *wire.Call, request *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	return answerMarkers(request, func(p txn.Producer, marker record.Marker, partitions []txn.Partition) []error {
		if marker.Commit {
			return slices.Repeat([]error{kerr.ClusterAuthorizationFailed}, len(partitions))
		}
		return b.beginMarkers(p, marker, partitions)(call.Context)
	})
}

func answerMarkers(request *kmsg.WriteTxnMarkersRequest, write func(txn.Producer, record.Marker, []txn.Partition) []error) *kmsg.WriteTxnMarkersResponse {
	response := kmsg.NewPtrWriteTxnMarkersResponse()
	for _, m := range request.Markers {
		var partitions []txn.Partition
		for _, topic := range m.Topics {
			for _, index := range topic.Partitions {
				partitions = append(partitions, txn.Partition{Topic: topic.Topic, Index: index})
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
