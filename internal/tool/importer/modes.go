package importer

import (
	"fmt"
	"os"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// makePrivate closes the new data directory to other accounts, before anything is copied into it.
// Kafka's files may have been open to all, and protected only by a directory above them.
func makePrivate(dir manifest.Dir) error {
	if dir.FS != vfs.OS() { // no other file system has modes
		return nil
	}
	if err := os.Chmod(dir.Path, 0o700); err != nil {
		return fmt.Errorf("the new data directory must be closed to other accounts: %w. Give one of your own, such as a new one within it", err)
	}
	return nil
}

// keepMode gives a copy the mode of its source. The owner also gets the rights in needed,
// since a source may be a read-only backup, and the broker must write to the copy.
func keepMode(fsys vfs.FS, source, target string, needed os.FileMode) error {
	if fsys != vfs.OS() {
		return nil
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	return os.Chmod(target, info.Mode().Perm()|needed)
}
