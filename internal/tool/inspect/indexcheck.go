package inspect

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/store/txnindex"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/timeindex"
)

// The bytes of Kafka's indexes depend on its restarts, its release and whether it led or
// followed. So a check cannot compare them with a rebuilt index. It walks the entries
// beside the batches instead, and asks whether each entry is true. Only an index's first
// fault is reported, since the whole file must be rebuilt anyway.

// An indexCheck is one index on its way through a segment's batches.
type indexCheck struct {
	file      *IndexFile // nil if it is absent
	entry     int        // the first entry that no batch has confirmed yet
	fault     *Fault
	suspended bool // damage in the segment hides what the entries should say
}

func (c *indexCheck) active() bool { return c.file != nil && c.fault == nil && !c.suspended }

func (c *indexCheck) fail(entrySize int, offset int64, cause string) {
	c.fault = &Fault{File: c.file.Path, Position: int64(c.entry * entrySize), Offset: offset, Cause: cause, InIndex: true}
}

func (c *indexCheck) faults() []Fault {
	switch {
	case c.fault != nil:
		return []Fault{*c.fault}
	case c.file != nil && c.file.Fault != nil:
		return []Fault{*c.file.Fault}
	}
	return nil
}

func (c *indexCheck) padded() bool { return c.file != nil && c.file.Padding > 0 }

type offsetCheck struct {
	indexCheck
	located bool // a batch started at the entry's position, but its offset is still to come
}

// add takes the next batch. next is the offset that follows the batch before.
func (c *offsetCheck) add(batch Batch, next int64) {
	if !c.active() || c.entry == c.file.Offsets.Len() {
		return
	}
	entries := c.file.Offsets
	entry := entries.At(c.entry)
	if entry.Position >= batch.Position+int64(len(batch.Batch)) {
		return
	}
	if !c.located && entry.Position != batch.Position {
		c.fail(index.EntrySize, entry.Offset, fmt.Sprintf("the entry points at position %d, where no batch starts", entry.Position))
		return
	}
	// Old releases of Kafka index the first offset of an append. A follower or the log
	// cleaner indexes its last offset, and may append several batches at once.
	first := !c.located && (entry.Offset == batch.BaseOffset() || batch.Magic() < 2 && entry.Offset >= next && entry.Offset < batch.LastOffset())
	switch {
	case c.located && c.entry+1 < entries.Len() && entries.At(c.entry+1).Position <= batch.Position: // the next entry came first
	case first || entry.Offset == batch.LastOffset():
		c.entry, c.located = c.entry+1, false
		return
	case entry.Offset > batch.LastOffset():
		c.located = true
		return
	}
	c.fail(index.EntrySize, entry.Offset, fmt.Sprintf("the entry does not match the batch at position %d", entry.Position))
}

func (c *offsetCheck) finish(writing bool) {
	if c.active() && c.entry < c.file.Offsets.Len() && !writing {
		c.fail(index.EntrySize, c.file.Offsets.At(c.entry).Offset, "the entry points past the segment's last batch")
	}
}

type timeCheck struct {
	indexCheck
	latest int64 // the largest time so far
}

func (c *timeCheck) add(batch Batch) {
	before := c.latest
	c.latest = max(before, batch.MaxTimestamp())
	for ; c.active() && c.entry < c.file.Times.Len(); c.entry++ {
		entry := c.file.Times.At(c.entry)
		if entry.Offset > batch.LastOffset() {
			return
		}
		// Old releases may name an offset before the message that has the time.
		if before > entry.Timestamp || batch.Magic() == 2 && entry.Timestamp != batch.MaxTimestamp() {
			c.fail(timeindex.EntrySize, entry.Offset, fmt.Sprintf(
				"the entry gives time %d, but the latest up to that batch is %d", entry.Timestamp, c.latest))
			return
		}
	}
}

// absent reports whether the time index is missing, or is the empty file that Kafka puts in
// the place of a missing one.
func (c *timeCheck) absent(sealed bool) bool {
	return c.file == nil || sealed && c.file.Times.Len() == 0 && !c.padded() && c.latest > 0
}

func (c *timeCheck) finish(writing, sealed bool) {
	if !c.active() || writing || c.file.Fault != nil {
		return
	}
	switch n := c.file.Times.Len(); {
	case c.entry < n:
		c.fail(timeindex.EntrySize, c.file.Times.At(c.entry).Offset, "the entry points past the segment's last batch")
	case sealed && n > 0 && !c.padded() && c.file.Times.At(n-1).Timestamp != c.latest:
		c.fail(timeindex.EntrySize, -1, fmt.Sprintf(
			"the index does not end with the segment's latest time, %d, by which Kafka expires it", c.latest))
	}
}

// A txnEnd is the control marker of a transaction, with its entry in the .txnindex.
type txnEnd struct {
	offset  int64
	aborted bool
	entry   int   // the entry's number, or -1 if there is none
	claimed int64 // the first offset that the entry gives
}

