package replica

import (
	"math"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/replica/producers"
	"github.com/kauri/kauri/record"
)

// turnedAway remembers the producers whose batches came before this broker had a replica
// for them, as when a client hears of a new topic first.
//
// A replica lets a producer that it does not know start at any sequence, as Kafka does.
// The producer may be going on from a deleted topic of the same name, and librdkafka
// gives up for good if it is refused. But the batches in flight behind one that was
// turned away must not be stored, or its retry would be out of order for ever. They get a
// retriable error until the client has gone back to its oldest batch.
type turnedAway struct {
	mu sync.Mutex // taken under a replica's mu
	// Each entry is the last batch that was refused. When recent is full it replaces older.
	recent, older map[producerAt]record.Producer
}

// maxTurnedAway bounds each of the two maps. An entry is needed only for a round trip.
const maxTurnedAway = 1 << 15

// A producerAt is a producer on a partition, whose topic has either a name or an id.
type producerAt struct {
	topic     string
	topicID   metadata.ID
	partition int32
	producer  int64
}

// ErrOvertakes refuses a batch that was sent behind one that was turned away.
var ErrOvertakes = kerrors.Refuse(kerr.NotLeaderForPartition, "an earlier batch came before this broker had the partition, and must be sent first")

// TurnAway notes a client's batch for a partition that has no replica here. The topic is
// as the request names it, so the name is empty or the id is zero.
func (m *Manager) TurnAway(topic string, topicID metadata.ID, partition int32, batch record.Batch) {
	from := batch.Producer()
	if from.ID < 0 || topic != "" && metadata.CheckTopicName(topic) != nil {
		return
	}
	t := &m.turnedAway
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.recent == nil || len(t.recent) == maxTurnedAway {
		t.recent, t.older = map[producerAt]record.Producer{}, t.recent
	}
	key := producerAt{topic, topicID, partition, from.ID}
	delete(t.older, key)
	t.recent[key] = from
}

// overtakes reports whether a batch comes after the last one that was refused.
func (t *turnedAway) overtakes(key producerAt, from record.Producer) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, refused := range []map[producerAt]record.Producer{t.recent, t.older} {
		last, found := refused[key]
		if !found {
			continue
		}
		ahead := producers.AddSequence(from.BaseSequence, -int64(last.BaseSequence))
		if from.Epoch == last.Epoch && ahead > 0 && ahead < math.MaxInt32/2 {
			refused[key] = from
			return true
		}
		delete(refused, key)
	}
	return false
}

// check refuses a batch that overtakes one that was turned away. A producer that the replica knows
// has its sequence checked instead. It needs the replica's mu.
func (t *turnedAway) check(r *Replica, a *Append) error {
	from := a.Batch.Producer()
	if a.Own || from.ID < 0 || r.producers.Knows(from.ID) {
		return nil
	}
	byName := producerAt{topic: r.topic, partition: r.ref.Index, producer: from.ID}
	byID := producerAt{topicID: r.ref.Topic, partition: r.ref.Index, producer: from.ID}
	if t.overtakes(byName, from) || t.overtakes(byID, from) {
		return ErrOvertakes
	}
	return nil
}
