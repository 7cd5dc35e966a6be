package raftlog_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/raft"
	"go.uber.org/goleak"

	_ "github.com/kauri/kauri/internal/testing/seeded"
	"github.com/kauri/kauri/raftlog"
	"github.com/kauri/kauri/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const dir = "/raft"

// failer is a *testing.T or a *rapid.T.
type failer interface {
	Helper()
	Fatal(...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func options(disk vfs.FS) raftlog.Options { return raftlog.Options{FS: disk, SegmentBytes: 600} }

func open(t failer, disk vfs.FS) *raftlog.Store {
	t.Helper()
	s, err := raftlog.Open(dir, options(disk))
	must(t, err)
	return s
}

func entries(first, count, term uint64) []*raft.Log {
	var made []*raft.Log
	for index := first; index < first+count; index++ {
		e := &raft.Log{Index: index, Term: term, Type: raft.LogType(index % 6)}
		if index%4 > 0 {
			e.Data = bytes.Repeat(fmt.Appendf(nil, "%d@%d ", index, term), int(index%7))
			e.AppendedAt = time.Unix(int64(index)*1e8-3e8, int64(term))
		}
		if index%5 == 0 {
			e.Extensions = []byte("extended")
		}
		made = append(made, e)
	}
	return made
}

// model is what a store should hold. Its methods return a changed copy.
type model struct {
	Log    []*raft.Log
	Stable map[string]string
}

var stableKeys = []string{"term", "vote", ""}

func (m model) last() uint64 {
	if len(m.Log) == 0 {
		return 0
	}
	return m.Log[len(m.Log)-1].Index
}

func (m model) stored(added []*raft.Log) model {
	if added[0].Index != m.last()+1 {
		m.Log = nil
	}
	m.Log = slices.Concat(m.Log, added)
	return m
}

func (m model) deleted(low, high uint64) model {
	m.Log = slices.DeleteFunc(slices.Clone(m.Log), func(e *raft.Log) bool { return e.Index >= low && e.Index <= high })
	return m
}

func (m model) set(key, value string) model {
	stable := map[string]string{}
	maps.Copy(stable, m.Stable)
	stable[key] = value
	m.Stable = stable
	return m
}

func (m model) equal(other model) bool {
	return slices.EqualFunc(m.Log, other.Log, func(a, b *raft.Log) bool { return cmp.Equal(a, b) }) &&
		!slices.ContainsFunc(stableKeys, func(key string) bool { return m.Stable[key] != other.Stable[key] })
}

func contents(s *raftlog.Store) (model, error) {
	var m model
	first, firstErr := s.FirstIndex()
	last, lastErr := s.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil {
		return m, err
	}
	for index := max(first, 1); index <= last; index++ {
		e := new(raft.Log)
		if err := s.GetLog(index, e); err != nil {
			return m, err
		}
		m.Log = append(m.Log, e)
	}
	for _, index := range []uint64{0, first - 1, last + 1} {
		// Raft compares with ==, so the error must not be wrapped.
		if err := s.GetLog(index, new(raft.Log)); err != raft.ErrLogNotFound { //nolint:errorlint // as raft does
			return m, fmt.Errorf("entry %d is outside %d to %d, but gave: %w", index, first, last, err)
		}
	}
	for _, key := range stableKeys {
		value, err := s.Get([]byte(key))
		if err != nil {
			return m, err
		}
		m = m.set(key, string(value))
	}
	return m, nil
}

func mustHold(t failer, s *raftlog.Store, want model) {
	t.Helper()
	got, err := contents(s)
	must(t, err)
	if !got.equal(want) {
		t.Fatal(cmp.Diff(want, got))
	}
}
