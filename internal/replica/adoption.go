package replica

import (
	"errors"
	"fmt"
	"maps"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// A replica adopts a log that it finds in its directory without a topic id: one that the
// library wrote, or that was taken from another cluster. Nobody chose the broker's
// defaults with that log in mind, so only the topic's own settings may delete from it.
const (
	retentionAge   = "retention.ms"
	retentionBytes = "retention.bytes"
)

// CheckAdoption returns why a topic may not adopt a log, given its own settings and those
// in force. The default retention.ms counts even while it is endless, since it is so often changed.
func CheckAdoption(own settings.Values, inForce *settings.Topic) error {
	_, ownAge := own[retentionAge]
	_, ownBytes := own[retentionBytes]
	_, ownPolicy := own[settings.CleanupPolicy]
	var missing string
	switch {
	case !ownPolicy && inForce.Compact:
		missing = settings.CleanupPolicy
	case !ownAge && (inForce.Delete || !ownPolicy):
		missing = retentionAge
	case !ownBytes && inForce.Delete && inForce.RetentionBytes >= 0:
		missing = retentionBytes
	default:
		return nil
	}
	return fmt.Errorf("%w. To serve it, give the topic a %s of its own, since the default could delete its records", errNotAdoptable, missing)
}

var errNotAdoptable = errors.New("already holds a log")

// adopt readies the cluster for a log that may be from elsewhere, before the directory gets the
// topic's id. If that fails, the replica is offline until it has tried again.
func adopt(r *Replica, log *partition.Log, found *recovered) error {
	m, start := r.manager, log.StartOffset()
	hasProducers := !found.producers.Empty()
	// A snapshot lacks the producers that have expired, but a follower learns them from their batches.
	err := replay(log, start, found.snapshotAt, func(batch record.Batch) error {
		hasProducers = hasProducers || batch.Producer().ID >= 0
		m.NoteProducerID(batch.Producer().ID)
		return nil
	})
	if err == nil && start < found.next && hasProducers {
		err = m.config.SkipProducerIDs(m.running)
	}
	if err == nil && start < found.next {
		err = m.pinAdoptedSettings(r.ref.Topic)
	}
	if err != nil || found.producers.Empty() {
		return err
	}
	// The producers are another cluster's, and will not write here. Only open transactions stay.
	found.producers.Expire(math.MaxInt64)
	entries := found.producers.Snapshot()
	for i, e := range entries {
		if i == 0 || entries[i-1].ID != e.ID {
			r.logger().Warn("an adopted log has a transaction open, which holds read_committed consumers back; end it with 'kauri txn abort'",
				"producer", e.ID, "offset", e.TransactionStart)
		}
	}
	found.snapshotAt = found.next
	return kafkadir.WriteSnapshot(r.dir, found.next, entries)
}

// pinAdoptedSettings adds to the own settings of a topic that has passed [CheckAdoption] what it
// takes so that no later change of a default deletes from the log either.
func (m *Manager) pinAdoptedSettings(id metadata.ID) error {
	for {
		image := m.config.Cluster.Latest()
		topic := image.TopicByID(id)
		if topic == nil {
			return kerr.UnknownTopicID
		}
		inForce, err := m.config.TopicSettings(image, topic)
		pinned := settings.Values{settings.CleanupPolicy: "delete", retentionBytes: "-1"}
		maps.Copy(pinned, topic.Settings)
		if err != nil || !inForce.Delete || maps.Equal(pinned, topic.Settings) {
			return err
		}
		// The topic's other partitions may be doing the same, and get there first.
		_, err = m.config.Cluster.Propose(m.running, metadata.SetTopicSettings{ID: id, Was: topic.Settings, Now: pinned})
		if !errors.Is(err, kerr.InvalidUpdateVersion) {
			return err
		}
	}
}

// highestNotedProducerID bounds the ids that the broker skips past. Clients can write any
// id, and one near the end of the range would otherwise leave none to give out.
const highestNotedProducerID = 1 << 49

// HighestProducerID returns the highest producer id that a log here has shown, or 0.
func (m *Manager) HighestProducerID() int64 { return m.highestProducerID.Load() }

// NoteProducerID raises [Manager.HighestProducerID].
func (m *Manager) NoteProducerID(id int64) {
	for id <= highestNotedProducerID {
		highest := m.highestProducerID.Load()
		if id <= highest || m.highestProducerID.CompareAndSwap(highest, id) {
			return
		}
	}
}
