package repair

import (
	"slices"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/timeindex"
)

// An indexCheck holds the index files that were found against a segment's batches, to
// decide whether they must be rebuilt. The bytes of Kafka's indexes depend on when it was
// restarted, so the test is whether each entry is true.
type indexCheck struct {
	found   segment.Files
	offsets index.Index
	times   timeindex.Index
	aborts  []segment.Aborted

	nextOffset, nextTime, nextAbort int  // the first entries that no batch has confirmed yet
	badOffsets, badTimes, badAborts bool // the file does not parse
}

func newIndexCheck(base int64, found segment.Files) *indexCheck {
	offsets, offsetsErr := index.Parse(base, found.Index)
	times, timesErr := timeindex.Parse(base, found.TimeIndex)
	aborts, abortsErr := segment.ParseTxnIndex(found.TxnIndex)
	return &indexCheck{
		found: found, offsets: offsets, times: times, aborts: aborts,
		badOffsets: offsetsErr != nil, badTimes: timesErr != nil, badAborts: abortsErr != nil,
	}
}

// see takes the next batch, with the segment's summaries before and after it. A false entry
// is never confirmed, so it is left over at the end.
func (c *indexCheck) see(batch record.Batch, before, after *segment.Summary) {
	if c.nextOffset < c.offsets.Len() {
		// Kafka may index the last offset of several batches that it appended together.
		if entry := c.offsets.At(c.nextOffset); entry.Position == before.Size && entry.Offset >= before.Next {
			c.nextOffset++
		}
	}
	if c.nextTime < c.times.Len() {
		if entry := c.times.At(c.nextTime); entry.Offset >= before.Next && entry.Offset < after.Next && entry.Timestamp == after.MaxTimestamp {
			c.nextTime++
		}
	}
	if c.nextAbort < len(c.aborts) && after.Aborts > before.Aborts {
		if entry := c.aborts[c.nextAbort]; entry.LastOffset == batch.LastOffset() && entry.ProducerID == batch.Producer().ID {
			c.nextAbort++
		}
	}
}

// wrongFiles returns the extensions of the files that would mislead Kafka.
func (c *indexCheck) wrongFiles(whole segment.Summary, derived segment.Files, sealed bool) []string {
	if c.found.Index == nil {
		return nil // Kafka then rebuilds all three
	}
	var wrong []string
	n := c.offsets.Len()
	if c.badOffsets || c.nextOffset < n || n > 0 && c.offsets.At(n-1).Offset >= whole.Next {
		wrong = append(wrong, segment.IndexExt)
	}
	// Retention takes a sealed segment's age from the file's very last entry.
	n = c.times.Len()
	closed := n > 0 && c.times.At(n-1).Timestamp == whole.MaxTimestamp && len(c.times.Bytes()) == len(c.found.TimeIndex)
	if c.badTimes || c.nextTime < n || whole.MaxTimestamp > 0 && (c.found.TimeIndex == nil || sealed && !closed) {
		wrong = append(wrong, segment.TimeIndexExt)
	}
	if !c.abortsHold(derived) {
		wrong = append(wrong, segment.TxnIndexExt)
	}
	return wrong
}

// abortsHold reports whether the .txnindex covers every abort that the batches show. An
// entry may start earlier than they do, since a transaction's first records may have been
// deleted.
func (c *indexCheck) abortsHold(derived segment.Files) bool {
	if c.badAborts || c.nextAbort < len(c.aborts) {
		return false
	}
	needed, _ := segment.ParseTxnIndex(derived.TxnIndex)
	found := c.aborts
	for _, abort := range needed {
		i := slices.IndexFunc(found, func(a segment.Aborted) bool { return a.LastOffset == abort.LastOffset })
		if i < 0 || found[i].FirstOffset > abort.FirstOffset || found[i].LastStableOffset > abort.LastStableOffset {
			return false
		}
		found = found[i:]
	}
	return true
}
