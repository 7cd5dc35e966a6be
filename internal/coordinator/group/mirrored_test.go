package group

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
)

func TestACopiedOffsetExpiresOnlyAWholeRetentionAfterThePromotion(t *testing.T) {
	const day = 24 * time.Hour
	w, id := newWorld(t, nil), metadata.NewID()
	w.apply(metadata.StartMirror{Source: metadata.MirrorSource{Cluster: "source"}})
	w.apply(metadata.MirrorTopic{Run: w.image.Index, ID: id, Create: &metadata.CreateTopic{Name: "copy", ID: id, Placement: metadata.Placement{Count: 1, Replicas: 1, Limit: 99}}})
	copyOffset := func(offset int64) {
		w.Do(func(m *Machine) {
			same(t, "the error", m.CopyOffsets(w.Now, "g", []SourceOffset{{TopicPartition: records.TopicPartition{Topic: "copy"}, Offset: offset}}), nil)
		})
	}
	offsetsAfter := func(d time.Duration) (offsets []int64) {
		w.Advance(d)
		for _, topic := range w.Machine.FetchOffsets(&kmsg.OffsetFetchRequestGroup{Group: "g"}, false).Topics {
			offsets = append(offsets, topic.Partitions[0].Offset)
		}
		return offsets
	}
	copyOffset(5)
	copyOffset(5)
	same(t, "the records for an offset that stays the same", w.Records(), 1)
	w.Restart(true)
	same(t, "while the topic is mirrored", offsetsAfter(30*day), []int64{5})

	w.apply(metadata.BeginPromotion{})
	copyOffset(6)
	w.apply(metadata.FinishPromotion{Topics: []metadata.ID{id}, At: w.Now.UnixMilli()})
	same(t, "six days after the promotion", offsetsAfter(6*day), []int64{5})
	same(t, "eight days after it", offsetsAfter(2*day), nil)
}
