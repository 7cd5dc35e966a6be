package quorum

// This file keeps a broker able to act when its disk is full. Freeing space takes a little
// space: deleting a topic is a command in raft's log, and a start or retention rewrites small
// files. So the data directory has a reserve, a file of 1 MiB that only holds disk space.
//
// A call that finds the disk full shortens the reserve by one step and tries again, until it
// succeeds or the reserve is down to the floor for that file:
//
//	raft's log and snapshot                               may use all of it
//	other files that a start, recovery or retention edits may use half
//	records, and files newly created in a partition       may use none
//
// Before any log takes more space for records, the reserve is refilled. So space that is freed
// goes to the reserve first, and producers get only what lies beyond it.
//
// The reserve is the last resort, for a disk that another program has filled. Before that, the
// [Headroom] keeps the segments of clients' topics from filling it.
//
// All this works below the logs, as a file system, for two reasons. A log takes a failed write
// as final. And on a file system that copies on write, even an overwrite can find the disk full.

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

const (
	reserveName  = "kauri.reserve"
	reserveBytes = 1 << 20
	// The reserve is taken and released in steps of one size, because btrfs frees
	// an extent only when no part of it is in use.
	reserveStep = 64 << 10
)

// A floor is how many bytes of the reserve a call must leave for others.
type floor int64

const (
	metadataFloor floor = 0
	upkeepFloor   floor = reserveBytes / 2
	recordsFloor  floor = reserveBytes
)

// A Headroom is what the reserve needs of a [diskwatch.Watch].
type Headroom interface {
	CheckGrowth(bytes int64) error
	NoteRefusal()
}

// ReservedFS is a data directory's file system, with the reserve.
type ReservedFS struct {
	vfs.FS
	// Headroom, if set before any segment is opened, is asked before a segment of a client's topic grows.
	Headroom Headroom

	dataDir, metadataDir string

	// mu is held from a release of space until the call that needed it is over, so that
	// no refill takes the space back in between.
	mu    iolock.Mutex
	whole atomic.Bool // the reserve has its full size
}

// WithReserve returns the file system through which a broker uses its data directory.
func WithReserve(under vfs.FS, dataDir string) *ReservedFS {
	return &ReservedFS{FS: under, dataDir: filepath.Clean(dataDir), metadataDir: filepath.Join(dataDir, DirName)}
}

// floorOf returns the floor for a file, which is inPartition if it lies in a partition's directory.
func (s *ReservedFS) floorOf(path string, inPartition floor) floor {
	switch filepath.Dir(path) {
	case s.metadataDir:
		return metadataFloor
	case s.dataDir:
		return upkeepFloor
	default:
		return inPartition
	}
}

func (s *ReservedFS) isClientsSegment(path string) bool {
	dir := filepath.Base(filepath.Dir(path))
	topic := dir[:max(strings.LastIndexByte(dir, '-'), 0)]
	return filepath.Ext(path) == segment.LogExt && dir != DirName && !records.IsInternal(topic)
}

// Create implements [vfs.FS].
func (s *ReservedFS) Create(path string) (vfs.File, error) {
	return s.open(s.FS.Create, path, s.floorOf(path, recordsFloor))
}

// CreateMode is passed on for [vfs.CreateLike], so that a private file is never open to others.
func (s *ReservedFS) CreateMode(path string, mode fs.FileMode) (vfs.File, error) {
	create := func(path string) (vfs.File, error) { return manifest.CreateMode(s.FS, path, mode) }
	return s.open(create, path, s.floorOf(path, recordsFloor))
}

// Edit implements [vfs.FS].
func (s *ReservedFS) Edit(path string) (vfs.File, error) {
	return s.open(s.FS.Edit, path, s.floorOf(path, upkeepFloor))
}

func (s *ReservedFS) open(open func(string) (vfs.File, error), path string, least floor) (vfs.File, error) {
	file := &reservedFile{fs: s, floor: least}
	if s.isClientsSegment(path) {
		file.headroom = s.Headroom
	}
	err := s.retry(least, 0, func() (err error) {
		file.File, err = open(path)
		return err
	})
	if err != nil {
		return nil, err
	}
	return file, nil
}

