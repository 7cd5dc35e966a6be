package quorum

// This file makes a vote cost one write of the stable store. Raft stores the term, the term of
// the vote and the candidate one after the other, which on a slow disk outlasts an election.
//
// So the two numbers wait in memory. They are stored with the candidate, or else before anything
// that could show them: an answer to another node, an entry, or a snapshot. A crash therefore
// forgets only a term that this node has neither voted in, answered in nor stored anything of.
//
// A candidate's requests may leave before its term is stored. That is safe, since it counts no
// vote, not even its own, until its ballot is stored.

import (
	"encoding/binary"
	"maps"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/store/iolock"
)

// A ballot has the numbers that raft has set, and that are not durable yet.
type ballot struct {
	storing iolock.Mutex // held while they are written

	mu      sync.Mutex
	numbers map[string]uint64
	cast    time.Time // when the last vote was stored
}

func (b *ballot) lastCast() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cast
}

func (b *ballot) unstored() map[string]uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.numbers)
}

// SetUint64 never fails, and raft would panic if it did.
func (l *failStopLog) SetUint64(key []byte, value uint64) error {
	b := &l.ballot
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.numbers == nil {
		b.numbers = map[string]uint64{}
	}
	b.numbers[string(key)] = value
	return nil
}

func (l *failStopLog) GetUint64(key []byte) (uint64, error) {
	if value, waits := l.ballot.unstored()[string(key)]; waits {
		return value, nil
	}
	return l.Store.GetUint64(key)
}

// Set is how raft ends a vote, with the candidate.
func (l *failStopLog) Set(key, value []byte) error {
	err := l.storeBallotWith(map[string][]byte{string(key): value})
	l.ballot.mu.Lock()
	defer l.ballot.mu.Unlock()
	l.ballot.cast = time.Now()
	return err
}

// storeBallot returns once every number that was set before the call is durable.
func (l *failStopLog) storeBallot() error {
	if l.ballot.unstored() == nil {
		return nil
	}
	return l.storeBallotWith(map[string][]byte{})
}

func (l *failStopLog) storeBallotWith(values map[string][]byte) error {
	b := &l.ballot
	b.storing.Lock()
	defer b.storing.Unlock()
	numbers := b.unstored()
	for key, number := range numbers {
		values[key] = binary.BigEndian.AppendUint64(nil, number)
	}
	if err := l.change(false, func() error { return l.SetAll(values) }); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if maps.Equal(b.numbers, numbers) { // otherwise raft has set another meanwhile
		b.numbers = nil
	}
	return nil
}

// snapshotsAfterBallot keeps a leader's snapshot from being stored before its term.
type snapshotsAfterBallot struct {
	*snapshots
	log *failStopLog
}

func (s snapshotsAfterBallot) Create(version raft.SnapshotVersion, index, term uint64,
	members raft.Configuration, membersIndex uint64, transport raft.Transport,
) (raft.SnapshotSink, error) {
	if err := s.log.storeBallot(); err != nil {
		return nil, err
	}
	return s.snapshots.Create(version, index, term, members, membersIndex, transport)
}
