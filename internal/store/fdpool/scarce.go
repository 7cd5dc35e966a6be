package fdpool

import (
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
)

// The process can run out of descriptors while the pool is within its limit,
// since sockets and the rest of the program draw on the same supply.
const (
	// briefPatience is for a call whose failure does no lasting harm.
	briefPatience = time.Second
	// longPatience is for a file being written. Its log must treat a failed write or sync
	// as final, so it is better to wait.
	longPatience = time.Minute

	retryPause = 5 * time.Millisecond
)

// withDescriptor runs a call that opens something. While the call finds no free descriptor,
// it evicts an idle file, or else waits, and tries again. The caller holds no lock.
func (s *FS) withDescriptor(patience time.Duration, call func() error) error {
	var deadline time.Time
	for {
		err := call()
		switch {
		case !manifest.OutOfDescriptors(err):
			return err
		case deadline.IsZero():
			deadline = time.Now().Add(patience)
		case time.Now().After(deadline):
			return err
		}
		if !s.evictOldest(0) {
			time.Sleep(retryPause)
		}
	}
}

// withDirectory runs a call that keeps a directory open until it returns. Only a
// few run at once, or a slow disk under many logs would use up every descriptor.
func (s *FS) withDirectory(call func() error) error {
	s.directories <- struct{}{}
	defer func() { <-s.directories }()
	return s.withDescriptor(briefPatience, call)
}

// SyncDir implements [vfs.FS].
func (s *FS) SyncDir(dir string) error {
	return s.withDirectory(func() error { return s.FS.SyncDir(dir) })
}

// List implements [vfs.FS].
func (s *FS) List(dir string) (names []string, err error) {
	err = s.withDirectory(func() (err error) {
		names, err = s.FS.List(dir)
		return err
	})
	return names, err
}
