package partition

import (
	"errors"
	"fmt"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// Errors to test for with [errors.Is]. Those that concern a place in the log or a size come
// as a type of the same name, which [errors.As] finds.
var (
	// ErrOutOfRange reports an offset below the log's start or above its end. It comes as an
	// [*OutOfRangeError], unless the offsets are ones that no log can have.
	ErrOutOfRange = errors.New("offset out of range")
	// ErrNotFound reports an offset that compaction took or a control record used.
	ErrNotFound = errors.New("no record at this offset")
	// ErrConflict reports that the log does not end where an append required.
	ErrConflict = errors.New("the log ends elsewhere")
	// ErrTruncated reports that a reader's place was cut from the log.
	ErrTruncated = errors.New("the log was truncated under the reader")
	// ErrCompacted reports that compaction may have hidden a key from [Log.ScanBack].
	ErrCompacted = errors.New("the log was compacted under the reader")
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
	// ErrNoKey reports a record with a nil key, appended to a log that is compacted.
	ErrNoKey = errors.New("a compacted log takes no record without a key")
)

// CorruptError names the file, position and offset of damage.
type CorruptError = segment.CorruptError

// TooLargeError gives the size of a batch and the limit that it passes. It matches [ErrTooLarge].
type TooLargeError = record.TooLargeError

// OutOfRangeError says where the log was when it did not have an offset. It matches [ErrOutOfRange].
// A reader that retention has overtaken has missed the offsets from Offset up to Start.
type OutOfRangeError struct {
	Offset     int64 // that was asked for, or that an iterator was to read next
	Start, End int64 // of the log
}

func (e *OutOfRangeError) Error() string {
	return fmt.Sprintf("%v: %d, while the log starts at %d and ends at %d", ErrOutOfRange, e.Offset, e.Start, e.End)
}

func (*OutOfRangeError) Unwrap() error { return ErrOutOfRange }

func outOfRange(offset, start, end int64) error {
	return &OutOfRangeError{Offset: offset, Start: start, End: end}
}

// NotFoundError names the offset that has no record. It matches [ErrNotFound].
type NotFoundError struct{ Offset int64 }

func (e *NotFoundError) Error() string { return fmt.Sprintf("%v: %d", ErrNotFound, e.Offset) }

func (*NotFoundError) Unwrap() error { return ErrNotFound }

// ConflictError says where the log ended when it refused an append. It matches [ErrConflict].
type ConflictError struct {
	Expected int64 // the end that was given to [Log.AppendAt], or the first offset of a batch given to [Log.EnqueueCopy]
	End      int64 // of the log, counting enqueued records
}

func (e *ConflictError) Error() string {
	return fmt.Sprintf("%v: at %d, not %d", ErrConflict, e.End, e.Expected)
}

func (*ConflictError) Unwrap() error { return ErrConflict }

// TruncatedError says how far the log was cut back under a reader. It matches [ErrTruncated].
// What the reader has seen from End up to Offset is no longer in the log.
type TruncatedError struct {
	Offset int64 // after the newest record that the reader may have seen
	End    int64 // to which the log was cut; 0 if a ReadOnly log cannot tell
}

func (e *TruncatedError) Error() string {
	return fmt.Sprintf("%v, from offset %d back to %d", ErrTruncated, e.Offset, e.End)
}

func (*TruncatedError) Unwrap() error { return ErrTruncated }
