package partition

// A backup deletes and replaces what its directory holds. This file has the three checks that come first,
// so that it only ever gives up records which the log itself has deleted:
//
//   - The directory lies outside the log, and is empty or a backup that nobody has written to.
//   - The log is the one that was copied there, or was restored from that very backup.
//   - The log goes on from the backup, apart from the cuts that its mark has counted.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// ErrBackupRefused reports a directory that [Log.Backup] must not replace. Trying again will not help.
var ErrBackupRefused = errors.New("refused")

func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s; give a new directory", ErrBackupRefused, fmt.Sprintf(format, args...))
}

// An origin is what a backup needs to know of its log, apart from the segments.
type origin struct {
	fsys    vfs.FS
	path    string       // without links
	dataDir manifest.Dir // no backup may lie in it; its FS tells whether paths are the operating system's
	model   vfs.Info     // for the mode and owner of the backup's side files

	logID        uint64
	restoredFrom manifest.Backup // zero unless the log began as a backup
}

func (l *Log) origin(s *snapshot) (o origin, err error) {
	o = origin{fsys: l.dir.FS, logID: s.mark.LogID}
	dir := l.dir.Dir
	if l.set != nil {
		dir.FS = l.set.pool.FS
	}
	if o.path, _, err = dir.Resolve(); err != nil {
		return o, err
	}
	if l.set != nil { // whose directory a link may lead out of
		o.dataDir = manifest.Dir{FS: dir.FS, Path: l.set.dir.Path}
	} else if o.dataDir, err = dir.DataDir(); err != nil {
		return o, err
	}
	if o.model, err = o.fsys.Stat(s.modelFile(&l.dir)); err != nil {
		return o, err
	}
	o.restoredFrom, err = l.dir.ReadBackup()
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrCorrupt) {
		err = nil
	}
	return o, err
}

// makeDir creates a backup's directory if need be, as private as the log's. It reports whether it did.
func (o *origin) makeDir(path string) (_ manifest.Dir, made bool, err error) {
	if path == "" {
		return manifest.Dir{}, false, errors.New("the directory's name is empty")
	}
	native := o.dataDir.FS
	path, existing, err := manifest.Dir{FS: native, Path: path}.Resolve()
	dir := manifest.Dir{FS: o.fsys, Path: path}
	switch {
	case err != nil:
		return dir, false, err
	case path == o.path:
		return dir, false, refuse("it is the log itself")
	case o.dataDir.Contains(existing) || (manifest.Dir{FS: native, Path: o.path}).Contains(existing):
		return dir, false, refuse("it lies inside the log, or the data directory %s", o.dataDir.Path)
	}
	holder := existing
	if existing == path {
		holder = filepath.Dir(path)
	}
	if _, err := native.Stat(filepath.Join(holder, manifest.MarkName)); err == nil {
		return dir, false, refuse("it lies inside %s, which is another log or a backup", holder)
	}
	maker := dir
	if vfs.IsOS(native) {
		info, err := os.Stat(o.path)
		if err != nil {
			return dir, false, err
		}
		if maker.FS, err = vfs.WithMode(native, info.Mode().Perm()&0o666|0o600); err != nil {
			return dir, false, err
		}
	}
	return dir, existing != path, maker.Make()
}

// admit returns a directory's backup file if the log may replace what is there, and the zero value if nothing is.
func (o *origin) admit(layout *manifest.Layout) (record manifest.Backup, err error) {
	isBackup := layout.Has(manifest.BackupName)
	if !isBackup && (layout.Has(manifest.MarkName) || len(layout.Tails) > 0) {
		return record, refuse("it holds another log, and no backup")
	}
	for _, name := range layout.Names {
		if !comesWithTheDisk(name) && (!isBackup || !isBackupsOwn(name)) {
			return record, refuse("it holds %s, which is no part of a backup", name)
		}
	}
	if !isBackup || layout.IsUnfinishedBackup() {
		return record, nil
	}
	if record, err = layout.Dir.ReadBackup(); err != nil {
		return record, refuseIfDamaged(err)
	}
	end, err := findEnd(layout)
	switch {
	case err != nil:
		return record, refuseIfDamaged(err)
	case !record.EndsAt(end):
		return record, refuse("it has been appended to or truncated since it was made, so it is a log of its own")
	case !o.owns(record, end):
		return record, refuse("it is the backup of another log, or of this one before it was made anew, repaired or restored from an older copy; that log was at %s", record.Path)
	}
	return record, nil
}

