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
// repair is brief and needs little room however large the queue is. If there is still no room, it
// first deletes what earlier repairs set aside, and then gives up damaged segments whole.
type mender struct {
	dir    *directory
	acks   *acks
	logger *slog.Logger
	room   int64 // for what is set aside; 0 is no limit

	kept    atomic.Int64 // bytes that are set aside, up to room
	repairs atomic.Int64
	lost    atomic.Int64 // records that some reader had not acknowledged
}

// mend repairs the damage that cause tells of. It reports false if it finds none, as when
// the bytes were misread only once.
func (m *mender) mend(cause error) (repaired bool, err error) {
	before := m.repairs.Load()
	for done := false; !done; {
		if done, err = m.repairOrMakeRoom(cause); err != nil {
			return false, fmt.Errorf("%w; repairing that failed: %w", cause, err)
		}
	}
	return m.repairs.Load() > before, nil
}

func (m *mender) repairOrMakeRoom(cause error) (done bool, err error) {
	var opts repair.Options
	if corrupt, ok := errors.AsType[*segment.CorruptError](cause); ok {
		opts.Only = filepath.Base(corrupt.File)
	}
	plan, err := repair.Prepare(m.dir.records(), opts)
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
	err = plan.Apply(backup)
	if begun := plan.Backup != ""; vfs.IsFull(err) && !begun {
		return false, m.makeRoom(plan.Report, err)
	}
	if err != nil {
		return false, err
	}
	m.noteRepair(cause)
	for _, lost := range plan.Lost {
		m.noteLoss(lost.First, lost.Last+1, cause)
	}
	return true, nil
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

// makeRoom lets the next try at a repair need less or find more. If nothing is left to give up, it returns full.
func (m *mender) makeRoom(report repair.Report, full error) error {
	earlier, err := m.dir.setAside()
	if err != nil {
		return err
	}
	if len(earlier) > 0 {
		// All go at once, since each try reads the whole log.
		return m.deleteAll(earlier)
	}
	damaged := slices.DeleteFunc(slices.Clone(report.Changes), func(change repair.Change) bool {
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
	}
	return nil
}

func (m *mender) noteRepair(cause error) {
	m.repairs.Add(1)
	m.logger.Error("the queue was damaged, and goes on with what is sound", "cause", cause)
}

// noteLoss counts the records from one offset up to another.
func (m *mender) noteLoss(from, until int64, cause error) {
	if from = max(from, m.acks.lowest()); from < until {
		m.lost.Add(until - from)
		m.logger.Error("records are lost to damage", "first", from, "last", until-1, "cause", cause)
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
