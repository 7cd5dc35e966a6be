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
	// maxTrustedRanges bounds each of a checker's two lists.
	maxTrustedRanges = 16

	// concurrentChecksAhead bounds the threads that wait on the disk for [checker.checkAhead].
	concurrentChecksAhead = 4
	// maxCheckAheadBytes bounds what is read in vain for a consumer that does not come back.
	maxCheckAheadBytes = 8 << 20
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

// A checker reads one open log for fetches, and knows which offsets may be sent without a
// check. It starts with none. The replica's mu guards its fields.
type checker struct {
	r   *Replica
	log *openLog

	// written is apart from checked, so that no number of consumers of old batches can
	// displace the fresh tail. It stays true through a compaction, whose copies are fresher still.
	written trustedRanges
	// checked holds only for one generation of the log's files. A compaction begins the next.
	checked    trustedRanges
	generation uint64

	indexesCheckedAt time.Time
	// historyIsWrong is set once the batches have proved to be as they were written,
	// although leader-epoch-checkpoint has other leader epochs for them.
	historyIsWrong bool
	checkingAhead  bool // a check of the batches after a fetch is waiting or running
	rereading      bool // a failed read is being repeated
}

// trusts needs mu.
func (c *checker) trusts(span partition.Span, now time.Time) bool {
	for offset := span.First; offset < span.Next; {
		reach := c.written.reach(offset, now)
		if span.Generation == c.generation {
			reach = max(reach, c.checked.reach(offset, now))
		}
		if reach == offset {
			return false
		}
		offset = reach
	}
	return true
}

// read finds the batches for a fetch, and checks them unless they are trusted.
// It leaves unchecked a batch that is too large for the fetch, which must not be sent.
// aborted is as in [partition.Checks].
func (c *checker) read(f Fetch, limit int64, aborted *[]segment.Aborted) (*zerocopy.Range, partition.Span, error) {
	mu, now := &c.r.mu, time.Now()
	c.recheckIndexesIfDue(now)
	var skipped bool
	records, span, err := c.log.ReadCheckedBatches(f.Offset, limit, f.MaxBytes, partition.Checks{
		Skip: func(span partition.Span) bool {
			mu.Lock()
			defer mu.Unlock()
			skipped = !f.fits(span.Bytes) || c.trusts(span, now)
			return skipped
		},
		Header:  c.epochCheck(),
		Aborted: aborted,
	})
	if err != nil || skipped || span.Bytes == 0 {
		return records, span, err
	}
	mu.Lock()
	defer mu.Unlock()
	if span.Generation > c.generation {
		c.checked, c.generation = c.checked[:0], span.Generation
	}
	if span.Generation == c.generation {
		// A gap that compaction left in front of the batches must not part them from the range before.
		c.checked.add(min(span.First, f.Offset), span.Next, now)
	}
	return records, span, nil
}

// checkAhead checks in the background what a fetch from offset would get, unless that is trusted.
// A fetch sends nothing until all its partitions are checked, so otherwise a consumer that
// catches up would wait for the disk before each answer, and the disk for the consumer after it.
func (c *checker) checkAhead(offset, limit, maxBytes int64) {
	r, now := c.r, time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.checkingAhead || c.written.reach(offset, now) > offset || c.checked.reach(offset, now) > offset {
		return
	}
	c.checkingAhead = true
	r.spawn(func() {
		r.manager.checksAhead <- struct{}{}
		// Damage is left to the fetch that reaches it, so that consumers get the
		// sound batches in front of it before the replica goes offline.
		if records, _, err := c.read(Fetch{Offset: offset, MaxBytes: min(maxBytes, maxCheckAheadBytes), Oversize: true}, limit, nil); err == nil {
			_ = records.Close() // it only releases the segment
		}
		<-r.manager.checksAhead

		r.mu.Lock()
		defer r.mu.Unlock()
		c.checkingAhead = false
	})
}

// recheckIndexesIfDue trusts the indexes for no longer than the batches. A wrong
// transaction index would have aborted records delivered as committed, and a wrong time
// index would have a consumer start too late.
func (c *checker) recheckIndexesIfDue(now time.Time) {
	c.r.mu.Lock()
	due := now.Sub(c.indexesCheckedAt) >= trustTime
	c.r.mu.Unlock()
	if !due {
		return
	}
	c.log.RecheckIndexes()
	c.r.mu.Lock()
	defer c.r.mu.Unlock()
	c.indexesCheckedAt = now
}

// epochCheck returns the check of a batch's leader epoch, which neither its CRC nor the
// offset index covers. Followers and consumers find by that epoch where two logs diverge.
func (c *checker) epochCheck() func(header record.Batch) error {
	r := c.r
	r.mu.Lock()
	history, end, replicated := r.epochs, r.next, r.isr.Replicated()
	r.mu.Unlock()
	return func(header record.Batch) error {
		got, want := header.LeaderEpoch(), history.at(header.LastOffset())
		if got == want || got == none || header.BaseOffset() >= end {
			return nil
		}
		if !r.isCurrent(c.log) { // the log has been truncated since, and the history is out of date
			return errNotLeader
		}
		// Either the batch or the history is wrong. A copy from another replica mends both.
		// Without another replica, sound records should not go offline for a fault of the history.
		if replicated && want != none || c.segmentChanged(header.BaseOffset()) {
			return fmt.Errorf("the batch has the leader epoch %d, and was written under %d", got, want)
		}
		return nil
	}
}

// segmentChanged reports whether the segment that holds an offset differs from what was written.
// That takes a read of the whole segment, so once a segment has proved sound no other is read.
func (c *checker) segmentChanged(offset int64) bool {
	r := c.r
	r.mu.Lock()
	known := c.historyIsWrong
	r.mu.Unlock()
	if known {
		return false
	}
	if err := c.log.VerifySegment(offset); err != nil {
		return errors.Is(err, partition.ErrCorrupt)
	}
	r.logger.Warn("leader-epoch-checkpoint does not match the log's batches, which are sound; "+
		"remove that file while the broker is stopped, and it is rebuilt", "offset", offset)
	r.mu.Lock()
	defer r.mu.Unlock()
	c.historyIsWrong = true
	return false
}
