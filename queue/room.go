package queue

import (
	"context"
	"fmt"
	"sync"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// room decides when a Put may go ahead in a queue that has a cap. The directory's file system
// enforces the cap in any case. room stops short of it, so that the log always has space
// for its side files, and chooses what happens to a Put that does not fit.
//
// A Put claims an upper bound of its bytes until they are in the files. One that does not fit
// takes its turn, and no later Put passes it.
type room struct {
	budget   budget
	whenFull Full
	dir      *directory
	store    *store
	acks     *acks
	deleter  *deleter
	closing  <-chan struct{}

	turn       iolock.Mutex
	claimEnded signal

	mu      sync.Mutex // guards the rest
	claimed int64
	waiting int // calls that have the turn or wait for it
}

// costOf bounds the space that records take, with their share of the side files of the segments that
// they start. It refuses records that could never be stored, before anything is dropped for them.
func (r *room) costOf(records []record.Record) (int64, error) {
	var bytes int64
	err := r.store.use(func(log *partition.Log) (err error) {
		bytes, err = log.Measure(records...)
		return err
	})
	if err != nil {
		return 0, err
	}
	if most := r.budget.forRecords - emptyQueueBytes - segmentSideBytes; bytes > most {
		return 0, fmt.Errorf("%w: the records may need %d bytes, and under its MaxBytes an empty queue has room for %d", ErrTooLarge, bytes, most)
	}
	// Any two neighbouring segments hold more than segmentBytes.
	return bytes + min(2*bytes*segmentSideBytes/r.budget.segmentBytes, segmentSideBytes), nil
}

// claim returns once cost bytes are the caller's, who must end the claim.
func (r *room) claim(ctx context.Context, cost int64) error {
	if r.claimAtOnce(cost) {
		return nil
	}
	defer r.stopWaiting()
	if !r.turn.LockUnless(ctx.Done()) {
		return ctx.Err()
	}
	defer r.turn.Unlock()
	for !isClosed(r.closing) {
		claimEnded, acknowledged := r.claimEnded.next(), r.acks.changed.next()
		if claimed, err := r.claimOrMakeRoom(cost); claimed || err != nil {
			return err
		}
		select {
		case <-claimEnded:
		case <-acknowledged:
		case <-ctx.Done():
			return ctx.Err()
		case <-r.closing:
		}
	}
	return ErrClosed
}

// claimAtOnce claims the bytes, or else counts the caller as waiting.
func (r *room) claimAtOnce(cost int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting > 0 || r.shortOf(cost) > 0 {
		r.waiting++
		return false
	}
	r.claimed += cost
	return true
}

// claimOrMakeRoom is for the caller who has the turn. With false and no error, it is to wait.
func (r *room) claimOrMakeRoom(cost int64) (claimed bool, err error) {
	// A deletion in the background would outdate the count of what is short.
	r.deleter.lock.Lock()
	defer r.deleter.lock.Unlock()
	if err := r.deleter.removeLeftovers(); err != nil {
		return false, err
	}
	for {
		short, othersClaim := r.claimIfFits(cost)
		// Other claims are upper bounds that end within a sync, so nothing is refused or dropped on their account.
		if short <= 0 || othersClaim {
			return short <= 0, nil
		}
		if deleted, err := r.makeRoom(short); !deleted || err != nil {
			return false, err
		}
	}
}

// claimIfFits claims the bytes, unless some are short.
func (r *room) claimIfFits(cost int64) (short int64, othersClaim bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	short, othersClaim = r.shortOf(cost), r.claimed > 0
	if short <= 0 {
		r.claimed += cost
	}
	return short, othersClaim
}

// shortOf returns how many more bytes it would take to fit cost. The caller holds the mutex.
func (r *room) shortOf(cost int64) int64 {
	return r.dir.capped.Used() - r.store.keptAside() + r.claimed + cost - r.budget.forRecords
}

func (r *room) stopWaiting() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting--
}

func (r *room) endClaim(cost int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.claimed -= cost
	if r.waiting > 0 {
		r.claimEnded.raise()
	}
}

// makeRoom deletes the oldest segments for short bytes, if it may. Otherwise the caller is to wait, or is refused.
func (r *room) makeRoom(short int64) (deleted bool, err error) {
	var until, freed int64
	err = r.store.use(func(log *partition.Log) error {
		freed = 0
		for segment := range log.Segments() {
			until, freed = segment.End, freed+r.dir.segmentBytes(segment.Base)
			if freed >= short {
				break
			}
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	acknowledged, used := r.acks.lowest(), r.dir.capped.Used()
	switch {
	case freed < short:
		return false, r.crowdedOut()
	case acknowledged < until && r.whenFull == Block:
		return false, nil
	case acknowledged < until && r.whenFull == Refuse:
		return false, fmt.Errorf("%w: there will be room once every reader has acknowledged offset %d", ErrFull, until-1)
	}
	if err := r.deleter.deleteBefore(max(until, acknowledged)); err != nil {
		return false, err
	}
	if r.dir.capped.Used() >= used {
		return false, r.crowdedOut()
	}
	return true, nil
}

func (r *room) crowdedOut() error {
	return fmt.Errorf("%w: deleting records cannot make room in %s; close the queue, and remove what else is there, such as files that were set aside",
		ErrFull, r.dir.Path)
}
