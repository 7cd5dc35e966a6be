package queue

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/repair"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// damagedPrefix starts the name of a directory that holds the files which a repair replaced.
const damagedPrefix = "damaged-"

// The mender repairs the log while it is closed, as logdump repair would: every sound batch
// stays, and lost offsets become a gap. It reads only the segment in which damage was met, so a
// repair is brief and needs little room however large the queue is.
//
// If there is still no room, it deletes what earlier repairs set aside. Failing that, it leaves the
// files as they are, and a reader gets the segment's sound batches from memory. Only a log that
// does not open, and whose repair will never fit under the cap, gives up damaged segments whole.
type mender struct {
	dir    *directory
	acks   *acks
	logger *slog.Logger
	room   int64 // for what is set aside; 0 is no limit

	// counted has the losses of segments that were left as they are, which each reader meets anew. The store's lock guards it.
	counted map[repair.Range]bool

	kept    atomic.Int64 // bytes that are set aside, up to room
	repairs atomic.Int64
	lost    atomic.Int64 // records that some reader had not acknowledged
}

// A salvage is the error of a repair that has found no room. It holds the sound batches of the damaged segment.
type salvage struct {
	error
	batches []byte
	until   int64 // the offset at which the segment ends
}

func (s *salvage) Unwrap() error { return s.error }

// A lastResort is called when a repair finds no room. cause is the damage, and full is the error that
// stopped the repair. If it returns nil, the repair is tried again.
type lastResort func(plan *repair.Plan, cause, full error) error

// mend repairs the damage that cause tells of. It reports false if it finds none, as when
// the bytes were misread only once.
func (m *mender) mend(cause error, withoutRoom lastResort) (repaired bool, err error) {
	before := m.repairs.Load()
	for done := false; !done; {
		if done, err = m.repairOrMakeRoom(cause, withoutRoom); err != nil {
			return false, fmt.Errorf("%w; repairing that failed: %w", cause, err)
		}
	}
	return m.repairs.Load() > before, nil
}

func (m *mender) repairOrMakeRoom(cause error, withoutRoom lastResort) (done bool, err error) {
	plan, err := repair.Prepare(m.dir.records(), repair.Options{Only: damagedFile(cause)})
	if err != nil {
		return false, err
	}
	defer plan.Close()
	if plan.Sound() {
		return true, nil
	}
	backup, err := m.freeName()
	if err != nil {
		return false, err
	}
	applyErr := plan.Apply(backup)
	if applyErr == nil {
		m.noteRepair(cause)
		m.noteLosses(plan.Lost, cause)
		return true, nil
	}
	if begun := plan.Backup != ""; begun || !vfs.IsFull(applyErr) {
		return false, applyErr
	}
	switch earlier, err := m.dir.setAside(); {
	case err != nil:
		return false, err
	case len(earlier) > 0: // all go at once, since each try may read the whole log
		return false, m.deleteAll(earlier)
	}
	return false, withoutRoom(plan, cause, applyErr)
}

// damagedFile returns the name of the file that an error blames, or "".
func damagedFile(cause error) string {
	if corrupt, ok := errors.AsType[*segment.CorruptError](cause); ok {
		return filepath.Base(corrupt.File)
	}
	return ""
}

func (m *mender) freeName() (string, error) {
	stem := damagedPrefix + time.Now().UTC().Format("20060102T150405Z")
	for i := 1; ; i++ {
		path := m.dir.File(fmt.Sprintf("%s-%d", stem, i))
		if _, err := m.dir.FS.Stat(path); errors.Is(err, fs.ErrNotExist) {
			return path, nil
		} else if err != nil {
			return "", err
		}
	}
}

