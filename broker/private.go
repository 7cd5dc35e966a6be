package broker

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/kauri/kauri/internal/controller"
	"github.com/kauri/kauri/internal/state"
	"github.com/kauri/kauri/vfs"
)

const ownerOnly = 0o700

// makeDataDir closes a new data directory to the machine's other accounts. One that
// already holds anything keeps the mode that its owner has chosen.
func (b *Broker) makeDataDir() error {
	if b.fs != vfs.OS() {
		return nil
	}
	if err := (state.Dir{FS: b.fs, Path: b.settings.DataDir}).Make(); err != nil {
		return err
	}
	names, err := b.fs.List(b.settings.DataDir)
	if err == nil && !slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" }) {
		b.closeToOthers(b.settings.DataDir)
	}
	return err
}

// hideMetadata closes the metadata, which holds the users' credentials, whatever
// the data directory's own mode is. It does so before the first of them is written.
func (b *Broker) hideMetadata(isNew bool) {
	if b.fs != vfs.OS() {
		return
	}
	path := filepath.Join(b.settings.DataDir, controller.DirName)
	if isNew {
		_ = os.Mkdir(path, ownerOnly) // it may exist, and opening the metadata reports any other failure
	}
	b.closeToOthers(path)
}

// closeToOthers can fail on a volume that has no modes or belongs to another account,
// as in a container. Who may read that is decided by whoever mounted it.
func (b *Broker) closeToOthers(path string) {
	if err := os.Chmod(path, ownerOnly); err != nil && !errors.Is(err, fs.ErrNotExist) {
		b.logger.Warn("a directory could not be closed to other accounts", "error", err)
	}
}
