package broker

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

const (
	ownerOnly fs.FileMode = 0o700
	everyone  fs.FileMode = 0o007
)

// makeDataDir closes a new data directory to the machine's other accounts. One that already
// holds anything keeps the mode that its owner has chosen. But logins and ACLs are no use if
// every account can read the files, so with those only its owner and group keep their rights.
func (b *Broker) makeDataDir() error {
	if b.fs != vfs.OS() {
		return nil
	}
	if err := (manifest.Dir{FS: b.fs, Path: b.settings.DataDir}).Make(); err != nil {
		return err
	}
	names, err := b.fs.List(b.settings.DataDir)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" }) {
		b.restrict(b.settings.DataDir, ownerOnly)
	} else if info, err := os.Stat(b.settings.DataDir); err == nil && info.Mode()&everyone != 0 && b.settings.Enforcement() != (settings.Enforcement{}) {
		b.restrict(b.settings.DataDir, info.Mode()&^everyone)
	}
	return nil
}

// hideMetadata closes the metadata, which holds the users' credentials, whatever
// the data directory's own mode is. It does so before the first of them is written.
func (b *Broker) hideMetadata(isNew bool) {
	if b.fs != vfs.OS() {
		return
	}
	path := filepath.Join(b.settings.DataDir, quorum.DirName)
	if isNew {
		_ = os.Mkdir(path, ownerOnly) // it may exist, and opening the metadata reports any other failure
	}
	b.restrict(path, ownerOnly)
}

// restrict can fail on a volume that has no modes or belongs to another account,
// as in a container. Who may read that is decided by whoever mounted it.
func (b *Broker) restrict(path string, mode fs.FileMode) {
	if err := os.Chmod(path, mode); err != nil && !errors.Is(err, fs.ErrNotExist) {
		b.logger.Warn("a directory could not be closed to other accounts", "error", err)
	}
}
