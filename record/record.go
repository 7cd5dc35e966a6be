// Package record builds, checks and reads Kafka's record batches, byte for
// byte as they lie in a .log file and travel in Produce and Fetch.
//
// [Encode] and [Batch.Records] are the short way. [Builder] and [Cursor] do the
// same work without allocating. Batches are written in format v2; the message
// sets v0 and v1 of Kafka before 0.11 are only read.
//
// # Who owns the bytes
//
// Encoding copies, so a record may be reused as soon as the call returns.
//
// Decoding does not copy. The keys, values and header values of an
// uncompressed v2 batch point into the batch, and hold for as long as its
// bytes stay unchanged and mapped. Those of any other batch point into a new
// buffer that this package never touches again. Either way, keeping one slice
// keeps the whole batch in memory, and appending to one never overwrites its
// neighbour. [Record.Clone] frees a record from its batch, and [Cursor.Lend] trades
// these promises for speed.
//
// # Untrusted bytes
//
// [SizeOf], [Cursor.Reset] and the methods of [Batch] that decode records or
// check the CRC accept any bytes. Their errors wrap [ErrCorrupt] or
// [ErrTooLarge]. The accessors of a batch's header need bytes that SizeOf has
// accepted.
//
// A limit is the most bytes that a compressed batch's records may inflate to;
// zero or less means [DefaultLimit]. It does not apply to an uncompressed
// batch, which is in memory already.
//
// Any number of goroutines may read one Batch. A Builder or a Cursor serves
// one at a time.
package record

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Record is one entry of a log.
type Record struct {
	// Offset is set by the log.
	Offset int64
	// Timestamp is kept to the millisecond. It is zero in a decoded record
	// that was stored without one.
	Timestamp time.Time
	// Key and Value may be nil, which differs from empty. A nil Value is a
	// tombstone.
	Key, Value []byte
	// Headers keep their order, and keys may repeat.
	Headers []Header
}

// Clone returns a copy that shares no bytes with r. What is nil stays nil, and what is empty stays empty.
func (r Record) Clone() Record {
	r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	for i := range r.Headers {
		r.Headers[i].Value = bytes.Clone(r.Headers[i].Value)
	}
	return r
}

// Header is a piece of metadata on a record.
type Header struct {
	Key   string
	Value []byte // nil and empty differ
}

// NoTimestamp is the stored time of a record that has none.
const NoTimestamp int64 = -1

var (
	// ErrCorrupt means that bytes are not a sound batch.
	ErrCorrupt = errors.New("corrupt batch")
	// ErrTooLarge means that a batch passes a limit, and may still be sound.
	ErrTooLarge = errors.New("batch too large")
)

// TooLargeError gives the sizes behind an [ErrTooLarge], which it matches.
type TooLargeError struct {
	Bytes int64 // that the batch needs at least; counting may stop once it is past the limit
	Limit int64 // in bytes
}

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("%v: it needs at least %d bytes, and the limit is %d", ErrTooLarge, e.Bytes, e.Limit)
}

func (*TooLargeError) Unwrap() error { return ErrTooLarge }

func timeOf(millis int64) time.Time {
	if millis == NoTimestamp {
		return time.Time{}
	}
	return time.UnixMilli(millis)
}

func corrupt(cause string) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, cause)
}
