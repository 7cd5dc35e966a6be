// Package coordinator runs state machines on the partitions of a compacted topic:
// the group coordinator on __consumer_offsets, and the transaction coordinator on
// __transaction_state. Each partition that this broker leads has one [Machine], which
// is built by replaying the partition's log.
//
// A machine does no I/O and reads no clock. It is given one event at a time, such as a
// request or a deadline, and leaves the records to store in a [Journal]. This package
// appends them, waits for the ISR, and only then lets the replies go.
//
// These things always hold:
//
//   - No client hears of a state until every record that led to it is committed. So a
//     read, too, waits for the writes before it.
//   - If a record may have been lost, the machine is thrown away and built again from
//     the log. Clients that were waiting get an error that makes them look for the
//     coordinator again.
package coordinator

import (
	"time"

	"github.com/kauri/kauri/internal/replica/producers"
	"github.com/kauri/kauri/record"
)

// NoProducer is the producer id of a record outside any transaction.
const NoProducer = -1

// A Machine is the state of one partition.
type Machine interface {
	// Apply takes a record that is replayed, or was proposed and has been appended.
	// The record's bytes last only for the call.
	Apply(r *record.Record, producer int64) error
	// EndTransaction takes a control marker of the log.
	EndTransaction(producer int64, commit bool)
	// Loaded says that the log has been replayed.
	Loaded(now time.Time)
	// Deadline returns when Tick is next due, or the zero time.
	Deadline() time.Time
	// Tick acts on the deadlines that have passed. It may be called early.
	Tick(now time.Time)
}

// A Journal collects the effects of one event. A machine can store a change in two ways.
// With [Journal.Note] it changes itself first, and is thrown away if the record cannot be
// appended. With [Journal.Propose] it changes only when the record comes back to Apply,
// so a failed append fails only the event.
type Journal struct {
	// Done are the records of changes that the machine has already made.
	Done []record.Record
	// Proposed are the records that Apply will be given once they are appended.
	Proposed []record.Record
	// Transaction, if set, is the transaction that the proposed records belong to.
	Transaction *Transaction
	// Marker, if set, is a control batch that is appended and applied like a proposal.
	Marker record.Batch
	// Committed are run once all those records are committed. They must not block.
	Committed []func()
}

// A Transaction is a producer's open transaction, which the transaction coordinator
// has confirmed to include this partition.
type Transaction struct {
	Producer record.Producer
	Verified *producers.Guard
}

// Note records a change that has been made. A nil value is a tombstone.
func (j *Journal) Note(key, value []byte) {
	j.Done = append(j.Done, record.Record{Key: key, Value: value})
}

// Propose asks for a change. A nil value is a tombstone.
func (j *Journal) Propose(key, value []byte) {
	j.Proposed = append(j.Proposed, record.Record{Key: key, Value: value})
}

// Then runs an action once the event's records, and all before, are committed.
func (j *Journal) Then(action func()) { j.Committed = append(j.Committed, action) }