// salvageSegment is the last resort for damage that a read has met.
func (m *mender) salvageSegment(plan *repair.Plan, cause, full error) error {
	base, ext, _ := segment.ParseName(damagedFile(cause))
	if ext != segment.LogExt {
		return full
	}
	batches, until, err := plan.Preview(base)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(plan.Lost, func(lost repair.Range) bool { return !m.counted[lost] }) {
		m.noteRepair(fmt.Errorf("%s; the file stays as it is, since %w", describe(cause), full))
	}
	m.noteLosses(plan.Lost, cause)
	for _, lost := range plan.Lost {
		m.counted[lost] = true
	}
	return &salvage{full, batches, until}
}

// giveUpSegments is the last resort for a log that does not open. It takes sound records, so it is not for
// a disk that is full, which may pass, nor for a cap so low that no repair would fit afterwards.
func (m *mender) giveUpSegments(plan *repair.Plan, _, full error) error {
	underCap := m.dir.capped.Left()
	if disk, err := m.dir.capped.FS.Space(m.dir.Path); err != nil || disk.Free <= underCap || underCap < leastRepairBytes {
		return cmp.Or(err, full)
	}
	damaged := slices.DeleteFunc(slices.Clone(plan.Changes), func(change repair.Change) bool {
		_, ext, _ := segment.ParseName(change.File)
		return ext != segment.LogExt || change.OldBytes == 0
	})
	if len(damaged) == 0 {
		return full
	}
	// A segment that is renamed needs no copy. Those with the least that is sound go first, and half at a time.
	slices.SortFunc(damaged, func(a, b repair.Change) int { return cmp.Compare(a.NewBytes, b.NewBytes) })
	records := m.dir.records()
	for _, change := range damaged[:(len(damaged)+1)/2] {
		if err := records.FS.Rename(records.File(change.File), records.File(manifest.WholeAsideName(change.File))); err != nil {
			return err
		}
		m.logger.Error("the repair does not fit under MaxBytes, so a damaged segment is set aside whole", "segment", change.File, "room", full)
	}
	return nil
}

// describe leaves out an error's advice to run logdump, since the queue has seen to the damage itself.
func describe(cause error) string {
	if corrupt, ok := errors.AsType[*segment.CorruptError](cause); ok {
		return fmt.Sprintf("%s: byte %d: %v", corrupt.File, corrupt.Position, corrupt.Err)
	}
	return cause.Error()
}

func (m *mender) noteLosses(ranges []repair.Range, cause error) {
	for _, lost := range ranges {
		if !m.counted[lost] {
			m.noteLoss(lost.First, lost.Last+1, cause)
		}
	}
}

func (m *mender) noteRepair(cause error) {
	m.repairs.Add(1)
	m.logger.Error("the queue was damaged, and goes on with what is sound", "cause", describe(cause))
}

// noteLoss counts the records from one offset up to another.
func (m *mender) noteLoss(from, until int64, cause error) {
	if from = max(from, m.acks.lowest()); from < until {
		m.lost.Add(until - from)
		m.logger.Error("records are lost to damage", "first", from, "last", until-1, "cause", describe(cause))
	}
}

// trim deletes the oldest of what is set aside, until the rest is within its room.
func (m *mender) trim() {
	found, err := m.dir.setAside()
	for ; err == nil && len(found) > 0 && m.room > 0 && m.dir.setAsideBytes() > m.room; found = found[1:] {
		err = m.deleteAll(found[:1])
	}
	if err != nil {
		m.logger.Error("files that were set aside cannot be deleted", "error", err)
	}
	m.kept.Store(min(m.dir.setAsideBytes(), m.room))
}

func (m *mender) deleteAll(paths []string) error {
	for _, path := range paths {
		if err := (manifest.Dir{FS: m.dir.FS, Path: filepath.Dir(path)}).RemoveTree(filepath.Base(path)); err != nil {
			return err
		}
		m.logger.Warn("damaged bytes that were set aside have been deleted, to make room", "path", path)
	}
	return nil
}

// isSetAside reports whether a name in the queue's directory, or in its log's, holds damaged bytes.
func isSetAside(name string) bool {
	return strings.HasPrefix(name, damagedPrefix) || manifest.IsAside(name)
}