func refuseIfDamaged(err error) error {
	if errors.Is(err, ErrCorrupt) {
		return refuse("the earlier backup is damaged: %v", err) // ErrCorrupt would blame the log
	}
	return err
}

// comesWithTheDisk is true of the root of a file system, and of the lock on Windows.
func comesWithTheDisk(name string) bool { return name == "lost+found" || name == "kauri.lock" }

// isBackupsOwn reports whether a backup, or merely opening one, can have made a file of that name.
func isBackupsOwn(name string) bool {
	own := []string{manifest.MarkName, manifest.ListName, manifest.BackupName}
	if _, ext, ofSegment := segment.ParseName(name); ofSegment {
		name, own = ext, []string{segment.LogExt, segment.IndexExt, segment.TimeIndexExt, segment.TxnIndexExt, manifest.CleanedExt}
	}
	return slices.Contains(own, strings.TrimSuffix(name, manifest.TempExt))
}

// findEnd returns where a backup would end if it were opened.
func findEnd(layout *manifest.Layout) (manifest.LogEnd, error) {
	mark := layout.Slots.Mark
	switch {
	case len(layout.Damage) > 0:
		return manifest.LogEnd{}, layout.Damage[0]
	case !layout.Marked:
		return manifest.LogEnd{}, &CorruptError{File: layout.Dir.File(manifest.MarkName), Offset: -1, Err: errors.New("the mark is missing")}
	case mark.DependsOnJournal():
		return manifest.LogEnd{Offset: noOffset}, nil // a Set has appended to it
	case mark.Intent == manifest.Cut:
		return manifest.LogEnd{Offset: mark.Target, Cuts: mark.Cuts}, nil
	}
	found, err := findLog(&directory{Dir: layout.Dir, readLimit: maxBatchBytes}, layout, journal.Owed{}, nil)
	if err != nil {
		return manifest.LogEnd{}, err
	}
	return manifest.LogEnd{Offset: found.tailSummary().Next, Cuts: mark.Cuts}, nil
}

// owns reports whether a backup that ends at end is the log's to replace.
func (o *origin) owns(record manifest.Backup, end manifest.LogEnd) bool {
	switch {
	case o.restoredFrom.Family == record.Family && o.restoredFrom.EndsAt(end):
		return true
	case record.LogID != 0:
		return record.LogID == o.logID
	}
	return record.Path == o.path // a ReadOnly log cannot be given an id
}

// witnessBytes is how much of the earlier backup is compared with the log.
const witnessBytes = 64 << 10

// checkContinues refuses a log that has the right id or path, but not the records of the earlier
// backup. It may be an older copy of itself, or have lost its end.
func (b *backup) checkContinues(ctx context.Context, s *snapshot) error {
	t := b.target
	if !t.layout.Marked {
		return nil
	}
	if end := t.mark.Tail.Next; s.mark.Cuts < t.mark.Cuts || s.end() < min(end, t.intactBelow(s)) {
		return refuse("the log ends at offset %d and is behind its backup, which ends at %d; it has lost records, or is an older copy or a new log", s.end(), end)
	}
	var witness manifest.Segment
	for _, old := range t.segments() {
		if old.Size == 0 || old.Base < s.segments[0].Base || !t.isUntouched(s, old) {
			continue
		}
		if o, found := s.find(old.Base); !found || o.Size <= old.Size && !old.Holds(o.Summary) {
			return differsFrom(old)
		}
		witness = old
	}
	if witness.Size == 0 {
		return nil
	}
	return b.checkWitness(ctx, s, witness)
}

func differsFrom(old manifest.Segment) error {
	return refuse("the log and its backup have different records before offset %d, which no truncation explains; "+
		"the backup is damaged, or the log has been replaced or repaired", old.Next)
}

// checkWitness compares the last bytes of the newest segment that the log must still have as it was.
func (b *backup) checkWitness(ctx context.Context, s *snapshot, old manifest.Segment) error {
	o, _ := s.find(old.Base)
	p, err := b.pins.pin(s, o)
	if err != nil {
		return err
	}
	if same, err := b.haveSameBytes(ctx, p, max(old.Size-witnessBytes, 0), old.Size); same || err != nil {
		return err
	}
	damage := scanUpTo(segment.NewIndexer(p.Base, nil), b.log.dir.source(p.batches, p.path, p.Base, p.Size), p.Segment)
	return p.unread(cmp.Or(damage, differsFrom(old)))
}
