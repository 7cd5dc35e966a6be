package partition

import (
	"errors"
	"fmt"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// Errors to test for with [errors.Is].
var (
	// ErrOutOfRange reports an offset below the log's start or above its end.
	ErrOutOfRange = errors.New("offset out of range")
	// ErrNotFound reports an offset that compaction took or a control record used.
	ErrNotFound = errors.New("no record at this offset")
	// ErrConflict reports that the log does not end where an append required.
	ErrConflict = errors.New("the log ends elsewhere")
	// ErrTruncated reports that a reader's place was cut from the log.
	ErrTruncated = errors.New("the log was truncated under the reader")
	// ErrCorrupt reports damage. From a file it comes as a [*CorruptError].
	ErrCorrupt = record.ErrCorrupt
	// ErrLocked reports that another writer has the directory open.
	ErrLocked = vfs.ErrLocked
	// ErrReadOnly reports a write to a log opened with [Options.ReadOnly].
	ErrReadOnly = errors.New("the log is open read-only")
	// ErrClosed reports use of a closed log.
	ErrClosed = errors.New("the log is closed")
	// ErrTooLarge reports a batch over [Options.MaxBatchBytes].
	ErrTooLarge = record.ErrTooLarge
)

// CorruptError names the file, position and offset of damage.
type CorruptError = segment.CorruptError

func outOfRange(offset, start, end int64) error {
	return fmt.Errorf("%w: %d, while the log starts at %d and ends at %d", ErrOutOfRange, offset, start, end)
}
