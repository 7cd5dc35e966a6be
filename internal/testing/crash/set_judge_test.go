package crash

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// removedPrefix starts the name of a directory that Set.Remove has yet to delete.
const removedPrefix = "kauri.removed+"

// A setVerdict is what a Set's directory turned out to hold.
type setVerdict struct {
	logs map[string]verdict
	kept error // says what a Close has left behind, or nil
}

// verdictsInSet reads each log in four ways, which must agree: through a ReadOnly log, opened
// alone where it lies, copied elsewhere unless that copy is refused, and through the Set.
func (j *judge) verdictsInSet(m *moment, disk *vfs.Memory, left tree) (_ map[string]verdict, err error) {
	sum := left.sum()
	v, known := j.sets[sum]
	tried.crash(j.test, true, !known)
	if !known {
		if v, err = j.examineSet(disk, left); err != nil {
			return nil, err
		}
		j.sets[sum] = v
	}
	if m.lacking { // there may have been no room to note a removal
		return v.logs, nil
	}
	return v.logs, v.kept
}

func (j *judge) examineSet(disk *vfs.Memory, left tree) (v setVerdict, err error) {
	v.logs = map[string]verdict{}
	inPlace := disk.Clone()
	for name, f := range left.dirs {
		if strings.HasPrefix(name, removedPrefix) {
			continue
		}
		seen, err := examine(inPlace, path.Join(dataDir, name))
		if err == nil {
			v.logs[name], err = j.wholeOrRefused(f, seen)
		}
		if err != nil {
			return v, fmt.Errorf("%s, opened alone: %w", name, err)
		}
	}
	s, err := partition.OpenSet(dataDir, partition.SetOptions{FS: disk})
	if err != nil {
		return v, err
	}
	for name, want := range v.logs {
		l, err := s.Open(name, partition.Options{})
		if err == nil {
			err = useAndClose(l, want.state, disk, path.Join(dataDir, name))
		}
		if err != nil {
			return v, errors.Join(fmt.Errorf("%s, opened in its Set: %w", name, err), s.Close())
		}
	}
	if err := s.Close(); err != nil {
		return v, err
	}
	v.kept = closedTidily(s, disk)
	return v, noHandles(disk)
}

// wholeOrRefused judges a copy of a log's directory that has no journal beside it.
func (j *judge) wholeOrRefused(f files, want state) (verdict, error) {
	v, err := j.verdict(f, f.disk)
	if !errors.Is(err, partition.ErrCorrupt) {
		if err == nil {
			err = model{want}.admit(v.state)
		}
		if err != nil {
			return v, fmt.Errorf("a copy: %w", err)
		}
		return v, nil
	}
	end, err := f.kafkaEnd(nil)
	j.journaled = j.journaled || end < want.end
	return verdict{state: want, dependent: true}, errors.Join(err, refuses(f.disk(), logDir, "only in the journal of its Set"))
}

// refuses checks that a reader and a writer both report damage in those words, and change nothing.
func refuses(disk *vfs.Memory, dir, words string) error {
	changed := watchChanges(disk)
	defer disk.Intercept(nil)
	for _, readOnly := range []bool{true, false} {
		l, err := partition.Open(dir, partition.Options{FS: disk, ReadOnly: readOnly})
		if err := expectDamage(l, err, words); err != nil {
			return fmt.Errorf("ReadOnly %v: %w", readOnly, err)
		}
	}
	return changed()
}

// expectDamage takes the results of an Open.
func expectDamage(l *partition.Log, err error, words string) error {
	switch {
	case err == nil:
		return errors.Join(errors.New("the log opened, and must be refused"), l.Close())
	case !strings.Contains(err.Error(), words):
		return fmt.Errorf("%w; want it to say %q", err, words)
	}
	return expect(err, partition.ErrCorrupt)
}

// closedTidily checks that a closed Set has kept nothing but its logs and its table.
// Anything else would hold copies of records, which may be those of a removed log.
func closedTidily(s *partition.Set, disk *vfs.Memory) error {
	own, dirs := readDir(disk, dataDir)
	delete(own, tableName)
	removed := slices.DeleteFunc(dirs, func(name string) bool { return !strings.HasPrefix(name, removedPrefix) })
	if n := s.Stats().DependentLogs; n > 0 || len(own) > 0 || len(removed) > 0 {
		return fmt.Errorf("the closed Set has %d dependent logs, and has kept %v", n, append(slices.Sorted(maps.Keys(own)), removed...))
	}
	return nil
}
