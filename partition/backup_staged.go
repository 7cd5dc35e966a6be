package partition

// This file splits a backup in two, for a caller that must commit the backups of several logs as one.
// The first half ends with the new mark in a file of its own, and the second gives that file its name.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// StageBackup is [Log.Backup], except that dir goes on opening as the earlier backup until [CommitBackup].
// So a program can copy several logs, note durably that all are copied, and only then commit each.
//
// What is staged is durable. Another backup into dir takes its place, and does not copy the staged
// segments again. Opening dir for writing discards it.
func (l *Log) StageBackup(ctx context.Context, dir string) (end int64, err error) {
	return l.backUp(ctx, dir, (*target).stageMark)
}

// CommitBackup makes dir the backup that [Log.StageBackup] has left there, and does nothing if there is none.
// It needs neither the log nor free space, and may be repeated after a failure. A nil fsys is the operating system's.
func CommitBackup(dir string, fsys vfs.FS) error {
	target := manifest.Dir{FS: cmp.Or(fsys, vfs.OS()), Path: dir}
	lock, err := target.FS.Lock(dir)
	if err == nil {
		err = errors.Join(commitStaged(target), lock.Close())
	}
	if err != nil {
		return fmt.Errorf("backup to %s: %w", dir, err)
	}
	return nil
}

func commitStaged(dir manifest.Dir) error {
	staged, err := dir.Staged().Survey()
	switch {
	case err != nil:
		return err
	case !staged.Has(manifest.BackupName):
		return refuse("it is no backup")
	case !staged.Has(manifest.StagedMarkName):
		return finishInstall(dir)
	case len(staged.Damage) > 0:
		return staged.Damage[0]
	}
	var rewritten []int64
	for _, s := range staged.Segments() {
		if staged.Has(manifest.StagedName(s.Base, segment.IndexExt)) {
			rewritten = append(rewritten, s.Base)
		}
	}
	if err := removeStaleIndexes(staged, rewritten); err != nil {
		return err
	}
	if err := dir.FS.Rename(dir.File(manifest.StagedMarkName), dir.File(manifest.MarkName)); err != nil {
		return err
	}
	return settleBackup(dir)
}

// finishInstall completes a commit that was interrupted once its mark had its name.
func finishInstall(dir manifest.Dir) error {
	slots, err := dir.ReadMark()
	if err != nil || slots.Mark.Intent != manifest.Install {
		return err
	}
	return settleBackup(dir)
}

// stageMark is [target.commit] for [Log.StageBackup].
func (t *target) stageMark(s *snapshot) error {
	mark, err := t.prepare(s)
	if err != nil || !t.changed {
		return err
	}
	if err := t.Sync(); err != nil { // a staged mark vouches for the staged files
		return err
	}
	if err := t.Write(manifest.StagedMarkName, manifest.EncodeMark(mark), manifest.BackupName); err != nil {
		return err
	}
	if err := t.Sync(); err != nil {
		return err
	}
	t.changed = false // so that close leaves the staged files
	return nil
}

// takeOverStaged gives up a backup that was staged and never committed, but keeps the segments that
// it has copied whole. It returns the names of their files.
func (t *target) takeOverStaged() (spared map[string]bool, _ error) {
	if !t.layout.Has(manifest.StagedMarkName) {
		return nil, nil
	}
	staged, err := t.Staged().Survey()
	if err != nil {
		return nil, err
	}
	// The mark must be gone for good before a file that it vouches for is written again.
	if err := errors.Join(t.Remove(manifest.StagedMarkName), t.Sync()); err != nil || len(staged.Damage) > 0 {
		return nil, err
	}
	spared, t.uncommitted = map[string]bool{}, staged.Slots.Mark
	for _, s := range staged.Segments() {
		name := func(ext string) string { return manifest.StagedName(s.Base, ext) }
		if staged.Has(name(segment.LogExt)) && staged.Has(name(segment.IndexExt)) && staged.Has(name(segment.TimeIndexExt)) {
			t.staged[s.Base], t.changed = stagedSegment{Segment: s}, true
			for _, ext := range segmentExts {
				spared[name(ext)] = true
			}
		}
	}
	return spared, nil
}

// unstageOutdated gives up those of the segments from [target.takeOverStaged] that the log no longer has.
func (t *target) unstageOutdated(s *snapshot) error {
	cutFrom, cut := s.mark.CutSince(t.uncommitted)
	return t.unstage(func(old segment.Summary) bool { return cut && old.Next > cutFrom || !s.has(old) })
}

// A hidingFS keeps recovery from taking some files for leftovers.
type hidingFS struct {
	vfs.FS
	hidden map[string]bool
}

func (h hidingFS) List(dir string) ([]string, error) {
	names, err := h.FS.List(dir)
	return slices.DeleteFunc(names, func(name string) bool { return h.hidden[name] }), err
}

func (h hidingFS) CreateMode(path string, mode fs.FileMode) (vfs.File, error) {
	return manifest.CreateMode(h.FS, path, mode)
}
