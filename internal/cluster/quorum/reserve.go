package quorum

import (
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/kauri/kauri/vfs"
)

const (
	reserveName  = "kauri.reserve"
	reserveBytes = 1 << 20
	// The reserve is taken and released in steps of one size, because btrfs frees
	// an extent only when no part of it is in use.
	reserveStep = 64 << 10
)

// A claim is how many bytes of the reserve a file must leave for others.
type claim int64

const (
	// The metadata may use all, since no start and no deletion gets by without it.
	metadataClaim claim = 0
	// The other files that a start, a recovery or retention rewrites may use half.
	upkeepClaim claim = reserveBytes / 2
	// Records, indexes and the files of new partitions may use none.
	noClaim claim = reserveBytes
)

// reservedFS is a data directory's file system, with a file that only holds disk
// space. A call that finds the disk full is tried again with some of that space,
// so a broker can still start, expire records and delete the topic that filled it.
//
// It works below the logs, because on a file system that copies on write even an
// overwrite needs space, and a log takes a failed write as final.
type reservedFS struct {
	vfs.FS
	dataDir, metadataDir string

	mu    sync.Mutex // held from a release until the call that needed it is over
	whole atomic.Bool
}

// WithReserve returns the file system through which a broker uses its data directory.
func WithReserve(under vfs.FS, dataDir string) vfs.FS {
	return &reservedFS{FS: under, dataDir: filepath.Clean(dataDir), metadataDir: filepath.Join(dataDir, DirName)}
}

// claimOf returns the claim of a file in the directories of the node itself, and
// inPartition for any other.
func (s *reservedFS) claimOf(path string, inPartition claim) claim {
	switch filepath.Dir(path) {
	case s.metadataDir:
		return metadataClaim
	case s.dataDir:
		return upkeepClaim
	default:
		return inPartition
	}
}

func (s *reservedFS) Create(path string) (vfs.File, error) {
	return s.open(s.FS.Create, path, s.claimOf(path, noClaim))
}

// CreateMode is passed on for [vfs.CreateLike], so that a private file is never open to others.
func (s *reservedFS) CreateMode(path string, mode fs.FileMode) (vfs.File, error) {
	under, ok := s.FS.(interface {
		CreateMode(path string, mode fs.FileMode) (vfs.File, error)
	})
	if !ok {
		return s.Create(path)
	}
	return s.open(func(path string) (vfs.File, error) { return under.CreateMode(path, mode) }, path, s.claimOf(path, noClaim))
}

func (s *reservedFS) Edit(path string) (vfs.File, error) {
	return s.open(s.FS.Edit, path, s.claimOf(path, upkeepClaim))
}

func (s *reservedFS) open(open func(string) (vfs.File, error), path string, c claim) (vfs.File, error) {
	file := &reservedFile{fs: s, claim: c}
	err := s.retry(c, 0, func() (err error) {
		file.File, err = open(path)
		return err
	})
	if err != nil {
		return nil, err
	}
	return file, nil
}

// retry runs a call that writes so many bytes, and repeats it with more of the reserve
// for as long as the disk is full. A sync is never repeated, as it could then report
// success for bytes that the kernel has dropped.
func (s *reservedFS) retry(c claim, bytes int64, call func() error) error {
	err := call()
	if c == noClaim || !vfs.IsFull(err) {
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
	// A log asks for more space than it needs before it asks for less, and a snapshot
	// can wait. Neither may leave the next small write without any.
	if sizeErr != nil || bytes > (left-int64(c))/2 {
		return err
	}
	for vfs.IsFull(err) && left > int64(c) {
		left = max(left-reserveStep, int64(c))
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
func (s *reservedFS) refill() {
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
	fs    *reservedFS
	claim claim
	// appends is set for a segment that takes new batches. Only those reserve space.
	appends atomic.Bool
}

// growthClaim keeps producers from the reserve. It is the claim of a call that may add bytes.
func (f *reservedFile) growthClaim() claim {
	if f.claim != metadataClaim && f.appends.Load() {
		return noClaim
	}
	return f.claim
}

// Reserve refills the reserve first, so that producers get only the space beyond it.
func (f *reservedFile) Reserve(position, length int64) error {
	f.appends.Store(true)
	f.fs.refill()
	return f.fs.retry(f.growthClaim(), length, func() error { return f.File.Reserve(position, length) })
}

func (f *reservedFile) WriteAt(p []byte, position int64) (n int, err error) {
	err = f.fs.retry(f.growthClaim(), int64(len(p)), func() (err error) {
		n, err = f.File.WriteAt(p, position)
		return err
	})
	return n, err
}

// Truncate always has a claim, because to shorten a file may copy its last block.
func (f *reservedFile) Truncate(size int64) error {
	return f.fs.retry(min(f.claim, upkeepClaim), 0, func() error { return f.File.Truncate(size) })
}
