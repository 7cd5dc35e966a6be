// Package coordinator runs state machines on the partitions of a compacted topic.
// A machine does no I/O and reads no clock: it is given events and the time, and
// leaves what is to be stored in a [Journal].
//
// These things always hold:
//
//   - Nobody hears of a state until every record that led to it is committed, so
//     also a read waits for the writes before it. Those share syncs.
//   - If a record may be lost, the machine is thrown away and built again from the
//     log. Whoever was waiting is told to find the coordinator anew.
package coordinator

import (
	"time"

	"github.com/google/btree"

	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/record"
)

// NoProducer marks a record outside any transaction.
const NoProducer = -1

// A Machine is the state of one partition.
type Machine interface {
	// Apply takes a record of the log, whose bytes last only for the call.
	Apply(r *record.Record, producer int64) error
	// EndTransaction takes a marker of the log.
	EndTransaction(producer int64, commit bool)
	// Loaded says that the log has been replayed.
	Loaded(now time.Time)
	// Deadline returns when Tick is next due, or the zero time.
	Deadline() time.Time
	Tick(now time.Time)
}

// A Journal collects the effects of one event.
type Journal struct {
	// Done are records of changes that the machine has made.
	Done []record.Record
	// Proposed are records that it will be given to Apply, if they can be appended.
	// If they cannot, nothing has changed and the event fails.
	Proposed []record.Record
	// Transaction, if set, is the one that Proposed belong to.
	Transaction *Transaction
	// Marker, if set, is appended and applied in the same way.
	Marker record.Batch
	// Committed are run once all that is committed. They must not block.
	Committed []func()
}

// A Transaction is a producer's, as its coordinator has confirmed.
type Transaction struct {
	Producer record.Producer
	Verified *replica.Guard
}

// Note records a change that has been made. A nil value deletes.
func (j *Journal) Note(key, value []byte) {
	j.Done = append(j.Done, record.Record{Key: key, Value: value})
}

// Propose asks for a change.
func (j *Journal) Propose(key, value []byte) {
	j.Proposed = append(j.Proposed, record.Record{Key: key, Value: value})
}

// Then runs an action once the event's records, and all before, are committed.
func (j *Journal) Then(action func()) { j.Committed = append(j.Committed, action) }

// Timers holds one deadline for each key, and gives them back in a fixed order.
// The times must be all monotonic, or all from the wall clock.
type Timers struct {
	byKey  map[string]time.Time
	byTime *btree.BTreeG[timer]
}

type timer struct {
	at  time.Time
	key string
}

// Set replaces a key's deadline. The zero time removes it.
func (t *Timers) Set(key string, at time.Time) {
	if t.byKey == nil {
		const degree = 8
		t.byKey = map[string]time.Time{}
		t.byTime = btree.NewG(degree, func(a, b timer) bool { return a.at.Before(b.at) || a.at.Equal(b.at) && a.key < b.key })
	}
	if old, ok := t.byKey[key]; ok {
		t.byTime.Delete(timer{old, key})
		delete(t.byKey, key)
	}
	if !at.IsZero() {
		t.byKey[key] = at
		t.byTime.ReplaceOrInsert(timer{at, key})
	}
}

// By brings a key's deadline forward to at, if it is later or unset.
func (t *Timers) By(key string, at time.Time) {
	if old, ok := t.byKey[key]; !at.IsZero() && (!ok || at.Before(old)) {
		t.Set(key, at)
	}
}

// Next returns the earliest deadline, or the zero time.
func (t *Timers) Next() time.Time {
	if len(t.byKey) == 0 {
		return time.Time{}
	}
	first, _ := t.byTime.Min()
	return first.at
}

// Due removes and returns the keys whose time has come.
func (t *Timers) Due(now time.Time) (keys []string) {
	for len(t.byKey) > 0 && !t.Next().After(now) {
		first, _ := t.byTime.DeleteMin()
		delete(t.byKey, first.key)
		keys = append(keys, first.key)
	}
	return keys
}
