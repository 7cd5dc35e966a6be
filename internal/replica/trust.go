package replica

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/zerocopy"
)

// The commonest clients check no CRC, so a broker that sent whatever its disk returned
// would have damage delivered as data. Fetch therefore reads and checks batches before it
// sends them, unless they are trusted: this process wrote or checked them so recently
// that they are, as a rule, still the same pages of the page cache.
//
// To forget a trusted range is always safe, and costs only a check.
const (
	// trustTime is how long batches are trusted at most.
	trustTime = 10 * time.Second
	// growthTime is how long one range goes on growing. A range expires as a whole, so
	// the batches that joined it last are trusted for that much less than trustTime.
	growthTime = trustTime / 4
	// maxTrustedRanges bounds each of a replica's two lists.
	maxTrustedRanges = 16
)

// A trustedRange is the offsets from one up to another.
type trustedRange struct {
	from, until int64
	since       time.Time // when the first of its batches was written or checked
}

func (t trustedRange) expired(now time.Time) bool { return now.Sub(t.since) >= trustTime }

// trustedRanges are in the order in which they were begun.
type trustedRanges []trustedRange

func (ranges *trustedRanges) add(from, until int64, now time.Time) {
	for i := range slices.Backward(*ranges) {
		t := &(*ranges)[i]
		if t.from <= from && from <= t.until && now.Sub(t.since) < growthTime {
			t.until = max(t.until, until)
			return
		}
	}
	kept := slices.DeleteFunc(*ranges, func(t trustedRange) bool { return t.expired(now) })
	if len(kept) == maxTrustedRanges {
		kept = slices.Delete(kept, 0, 1)
	}
	*ranges = append(kept, trustedRange{from, until, now})
}

// reach returns the farthest end of a range that holds offset, or else offset.
func (ranges trustedRanges) reach(offset int64, now time.Time) int64 {
	farthest := offset
	for _, t := range ranges {
		if t.from <= offset && !t.expired(now) {
			farthest = max(farthest, t.until)
		}
	}
	return farthest
}

// trust is what may be sent of one open log without a check. The zero trust covers
// nothing, and a replica starts from that whenever it opens or cuts its log.
type trust struct {
	// written is apart from checked, so that no number of consumers of old batches can
	// displace the fresh tail. It outlives compaction, which writes its batches later still.
	written trustedRanges
	// checked is about the files of one generation of the log.
	checked    trustedRanges
	generation uint64

	indexesCheckedAt time.Time
	// epochsDiffer is set once the batches have proved to be as they were written,
	// although the replica's history has other leader epochs for them.
	epochsDiffer bool
	failures     readFailures
}

func (t *trust) covers(span partition.Span, now time.Time) bool {
	for offset := span.First; offset < span.Next; {
		reach := t.written.reach(offset, now)
		if span.Generation == t.generation {
			reach = max(reach, t.checked.reach(offset, now))
		}
		if reach == offset {
			return false
		}
		offset = reach
	}
	return true
}

func (t *trust) noteChecked(span partition.Span, now time.Time) {
	if span.Generation > t.generation {
		t.checked, t.generation = t.checked[:0], span.Generation
	}
	if span.Generation == t.generation {
		t.checked.add(span.First, span.Next, now)
	}
}

// readSound finds the batches for a fetch, and checks them unless they are trusted.
// It leaves unchecked a batch that is too large for the fetch, which must not be sent.
// aborted is as in [partition.Checks]. It needs the gate, at least shared.
func (r *Replica) readSound(log *partition.Log, f Fetch, limit int64, aborted *[]segment.Aborted) (*zerocopy.Range, partition.Span, error) {
	now := time.Now()
	r.recheckIndexesIfDue(log, now)
	var skipped bool
	records, span, err := log.ReadCheckedBatches(f.Offset, limit, f.MaxBytes, partition.Checks{
		Skip: func(span partition.Span) bool {
			r.mu.Lock()
			defer r.mu.Unlock()
			skipped = !f.fits(span.Bytes) || r.trust.covers(span, now)
			return skipped
		},
		Header:  r.epochCheck(log),
		Aborted: aborted,
	})
	if err == nil && !skipped && span.Bytes > 0 {
		// A gap that compaction left in front of the batches must not part them from the range before.
		checked := span
		checked.First = min(span.First, f.Offset)
		r.mu.Lock()
		r.trust.noteChecked(checked, now)
		r.mu.Unlock()
	}
	return records, span, err
}

// recheckIndexesIfDue trusts the indexes for no longer than the batches. A wrong
// transaction index would have aborted records delivered as committed, and a wrong time
// index would have a consumer start too late. It needs the gate, at least shared.
func (r *Replica) recheckIndexesIfDue(log *partition.Log, now time.Time) {
	r.mu.Lock()
	due := now.Sub(r.trust.indexesCheckedAt) >= trustTime
	r.mu.Unlock()
	if !due {
		return
	}
	log.RecheckIndexes()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trust.indexesCheckedAt = now
}

// epochCheck returns the check of a batch's leader epoch, which neither its CRC nor the
// offset index covers. Followers and consumers find by it where two logs diverge.
func (r *Replica) epochCheck(log *partition.Log) func(header record.Batch) error {
	r.mu.Lock()
	history, end, replicated := r.epochs, r.next, len(r.role.Replicas) > 1
	r.mu.Unlock()
	return func(header record.Batch) error {
		got, want := header.LeaderEpoch(), history.at(header.LastOffset())
		if got == want || got == none || header.BaseOffset() >= end {
			return nil
		}
		// Either the batch or the history is wrong. A copy from another replica mends both.
		// Without one, sound records should not go offline for a fault of the history.
		if replicated && want != none || r.segmentChanged(log, header.BaseOffset()) {
			return fmt.Errorf("the batch has the leader epoch %d, and was written under %d", got, want)
		}
		return nil
	}
}

// segmentChanged reports whether the segment that holds an offset differs from what was
// written. Since that takes a read of all of it, one that does not ends such questions.
func (r *Replica) segmentChanged(log *partition.Log, offset int64) bool {
	r.mu.Lock()
	known := r.trust.epochsDiffer
	r.mu.Unlock()
	if known {
		return false
	}
	err := log.VerifySegment(offset)
	if err != nil {
		return errors.Is(err, partition.ErrCorrupt)
	}
	r.logger.Warn("leader-epoch-checkpoint does not match the log's batches, which are sound; "+
		"remove that file while the broker is stopped, and it is rebuilt", "offset", offset)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trust.epochsDiffer = true
	return false
}
