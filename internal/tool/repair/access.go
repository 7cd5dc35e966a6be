package repair

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/kauri/kauri/vfs"
)

// What a repair writes is private from its first moment, and only then takes the owner
// and the permissions of an original. An account that opened a file while it was still
// empty could otherwise read all that is written to it later.
const (
	privateFile = 0o600
	privateDir  = 0o700
)

func createPrivate(fsys vfs.FS, path string) (vfs.File, error) {
	if vfs.IsOS(fsys) {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, privateFile)
		if err != nil {
			return nil, err
		}
		if err := file.Close(); err != nil {
			return nil, err
		}
	}
	return fsys.Create(path)
}

func mkdirPrivate(fsys vfs.FS, path string) error {
	if vfs.IsOS(fsys) {
		return os.Mkdir(path, privateDir)
	}
	return fsys.Mkdir(path)
}

// resemble gives a file the owner and the permissions of the one at oldPath.
func resemble(file *os.File, oldPath string, old fs.FileInfo) error {
	if old.IsDir() {
		return errors.Join(takeOwner(file, old), file.Chmod(old.Mode().Perm()&^0o111))
	}
	return errors.Join(takeOwner(file, old), takeACL(file, oldPath), file.Chmod(old.Mode().Perm()))
}

// checkClosed fails if the backup directory dir is open to other accounts, although those
// may not read one of the originals. That happens on a file system without modes, such as
// FAT.
func checkClosed(fsys vfs.FS, dir string, originals ...string) error {
	if !vfs.IsOS(fsys) {
		return nil
	}
	const byOthers, readByOthers = 0o077, 0o044
	info, err := os.Stat(dir)
	if err != nil || info.Mode().Perm()&byOthers == 0 {
		return err
	}
	for _, original := range originals {
		info, err := os.Stat(original)
		if err != nil {
			return err
		}
		if info.Mode().Perm()&readByOthers != readByOthers {
			return fmt.Errorf("%s cannot be closed to other accounts, who may not read %s; give a backup on a file system that keeps modes", dir, original)
		}
	}
	return nil
}
