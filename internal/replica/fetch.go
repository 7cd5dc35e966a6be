package replica

import (
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/replica/isr"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/zerocopy"
)

// Marks are a replica's log start offset, last stable offset and high watermark at one moment.
type Marks struct{ Start, LastStable, HighWatermark int64 }

// limit returns how far a consumer may read. committed is the isolation level read_committed.
func (m Marks) limit(committed bool) int64 {
	if committed {
		return m.LastStable
	}
	return m.HighWatermark
}

// marks returns the offsets for a request that knows the given leader epoch. It needs mu.
func (r *Replica) marks(leaderEpoch int32) (Marks, error) {
	if err := r.checkLeader(leaderEpoch); err != nil {
		return Marks{}, err
	}
	start, highWatermark := r.logStart(), r.isr.HighWatermark
	return Marks{start, max(r.producers.LastStableOffset(highWatermark), start), max(highWatermark, start)}, nil
}

// A Follower is the replica that has sent a Fetch.
type Follower struct {
	metadata.Incarnation
	Start int64 // its log start offset
	// Again says that the leader has already counted this request, which then waited for records.
	Again bool

	requestedAt atomic.Pointer[time.Time]
}

// Requested notes a new request of the follower's session. It stands for a fetch of each partition whose
// last answer was [Fetched.Idle], and whose watch has neither fired nor been stopped.
func (f *Follower) Requested(now time.Time) {
	f.Again = false
	f.requestedAt.Store(&now)
}

// A Fetch asks for batches.
type Fetch struct {
	Offset   int64
	MaxBytes int64
	// Oversize lets the first batch be larger than MaxBytes.
	Oversize bool
	// Committed is the isolation level read_committed.
	Committed bool
	// LeaderEpoch is the current leader epoch as the client knows it, and LastEpoch that
	// of the client's last batch. Either may be [AnyEpoch].
	LeaderEpoch, LastEpoch int32
	// Follower, if set, reads past the high watermark.
	Follower *Follower
	// Watch, unless it is nil or the fetch fails, is set to fire once the answer may be another.
	Watch *Watch
}

func (f Fetch) fits(bytes int64) bool { return f.Oversize || bytes <= f.MaxBytes }

// Fetched is the answer to a Fetch.
type Fetched struct {
	Marks
	Records *zerocopy.Range // nil for none; close it
	More    bool            // readable records were left out
	Aborted []segment.Aborted
	// Diverging, if set, is where the client's log and this one part.
	Diverging *EpochEnd
	// Idle says that until the watch fires, to repeat the fetch would neither find nor change anything.
	Idle bool
}

// Fetch finds batches, which have been written or checked a short while ago. The batches in
// front of a damaged one are served, and the fetch that reaches it takes the replica offline.
func (r *Replica) Fetch(f Fetch) (Fetched, error) {
	got, limit, err := f.locate(r)
	switch {
	case err != nil || got.Diverging != nil || f.Offset >= limit:
		return got, err
	case f.MaxBytes < record.PrefixSize && !f.Oversize:
		got.More = true
		return got, nil
	}
	err = r.use(func(log *openLog) error { return f.read(log, limit, &got) })
	return got, err
}

// locate answers all of a fetch but its records, and returns the offset up to which it may read.
func (f Fetch) locate(r *Replica) (got Fetched, limit int64, err error) {
	if f.Watch != nil && f.Watch.on.Load() != r {
		f.Watch.Stop() // its topic may have been deleted and made again
	}
	if f.Follower == nil {
		r.lockOpened()
	} else {
		// One request carries all of a follower's partitions, so it must not wait for one log to open.
		r.mu.Lock()
	}
	defer r.mu.Unlock()
	if got.Marks, err = r.marks(f.LeaderEpoch); err != nil {
		return got, 0, err
	}
	if got.Diverging, err = f.checkOffset(r, got.Start); err != nil {
		return got, 0, err
	}
	var idleFollower *Follower
	if f.Follower == nil {
		limit = got.limit(f.Committed)
		got.Idle = got.Diverging == nil && f.Offset >= limit
	} else {
		limit = r.durableEnd()
		err = f.answerFollower(r, limit, &got)
		if got.Idle {
			idleFollower = f.Follower
		}
	}
	if err == nil && f.Watch != nil {
		f.Watch.set(r, idleFollower)
	}
	return got, limit, err
}

