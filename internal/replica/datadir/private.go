package datadir

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"

	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

const (
	ownerOnly fs.FileMode = 0o700
	everyone  fs.FileMode = 0o007
)

// MakePrivate creates a data directory, and closes a new one to the machine's other accounts. One that
// already holds anything keeps the mode that its owner has chosen. But logins and ACLs are no use
// if every account can read the files, so for a secured broker only its owner and group keep their rights.
func MakePrivate(fsys vfs.FS, path string, secured bool, logger *slog.Logger) error {
	if fsys != vfs.OS() {
		return nil
	}
	if err := (manifest.Dir{FS: fsys, Path: path}).Make(); err != nil {
		return err
	}
	names, err := fsys.List(path)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" }) {
		restrict(path, ownerOnly, logger)
	} else if info, err := os.Stat(path); err == nil && info.Mode()&everyone != 0 && secured {
		restrict(path, info.Mode()&^everyone, logger)
	}
	return nil
}

// HideMetadata closes the metadata log to other accounts, whatever the data directory's own mode
// is, since it holds the users' credentials. It must come before the first of those is written.
func (d *Dir) HideMetadata(isNew bool, logger *slog.Logger) {
	if !d.onOS {
		return
	}
	path := d.dir.File(quorum.DirName)
	if isNew {
		_ = os.Mkdir(path, ownerOnly) // it may exist, and opening the metadata reports any other failure
	}
	restrict(path, ownerOnly, logger)
}

// restrict can fail on a volume that has no modes or belongs to another account,
// as in a container. Whoever mounted such a volume decides who may read it.
func restrict(path string, mode fs.FileMode, logger *slog.Logger) {
	if err := os.Chmod(path, mode); err != nil && !errors.Is(err, fs.ErrNotExist) {
		logger.Warn("a directory could not be closed to other accounts", "error", err)
	}
}
