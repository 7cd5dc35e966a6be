package repair

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

const originalsName = "originals"

// backup is the directory that gets the originals and the script to restore them.
type backup struct {
	fs       vfs.FS
	path     string   // absolute, and free of links
	existing string   // path, or its nearest ancestor that exists
	made     []string // the files and directories that discard must remove
}

// DefaultBackup returns where the originals go if no place is given: a new directory in one that lies
// beside the data directory.
func (p *Plan) DefaultBackup() (string, error) {
	dir, _, err := p.dir.Resolve()
	if err != nil {
		return "", err
	}
	data, err := p.dir.DataDir()
	// Inside a queue, the originals would count against its cap. DataDir does not rule that
	// place out, since the queue keeps those of its own repairs there.
	if _, statErr := p.dir.FS.Stat(filepath.Join(filepath.Dir(dir), manifest.QueueReadersName)); statErr == nil {
		data.Path = filepath.Dir(dir)
	}
	for n := 1; err == nil; n++ {
		path := filepath.Join(data.Path+".before-repair", fmt.Sprintf("%s.%d", filepath.Base(dir), n))
		if _, err = p.dir.FS.Stat(path); errors.Is(err, fs.ErrNotExist) {
			return path, nil
		}
	}
	return "", err
}

func (p *Plan) newBackup(path string) (b *backup, err error) {
	if path == "" {
		if path, err = p.DefaultBackup(); err != nil {
			return nil, err
		}
	}
	b = &backup{fs: p.dir.FS}
	if b.path, b.existing, err = (manifest.Dir{FS: b.fs, Path: path}).Resolve(); err != nil {
		return nil, err
	}
	data, err := p.dir.DataDir()
	if err != nil {
		return nil, err
	}
	if data.Contains(b.existing) {
		return nil, fmt.Errorf("the backup %s is inside the data directory %s; give a place outside it", path, data.Path)
	}
	if b.existing != b.path {
		return b, nil
	}
	names, err := b.fs.List(b.path)
	if err == nil && slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" }) {
		err = fmt.Errorf("the backup %s is not empty, and may hold an earlier repair's originals; give a new directory", path)
	}
	return b, err
}

// noRoom is a full disk that was foreseen. [vfs.IsFull] recognises it.
type noRoom string

func (n noRoom) Error() string { return string(n) }
func (noRoom) Unwrap() error   { return syscall.ENOSPC }

func (p *Plan) checkSpace(b *backup, planBytes int64) error {
	const blockSize = 4096
	slack := int64(len(p.Changes)+4) * blockSize
	inBackup, inDir := p.Space()
	inBackup, inDir = inBackup+slack, inDir+planBytes+slack
	if in := p.replayed; in != nil {
		inBackup += in.size - in.fileSize
	}

	here, err := b.fs.Space(p.dir.Path)
	if err != nil {
		return err
	}
	there, err := b.fs.Space(b.existing)
	if err != nil {
		return err
	}
	short := func(path, purpose string, need, free int64) error {
		if need <= free {
			return nil
		}
		return noRoom(fmt.Sprintf("%s has %s free, and %s need %s; nothing was changed",
			path, humanize.IBytes(uint64(free)), purpose, humanize.IBytes(uint64(need))))
	}
	if here.Volume == there.Volume {
		return short(p.dir.Path, "the new files and the backup, which is on the same disk,", inDir+inBackup, here.Free)
	}
	return errors.Join(short(p.dir.Path, "the new files", inDir, here.Free), short(b.existing, "the originals", inBackup, there.Free))
}

