package vfs

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/edsrzf/mmap-go"
)

// OS returns the operating system's file system.
func OS() FS { return osFS{} }

// The umask narrows it, as it does for Kafka's files.
const fileMode = 0o666

type osFS struct{}

func (osFS) sealed() {}

func (osFS) Open(path string) (File, error) { return open(path, os.O_RDONLY, 0) }
func (osFS) Edit(path string) (File, error) { return open(path, os.O_RDWR, 0) }

func (o osFS) Create(path string) (File, error) { return o.CreateMode(path, fileMode) }

func (osFS) CreateMode(path string, mode fs.FileMode) (File, error) {
	return open(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, mode)
}

func open(path string, flag int, mode fs.FileMode) (File, error) {
	f, err := openFile(path, flag, mode)
	if err != nil {
		return nil, err
	}
	return &osFile{File: f}, nil
}

func (osFS) Remove(path string) error     { return os.Remove(path) }
func (osFS) Rename(from, to string) error { return os.Rename(from, to) }
func (o osFS) Mkdir(path string) error    { return o.MkdirMode(path, fileMode) }

func (osFS) MkdirMode(path string, mode fs.FileMode) error {
	return os.Mkdir(path, withSearchBits(mode))
}

func (osFS) List(dir string) ([]string, error) {
	d, err := openDir(dir)
	if err != nil {
		return nil, err
	}
	names, err := d.Readdirnames(0)
	slices.Sort(names)
	return names, errors.Join(err, d.Close())
}

func (osFS) Stat(path string) (Info, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Info{}, err
	}
	return Info{Size: info.Size(), ModTime: info.ModTime(), IsDir: info.IsDir(), access: accessOf(info)}, nil
}

type osFile struct {
	*os.File
	writeback sync.Mutex // held until a StartWriteback has reached the kernel
}

func (*osFile) sealed() {}

func (f *osFile) OSFile() *os.File { return f.File }

func (f *osFile) Close() error {
	f.writeback.Lock()
	defer f.writeback.Unlock()
	return f.File.Close()
}

func (f *osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f *osFile) Map() (Mapping, error) {
	m, err := mmap.Map(f.File, mmap.RDONLY, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "mmap", Path: f.Name(), Err: err}
	}
	return &osMapping{m}, nil
}

type osMapping struct{ mapped mmap.MMap }

func (*osMapping) sealed()         {}
func (m *osMapping) Bytes() []byte { return m.mapped }
func (m *osMapping) Close() error  { return m.mapped.Unmap() }
