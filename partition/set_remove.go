package partition

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
)

// Remove durably deletes a log's directory with all that is in it, and first closes the
// log if it is open. After a crash the log is whole or gone. A new log of that name starts
// empty. A name that is not there is no error. Of a symbolic link, only the link is removed.
func (s *Set) Remove(name string) error {
	s.mu.Lock()
	l := s.logs[name]
	s.mu.Unlock()
	if l != nil {
		_ = l.Close() // its records no longer matter
	}
	if err := s.claim(name); err != nil {
		return err
	}
	defer s.release(name)
	if err := s.journal.Doom(name); err != nil {
		return err
	}
	removed, err := s.takeName(name)
	if err != nil {
		return err
	}
	s.journal.Forget(name)
	if err := s.dir.RemoveTree(removed); err != nil {
		return err
	}
	return s.journal.Doom(name) // if the disk was too full to note it before, it has room now
}

// takeName durably renames a log's directory, which is the one step that removes the log.
func (s *Set) takeName(name string) (removed string, _ error) {
	removed = fmt.Sprintf("%s%016x", manifest.RemovedPrefix, journal.NewID())
	info, err := s.dir.FS.Stat(s.dir.File(name))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return removed, s.dir.Sync() // an earlier Remove may have failed before its sync
	case err != nil:
		return "", err
	case !info.IsDir:
		return "", fmt.Errorf("%s is a file, and a log is a directory", s.dir.File(name))
	}
	lock, err := s.dir.FS.Lock(s.dir.File(name))
	if err != nil {
		return "", err
	}
	if err := cmp.Or(lock.Close(), s.dir.FS.Rename(s.dir.File(name), s.dir.File(removed))); err != nil {
		return "", err
	}
	return removed, s.dir.Sync()
}

// finishRemovals deletes what a crash has left of removed logs.
func (s *Set) finishRemovals(names []string) {
	for _, name := range names {
		if !strings.HasPrefix(name, manifest.RemovedPrefix) {
			continue
		}
		if err := s.dir.RemoveTree(name); err != nil {
			s.logger.Warn("could not delete the files of a removed log", "error", err)
		}
	}
}
