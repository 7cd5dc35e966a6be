package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/record"
)

func (b *Broker) leaderAt(p txn.Partition) (leader int32, exists bool) {
	topic := b.image.Load().Topic(p.Topic)
	if topic == nil || p.Index < 0 || int(p.Index) >= len(topic.Partitions) {
		return metadata.NoLeader, false
	}
	return topic.Partitions[p.Index].Leader, true
}

// sendMarkers ends a transaction on partitions, at all their leaders at once. One
// that has been deleted needs no marker.
func (b *Broker) sendMarkers(ctx context.Context, p txn.Producer, marker record.Marker, partitions []txn.Partition) []error {
	errs, places := make([]error, len(partitions)), map[int32][]int{}
	for i, partition := range partitions {
		if leader, exists := b.leaderAt(partition); exists {
			places[leader] = append(places[leader], i)
		}
	}
	var leaders sync.WaitGroup
	for leader, indexes := range places {
		leaders.Go(func() {
			theirs := make([]txn.Partition, len(indexes))
			for j, i := range indexes {
				theirs[j] = partitions[i]
			}
			for j, err := range b.sendMarkersTo(ctx, leader, p, marker, theirs) {
				errs[indexes[j]] = err
			}
		})
	}
	leaders.Wait()
	return errs
}

func (b *Broker) sendMarkersTo(ctx context.Context, leader int32, p txn.Producer, marker record.Marker, partitions []txn.Partition) []error {
	if leader == b.id {
		return b.beginMarkers(p, marker, partitions)(ctx)
	}
	asked := kmsg.WriteTxnMarkersRequestMarker{ProducerID: p.ID, ProducerEpoch: p.Epoch, Committed: marker.Commit, CoordinatorEpoch: marker.CoordinatorEpoch}
	stamp := markerStamp{From: b.self, GivenUp: b.peers.markers.givenUp.Load(), LeaderEpochs: b.leaderEpochs(partitions)}
	for _, partition := range partitions {
		asked.Topics = append(asked.Topics, kmsg.WriteTxnMarkersRequestMarkerTopic{Topic: partition.Topic, Partitions: []int32{partition.Index}})
	}
	request := &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{asked}}
	tag, _ := json.Marshal(stamp) // it has only numbers
	request.UnknownTags.Set(stampTag, tag)
	response, err := b.askPeer(ctx, leader, request)
	errs := slices.Repeat([]error{err}, len(partitions))
	if err != nil {
		b.peers.markers.givenUp.Add(1)
		return errs
	}
	for i, topic := range response.(*kmsg.WriteTxnMarkersResponse).Markers[0].Topics {
		errs[i] = kerr.ErrorForCode(topic.Partitions[0].ErrorCode)
	}
	return errs
}

func (b *Broker) leaderEpochs(partitions []txn.Partition) []int32 {
	image, epochs := b.image.Load(), make([]int32, len(partitions))
	for i, partition := range partitions {
		if p := image.Partition(refOf(image, partition.Topic, partition.Index)); p != nil {
			epochs[i] = p.LeaderEpoch
		}
	}
	return epochs
}

// markersFromPeer answers [Broker.sendMarkersTo].
func (b *Broker) markersFromPeer(call *wire.Call, request *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	var stamp markerStamp
	request.UnknownTags.Each(func(key uint32, value []byte) {
		if key == stampTag {
			_ = json.Unmarshal(value, &stamp) // without one no epoch matches
		}
	})
	return answerMarkers(request, func(p txn.Producer, marker record.Marker, partitions []txn.Partition) []error {
		var wait func(context.Context) []error
		b.peers.markers.unlessLate(stamp, func() {
			if slices.Equal(stamp.LeaderEpochs, b.leaderEpochs(partitions)) {
				wait = b.beginMarkers(p, marker, partitions)
			}
		})
		if wait == nil {
			return slices.Repeat([]error{kerr.NotLeaderForPartition}, len(partitions))
		}
		return wait(call.Context)
	})
}

// stampTag is far from Kafka's own tags.
const stampTag = 10_000

// A markerStamp dates a request. One that its sender has given up may still be
// delivered, after the retry, and would then end the producer's next transaction.
// Either that retry came here too, with a higher GivenUp, or the leader has changed.
type markerStamp struct {
	From         metadata.Incarnation
	GivenUp      uint64
	LeaderEpochs []int32
}

type markerFence struct {
	givenUp atomic.Uint64 // by this broker

	mu      sync.Mutex
	senders map[int32]*markerSender
}

type markerSender struct {
	mu             sync.RWMutex // shared while markers get their offsets
	epoch, givenUp uint64
}

func (f *markerFence) unlessLate(stamp markerStamp, write func()) {
	f.mu.Lock()
	if f.senders == nil {
		f.senders = map[int32]*markerSender{}
	}
	s := cmp.Or(f.senders[stamp.From.ID], new(markerSender))
	f.senders[stamp.From.ID] = s
	f.mu.Unlock()
	order := func() int {
		return cmp.Or(cmp.Compare(stamp.From.Epoch, s.epoch), cmp.Compare(stamp.GivenUp, s.givenUp))
	}
	if s.mu.RLock(); order() > 0 {
		s.mu.RUnlock()
		if s.mu.Lock(); order() > 0 {
			s.epoch, s.givenUp = stamp.From.Epoch, stamp.GivenUp
		}
		s.mu.Unlock()
		s.mu.RLock()
	}
	defer s.mu.RUnlock()
	if order() == 0 {
		write()
	}
}
