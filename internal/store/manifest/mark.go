package manifest

import (
	"errors"
	"fmt"
	"sync"

	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// The mark file holds two copies of the mark, in slots that lie in different pages. Each
// has a checksum and a sequence number, and the sound slot with the higher number wins.
//
// The file is overwritten in place, so an update needs no free space. One slot is always
// synced and left alone while the other, the running slot, is written. So whatever a power
// cut does to the running slot, a mark survives. There are two kinds of update:
//
//   - Advance follows each sync of the last segment. It writes the running slot and does
//     not sync it, so that an append costs one sync and not two. After a crash the mark is
//     therefore a lower bound of what is durable.
//   - Commit is for every other change. It writes and syncs each slot in turn, so that
//     later damage to one slot cannot undo the change.

// Mark says which segments make up the log and how much of the last is durable.
type Mark struct {
	Start  int64   // the log start offset
	First  int64   // the base offset of the oldest segment
	Listed int64   // how many entries have ever been committed to the segment list
	Tail   Segment // the durable part of the last segment; its index checksums count only at rest
	AtRest bool    // kauri is not appending, so any bytes past Tail are another program's

	Cleaned int64 // compaction has seen every key below this offset
	Cuts    int64 // how often the log's end was truncated; see [Mark.CutSince]
	LastCut int64 // the lowest offset that the latest such truncation removed

	Intent  Intent
	Target  int64  // the offset that Intent refers to
	KeptSum uint64 // the checksum of the batch in the cut file, or 0 if no Cut splits a batch

	LogID   uint64     // random, so that a Set can tell an older copy from another log; 0 until the log is written in a Set or backed up
	Journal Dependence // zero unless acknowledged records may be only in a journal
}

// A Dependence names the entries in a Set's journal that a log may need. Package journal has the rules.
type Dependence struct{ Set, Token uint64 }

// DependsOnJournal reports whether the directory by itself may lack acknowledged records.
func (m Mark) DependsOnJournal() bool { return m.Journal != Dependence{} }

// Intent is a committed change that the files may not show yet.
type Intent int64

const (
	// None means that the files are as the mark says.
	None Intent = iota
	// Cut ends the log at Target: it is Tail, then the batch in the cut file.
	Cut
	// Reset leaves one empty segment at Target.
	Reset
	// Swap puts the .cleaned file named by Target in place of the segments it covers.
	Swap
	// Install puts all the staged files of a backup in place, and removes every segment that the
	// mark and the list do not name. See [StagedName].
	Install
)

// Unmarked returns the mark that vouches for no batch. It stands in for a missing mark in a
// directory whose oldest segment has the given base offset.
func Unmarked(first int64) Mark {
	return Mark{Start: first, First: first, Tail: Describe(segment.NewIndexer(first, nil), first), AtRest: true}
}

// VouchesForNothing reports whether m is as the first Open of a directory creates it.
func (m Mark) VouchesForNothing() bool {
	m.Start, m.LogID = m.First, 0
	return m == Unmarked(m.First)
}

// Drops reports whether the mark alone shows that the removal of the segment at base is
// committed. It takes the segment list to know which segments a Swap or an Install replaces.
func (m Mark) Drops(base int64) bool {
	return base < m.First || m.Intent == Reset || (m.Intent == Cut || m.Intent == Install) && base > m.Tail.Base
}

// Stages reports whether the segment at base is in its .cleaned file, for as long as there is one.
func (m Mark) Stages(base int64) bool {
	return m.Intent == Swap && m.Target == base || m.Intent == Install
}

const (
	markMagic = "kaurimrk"
	slotSize  = 512  // fixed for all format versions, so that any release can verify the checksum
	slotApart = 4096 // a torn page takes one slot at most
	markSize  = slotApart + slotSize

	// dependentVersion is the format version of a mark that depends on a journal. The first
	// release, which would take the directory for whole, refuses it.
	dependentVersion = 2
	// installVersion is that of a mark with the intent Install, which the first release would take for damage.
	installVersion = 3
)

func (m *Mark) encode(slot *[slotSize]byte, sequence int64) {
	var atRest int64
	if m.AtRest {
		atRest = 1
	}
	version := int64(formatVersion)
	if m.DependsOnJournal() {
		version = dependentVersion
	}
	if m.Intent == Install {
		version = installVersion
	}
	body := appendInts(append(slot[:0], markMagic...), version, sequence, m.Start, m.First, m.Listed, atRest,
		m.Cleaned, m.Cuts, m.LastCut, int64(m.Intent), m.Target, int64(m.KeptSum))
	appendInts(m.Tail.appendTo(body), int64(m.LogID), int64(m.Journal.Set), int64(m.Journal.Token))
	appendSum(slot[:slotSize-sumSize], 0)
}

func decodeSlot(slot []byte) (m Mark, sequence int64, err error) {
	if len(slot) < slotSize {
		return m, 0, errCutShort
	}
	body, err := openBlock(installVersion, slot[:slotSize], markMagic)
	if err != nil {
		return m, 0, err
	}
	var atRest, keptSum, logID, set, token int64
	body = readInts(body, &sequence, &m.Start, &m.First, &m.Listed, &atRest,
		&m.Cleaned, &m.Cuts, &m.LastCut, (*int64)(&m.Intent), &m.Target, &keptSum)
	m.Tail.readFrom(body)
	readInts(body[segmentSize:], &logID, &set, &token)
	m.AtRest, m.KeptSum = atRest != 0, uint64(keptSum)
	m.LogID, m.Journal = uint64(logID), Dependence{uint64(set), uint64(token)}
	if m.First < 0 || m.First > m.Start || m.First > m.Tail.Base || m.Tail.Size < 0 || m.Listed < 0 ||
		m.Intent < None || m.Intent > Install {
		return m, 0, errors.New("its fields contradict each other")
	}
	return m, sequence, nil
}

// Slots is the mark file as read.
type Slots struct {
	Mark     Mark // from the newer of the sound slots
	Degraded bool // one slot is unsound, as a crash may leave it
	Settled  bool // both slots agree, so a Commit has synced this mark

	sequence int64
	running  int // the slot to write next, which may not be on disk
}

// ReadMark reads the mark. If there is none the error matches fs.ErrNotExist.
func (d Dir) ReadMark() (Slots, error) {
	data, err := d.Read(MarkName, markSize)
	if err != nil {
		return Slots{}, err
	}
	slots, err := decodeSlots(data)
	return slots, d.blockError(MarkName, err)
}

func decodeSlots(data []byte) (Slots, error) {
	a, aSequence, aErr := decodeSlot(data)
	b, bSequence, bErr := decodeSlot(data[min(len(data), slotApart):])
	switch {
	case errors.Is(aErr, ErrVersion):
		return Slots{}, aErr
	case errors.Is(bErr, ErrVersion):
		return Slots{}, bErr
	case aErr != nil && bErr != nil:
		return Slots{}, fmt.Errorf("both slots are damaged: %w", aErr)
	case aErr != nil:
		return Slots{Mark: b, Degraded: true, sequence: bSequence, running: 0}, nil
	case bErr != nil:
		return Slots{Mark: a, Degraded: true, sequence: aSequence, running: 1}, nil
	case aSequence > bSequence:
		return Slots{Mark: a, Settled: a == b, sequence: aSequence, running: 0}, nil
	}
	return Slots{Mark: b, Settled: a == b, sequence: bSequence, running: 1}, nil
}

// EncodeMark returns a mark file with m in both slots.
func EncodeMark(m Mark) []byte {
	data := make([]byte, markSize)
	m.encode((*[slotSize]byte)(data), 0)
	m.encode((*[slotSize]byte)(data[slotApart:]), 1)
	return data
}

// CreateMark durably makes a mark file, in place of any that is there.
func (d Dir) CreateMark(m Mark) (Slots, error) {
	if err := d.Replace(MarkName, EncodeMark(m), LogName(m.Tail.Base)); err != nil {
		return Slots{}, err
	}
	return Slots{Mark: m, Settled: true, sequence: 1, running: 1}, d.Sync()
}

// A MarkWriter updates the mark file in place. It is not safe for concurrent use.
type MarkWriter struct {
	file  vfs.File
	slots Slots
}

// slotBuffers spare each open log a buffer of its own.
var slotBuffers = sync.Pool{New: func() any { return new([slotSize]byte) }}

// EditMark opens the mark that was read or created as slots.
func (d Dir) EditMark(slots Slots) (*MarkWriter, error) {
	file, err := d.FS.Edit(d.File(MarkName))
	if err != nil {
		return nil, err
	}
	return &MarkWriter{file: file, slots: slots}, nil
}

// Mark returns the mark as last written.
func (w *MarkWriter) Mark() Mark { return w.slots.Mark }

// Advance notes, without a sync, that more of the last segment is durable.
func (w *MarkWriter) Advance(tail segment.Summary) error {
	w.slots.Mark.Tail = Segment{Summary: tail}
	return w.write()
}

// Commit makes m durable in both slots, so that losing one cannot undo it.
// After an error either the old mark or m may be found.
func (w *MarkWriter) Commit(m Mark) error {
	w.slots.Mark = m
	if err := w.writeSynced(); err != nil {
		return err
	}
	w.slots.running ^= 1
	return w.writeSynced()
}

func (w *MarkWriter) writeSynced() error {
	if err := w.write(); err != nil {
		return err
	}
	return w.file.Sync()
}

func (w *MarkWriter) write() error {
	w.slots.sequence++
	slot, _ := slotBuffers.Get().(*[slotSize]byte)
	defer slotBuffers.Put(slot)
	clear(slot[:])
	w.slots.Mark.encode(slot, w.slots.sequence)
	_, err := w.file.WriteAt(slot[:], int64(w.slots.running)*slotApart)
	return err
}

// Close closes the file.
func (w *MarkWriter) Close() error { return w.file.Close() }
