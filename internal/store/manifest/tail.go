package manifest

import (
	"bytes"
	"errors"
	"io"
	"math"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// A TailRule decides whether a bad batch is a torn tail, which recovery cuts off, or
// damage, which is reported and never cut. A bad batch is one that is incomplete, fails its
// CRC, or has offsets that cannot be right.
//
// Bytes that the mark or the segment list covers were synced, so a bad batch among them is
// always damage. For the bytes beyond, the rule depends on who wrote them:
//
//	rule      applies to                 no sound batch follows   a sound batch follows
//	Strict    any segment but the last   Damaged                  Damaged
//	Foreign   another program's writes   Torn                     Damaged
//	Unsynced  kauri's own appends        Torn                     Stranded
//
// "Sound" means that the CRC holds. The CRC leaves out the base offset, so the bad batch
// itself counts as sound if only its offsets are wrong. A search that gives up among too
// many false headers counts as having found a sound batch. A batch that is sound but over
// the reader's size limit is never taken for torn.
//
// Under Unsynced a gap in offsets is a bad batch too, because it cannot be told from a torn
// base offset. The writer commits the mark before it acknowledges a batch that follows a
// real gap.
type TailRule int

const (
	// Strict is for a segment that a later one follows. kauri syncs a segment before it
	// starts the next, and a cut there would take the later segments with it.
	Strict TailRule = iota
	// Foreign is for a last segment that kauri was not appending to. Nothing says how much
	// of it was synced, so only a bad batch at the very end can pass for a torn write.
	Foreign
	// Unsynced is for the bytes above the mark in the segment that kauri was appending to.
	// A power cut can store their pages in any order, and the log must then open
	// unattended, so it ends at the first bad batch whatever follows.
	Unsynced
)

// A Verdict is what the bytes from a bad batch to the end of its segment are.
type Verdict int

const (
	// Damaged bytes once held acknowledged records, or may have. They are reported.
	Damaged Verdict = iota
	// Torn bytes are an unfinished write. The log ends before them, and they can be cut.
	Torn
	// Zeros are Torn bytes that no write has reached. Both kauri and Kafka extend files
	// ahead of their batches.
	Zeros
	// Stranded bytes hold a sound batch. Either a power cut stored an unacknowledged write
	// out of order, or the batches were acknowledged, the mark had yet to reach the disk,
	// and one of them has rotted. Nobody can tell which. So the log ends before them, but
	// they must be copied to a set-aside file before they are cut.
	Stranded
)

// RuleFor returns the rule for the bytes that m does not cover in the segment at base. last
// says whether that segment is the directory's last.
func (m Mark) RuleFor(base int64, last bool) TailRule {
	switch {
	case !last:
		return Strict
	case base == m.Tail.Base && (!m.AtRest || m.Intent == Cut):
		return Unsynced
	}
	return Foreign
}

// Admits reports whether a batch that starts at offset first may follow batches that end
// before offset next.
func (rule TailRule) Admits(first, next int64) bool {
	return first == next || first > next && rule != Unsynced
}

// Scan adds to x the batches of source that follow those already in x and belong to the
// log. It returns a *segment.CorruptError at damage, and nil at a bad batch that ends the
// log.
//
// Under Unsynced it does not read past that batch, so that following a live writer is
// cheap. Call [TailRule.Judge] before cutting the rest.
func (rule TailRule) Scan(x *segment.Indexer, source segment.Source) error {
	if rule == Unsynced {
		return scanUnsynced(x, source)
	}
	damage := x.Scan(source)
	if !isCorrupt(damage) {
		return damage
	}
	verdict, err := rule.Judge(source, x.Summary().Size, x.Summary().Next)
	if err == nil && verdict == Damaged {
		return damage
	}
	return err
}

func scanUnsynced(x *segment.Indexer, source segment.Source) error {
	r := segment.NewReader(source)
	defer r.Release()
	r.MoveTo(x.Summary().Size, x.Summary().Next)
	for {
		next := r.NextOffset()
		batch, err := r.Next()
		if err != nil && !isCorrupt(err) && !errors.Is(err, io.EOF) {
			return err
		}
		if err != nil || !Unsynced.Admits(batch.BaseOffset(), next) || x.Add(batch) != nil {
			return nil
		}
	}
}

// Judge gives the verdict on a bad batch at position, in bytes that the mark does not
// cover. next is the offset that follows the batch before it.
func (rule TailRule) Judge(source segment.Source, position, next int64) (Verdict, error) {
	if rule == Strict {
		return Damaged, nil
	}
	if zeros, err := OnlyZeros(source.File, position, source.Size); zeros || err != nil {
		return Zeros, err
	}
	if rule == Foreign {
		// The offsets read so far may be the damaged ones, so any of the segment's will do.
		next = source.Base
	}
	found, err := findSoundBatch(source, position, next)
	switch {
	case rule == Unsynced && (found || errors.Is(err, record.ErrTooLarge)):
		return Stranded, nil
	case found || err != nil:
		return Damaged, err
	}
	return Torn, nil
}

// findSoundBatch looks for a batch whose CRC holds: at position with any offsets, or
// further on with offsets from lowest on.
func findSoundBatch(source segment.Source, position, lowest int64) (bool, error) {
	r := segment.NewReader(source)
	defer r.Release()
	r.MoveTo(position, math.MinInt64)
	if _, err := r.Next(); !isCorrupt(err) {
		return err == nil, err
	}
	r.MoveTo(position, lowest)
	found, err := r.Resync()
	if isCorrupt(err) {
		return true, nil // the search gave up
	}
	return found, err
}

// OnlyZeros reports whether a file holds nothing but zeros from position up to end, or up
// to its own end. That is far cheaper than searching those bytes for a batch.
func OnlyZeros(file io.ReaderAt, position, end int64) (bool, error) {
	chunk := make([]byte, min(64<<10, end-position))
	for ; position < end; position += int64(len(chunk)) {
		n, err := file.ReadAt(chunk[:min(int64(len(chunk)), end-position)], position)
		if err != nil && !errors.Is(err, io.EOF) {
			return false, err
		}
		if bytes.Count(chunk[:n], []byte{0}) < n {
			return false, nil
		}
	}
	return true, nil
}

func isCorrupt(err error) bool { return errors.Is(err, record.ErrCorrupt) }
