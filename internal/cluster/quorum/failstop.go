package quorum

// This file makes a failure of raft's storage halt the node, and not the process. A broker
// may be embedded in a program that has other work, or be one of several in a test.
//
// Raft panics, on goroutines of its own, if it cannot store its term or read a committed
// entry. So those two calls hide their failure from raft: the term is stored later, as ballot.go
// describes, and GetLog gives an entry that does nothing. That is safe because either failure first
// marks the log as failed, and from then on:
//
//  1. No byte leaves raft's connections, since the stream ends with failStopLog.healthy. So
//     no other node hears of a term that was not stored, or gets an entry that was made up.
//  2. Nothing is stored, so this node grants no vote, not even to itself.
//  3. The machine applies no entry and takes no snapshot, since raft may have skipped an entry.
//
// Raft itself runs on, so it answers the calls that wait for it and shuts down as usual.
//
// Two failures pass, and do not halt the node: a lack of file descriptors is waited out, and
// a full disk may refuse an append or a deletion as a whole.

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/raftlog"
	"github.com/kauri/kauri/vfs"
)

// ErrStorage is the cause of a halt that opening the node again may mend.
var ErrStorage = errors.New("the metadata's storage has failed")

// termKey is where raft keeps its current term.
const termKey = "CurrentTerm"

// failStopLog is raft's store for entries, and for its term and vote.
type failStopLog struct {
	*raftlog.Store
	running context.Context // ends when the node begins to close
	halt    func(error)
	ballot  ballot

	healthy   context.Context // ends with the first failure as its cause
	endHealth context.CancelCauseFunc
	// cutTail is set from a deletion of the last entries until the next append. Raft corrects
	// its last index only if that append succeeds, and would otherwise claim entries that are gone.
	cutTail atomic.Bool
	// lacksSpace says that a full disk has refused the last write.
	lacksSpace atomic.Bool
}

// failure returns why the log has failed, or nil.
func (l *failStopLog) failure() error { return context.Cause(l.healthy) }

func (l *failStopLog) fail(cause error) {
	l.endHealth(fmt.Errorf("%w: %w", ErrStorage, cause))
	l.halt(l.failure())
}

// change runs a write, unless the log has failed. Any error fails the log, with one exception:
// raft can do without this write, and a full disk refused it and left the store usable.
func (l *failStopLog) change(mayBeRefused bool, write func() error) error {
	if err := l.failure(); err != nil {
		return err
	}
	err := write()
	l.lacksSpace.Store(vfs.IsFull(err))
	if err != nil && (!mayBeRefused || !vfs.IsFull(err) || l.Err() != nil) {
		l.fail(err)
	}
	return err
}

func (l *failStopLog) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

func (l *failStopLog) StoreLogs(entries []*raft.Log) error {
	if err := l.storeBallot(); err != nil {
		return err
	}
	return l.change(!l.cutTail.Swap(false), func() error { return l.Store.StoreLogs(entries) })
}

func (l *failStopLog) DeleteRange(low, high uint64) error {
	if err := l.storeBallot(); err != nil {
		return err
	}
	last, _ := l.LastIndex() // it cannot fail
	if high >= last {
		l.cutTail.Store(true)
	}
	return l.change(true, func() error { return l.Store.DeleteRange(low, high) })
}

// GetLog fails the log at an entry that cannot be read, and gives raft a no-op in its place.
func (l *failStopLog) GetLog(index uint64, entry *raft.Log) error {
	err := l.Store.GetLog(index, entry)
	for manifest.OutOfDescriptors(err) && retry.Sleep(l.running, retryPause) {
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
