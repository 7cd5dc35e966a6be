package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// WithMode returns a file system like fsys, whose new files get mode less the umask, as with
// [os.OpenFile]. New directories get it too, and can be searched by those who may read them.
// Existing files keep their mode, and no file is made executable. A zero mode returns fsys itself.
// A mode that has more than permission bits, or that keeps the owner from reading or writing, is an error.
//
// On [OS], a file has its mode from the moment it exists. A program's own wrapper cannot pass
// a mode on, so there a file is narrowed while it is still empty. To close that gap too, wrap
// the result of WithMode. On Windows and in [Memory], modes have no effect.
func WithMode(fsys FS, mode fs.FileMode) (FS, error) {
	switch {
	case mode == 0:
		return fsys, nil
	case mode&^fs.ModePerm != 0:
		return nil, fmt.Errorf("the file mode %O has more than permission bits; write it in octal, as in 0o600", uint32(mode))
	case mode&ownerReadWrite != ownerReadWrite:
		return nil, fmt.Errorf("the file mode %O does not let the owner both read and write", uint32(mode))
	}
	return modeFS{fsys, mode & modeLimit(fsys)}, nil
}

// IsOS reports whether fsys is [OS], with or without a mode from [WithMode].
func IsOS(fsys FS) bool {
	if withMode, ok := fsys.(modeFS); ok {
		return IsOS(withMode.FS)
	}
	return fsys == OS()
}

// modeLimit returns the widest mode that fsys gives a new file.
func modeLimit(fsys FS) fs.FileMode {
	if withMode, ok := fsys.(modeFS); ok {
		return withMode.mode
	}
	return fileMode
}

// A modeCreator is a file system that gives a file its mode as it creates it, so
// that there is no moment in which other accounts can open the file. On any other
// the mode is set before the first byte is written.
type modeCreator interface {
	// CreateMode is [FS.Create]. A new file gets mode, less the umask.
	CreateMode(path string, mode fs.FileMode) (File, error)
}

// A modeDirMaker is to directories what a modeCreator is to files.
type modeDirMaker interface {
	// MkdirMode is [FS.Mkdir] for a directory whose files will get mode.
	MkdirMode(path string, mode fs.FileMode) error
}

// withSearchBits returns the mode of a directory whose files have mode.
func withSearchBits(mode fs.FileMode) fs.FileMode {
	const readBits = 0o444
	return mode | (mode&readBits)>>2
}

type modeFS struct {
	FS
	mode fs.FileMode
}

func (m modeFS) Create(path string) (File, error) { return m.CreateMode(path, m.mode) }
func (m modeFS) Mkdir(path string) error          { return m.MkdirMode(path, m.mode) }

func (m modeFS) CreateMode(path string, mode fs.FileMode) (File, error) {
	mode &= m.mode
	if creator, ok := m.FS.(modeCreator); ok {
		return creator.CreateMode(path, mode)
	}
	file, err := m.FS.Create(path)
	if err != nil {
		return nil, err
	}
	if err := narrow(file, mode); err != nil {
		return nil, errors.Join(err, file.Close(), m.Remove(path))
	}
	return file, nil
}

func (m modeFS) MkdirMode(path string, mode fs.FileMode) error {
	mode &= m.mode
	if maker, ok := m.FS.(modeDirMaker); ok {
		return maker.MkdirMode(path, mode)
	}
	if err := m.FS.Mkdir(path); err != nil {
		return err
	}
	if err := m.narrowDir(path, withSearchBits(mode)); err != nil {
		return errors.Join(err, m.Remove(path)) // or the next try would take it as it is
	}
	return nil
}

func (m modeFS) narrowDir(path string, mode fs.FileMode) error {
	info, err := m.Stat(path)
	if err != nil || !info.access.known {
		return err
	}
	dir, err := m.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(narrow(dir, mode), dir.Close())
}

// narrow takes from a file or directory the rights that are not in mode.
func narrow(file File, mode fs.FileMode) error {
	return withNative(file, func(native *os.File) error {
		info, err := native.Stat()
		if err != nil || !accessOf(info).known {
			return err
		}
		// A directory may have inherited the setgid bit, which it must keep.
		return changeMode(native, info.Mode(), info.Mode()&(mode|^fs.ModePerm))
	})
}

// withNative calls use with the operating system's file, if there is one.
func withNative(file File, use func(*os.File) error) error {
	// A file system that pools descriptors may close the native file at any time.
	const tries = 10
	var err error
	for range tries {
		native := file.OSFile()
		if native == nil {
			return nil
		}
		if err = use(native); !errors.Is(err, os.ErrClosed) {
			break
		}
	}
	return err
}

func changeMode(file *os.File, from, to fs.FileMode) error {
	if from == to {
		return nil
	}
	err := file.Chmod(to)
	if tooOpen := from&^to&(groupBits|otherBits) != 0; !tooOpen && !errors.Is(err, os.ErrClosed) {
		return nil // some file systems refuse every chmod, and nothing is exposed
	}
	return err
}