// answerFollower needs mu.
func (f Fetch) answerFollower(r *Replica, durableEnd int64, got *Fetched) error {
	from := f.Follower
	if got.Diverging == nil {
		log := isr.Log{Start: r.logStart(), End: durableEnd, EpochStart: r.epochStart()}
		if err := f.acknowledge(r, log); err != nil {
			return err
		}
		got.Idle = r.isr.Idle(from.Incarnation, from.Start, f.Offset, log)
	} else if f.Offset <= durableEnd && !from.Again {
		r.scrubSoon(f.Offset-1, 0) // the follower may have copied a batch whose leader epoch is damaged
	}
	got.HighWatermark = max(got.HighWatermark, r.isr.HighWatermark) // this fetch may have raised it
	// A follower has no use for the last stable offset, so this travels in its place.
	got.LastStable = r.isr.ReplicatedEverywhere()
	return nil
}

// checkOffset checks that a fetch goes on from a point of this log. If the client has records that this
// log lacks, it returns the last leader epoch that both may share, for truncation by leader epoch. It needs mu.
func (f Fetch) checkOffset(r *Replica, logStart int64) (diverging *EpochEnd, _ error) {
	switch {
	case f.Follower == nil && r.mirror.copies && f.Offset > r.next:
		return nil, errNotCopiedYet
	case r.mayGrowAtSource(f.LastEpoch):
		if f.Follower != nil && f.LastEpoch > r.epochs.latest() && f.Offset > logStart { // it has more of the source than this leader
			return &EpochEnd{r.epochs.latest(), r.next}, nil
		}
	case f.LastEpoch == AnyEpoch && f.Follower != nil && len(r.epochs) > 0 && r.epochs[0].Number >= metadata.MirrorEpochGap:
		// A mirror's source has sent batches without leader epochs, and here those end where the promotion's epoch begins.
		if first := r.epochs[0].Start; f.Follower.Start <= first && first < f.Offset {
			return &EpochEnd{none, first}, nil
		}
	case f.LastEpoch != AnyEpoch && f.Offset >= logStart:
		switch shared := r.history().endOf(f.LastEpoch, r.next); {
		case shared == unknownEpoch && f.Follower != nil: // nothing that the follower has is known here
			return &EpochEnd{none, logStart}, nil
		case shared == unknownEpoch:
			return nil, r.refuseAhead(kerrors.Refuse(kerr.OffsetOutOfRange, "the log has no leader epoch %d", f.LastEpoch))
		case shared.Epoch < f.LastEpoch || shared.End < f.Offset:
			return new(shared), nil
		}
	}
	if f.Follower != nil && f.Offset > r.next {
		return &EpochEnd{none, r.next}, nil
	}
	if f.Offset >= logStart && f.Offset <= r.next {
		return nil, nil
	}
	outside := kerrors.Refuse(kerr.OffsetOutOfRange, "the log has the offsets from %d up to %d, not %d", logStart, r.next, f.Offset)
	if f.Offset > r.next {
		return nil, r.refuseAhead(outside)
	}
	return nil, outside
}

// acknowledge takes a follower's fetch as its word that it has stored all below the offset. It needs mu.
func (f Fetch) acknowledge(r *Replica, log isr.Log) error {
	from := f.Follower
	if err := r.isr.CheckFollower(from.Incarnation, f.LeaderEpoch); err != nil || from.Again {
		return err
	}
	effects := r.isr.Fetched(from.Incarnation, from.Start, f.Offset, log, time.Now())
	if effects.Moved {
		r.noteHighWatermark()
		r.waiters.wake()
	}
	if effects.MayJoin {
		r.manager.attention.add(r)
	}
	if effects.Stuck {
		r.scrubSoon(f.Offset, 2*f.MaxBytes)
	}
	return nil
}

// read adds the batches below limit to the answer, with the aborted transactions among them.
func (f Fetch) read(log *openLog, limit int64, got *Fetched) error {
	var aborted *[]segment.Aborted
	if f.Committed {
		aborted = &got.Aborted
	}
	records, span, err := log.checker.read(f, limit, aborted)
	if err != nil {
		offset, maxBytes := f.Offset, f.MaxBytes
		log.checker.rereadIfFailed(err, func() error {
			records, _, err := log.ReadCheckedBatches(offset, limit, maxBytes, partition.Checks{Aborted: new([]segment.Aborted)})
			if err != nil {
				return err
			}
			return records.Close()
		})
		return err
	}
	if !f.fits(span.Bytes) {
		got.More, got.Aborted = true, nil
		return records.Close()
	}
	got.Records, got.More = records, span.Bytes > 0 && span.Next < limit
	if got.More {
		log.checker.checkAhead(span.Next, limit, f.MaxBytes)
	}
	return nil
}