// A txnCheck holds a .txnindex against the markers. Segments are checked in parallel, and a
// producer's first marker in a segment may end a transaction that began in an earlier one.
// So those markers wait in leading until inherit is called.
//
// It requires an entry only for a transaction that still has a record, since a missing
// entry can mislead no consumer otherwise.
type txnCheck struct {
	indexCheck
	path     string
	required bool // Kafka would take the file as complete
	open     segment.Transactions
	leading  map[int64]txnEnd
}

func (c *txnCheck) add(batch Batch) {
	if !batch.Transactional() {
		return
	}
	producer := batch.Producer().ID
	first, open := c.open[producer]
	if !batch.Control() {
		if !open && batch.Count() > 0 {
			c.open[producer] = batch.BaseOffset()
		}
		return
	}
	marker, whole := batch.Marker()
	end := txnEnd{offset: batch.LastOffset(), aborted: whole && !marker.Commit, entry: -1}
	if c.active() && c.entry < len(c.file.Aborts) && c.file.Aborts[c.entry].LastOffset <= end.offset {
		entry := c.file.Aborts[c.entry]
		if entry.LastOffset != end.offset || entry.ProducerID != producer || marker.Commit || entry.LastStableOffset > end.offset+1 {
			c.failUnmatched()
		} else {
			end.entry, end.claimed = c.entry, entry.FirstOffset
			c.entry++
		}
	}
	if _, seen := c.leading[producer]; !seen {
		c.leading[producer] = end
	}
	if open {
		delete(c.open, producer)
		c.checkListed(producer, first, end)
	}
}

func (c *txnCheck) failUnmatched() {
	entry := c.file.Aborts[c.entry]
	c.fail(txnindex.EntrySize, entry.LastOffset, fmt.Sprintf("the entry matches no abort marker of producer %d", entry.ProducerID))
}

// checkListed checks that an aborted transaction with a record at offset first has an entry
// that covers the record.
func (c *txnCheck) checkListed(producer, first int64, end txnEnd) {
	if c.fault != nil || c.suspended || !end.aborted || c.file != nil && c.file.Fault != nil {
		return
	}
	fault := Fault{File: c.path, Position: int64(max(end.entry, 0) * txnindex.EntrySize), Offset: first, InIndex: true}
	switch {
	case end.entry < 0 && c.required:
		fault.Cause = fmt.Sprintf("producer %d's abort at offset %d is not listed, so Kafka would serve its records as committed", producer, end.offset)
	case end.entry >= 0 && end.claimed > first:
		fault.Cause = fmt.Sprintf("the entry starts producer %d's aborted transaction too late, at offset %d", producer, end.claimed)
	default:
		return
	}
	c.fault = &fault
}

func (c *txnCheck) finish(writing bool) {
	if c.active() && c.entry < len(c.file.Aborts) && !writing {
		c.failUnmatched()
	}
}

// inherit checks the transactions that earlier segments left open, and updates open to the
// end of this segment.
func (c *txnCheck) inherit(open segment.Transactions) {
	if c.suspended {
		clear(open)
		return
	}
	for _, producer := range slices.Sorted(maps.Keys(c.leading)) {
		if first, ok := open[producer]; ok {
			c.checkListed(producer, first, c.leading[producer])
			delete(open, producer)
		}
	}
	for producer, first := range c.open {
		if _, ok := open[producer]; !ok {
			open[producer] = first
		}
	}
}

// indexChecks are the checks of a segment's three indexes.
type indexChecks struct {
	offsets offsetCheck
	times   timeCheck
	txns    txnCheck
	writing bool // the indexes may be ahead of the batches that were read, or behind
}

func (l *Log) newIndexChecks(p *segmentFile) (c *indexChecks, err error) {
	c = &indexChecks{times: timeCheck{latest: math.MinInt64}}
	c.txns.open, c.txns.leading = segment.Transactions{}, map[int64]txnEnd{}
	if l.mark.Intent == manifest.Swap && p.base == l.mark.Target || l.mark.Intent == manifest.Cut && p.base == l.mark.Tail.Base {
		return c, nil // during an unfinished change, the index files may be those of the former contents
	}
	for i, check := range [...]*indexCheck{&c.offsets.indexCheck, &c.times.indexCheck, &c.txns.indexCheck} {
		if check.file, err = l.indexOf(p, indexExts[i]); err != nil {
			return nil, err
		}
	}
	c.writing = p.beyond == manifest.Unsynced || p.beyond == manifest.Foreign && (c.offsets.padded() || c.times.padded())
	c.txns.path, c.txns.required = l.dir.Segment(p.base, segment.TxnIndexExt), c.offsets.file != nil && !c.writing
	return c, nil
}

func (c *indexChecks) add(batch Batch, next int64) {
	c.offsets.add(batch, next)
	c.times.add(batch)
	c.txns.add(batch)
}

func (c *indexChecks) suspend() {
	c.offsets.suspended, c.times.suspended, c.txns.suspended = true, true, true
}

// finish returns the faults of the offset and time indexes. Those of the transaction index
// are known only after inherit.
func (c *indexChecks) finish(torn, sealed bool) []Fault {
	c.offsets.finish(c.writing || torn)
	c.times.finish(c.writing || torn, sealed)
	c.txns.finish(c.writing || torn)
	return append(c.offsets.faults(), c.times.faults()...)
}
