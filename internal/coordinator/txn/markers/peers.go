package markers

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/record"
)

// A request that its sender has given up on may still be delivered, after its retry has succeeded.
// By then the producer may have begun its next transaction under the same producer epoch, and the
// late marker would end that one. So each request carries a stamp, and a leader refuses a late
// request in one of two ways:
//
//   - If the retry came to the same leader, the retry had a later stamp. The fence
//     remembers the latest stamp of each sender.
//   - If the retry went to another leader, the partition's leader epoch has changed, and
//     no longer equals the one in the stamp.

// stampTag is the tagged field that carries the stamp. It is far from Kafka's own tags.
const stampTag = 10_000

// A stamp dates a WriteTxnMarkers request. Its field names go between nodes, as JSON.
type stamp struct {
	From metadata.Incarnation
	// GivenUp is how many requests the sender had given up on when it sent this one.
	GivenUp uint64
	// LeaderEpochs has the leader epoch of each partition, as the sender knew it.
	LeaderEpochs []int32
}

func (s stamp) compare(other stamp) int {
	return cmp.Or(cmp.Compare(s.From.Epoch, other.From.Epoch), cmp.Compare(s.GivenUp, other.GivenUp))
}

// sendTo writes a marker to the partitions of one leader, and returns an error or nil for each.
func (w *Writer) sendTo(ctx context.Context, leader int32, p txn.Producer, marker record.Marker, partitions []records.TopicPartition) []error {
	if leader == w.Member.Self.ID {
		return w.Begin(p, marker, partitions)(ctx)
	}
	asked := kmsg.WriteTxnMarkersRequestMarker{ProducerID: p.ID, ProducerEpoch: p.Epoch, Committed: marker.Commit, CoordinatorEpoch: marker.CoordinatorEpoch}
	sent := stamp{From: w.Member.Self, GivenUp: w.givenUp.Load(), LeaderEpochs: w.leaderEpochs(partitions)}
	for _, partition := range partitions {
		asked.Topics = append(asked.Topics, kmsg.WriteTxnMarkersRequestMarkerTopic{Topic: partition.Topic, Partitions: []int32{partition.Index}})
	}
	request := &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{asked}}
	tag, _ := json.Marshal(sent) // it has only numbers
	request.UnknownTags.Set(stampTag, tag)
	response, err := w.Member.Peers.Ask(ctx, leader, request)
	errs := slices.Repeat([]error{err}, len(partitions))
	if err != nil {
		w.givenUp.Add(1)
		return errs
	}
	for i, topic := range response.(*kmsg.WriteTxnMarkersResponse).Markers[0].Topics {
		errs[i] = kerr.ErrorForCode(topic.Partitions[0].ErrorCode)
	}
	return errs
}

func (w *Writer) leaderEpochs(partitions []records.TopicPartition) []int32 {
	image, epochs := w.Member.Image(), make([]int32, len(partitions))
	for i, partition := range partitions {
		if p := image.Partition(image.Ref(partition.Topic, partition.Index)); p != nil {
			epochs[i] = p.LeaderEpoch
		}
	}
	return epochs
}

// AnswerPeer writes the markers that another broker's coordinator sends, unless they come late.
func (w *Writer) AnswerPeer(call *wire.Call, request *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	var sent stamp
	request.UnknownTags.Each(func(key uint32, value []byte) {
		if key == stampTag {
			_ = json.Unmarshal(value, &sent) // without a stamp, no leader epoch matches
		}
	})
	return Answer(request, func(p txn.Producer, marker record.Marker, partitions []records.TopicPartition) []error {
		var wait func(context.Context) []error
		w.fence.unlessLate(sent, func() {
			if slices.Equal(sent.LeaderEpochs, w.leaderEpochs(partitions)) {
				wait = w.Begin(p, marker, partitions)
			}
		})
		if wait == nil {
			return slices.Repeat([]error{kerr.NotLeaderForPartition}, len(partitions))
		}
		return wait(call.Context)
	})
}

// A fence refuses a request that is older than one which it has let through.
type fence struct {
	mu      sync.Mutex
	senders map[int32]*sender
}

type sender struct {
	latest stamp // guarded by the fence's mutex
	// appending is shared while markers get their offsets. A later stamp takes it
	// alone, so that no earlier request is still appending when the later one is answered.
	appending iolock.RWMutex
}

// unlessLate calls write, unless a request with a later stamp has come from the same sender.
func (f *fence) unlessLate(sent stamp, write func()) {
	f.mu.Lock()
	if f.senders == nil {
		f.senders = map[int32]*sender{}
	}
	s := cmp.Or(f.senders[sent.From.ID], new(sender))
	f.senders[sent.From.ID] = s
	isLater := sent.compare(s.latest) > 0
	f.mu.Unlock()

	if isLater {
		s.appending.Lock()
		defer s.appending.Unlock()
	} else {
		s.appending.RLock()
		defer s.appending.RUnlock()
	}
	f.mu.Lock()
	isLate := sent.compare(s.latest) < 0
	if !isLate {
		s.latest = sent
	}
	f.mu.Unlock()
	if !isLate {
		write()
	}
}
