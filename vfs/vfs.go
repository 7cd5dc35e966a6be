// Package vfs is the one seam between the log and the file system.
//
// [OS] is the real file system. [Memory] is one that loses power and fails
// calls on demand, so that the code which runs in production can be tested
// against both.
//
// Callers may rely on only these rules:
//
//   - Bytes and a file's size survive power loss once [File.Sync] returns.
//   - A created, renamed or removed name does once [FS.SyncDir] returns.
//   - A rename is atomic, and a write harms no byte outside its own range, nor
//     one that already has the written value on disk.
//   - An open file or mapping outlives the removal of its name.
//   - After a failed Sync the bytes may read back and yet never reach the
//     disk, even if a later Sync succeeds.
//
// The interfaces are sealed so that they can grow.
package vfs

import (
	"errors"
	"io"
	"os"
	"time"
)

// ErrLocked reports that someone else holds a directory's lock.
var ErrLocked = errors.New("locked by another writer")

// FS is a file system. Errors name the path, and match [io/fs.ErrNotExist]
// and [io/fs.ErrExist] where those apply. It is safe for concurrent use.
type FS interface {
	// Open opens a file for reading.
	Open(path string) (File, error)
	// Edit opens an existing file for reading and writing.
	Edit(path string) (File, error)
	// Create opens an empty file for reading and writing. It empties an
	// existing one in place.
	Create(path string) (File, error)
	// Remove unlinks a file.
	Remove(path string) error
	// Rename moves a file within its directory, replacing any file at to.
	Rename(from, to string) error
	// Mkdir makes one directory, whose parent must exist.
	Mkdir(path string) error
	// List returns the names in a directory, sorted.
	List(dir string) ([]string, error)
	// Stat describes a file or directory, following symbolic links.
	Stat(path string) (Info, error)
	// Space describes the disk that holds a directory.
	Space(dir string) (Space, error)
	// SyncDir makes a directory's entries durable.
	SyncDir(dir string) error
	// Lock takes a directory's exclusive lock, or fails at once with
	// [ErrLocked], also within one process. It fails too while a broker
	// holds the parent directory. The lock ends with Close or with the process.
	Lock(dir string) (io.Closer, error)

	sealed()
}

// Info describes a file or directory.
type Info struct {
	Size    int64
	ModTime time.Time
	IsDir   bool

	access access // for CreateLike
}

// Space describes a disk.
type Space struct {
	Total  int64  // bytes
	Free   int64  // bytes that the caller may still use
	Volume uint64 // equal for two directories that share those bytes
}

// File is an open file. It is safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// Size returns the file's length in bytes.
	Size() (int64, error)
	// Truncate sets the length, and gives back space reserved beyond it.
	Truncate(size int64) error
	// Sync makes the contents and the length durable.
	Sync() error
	// Reserve sets disk space aside for a range without changing the length.
	// It does nothing on a file system that cannot reserve.
	Reserve(position, length int64) error
	// StartWriteback hints that a range can go to disk now. It promises nothing.
	StartWriteback(position, length int64)
	// Map maps the whole file, which must not be empty, for reading. The
	// mapping outlives Close.
	Map() (Mapping, error)
	// OSFile returns the operating system's file, or nil if there is none.
	OSFile() *os.File

	sealed()
}

// Mapping is a read-only view of a file.
type Mapping interface {
	// Bytes is valid until Close.
	Bytes() []byte
	// DropPages hints that the bytes read so far need not count as resident memory.
	// They stay readable.
	DropPages()
	io.Closer

	sealed()
}
