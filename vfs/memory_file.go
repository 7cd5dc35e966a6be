package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"
)

type memoryFile struct {
	fs       *Memory
	node     *node
	writable bool
	closed   bool
}

func (*memoryFile) sealed()                   {}
func (*memoryFile) OSFile() *os.File          { return nil }
func (*memoryFile) StartWriteback(_, _ int64) {}

// do runs call under the lock if the hook allows it. If the hook fails the call, do runs
// failed instead, which may be nil.
func (f *memoryFile) do(kind OpKind, call func() error, failed func()) error {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	err := f.fs.ask(kind, f.node.path)
	switch {
	case f.closed:
		err = fs.ErrClosed
	case !f.writable && kind.Mutates() && kind != OpSync:
		err = syscall.EBADF
	case err == nil:
		err = call()
	case failed != nil && !errors.Is(err, ErrSkip):
		failed()
	}
	if err == nil {
		return nil
	}
	return pathError(kind, f.node.path(), err)
}

func (f *memoryFile) ReadAt(p []byte, position int64) (n int, err error) {
	err = f.do(OpRead, func() error {
		if position < 0 {
			return syscall.EINVAL
		}
		cache := &f.node.data.cache
		n = int(max(0, min(int64(len(p)), cache.size-position)))
		cache.read(p[:n], position)
		return nil
	}, nil)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *memoryFile) WriteAt(p []byte, position int64) (n int, err error) {
	err = f.do(OpWrite, func() (err error) {
		n, err = f.fs.write(f.node, p, position)
		return err
	}, func() {
		// The hook's error is the one to report, even if the disk is full too.
		n, _ = f.fs.write(f.node, p[:len(p)/2], position)
	})
	if err == nil {
		n = len(p) // also when the hook skipped it
	}
	return n, err
}

func (f *memoryFile) Size() (size int64, err error) {
	err = f.do(OpSize, func() error {
		size = f.node.data.cache.size
		return nil
	}, nil)
	return size, err
}

func (f *memoryFile) Truncate(size int64) error {
	return f.do(OpTruncate, func() error { return f.fs.truncate(f.node, size) }, nil)
}

func (f *memoryFile) Sync() error {
	return f.do(OpSync, func() error {
		f.node.data.sync()
		return nil
	}, f.node.data.failSync)
}

func (f *memoryFile) Reserve(position, length int64) error {
	return f.do(OpReserve, func() error {
		if position < 0 || length <= 0 { // as fallocate has it
			return syscall.EINVAL
		}
		if length > maxFileBytes-position {
			return syscall.EFBIG
		}
		return f.fs.allocate(f.node, max(f.node.data.allocated, position+length))
	}, nil)
}

func (f *memoryFile) Map() (mapping Mapping, err error) {
	err = f.do(OpMap, func() error {
		cache := &f.node.data.cache
		if cache.size == 0 {
			return syscall.EINVAL
		}
		bytes := make([]byte, cache.size)
		cache.read(bytes, 0)
		f.fs.hold(f.node)
		mapping = &memoryMapping{memoryFile{fs: f.fs, node: f.node}, bytes}
		return nil
	}, nil)
	return mapping, err
}

func (f *memoryFile) Close() error {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	if f.closed {
		return pathError("close", f.node.path(), fs.ErrClosed)
	}
	f.closed = true
	f.fs.release(f.node)
	return nil
}

// write stores as much of p as there is room for.
func (m *Memory) write(n *node, p []byte, position int64) (int, error) {
	if position < 0 {
		return 0, syscall.EINVAL
	}
	if int64(len(p)) > maxFileBytes-position {
		return 0, syscall.EFBIG
	}
	room := n.data.allocated + min(m.free(), maxFileBytes) - position
	fits := int(max(0, min(int64(len(p)), room)))
	if fits > 0 {
		if err := m.allocate(n, max(n.data.allocated, position+int64(fits))); err != nil {
			return 0, err
		}
		n.data.write(p[:fits], position)
		n.modTime = time.Now()
	}
	if fits < len(p) {
		return fits, syscall.ENOSPC
	}
	return fits, nil
}

func (m *Memory) truncate(n *node, size int64) error {
	if err := m.allocate(n, size); err != nil {
		return err
	}
	n.data.resize(size)
	n.modTime = time.Now()
	return nil
}

// poison fills a closed mapping, so that a use after Close shows. A real one would fault.
const poison = 0xDB

// memoryMapping is a private copy, so it does not follow later writes.
type memoryMapping struct {
	file  memoryFile
	bytes []byte
}

func (*memoryMapping) sealed()         {}
func (*memoryMapping) DropPages()      {}
func (m *memoryMapping) Bytes() []byte { return m.bytes }

func (m *memoryMapping) Close() error {
	if err := m.file.Close(); err != nil {
		return err
	}
	for i := range m.bytes {
		m.bytes[i] = poison
	}
	return nil
}
