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
	// the batches that joined it last are trusted for up to that much less than trustTime.
	growthTime = trustTime / 4
	// maxTrustedRanges bounds each of a checker's two lists.
	maxTrustedRanges = 16

	// concurrentChecksAhead bounds the threads that wait on the disk for [checker.checkAhead].
	concurrentChecksAhead = 4
	// maxCheckAheadBytes bounds what is read in vain for a consumer that does not come back.
	maxCheckAheadBytes = 8 << 20
)

// A trustedRange is the offsets in [from, until).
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
// check. It starts with none. The replica's mu guards all its fields but r and log.
type checker struct {
	r   *Replica
	log *openLog

	// written has the ranges that the writer has just appended. It is a list of its own, so that no
	// number of consumers of old batches can displace them. They stay trusted through a compaction,
	// which checks each batch that it copies, and writes the copy later still.
	written trustedRanges
	// checked holds only for one generation of the log's files. A compaction begins the next.
	checked    trustedRanges
	generation uint64

	indexesCheckedAt time.Time
	// historyIsWrong is set once a segment has proved to be as it was written, although
	// leader-epoch-checkpoint has another leader epoch for one of its batches.
	historyIsWrong bool
	checkingAhead  bool // a check of the batches after a fetch is waiting or running
	rereading      bool // a failed read is being repeated; see unreadable.go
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

// read finds the batches for a fetch below the offset limit, and checks them unless they are trusted.
// A first batch that does not fit the fetch is returned unchecked, so the caller must test
// [Fetch.fits] before it sends anything.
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
		// The range begins at the offset asked for, so that it joins the previous range even across
		// a gap that compaction has left.
		c.checked.add(min(span.First, f.Offset), span.Next, now)
	}
	return records, span, nil
}

// checkAhead checks in the background what a fetch from offset would get, unless that offset seems
// to be trusted; a wrong guess only costs time. A fetch sends nothing until all its partitions are
// checked. Without this, a consumer that catches up and the disk would take turns, each idle
// while the other works.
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

// recheckIndexesIfDue has the log check its indexes again at their next use, once in each trustTime. A wrong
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
		// Nothing can be said of a batch that was written without an epoch, or after this copy of the history.
		if got == want || got == none || header.BaseOffset() >= end {
			return nil
		}
		if !r.isCurrent(c.log) { // the log has been truncated since, so the client must ask again
			return errNotLeader
		}
		// Either the batch or the history is wrong. A copy from another replica mends both.
		// Without another replica, or if the history has no epoch for the offset, sound records
		// should not go offline for a fault of the history.
		if (replicated && want != none) || c.segmentChanged(header.BaseOffset()) {
			return fmt.Errorf("the batch has the leader epoch %d, and was written under %d", got, want)
		}
		return nil
	}
}

// segmentChanged reports whether the segment that holds an offset is known to differ from what was
// written, by the checksum that the log keeps of its headers. That takes a read of the whole segment.
// So once one segment has proved sound, the history is blamed for every later mismatch.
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
	r.logger().Warn("leader-epoch-checkpoint does not match the log's batches, which are sound; "+
		"remove that file while the broker is stopped, and it is rebuilt", "offset", offset)
	r.mu.Lock()
	defer r.mu.Unlock()
	c.historyIsWrong = true
	return false
}
