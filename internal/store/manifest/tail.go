package manifest

import (
	"bytes"
	"errors"
	"io"
	"math"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// A TailRule decides whether a bad batch ends the log, or is damage that must be reported.
// A bad batch is one that is incomplete, fails its CRC, or has offsets that cannot be right.
// [Verdict] says what is then done with its bytes.
//
// The mark (kauri.mark) records how much of the last segment has been synced, and the segment
// list records the size of each earlier segment. A bad batch in bytes that they cover is
// always damage, and callers do not ask a rule about it. For the bytes beyond, the rule depends
// on who wrote them, and on whether a sound batch is found from the bad batch on:
//
//	rule      applies to                 none is found            a sound batch is found
//	Strict    any segment but the last   Damaged                  Damaged
//	Foreign   another program's writes   Torn, or Zeros           Damaged
//	Unsynced  kauri's own appends        Torn, or Zeros           Stranded
//
// "Sound" means that the CRC holds. The CRC leaves out the base offset, so the bad batch
// itself counts as sound if only its offsets are wrong. The search gives up once too many
// places have looked like a batch's header and failed the CRC, and that counts as a find. A batch that is sound but over
// the reader's size limit is never taken for torn.
//
// Under Unsynced a gap in offsets is a bad batch too, because it cannot be told from a torn
// base offset. So when a replicated batch really leaves a gap, the writer moves the mark
// past that batch, durably, before it acknowledges it.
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
	// Damaged bytes are reported and never cut: the log does not open until it is repaired.
	Damaged Verdict = iota
	// Torn bytes are an unfinished write. The log ends before them, and they can be cut.
	Torn
	// Zeros are bytes that no write has reached, since both kauri and Kafka extend files
	// ahead of their batches. They are cut too, but are never reported as torn.
	Zeros
	// Stranded bytes hold a sound batch, or may. Either a power cut stored an unacknowledged write
	// out of order, or the batches were acknowledged, the mark had yet to reach the disk,
	// and one of them has rotted. Nobody can tell which. So the log ends before them, but
	// they must be copied to a set-aside file before they are cut.
	Stranded
)

// RuleFor returns the rule for the bytes that m does not cover in the segment at base. last
// says whether that segment is the directory's last. kauri was writing to the segment that the
// mark names if the mark is not at rest, or says that a truncation of that segment has begun.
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
// log. x must already hold all that the mark covers. Scan returns a *segment.CorruptError at
// damage, and nil at a bad batch that ends the log. Any other error is a failed read, or a
// sound batch over the size limit.
//
// Under Unsynced it does not read past the bad batch, so that a reader beside a live writer
// can call it often. Call [TailRule.Judge] before cutting the rest.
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
		// Add refuses only offsets that cannot be right, which makes this a bad batch too.
		if err != nil || !Unsynced.Admits(batch.BaseOffset(), next) || x.Add(batch) != nil {
			return nil
		}
	}
}

// Judge gives the verdict on a bad batch at position, in bytes that the mark does not
// cover. next is the offset that follows the batch before it. With an error, the verdict is void.
func (rule TailRule) Judge(source segment.Source, position, next int64) (Verdict, error) {
	if rule == Strict {
		return Damaged, nil
	}
	if zeros, err := OnlyZeros(source.File, position, source.Size); zeros || err != nil {
		return Zeros, err
	}
	if rule == Foreign {
		// The offsets read so far may be the damaged ones, so a batch counts if it has any offset from the segment's base on.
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

// TornBytes returns how much of a file from position up to end an unfinished write has reached:
// all up to the last byte that is not zero. The zeros after it were written ahead, or were never
// written at all, so nothing is lost with them.
func TornBytes(file io.ReaderAt, position, end int64) (int64, error) {
	chunk := make([]byte, min(64<<10, end-position))
	for end > position {
		from := max(end-int64(len(chunk)), position)
		n, err := file.ReadAt(chunk[:end-from], from)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		if bytes.Count(chunk[:n], []byte{0}) < n { // far faster than trimming
			return from + int64(len(bytes.TrimRight(chunk[:n], "\x00"))) - position, nil
		}
		end = from
	}
	return 0, nil
}

func isCorrupt(err error) bool { return errors.Is(err, record.ErrCorrupt) }
