package replica

import (
	"errors"
	"fmt"
	"maps"
	"math"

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
// in force. The default age counts even while it is endless, since it is so often changed.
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
	return fmt.Errorf("%w. To serve it, give the topic a %s of its own, since the default could delete its records", errUnasked, missing)
}

var errUnasked = errors.New("already holds a log")

// AdoptedSettings returns the own settings of a topic that has passed [CheckAdoption], with
// what it takes so that no later change of a default deletes from the log either.
func AdoptedSettings(own settings.Values, inForce *settings.Topic) settings.Values {
	if !inForce.Delete {
		return own
	}
	pinned := settings.Values{settings.CleanupPolicy: "delete", retentionBytes: "-1"}
	maps.Copy(pinned, own)
	return pinned
}

// An Adoption is what the cluster must know before a replica serves a log from elsewhere.
type Adoption struct {
	Topic metadata.ID
	// HasProducers says that the log has producer ids, which [Manager.HighestProducerID] now covers.
	HasProducers bool
}

// adoptLog readies a log that may be from elsewhere, before its directory is marked as the topic's.
func (r *Replica) adoptLog(log *partition.Log, found *contents) error {
	adoption := Adoption{Topic: r.topicID, HasProducers: len(found.producers.byID) > 0}
	// A snapshot lacks the producers that have expired, but a follower learns them from their batches.
	err := replay(log, found.start, found.snapshotAt, func(batch record.Batch) error {
		adoption.HasProducers = adoption.HasProducers || batch.Producer().ID >= 0
		r.manager.noteProducerID(batch.Producer().ID)
		return nil
	})
	if err == nil && found.start < found.next {
		err = r.manager.config.Adopt(adoption)
	}
	if err != nil || len(found.producers.byID) == 0 {
		return err
	}
	for id, first := range found.producers.open {
		r.logger.Warn("an adopted log has a transaction open, which holds read_committed consumers back; end it with 'kauri txn abort'",
			"producer", id, "offset", first)
	}
	// They are another cluster's, and will not write here.
	found.producers.expire(math.MaxInt64)
	found.snapshotAt = found.next
	return kafkadir.WriteSnapshot(r.dir, found.next, found.producers.entries())
}
