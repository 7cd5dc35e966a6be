// Package coordinatortest drives a coordinator's machine with a log in memory and a
// clock that the test moves. Every record is committed as soon as it is appended.
package coordinatortest

import (
	"slices"
	"time"

	"github.com/kauri/kauri/internal/coordinator/statemachine"
	"github.com/kauri/kauri/record"
)

// A World is a machine, its log and its time. It panics on a record that the
// machine cannot apply.
type World[M statemachine.Machine] struct {
	Machine M
	Now     time.Time
	// Full makes proposals fail.
	Full bool

	build   func(*statemachine.Effects) M
	effects statemachine.Effects
	log     []entry
	next    int64
}

type entry struct {
	record.Record
	producer int64
	marker   *bool // for a control marker, whether it commits
}

// New returns a world whose machine has loaded an empty log.
func New[M statemachine.Machine](build func(*statemachine.Effects) M) *World[M] {
	w := &World[M]{Now: time.UnixMilli(1_800_000_000_000), build: build}
	w.Restart(false)
	return w
}

// Do runs an event, and reports whether its records were stored.
func (w *World[M]) Do(event func(m M)) bool {
	event(w.Machine)
	taken := w.effects
	w.effects = statemachine.Effects{}
	for _, r := range taken.Done {
		w.append(entry{Record: r, producer: statemachine.NoProducer})
	}
	if w.Full && len(taken.Proposed) > 0 {
		return false
	}
	producer := int64(statemachine.NoProducer)
	if taken.Transaction != nil {
		producer = taken.Transaction.Producer.ID
	}
	for _, r := range taken.Proposed {
		w.apply(w.append(entry{Record: r, producer: producer}))
	}
	actions := append(taken.Committed, w.effects.Committed...)
	w.effects.Committed = nil
	for _, action := range actions {
		action()
	}
	return true
}

func (w *World[M]) append(e entry) entry {
	e.Offset = w.next
	w.next++
	w.log = append(w.log, e)
	return e
}

func (w *World[M]) apply(e entry) {
	if e.marker != nil {
		w.Machine.EndTransaction(e.producer, *e.marker)
	} else if err := w.Machine.Apply(&e.Record, e.producer); err != nil {
		panic(err)
	}
}

// Marker ends a producer's transaction.
func (w *World[M]) Marker(producer int64, commit bool) {
	w.apply(w.append(entry{producer: producer, marker: &commit}))
}

// Advance lets time pass, and ticks at each deadline on the way.
func (w *World[M]) Advance(d time.Duration) {
	end := w.Now.Add(d)
	for due := w.Machine.Deadline(); !due.IsZero() && !due.After(end); due = w.Machine.Deadline() {
		if due.After(w.Now) {
			w.Now = due
		}
		w.Do(func(m M) { m.Tick(w.Now) })
	}
	w.Now = end
}

// Restart builds the machine again from the log, as after a crash. Compaction first
// leaves only the last value of each key; it is not for a log with transactions.
func (w *World[M]) Restart(compact bool) {
	if compact {
		last := map[string]int64{}
		for _, e := range w.log {
			last[string(e.Key)] = e.Offset
		}
		w.log = slices.DeleteFunc(w.log, func(e entry) bool { return e.Value == nil || last[string(e.Key)] != e.Offset })
	}
	w.Machine = w.build(&w.effects)
	for _, e := range w.log {
		w.apply(e)
	}
	w.Do(func(m M) { m.Loaded(w.Now) })
}

// Records returns how many records the log has.
func (w *World[M]) Records() int { return len(w.log) }
