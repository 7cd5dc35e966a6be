package vfs

import (
	"errors"
	"io/fs"
	"slices"
)

// ErrSkip, returned by a hook, makes a call report success and do nothing. Use it to prove
// that a test notices a missing sync. A call that has to return a file, a mapping or facts
// about one goes ahead as usual.
var ErrSkip = errors.New("skip this call")

// Op is a call that a [Memory] is about to carry out.
type Op struct {
	Kind OpKind
	// Path is clean, absolute and separated by slashes. It is the file's current
	// name: the old one for a rename, and the last one for a removed file.
	Path string
}

// OpKind names a call of [FS] or [File] that can fail.
type OpKind string

// The calls of [FS].
const (
	OpOpen    OpKind = "open"
	OpEdit    OpKind = "edit"
	OpCreate  OpKind = "create"
	OpRemove  OpKind = "remove"
	OpRename  OpKind = "rename"
	OpMkdir   OpKind = "mkdir"
	OpList    OpKind = "list"
	OpStat    OpKind = "stat"
	OpSyncDir OpKind = "syncdir"
	OpLock    OpKind = "lock"
)

// The calls of [File].
const (
	OpRead     OpKind = "read"
	OpWrite    OpKind = "write"
	OpSize     OpKind = "size"
	OpTruncate OpKind = "truncate"
	OpSync     OpKind = "sync"
	OpReserve  OpKind = "reserve"
	OpMap      OpKind = "map"
)

// Mutates reports whether the call can change what a crash leaves behind. The
// syncs do, so a test that crashes before each such call misses no state.
func (k OpKind) Mutates() bool {
	return slices.Contains([]OpKind{OpCreate, OpRemove, OpRename, OpMkdir, OpSyncDir, OpWrite, OpTruncate, OpSync, OpReserve}, k)
}

// skippable reports whether the call can do nothing and still give an answer.
func (k OpKind) skippable() bool { return k == OpLock || k.Mutates() && k != OpCreate }

// Intercept runs hook before every call, on the caller's goroutine and with no
// lock held, so it may block or call [Memory.Crash]. A nil hook clears it.
//
// If the hook returns an error other than [ErrSkip], the call fails with a
// [*fs.PathError] that wraps it, and does nothing, except that:
//
//   - A failed write stores the first half of its bytes.
//   - A failed Sync, as on Linux, marks the dirty bytes clean. They read back,
//     but no later Sync saves them unless they are written again. Changes of
//     size stay pending.
func (m *Memory) Intercept(hook func(Op) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hook = hook
}

// ask returns the hook's verdict on a call. The caller holds m.mu, which ask releases while
// the hook runs, so that a hook may sleep or call m.
func (m *Memory) ask(kind OpKind, path func() string) error {
	hook := m.hook
	if hook == nil {
		return nil
	}
	op := Op{kind, path()}
	m.mu.Unlock()
	defer m.mu.Lock()
	err := hook(op)
	if errors.Is(err, ErrSkip) && !kind.skippable() {
		return nil
	}
	return err
}

// pathError turns a call's outcome into what its caller sees.
func pathError(kind OpKind, path string, err error) error {
	if err == nil || errors.Is(err, ErrSkip) {
		return nil
	}
	return &fs.PathError{Op: string(kind), Path: path, Err: err}
}