// retry runs a call that writes so many bytes, and repeats it with more of the reserve
// for as long as the disk is full. Syncs never come here: a repeated sync could report
// success for bytes that the kernel has dropped.
func (s *ReservedFS) retry(least floor, bytes int64, call func() error) error {
	err := call()
	if least == recordsFloor || !vfs.IsFull(err) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.whole.Store(false)
	reserve, openErr := s.FS.Edit(filepath.Join(s.metadataDir, reserveName))
	if openErr != nil {
		return err
	}
	defer reserve.Close()
	left, sizeErr := reserve.Size()
	// A large call gets nothing, so that small writes never go without. A log that is refused
	// a large allocation asks for a smaller one, and a snapshot can wait.
	if sizeErr != nil || bytes > (left-int64(least))/2 {
		return err
	}
	for vfs.IsFull(err) && left > int64(least) {
		left = max(left-reserveStep, int64(least))
		// The file system may hand the space on only once the change is durable.
		if reserve.Truncate(left) != nil || reserve.Sync() != nil {
			break
		}
		err = call()
	}
	return err
}

// refill takes back as much of the reserve as there is room for. Its failure is no
// error, since the next call tries again.
func (s *ReservedFS) refill() {
	if s.whole.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	path := filepath.Join(s.metadataDir, reserveName)
	reserve, err := s.FS.Edit(path)
	if errors.Is(err, fs.ErrNotExist) {
		reserve, err = s.FS.Create(path)
	}
	if err != nil {
		return
	}
	defer reserve.Close()
	had, err := reserve.Size()
	if err != nil {
		return
	}
	size := had
	for size < reserveBytes && reserve.Reserve(size, reserveStep) == nil {
		size += reserveStep
	}
	// The start after a power cut needs the reserve most, so its length must be durable.
	if size > had && (reserve.Truncate(size) != nil || reserve.Sync() != nil || s.SyncDir(s.metadataDir) != nil) {
		return
	}
	s.whole.Store(size >= reserveBytes)
}

// A reservedFile is a file that may draw on the reserve.
type reservedFile struct {
	vfs.File
	fs       *ReservedFS
	floor    floor
	headroom Headroom    // nil unless the file must leave it alone
	refused  atomic.Bool // the last Reserve found no room
	// appends is set at the first Reserve, which only a segment that takes new batches calls.
	appends atomic.Bool
}

// growthFloor is the floor for a call that may add bytes. It keeps producers from the
// reserve, also where recovery opened their segment with a lower floor.
func (f *reservedFile) growthFloor() floor {
	if f.floor != metadataFloor && f.appends.Load() {
		return recordsFloor
	}
	return f.floor
}

// Reserve refills the reserve first, so that producers get only the space beyond it.
func (f *reservedFile) Reserve(position, length int64) (err error) {
	f.appends.Store(true)
	f.fs.refill()
	if f.headroom != nil {
		err = f.headroom.CheckGrowth(length)
	}
	if err == nil {
		err = f.fs.retry(f.growthFloor(), length, func() error { return f.File.Reserve(position, length) })
	}
	// A log first asks for more than it needs, so only a second refusal in a row fails an append.
	if full := vfs.IsFull(err); f.refused.Swap(full) && full && f.headroom != nil {
		f.headroom.NoteRefusal()
	}
	return err
}

func (f *reservedFile) WriteAt(p []byte, position int64) (n int, err error) {
	err = f.fs.retry(f.growthFloor(), int64(len(p)), func() (err error) {
		n, err = f.File.WriteAt(p, position)
		return err
	})
	return n, err
}

// Truncate may always use the reserve, because shortening a file may copy its last block.
func (f *reservedFile) Truncate(size int64) error {
	return f.fs.retry(min(f.floor, upkeepFloor), 0, func() error { return f.File.Truncate(size) })
}
