package quorum

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/raftlog"
	"github.com/kauri/kauri/vfs"
)

// termKey is where raft keeps its current term.
const termKey = "CurrentTerm"

// failStopLog is raft's store. A failure of it halts the node, and not the process.
//
// Raft panics, on goroutines of its own, if it cannot store its term or read a
// committed entry. So those two calls hide their failure from raft. That is safe
// because the log ends sound before they return, and from then on:
//
//   - No byte leaves raft's connections, so no other node hears of a term that was
//     not stored or of an entry that was not read.
//   - Nothing is stored, so this node grants no vote, not even to itself.
//   - No entry is applied and no snapshot taken, as [failStopMachine] sees to.
//
// Raft itself runs on, so it answers the calls that wait for it and shuts down as usual.
type failStopLog struct {
	*raftlog.Store
	running context.Context
	halt    func(error)

	sound   context.Context // ends with the first failure as its cause
	unsound context.CancelCauseFunc
	// cutTail is set from a deletion of the last entries until others are stored. Raft
	// corrects its last index only then, and would otherwise claim entries that are gone.
	cutTail atomic.Bool
}

func newFailStopLog(running context.Context, store *raftlog.Store, halt func(error)) *failStopLog {
	l := &failStopLog{Store: store, running: running, halt: halt}
	l.sound, l.unsound = context.WithCancelCause(context.Background())
	return l
}

// failure returns why the log has failed, or nil.
func (l *failStopLog) failure() error { return context.Cause(l.sound) }

func (l *failStopLog) fail(cause error) {
	l.unsound(fmt.Errorf("the metadata's storage has failed: %w", cause))
	l.halt(l.failure())
}

// change runs a write unless the log has failed. Only one that a full disk refused
// whole, and that raft can do without, leaves the log sound.
func (l *failStopLog) change(dispensable bool, write func() error) error {
	if err := l.failure(); err != nil {
		return err
	}
	err := write()
	if err != nil && (!dispensable || !vfs.IsFull(err) || l.Err() != nil) {
		l.fail(err)
	}
	return err
}

func (l *failStopLog) Set(key, value []byte) error {
	return l.change(false, func() error { return l.Store.Set(key, value) })
}

func (l *failStopLog) SetUint64(key []byte, value uint64) error {
	err := l.change(false, func() error { return l.Store.SetUint64(key, value) })
	if string(key) == termKey {
		return nil
	}
	return err
}

func (l *failStopLog) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

func (l *failStopLog) StoreLogs(entries []*raft.Log) error {
	return l.change(!l.cutTail.Swap(false), func() error { return l.Store.StoreLogs(entries) })
}

func (l *failStopLog) DeleteRange(low, high uint64) error {
	last, _ := l.LastIndex() // it cannot fail
	if high >= last {
		l.cutTail.Store(true)
	}
	return l.change(true, func() error { return l.Store.DeleteRange(low, high) })
}

// GetLog waits out a lack of descriptors. For an entry that cannot be read it gives
// one that does nothing.
func (l *failStopLog) GetLog(index uint64, entry *raft.Log) error {
	err := l.Store.GetLog(index, entry)
	for (errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)) && sleep(l.running, retryPause) {
		err = l.Store.GetLog(index, entry)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, partition.ErrClosed): // raft's metrics go on reading after its shutdown
		return err
	case errors.Is(err, raft.ErrLogNotFound) && l.failure() == nil: // a failed log may lack committed entries
		return err
	}
	l.fail(err)
	*entry = raft.Log{Index: index, Type: raft.LogNoop}
	return nil
}

// failStopMachine stops with the log, since raft may from then on have skipped an entry.
type failStopMachine struct {
	raft.FSM
	log *failStopLog
}

func (m failStopMachine) Apply(entry *raft.Log) any {
	if err := m.log.failure(); err != nil {
		return outcome{err: err}
	}
	return m.FSM.Apply(entry)
}

func (m failStopMachine) Snapshot() (raft.FSMSnapshot, error) {
	if err := m.log.failure(); err != nil {
		return nil, err
	}
	return m.FSM.Snapshot()
}
