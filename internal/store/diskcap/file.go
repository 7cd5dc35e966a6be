package diskcap

import "github.com/kauri/kauri/vfs"

// A file is charged before it grows and refunded after it has shrunk, so the count is never too low.
type file struct {
	vfs.File
	fs    *FS
	path  string // as it was opened
	entry *entry
}

func (f *file) WriteAt(p []byte, position int64) (int, error) {
	if err := f.grow("write", func(e *entry) { e.size = max(e.size, position+int64(len(p))) }); err != nil {
		return 0, err
	}
	return f.File.WriteAt(p, position)
}

func (f *file) Reserve(position, length int64) error {
	var before int64
	err := f.grow("fallocate", func(e *entry) { before, e.reserved = e.reserved, max(e.reserved, position+length) })
	if err != nil {
		return err
	}
	if err = f.File.Reserve(position, length); err != nil {
		f.shrink(func(e *entry) { e.reserved = before })
	}
	return err
}

func (f *file) Truncate(size int64) error {
	if err := f.grow("truncate", func(e *entry) { e.size = max(e.size, size) }); err != nil {
		return err
	}
	if err := f.File.Truncate(size); err != nil {
		return err
	}
	f.shrink(func(e *entry) { e.size, e.reserved = size, 0 })
	return nil
}

// grow changes the file's entry, unless that takes more room than is left.
func (f *file) grow(op string, change func(*entry)) error {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	before := *f.entry
	change(f.entry)
	more := f.entry.bytes() - before.bytes()
	if err := f.fs.checkRoom(op, f.path, more); err != nil {
		*f.entry = before
		return err
	}
	f.fs.used.Add(more)
	return nil
}

func (f *file) shrink(change func(*entry)) {
	_ = f.grow("", change) // only growth is refused
}
