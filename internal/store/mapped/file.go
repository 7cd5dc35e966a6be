package mapped

import (
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/kauri/kauri/vfs"
)

const (
	// A mapping costs more than it saves until the file has had leastLookups, and one for each
	// bytesPerLookup: the first touch of every 64 KiB is a page fault, as dear as several reads.
	leastLookups   = 32
	bytesPerLookup = 16 << 10
	// Asking the kernel whether pages are cached costs a system call. Once it has said yes
	// trustAfter times in a row, it is asked about only one lookup in sampleEvery.
	trustAfter  = 64
	sampleEvery = 64
	// A growing file is mapped with at least this much room beyond its end.
	leastRoom = 64 << 20
	// From 2 KiB on, copy uses an instruction on amd64 that is a fifth slower for bytes
	// that are not in the CPU's cache.
	copyBytes = 1 << 10
)

// A File decides when lookups in one file go through a mapping, and makes that mapping.
// The zero File has none yet. It is safe for concurrent use, but for Close.
type File struct {
	lookups atomic.Int64 // counted until the file is mapped
	cached  atomic.Int32 // how many checks in a row found their pages, up to trustAfter
	mapping sync.Once
	bytes   atomic.Pointer[[]byte] // nil if the file is not mapped
}

// Ready counts a lookup in the first size bytes of file, and reports whether the file is
// mapped. Only the operating system's files ever are, and only on Linux.
func (f *File) Ready(file vfs.File, size int64, growing bool) bool {
	if f.bytes.Load() == nil && file != nil && f.lookups.Add(1) > max(leastLookups, size/bytesPerLookup) {
		native := file.OSFile() // which may wait for the disk, so not within Do
		f.mapping.Do(func() {
			if growing {
				size += max(size, leastRoom)
			}
			if bytes := mapFile(native, size); bytes != nil {
				f.bytes.Store(&bytes)
			}
		})
	}
	return f.bytes.Load() != nil
}

// Len returns how many bytes of a ready file are mapped. That may be more than it has.
func (f *File) Len() int64 { return int64(len(*f.bytes.Load())) }

// Cached reports whether a lookup in a ready file is likely to find its bytes in the page
// cache. It calls span, which says where those lie, only if it asks the kernel.
func (f *File) Cached(span func() (from, until int64)) bool {
	trusted := f.cached.Load() >= trustAfter
	if trusted && rand.Uint32N(sampleEvery) != 0 {
		return true
	}
	from, until := span()
	if from < 0 || from >= until || until > f.Len() || !inPageCache(*f.bytes.Load(), from, until) {
		f.cached.Store(0)
		return false
	}
	if !trusted {
		f.cached.Add(1)
	}
	return true
}

// ReadAt copies from the mapping of a ready file. Beyond the file's end it finds zeros up
// to the end of the page, and then fails with [ErrFault].
func (f *File) ReadAt(p []byte, position int64) (n int, err error) {
	bytes := *f.bytes.Load()
	if position < 0 || position > int64(len(bytes)-len(p)) {
		return 0, io.ErrUnexpectedEOF
	}
	source := bytes[position:][:len(p)]
	err = Guard(func() {
		for n < len(p) {
			n += copy(p[n:], source[n:min(n+copyBytes, len(p))])
		}
	})
	return n, err
}

// Close removes the mapping, if there is one.
func (f *File) Close() {
	if bytes := f.bytes.Swap(nil); bytes != nil {
		unmap(*bytes)
	}
}
