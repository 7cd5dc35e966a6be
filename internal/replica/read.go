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
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/zerocopy"
)

// Marks are a replica's offsets at one moment.
type Marks struct{ Start, LastStable, HighWatermark int64 }

func (m Marks) limit(committed bool) int64 {
	if committed {
		return m.LastStable
	}
	return m.HighWatermark
}

// marks returns the offsets for a request that knows the given leader epoch.
// It runs also at that same moment, under mu.
func (r *Replica) marks(leaderEpoch int32, also func()) (Marks, error) {
	start := int64(none)
	r.gate.RLock()
	defer r.gate.RUnlock()
	if r.log != nil {
		start = r.log.StartOffset() // retention moves it
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.serves(leaderEpoch); err != nil {
		return Marks{}, err
	}
	r.start = max(r.start, start)
	also()
	return Marks{r.start, max(r.producers.stableEnd(r.highWatermark), r.start), max(r.highWatermark, r.start)}, nil
}

// Start returns the log's first offset, or -1 if the replica does not serve.
func (r *Replica) Start() int64 {
	marks, err := r.marks(AnyEpoch, func() {})
	if err != nil {
		return none
	}
	return marks.Start
}

// A Fetch asks for batches.
type Fetch struct {
	Offset   int64
	MaxBytes int64
	// Oversize lets the first batch be larger than MaxBytes.
	Oversize  bool
	Committed bool
	// LeaderEpoch is the current one as the client knows it, and LastEpoch that
	// of its last batch. Either may be [AnyEpoch].
	LeaderEpoch, LastEpoch int32
	// Follower, if set, reads past the high watermark.
	Follower *Follower
}

func (f Fetch) fits(bytes int64) bool { return f.Oversize || bytes <= f.MaxBytes }

// Fetched is the answer to a Fetch.
type Fetched struct {
	Marks
	Records *zerocopy.Range // nil for none; close it
	More    bool            // readable records were left out
	Aborted []segment.Aborted
	// Diverging, if set, is where the client's log stops being this one.
	Diverging *EpochEnd
}

// Fetch finds batches, which are either trusted or have just been checked. Those in front
// of a damaged one are served, and the fetch that reaches it takes the replica offline.
func (r *Replica) Fetch(f Fetch) (got Fetched, err error) {
	var stored, everywhere int64
	var refusal error
	got.Marks, err = r.marks(f.LeaderEpoch, func() {
		got.Diverging, refusal = r.place(f)
		if f.Follower != nil && refusal == nil && got.Diverging == nil {
			refusal = r.noteFetch(f)
		}
		if f.Follower != nil && got.Diverging != nil && f.Offset <= r.stored && !f.Follower.Again {
			go r.scrubFrom(f.Offset-1, 0) // it may have copied a damaged epoch
		}
		stored, everywhere = r.stored, r.replicatedEverywhere()
	})
	limit := got.limit(f.Committed)
	if f.Follower != nil {
		// A follower has no use for the last stable offset, so this travels in its place.
		limit, got.LastStable = stored, everywhere
	}
	switch {
	case err != nil || refusal != nil || got.Diverging != nil:
		return got, cmp.Or(err, refusal)
	case f.Offset >= limit:
		return got, nil
	case f.MaxBytes < record.PrefixSize && !f.Oversize:
		got.More = true
		return got, nil
	}
	err = r.use(func(log *partition.Log) error { return r.read(log, f, limit, &got) })
	return got, err
}

// place checks that a fetch goes on from a point of this log. It needs mu.
func (r *Replica) place(f Fetch) (diverging *EpochEnd, _ error) {
	if f.LastEpoch != AnyEpoch && f.Offset >= r.start {
		switch shared := r.history().endOf(f.LastEpoch, r.next); {
		case shared == unknownEpoch && f.Follower != nil: // nothing that it has is known here
			return &EpochEnd{none, r.start}, nil
		case shared == unknownEpoch:
			return nil, kerrors.Refuse(kerr.OffsetOutOfRange, "the log has no leader epoch %d", f.LastEpoch)
		case shared.Epoch < f.LastEpoch || shared.End < f.Offset:
			return &shared, nil
		}
	}
	if f.Follower != nil && f.Offset > r.next {
		return &EpochEnd{none, r.next}, nil
	}
	if f.Offset < r.start || f.Offset > r.next {
		return nil, kerrors.Refuse(kerr.OffsetOutOfRange, "the log has the offsets from %d up to %d, not %d", r.start, r.next, f.Offset)
	}
	return nil, nil
}

// read adds the batches below limit to the answer, with the aborted transactions among them.
func (r *Replica) read(log *partition.Log, f Fetch, limit int64, got *Fetched) error {
	var aborted *[]segment.Aborted
	if f.Committed {
		aborted = &got.Aborted
	}
	records, span, err := r.readSound(log, f, limit, aborted)
	if err != nil {
		r.rereadIfFailed(log, err, func() error {
			records, _, err := log.ReadCheckedBatches(f.Offset, limit, f.MaxBytes, partition.Checks{Aborted: new([]segment.Aborted)})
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
		r.checkAhead(log, span.Next, limit, f.MaxBytes)
	}
	return nil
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

// errWatermarkBehind keeps the end from seeming to move back after an election.
var errWatermarkBehind = kerrors.Refuse(kerr.OffsetNotAvailable, "the new leader has yet to learn how much is committed")

// ListOffset finds the first record stamped at a time or later.
func (r *Replica) ListOffset(millis int64, committed bool, leaderEpoch int32) (Listed, error) {
	var history epochs
	var behind error
	marks, err := r.marks(leaderEpoch, func() {
		if history = r.history(); r.highWatermark < r.epochStart() {
			behind = errWatermarkBehind
		}
	})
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
	err = r.use(func(log *partition.Log) (err error) {
		r.recheckIndexesIfDue(log, time.Now())
		found, err = searchByTime(log, millis, limit)
		r.rereadIfFailed(log, err, func() error {
			_, err := searchByTime(log, millis, limit)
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

// searchByTime is firstAt, but also takes [MaxTimestamp].
func searchByTime(log *partition.Log, millis, limit int64) (_ Listed, err error) {
	if millis == MaxTimestamp {
		if millis, err = newestBelow(log, limit); err != nil {
			return NotListed, err
		}
	}
	return firstAt(log, millis, limit)
}

func firstAt(log *partition.Log, millis, limit int64) (Listed, error) {
	for {
		offset, err := log.OffsetAt(time.UnixMilli(millis))
		if err != nil || offset >= limit {
			return NotListed, err
		}
		r, err := log.Get(offset)
		if !errors.Is(err, partition.ErrNotFound) && !errors.Is(err, partition.ErrOutOfRange) { // else cleaned meanwhile
			return Listed{Offset: offset, Timestamp: r.Timestamp.UnixMilli()}, err
		}
	}
}

// newestBelow bisects the times, which takes no more than 63 lookups.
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
	end := unknownEpoch
	_, err := r.marks(leaderEpoch, func() { end = r.history().endOf(epoch, r.next) })
	return end, err
}

// DeleteBefore moves the log's start up to an offset, or with [Latest] to the
// high watermark, and returns the start. It waits for the replicas in sync.
func (r *Replica) DeleteBefore(ctx context.Context, offset int64) (int64, error) {
	marks, err := r.marks(AnyEpoch, func() {})
	if offset == Latest {
		offset = marks.HighWatermark
	}
	switch topic := r.Settings(); {
	case err != nil:
		return none, err
	case topic.Compact && !topic.Delete:
		return none, kerrors.Refuse(kerr.PolicyViolation, "records can be deleted only if cleanup.policy has delete")
	case offset < 0 || offset > marks.HighWatermark:
		return none, kerrors.Refuse(kerr.OffsetOutOfRange, "offset %d is not from 0 to the high watermark, %d", offset, marks.HighWatermark)
	case offset <= marks.Start:
		return marks.Start, r.awaitFollowersFrom(ctx, marks.Start)
	}
	err = r.use(func(log *partition.Log) error {
		r.snapshot(log) // so that producers outlive their records
		return log.TruncateBefore(offset)
	})
	if err != nil {
		return none, err
	}
	return offset, r.awaitFollowersFrom(ctx, offset)
}

// Replay shows visit every batch that is stored, under a leader epoch.
func (r *Replica) Replay(leaderEpoch int32, visit func(record.Batch) error) error {
	var end int64
	marks, err := r.marks(leaderEpoch, func() { end = r.next })
	if err != nil || marks.Start == end {
		return err
	}
	return r.use(func(log *partition.Log) error {
		if err := log.Sync(); err != nil {
			return err
		}
		err := replay(log, log.StartOffset(), end, visit)
		r.rereadIfFailed(log, err, func() error {
			return replay(log, log.StartOffset(), end, func(record.Batch) error { return nil })
		})
		return err
	})
}

// replay shows visit each batch from one offset up to another, once its CRC and
// its offsets have been checked. The bytes last only for the call.
func replay(log *partition.Log, from, until int64, visit func(record.Batch) error) error {
	var visitErr error // kept from Verify, which would report it as damage
	visitOnce := func(batch record.Batch) error {
		// Verify starts over if compaction replaces the segment meanwhile.
		if visitErr == nil && batch.LastOffset() >= from && batch.BaseOffset() < until {
			visitErr = visit(batch)
			from = batch.LastOffset() + 1
		}
		return nil
	}
	for from < until && visitErr == nil {
		next, read, err := log.Verify(from, replayBytes, visitOnce)
		if err != nil || read == 0 && next == from {
			return cmp.Or(visitErr, err)
		}
		from = max(from, next)
	}
	return visitErr
}

// Producers describes each producer by its last batch.
func (r *Replica) Producers() (last []kafkadir.ProducerEntry, err error) {
	_, err = r.marks(AnyEpoch, func() {
		for _, e := range r.producers.entries() {
			if len(last) > 0 && last[len(last)-1].ID == e.ID {
				last = last[:len(last)-1]
			}
			last = append(last, e)
		}
	})
	return last, err
}