// save durably copies every file that will change. The script comes last, so a
// backup that has it is whole.
func (p *Plan) save(b *backup) error {
	originals := filepath.Join(b.path, originalsName)
	if err := b.mkdir(originals); err != nil {
		return fmt.Errorf("the originals cannot be saved there, so give another backup directory: %w", err)
	}
	for _, c := range p.Changes {
		if c.Action == Create {
			continue
		}
		from := p.dir.File(c.File)
		// A file that anyone may read can still be private, if its directory is.
		if err := checkClosed(b.fs, originals, p.dir.Path, from); err != nil {
			return err
		}
		info, err := b.fs.Stat(from)
		if err != nil {
			return err
		}
		like, fill := model{path: from, keepTime: true, optional: true}, writeCopy(b.fs, from, 0, info.Size)
		if p.replayed != nil && c.File == p.replayed.name {
			fill = p.writeReplayed
		}
		if err := b.write(filepath.Join(originals, c.File), like, fill); err != nil {
			return err
		}
	}
	if err := b.fs.SyncDir(originals); err != nil {
		return err
	}
	dir, _, err := p.dir.Resolve()
	if err != nil {
		return err
	}
	script := filepath.Join(b.path, undoName)
	if err := b.write(script+stagedExt, model{}, writeBytes(undoScript(dir, p.Changes))); err != nil {
		return err
	}
	b.made = append(b.made, script)
	if err := b.fs.Rename(script+stagedExt, script); err != nil {
		return err
	}
	return b.fs.SyncDir(b.path)
}

// writeReplayed writes the last segment with the journal's copies. The Set drops those once it
// has opened the repaired log, and an undo must not lose them then.
func (p *Plan) writeReplayed(w io.Writer) error {
	file, err := p.replayed.open(p.dir)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyN(w, io.NewSectionReader(file, 0, p.replayed.size), p.replayed.size)
	return err
}

func (b *backup) mkdir(path string) error {
	if path == b.existing {
		return b.fs.SyncDir(filepath.Dir(path)) // it may have been made a moment ago
	}
	if err := b.mkdir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := mkdirPrivate(b.fs, path); err != nil {
		return err
	}
	b.made = append(b.made, path)
	return b.fs.SyncDir(filepath.Dir(path))
}

func (b *backup) write(path string, like model, fill func(io.Writer) error) error {
	b.made = append(b.made, path)
	return writeFile(b.fs, path, like, fill)
}

// discard removes what a repair that changed nothing has put in the backup.
func (b *backup) discard() {
	for _, path := range slices.Backward(b.made) {
		_ = b.fs.Remove(path)
	}
}

const undoName = "undo.sh"

// UndoCommand returns the shell command that puts the originals back.
func (p *Plan) UndoCommand() string { return "sh " + Quote(filepath.Join(p.Backup, undoName)) }

// Quote returns text as one word of a POSIX shell.
func Quote(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// undoScript also undoes a repair that was interrupted, and can itself be run
// again. It spoils the mark first and restores it last, so that the log cannot
// be opened half undone.
func undoScript(dir string, changes []Change) []byte {
	script := fmt.Appendf(nil, `#!/bin/sh
# Puts back the files that logdump repair changed.
# Stop whatever uses the log first. Records appended since the repair may be lost.
set -eu
cd -- "$(dirname -- "$0")/%s"
dir=%s
echo 'undo in progress' >"$dir"/%s
rm -f -- "$dir"/%s
`, originalsName, Quote(dir), manifest.MarkName, planFileName)
	last := fmt.Sprintf("rm -f -- \"$dir\"/%s\n", manifest.MarkName)
	for _, c := range changes {
		name := Quote(c.File)
		line := fmt.Sprintf("cp -pf -- %s \"$dir\"/\n", name)
		if c.Action == Create {
			line = fmt.Sprintf("rm -f -- \"$dir\"/%s\n", name)
		}
		if c.Action != Remove {
			script = fmt.Appendf(script, "rm -f -- \"$dir\"/%s%s\n", name, stagedExt)
		}
		if c.File == manifest.MarkName {
			last = line
		} else {
			script = append(script, line...)
		}
	}
	return append(script, "sync\n"+last+"sync\n"...)
}
