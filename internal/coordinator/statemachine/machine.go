// Package statemachine is the contract between package coordinator and the pure state
// machines that it runs. It lets them be built and tested without a log or a server.
package statemachine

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

// Effects collect what one event is to store and to answer. A machine can store a change in two ways.
// With [Effects.Note] it changes itself first, and is thrown away if the record cannot be
// appended. With [Effects.Propose] it changes only when the record comes back to Apply,
// so a failed append fails only the event.
type Effects struct {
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
func (e *Effects) Note(key, value []byte) {
	e.Done = append(e.Done, record.Record{Key: key, Value: value})
}

// Propose asks for a change. A nil value is a tombstone.
func (e *Effects) Propose(key, value []byte) {
	e.Proposed = append(e.Proposed, record.Record{Key: key, Value: value})
}

// Then runs an action once the event's records, and all before, are committed.
func (e *Effects) Then(action func()) { e.Committed = append(e.Committed, action) }
