package queue

import (
	"errors"

	"github.com/kauri/kauri/partition"
)

// Errors to test for with [errors.Is].
var (
	// ErrFull reports a Put that found no room, under [Options.MaxBytes] or on the disk. It has stored nothing.
	ErrFull = errors.New("the queue is full")
	// ErrTooLarge reports a Put that could not fit even into an empty queue.
	ErrTooLarge = partition.ErrTooLarge
	// ErrCorrupt reports damage. See [Options.SetAsideDamage].
	ErrCorrupt = partition.ErrCorrupt
	// ErrLocked reports that the directory is open already.
	ErrLocked = partition.ErrLocked
	// ErrReplaced reports that [Queue.Reader] has since made another reader of the same name.
	ErrReplaced = errors.New("a newer reader has this name")
	// ErrClosed reports use of a closed queue.
	ErrClosed = errors.New("the queue is closed")
)

// damage is an [ErrCorrupt] that is not within the log, so that logdump is no way out.
type damage string

func (d damage) Error() string      { return string(d) }
func (damage) Is(target error) bool { return target == ErrCorrupt }
