package repair

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// Apply carries out the plan, after saving the originals in backup, which must
// be new or empty. An empty string stands for [Plan.DefaultBackup]. An interrupted
// repair keeps the backup that it began with.
//
// After an error the log is as it was if p.Backup is empty. Otherwise it may
// not open until another repair has finished this one.
func (p *Plan) Apply(backup string) error {
	if p.Sound() {
		return nil
	}
	if p.Backup == "" {
		if err := p.begin(backup); err != nil {
			return err
		}
	}
	if err := p.finish(); err != nil {
		return fmt.Errorf("%w; the repair is not finished: run it again, or undo it with: %s", err, p.UndoCommand())
	}
	return nil
}

// begin saves the originals, stages the new files and commits the plan file. Nothing after it
// needs disk space.
func (p *Plan) begin(path string) error {
	b, err := p.newBackup(path)
	if err != nil {
		return err
	}
	entry, err := planFile{Report: p.Report, Backup: b.path, Logs: p.logs}.encode()
	if err != nil {
		return err
	}
	if err := p.checkSpace(b, int64(len(entry))); err != nil {
		return err
	}
	err = p.save(b)
	if err == nil {
		err = p.stage(entry)
	}
	if err == nil {
		err = p.dir.FS.Rename(p.dir.File(planFileName), p.dir.File(manifest.MarkName))
	}
	if err != nil {
		// Empty the backup too, so that the same command can be tried again.
		_ = p.unstage()
		b.discard()
		return fmt.Errorf("%w; the log was not changed", err)
	}
	p.Backup = b.path
	return nil
}

// finish puts the staged files in place. It can start over from any point, since a staged
// name exists exactly until its rename is done.
//
// Kafka ignores the plan file, and trusts all of a segment's indexes if .index is there. So
// that it never meets a segment with the indexes of other contents, the phases are:
//
//  1. Remove the old .index files.
//  2. Remove the other old indexes, and producer snapshots.
//  3. Put everything in place but .index files and the mark.
//  4. Put the .index files in place.
func (p *Plan) finish() (err error) {
	if p.names, err = p.dir.FS.List(p.dir.Path); err != nil {
		return err
	}
	phases := []func(Change, string) error{
		func(c Change, ext string) error { return p.clearIf(c, ext == segment.IndexExt) },
		func(c Change, ext string) error {
			return p.clearIf(c, ext != "" && ext != segment.LogExt && ext != manifest.CleanedExt)
		},
		func(c Change, ext string) error {
			return p.putIf(c, ext != segment.IndexExt && c.File != manifest.MarkName)
		},
		func(c Change, ext string) error { return p.putIf(c, ext == segment.IndexExt) },
	}
	for _, phase := range phases {
		if err := p.dir.Sync(); err != nil {
			return err
		}
		for _, c := range slices.Backward(p.Changes) {
			_, ext, _ := segment.ParseName(c.File)
			if err := phase(c, ext); err != nil {
				return err
			}
		}
	}
	if err := p.dir.Sync(); err != nil {
		return err
	}
	// A directory that had no mark gets none, so there the plan file is only removed.
	if err := p.putIf(Change{File: manifest.MarkName, Action: Remove}, true); err != nil {
		return err
	}
	return p.dir.Sync()
}

// clearIf removes the old file of a change, if due. If the staged file is gone, it has
// already taken the name, and must stay.
func (p *Plan) clearIf(c Change, due bool) error {
	if due && (c.Action == Remove || p.has(c.File+stagedExt)) {
		return p.dir.Remove(c.File)
	}
	return nil
}

// putIf carries out a change, if due.
func (p *Plan) putIf(c Change, due bool) error {
	if due && p.has(c.File+stagedExt) {
		return p.dir.FS.Rename(p.dir.File(c.File+stagedExt), p.dir.File(c.File))
	}
	return p.clearIf(c, due)
}

// unstage removes the files that a repair wrote and never committed to.
func (p *Plan) unstage() error {
	names, err := p.dir.FS.List(p.dir.Path)
	for _, name := range names {
		if isStaged(name) {
			err = errors.Join(err, p.dir.Remove(name))
		}
	}
	return err
}

func isStaged(name string) bool {
	name, staged := strings.CutSuffix(name, stagedExt)
	_, ext, _ := segment.ParseName(name)
	switch ext {
	case segment.LogExt, segment.IndexExt, segment.TimeIndexExt, segment.TxnIndexExt, kafkadir.SnapshotExt:
		return staged
	}
	return staged && (strings.HasPrefix(name, "kauri.") || name == kafkadir.EpochsName)
}
