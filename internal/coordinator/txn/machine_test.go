package txn

import (
	"errors"
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/kauri/kauri/internal/coordinator/coordinatortest"
	"github.com/kauri/kauri/internal/coordinator/statemachine"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/settings"
	_ "github.com/kauri/kauri/internal/testing/seeded"
)

const timeout = time.Minute

var errNotStored = errors.New("not stored")

type world struct {
	*coordinatortest.World[*Machine]
	t       rapid.TB
	decided []Decision // and not yet completed
	ids     int64
	// onDecision sees each decision whose markers the machine asks for.
	onDecision func(Decision)
}

func newWorld(t rapid.TB) *world {
	w := &world{t: t, onDecision: func(Decision) {}}
	w.World = coordinatortest.New(func(effects *statemachine.Effects) *Machine {
		w.decided = nil
		return New(Config{
			Transactions: settings.Transactions{MaxTimeout: time.Hour},
			IDExpiry:     func() time.Duration { return 24 * time.Hour },
			Effects:      effects,
			Finish: func(d Decision) {
				w.decided = append(w.decided, d)
				w.onDecision(d)
			},
		})
	})
	return w
}

func (w *world) want(what string, got, want error) {
	w.t.Helper()
	if !errors.Is(got, want) {
		w.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (w *world) try(event func(m *Machine, spareID int64) error) (err error) {
	if !w.Do(func(m *Machine) { err = event(m, none) }) {
		return errNotStored
	}
	w.ids++
	if errors.Is(err, ErrNeedsID) && !w.Do(func(m *Machine) { err = event(m, w.ids) }) {
		return errNotStored
	}
	return err
}

func (w *world) init(had Producer) (p Producer, err error) {
	err = w.try(func(m *Machine, spareID int64) error {
		p, err = m.Init(w.Now, "id", int32(timeout.Milliseconds()), had, spareID)
		return err
	})
	return p, err
}

func (w *world) start() Producer {
	w.t.Helper()
	p, err := w.init(NoProducer)
	w.want("init", err, nil)
	return p
}

func (w *world) add(p Producer, index int32) error {
	return w.try(func(m *Machine, _ int64) error {
		return m.Add(w.Now, "id", p, []records.TopicPartition{{Topic: "t", Index: index}})
	})
}

func (w *world) end(p Producer, commit bool) error {
	return w.try(func(m *Machine, _ int64) error { return m.End(w.Now, "id", p, commit) })
}

func (w *world) raise(p Producer, commit bool) (next Producer, err error) {
	err = w.try(func(m *Machine, spareID int64) error {
		next, err = m.EndAndBump(w.Now, "id", p, commit, spareID)
		return err
	})
	return next, err
}

func (w *world) complete() Decision {
	w.t.Helper()
	if len(w.decided) != 1 {
		w.t.Fatalf("decided: %v", w.decided)
	}
	d := w.decided[0]
	if w.Do(func(m *Machine) { m.Complete(w.Now, d) }) {
		w.decided = nil
	}
	return d
}

func TestEpochsThatRunOutLeadToANewProducerID(t *testing.T) {
	for name, advance := range map[string]func(*world, Producer) Producer{
		"restarts": func(w *world, _ Producer) Producer { return w.start() },
		"transactions": func(w *world, p Producer) Producer {
			w.want("add", w.add(p, 0), nil)
			next, err := w.raise(p, true)
			w.want("commit", err, nil)
			if d := w.complete(); d.Producer != (Producer{p.ID, p.Epoch + 1}) {
				t.Fatalf("%v has the markers %v", p, d.Producer)
			}
			if again, err := w.raise(p, true); again != next || err != nil {
				t.Fatalf("a retry of %v gave %v, %v", p, again, err)
			}
			return next
		},
	} {
		w := newWorld(t)
		first := w.start()
		w.Full = true
		for range 10 {
			_, err := w.init(NoProducer)
			w.want("while nothing can be stored", err, errNotStored)
		}
		w.Full = false
		p := first
		for want := range int16(math.MaxInt16 - 1) {
			if p = advance(w, p); p != (Producer{first.ID, want + 1}) {
				t.Fatalf("%s: got %v, want epoch %d", name, p, want+1)
			}
		}
		if p = advance(w, p); p.ID == first.ID || p.Epoch != 0 {
			t.Fatalf("%s: %v", name, p)
		}
		w.want("the new id", w.add(p, 0), nil)
	}
}

// Processes of one id come and go, and each may send any request with any epoch
// that it has had. Whatever a process is told of its transaction must be its fate.
func TestWhatIsAcknowledgedIsWhatIsDecided(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		known := []Producer{w.start()}
		pick := func(t *rapid.T) Producer { return known[max(len(known)-rapid.IntRange(1, 3).Draw(t, "age"), 0)] }
		var open *Producer
		var promised *bool
		var partitions map[int32]bool
		t.Repeat(map[string]func(*rapid.T){
			"init": func(t *rapid.T) {
				if p, err := w.init(rapid.SampledFrom([]Producer{NoProducer, pick(t)}).Draw(t, "had")); err == nil {
					known = append(known, p)
					if open != nil {
						t.Fatalf("%v was issued while a transaction is open", p)
					}
				}
			},
			"add": func(t *rapid.T) {
				p, index := pick(t), rapid.Int32Range(0, 3).Draw(t, "partition")
				if w.add(p, index) != nil {
					return
				}
				if open == nil {
					open, partitions = &p, map[int32]bool{}
				}
				partitions[index] = true
				if *open != p || len(w.decided) > 0 {
					t.Fatalf("%v joined the transaction of %v", p, *open)
				}
			},
			"end": func(t *rapid.T) {
				p, commit, undecided := pick(t), rapid.Bool().Draw(t, "commit"), len(w.decided) == 0
				next, err := w.raise(p, commit)
				if err != nil {
					return
				}
				known = append(known, next)
				if undecided && len(w.decided) > 0 {
					promised = &commit
					if open != nil && *open != p {
						t.Fatalf("%v ended the transaction of %v", p, *open)
					}
				}
			},
			"complete": func(t *rapid.T) {
				if len(w.decided) == 0 || w.Full {
					t.Skip()
				}
				if d := w.complete(); d.Commit != (promised != nil && *promised) || len(d.Partitions) != len(partitions) {
					t.Fatalf("%+v, for %v", d, partitions)
				}
				open, promised, partitions = nil, nil, nil
			},
			"wait":    func(*rapid.T) { w.Advance(timeout / 2) },
			"restart": func(t *rapid.T) { w.Restart(rapid.Bool().Draw(t, "compacted")) },
			"disk":    func(t *rapid.T) { w.Full = rapid.IntRange(0, 3).Draw(t, "full") == 0 },
		})
	})
}
