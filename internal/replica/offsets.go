package replica

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/partition"
)

// Start returns the log start offset, or -1 if the replica does not serve.
func (r *Replica) Start() int64 {
	r.lockOpened()
	defer r.mu.Unlock()
	if r.checkLeader(AnyEpoch) != nil {
		return none
	}
	return r.logStart()
}

// Times that ListOffsets gives a meaning of their own.
const (
	Latest        = -1
	Earliest      = -2
	MaxTimestamp  = -3
	EarliestLocal = -4
	LatestTiered  = -5
)

// Listed is an offset, with its record's time and leader epoch.
type Listed struct {
	Offset, Timestamp int64
	Epoch             int32
}

// NotListed is the answer when no record qualifies.
var NotListed = Listed{none, none, none}

// errWatermarkBehind keeps the latest offset from seeming to move back after an election.
var errWatermarkBehind = kerrors.Refuse(kerr.OffsetNotAvailable, "the new leader has yet to learn how much is committed")

// ListOffset finds the first record stamped at a time or later.
func (r *Replica) ListOffset(millis int64, committed bool, leaderEpoch int32) (Listed, error) {
	r.lockOpened()
	marks, err := r.marks(leaderEpoch)
	history := r.history()
	var behind error
	if r.isr.HighWatermark < r.epochStart() {
		behind = errWatermarkBehind
	}
	r.mu.Unlock()
	limit, found := marks.limit(committed), NotListed
	switch {
	case err != nil || millis == LatestTiered:
		return found, err
	case behind != nil && (millis == Latest || millis == MaxTimestamp):
		return found, behind
	case millis == Latest:
		return Listed{limit, none, history.latest()}, nil
	case millis == Earliest || millis == EarliestLocal:
		return Listed{marks.Start, none, history.at(marks.Start)}, nil
	case limit == marks.Start:
		return found, behind
	}
	err = r.use(func(log *openLog) (err error) {
		log.checker.recheckIndexesIfDue(time.Now())
		found, err = firstAt(log.Log, millis, limit)
		log.checker.rereadIfFailed(err, func() error {
			_, err := firstAt(log.Log, millis, limit)
			return err
		})
		return err
	})
	if err != nil || found == NotListed {
		return NotListed, cmp.Or(err, behind)
	}
	found.Epoch = history.at(found.Offset)
	return found, nil
}

// firstAt finds the first record below limit that is stamped at a time or later, or at [MaxTimestamp].
func firstAt(log *partition.Log, millis, limit int64) (_ Listed, err error) {
	if millis == MaxTimestamp {
		if millis, err = newestBelow(log, limit); err != nil {
			return NotListed, err
		}
	}
	for {
		offset, err := log.OffsetAt(time.UnixMilli(millis))
		if err != nil || offset >= limit {
			return NotListed, err
		}
		r, err := log.Get(offset)
		if !errors.Is(err, partition.ErrNotFound) && !errors.Is(err, partition.ErrOutOfRange) { // or retention or compaction has just dropped it
			return Listed{Offset: offset, Timestamp: r.Timestamp.UnixMilli()}, err
		}
	}
}

// newestBelow returns the largest timestamp below an offset. It bisects the times, which takes no more than 63 lookups.
func newestBelow(log *partition.Log, limit int64) (int64, error) {
	low, high := int64(0), int64(math.MaxInt64)
	for low < high {
		found, err := firstAt(log, high-(high-low)/2, limit)
		switch {
		case err != nil:
			return 0, err
		case found == NotListed:
			high -= (high-low)/2 + 1
		default:
			low = found.Timestamp
		}
	}
	return low, nil
}

// EndOfEpoch returns the last leader epoch not above the given one, and where it ends.
func (r *Replica) EndOfEpoch(epoch, leaderEpoch int32) (EpochEnd, error) {
	r.lockOpened()
	defer r.mu.Unlock()
	if err := r.checkLeader(leaderEpoch); err != nil {
		return unknownEpoch, err
	}
	if r.mayGrowAtSource(epoch) {
		return EpochEnd{epoch, math.MaxInt64}, nil
	}
	if epoch > r.isr.Role.LeaderEpoch {
		return unknownEpoch, r.refuseAhead(nil) // Kafka's verdict is no error, but an end offset of -1
	}
	return r.history().endOf(epoch, r.next), nil
}

// DeleteBefore raises the log start offset to an offset, or with [Latest] to the high
// watermark, and returns the log start offset. It waits until every replica that might be elected has followed.
func (r *Replica) DeleteBefore(ctx context.Context, offset int64) (int64, error) {
	r.lockOpened()
	marks, err := r.marks(AnyEpoch)
	topic, mirrored := r.settings, r.mirror.readOnly
	r.mu.Unlock()
	if offset == Latest {
		offset = marks.HighWatermark
	}
	switch {
	case err != nil:
		return none, err
	case mirrored:
		return none, ErrMirrored
	case topic.Compact && !topic.Delete:
		return none, kerrors.Refuse(kerr.PolicyViolation, "records can be deleted only if cleanup.policy has delete")
	case offset < 0 || offset > marks.HighWatermark:
		return none, kerrors.Refuse(kerr.OffsetOutOfRange, "offset %d is not from 0 to the high watermark, %d", offset, marks.HighWatermark)
	case offset > marks.Start:
		err := r.files.deleteBefore(offset)
		r.onStartMoved()
		if err != nil {
			return none, err
		}
	}
	start := max(offset, marks.Start)
	return start, r.awaitAsLeader(ctx, AnyEpoch, func() bool { return !r.isr.KeepsBelow(start) }, errDeletionPending)
}

var errDeletionPending = kerrors.Refuse(kerr.RequestTimedOut, "the leader has deleted the records, and not every follower yet")

// Producers describes each producer by its last batch.
func (r *Replica) Producers() (last []kafkadir.ProducerEntry, _ error) {
	r.lockOpened()
	defer r.mu.Unlock()
	if err := r.checkLeader(AnyEpoch); err != nil {
		return nil, err
	}
	for _, e := range r.producers.Snapshot() {
		if len(last) > 0 && last[len(last)-1].ID == e.ID {
			last = last[:len(last)-1]
		}
		last = append(last, e)
	}
	return last, nil
}
