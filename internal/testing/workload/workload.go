// Package workload runs franz-go clients against a cluster that is being put through faults, and
// notes what they are told in a [history.History]. It knows the cluster only by its addresses, so it
// serves both the chaos test and the simulator. See docs/testing.md.
package workload

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/testing/history"
)

const transactor = "transactor"

var (
	topics         = []string{history.PlainTopic, history.AtomicTopic}
	groupProtocols = map[string]kgo.Opt{"classic": kgo.Balancers(kgo.RangeBalancer()), "consumer": kgo.ServerSideBalancer()}
)

// Config says how a [Workload] behaves.
type Config struct {
	Clients *Clients
	// Isolation is that of the reader.
	Isolation kgo.IsolationLevel
	// Slowdown multiplies the pauses between the clients' steps. At 1, each producer writes 250 records a second.
	Slowdown int
	// ProducerOptions go to the idempotent producers only.
	ProducerOptions []kgo.Opt
	// OnFailure hears of a record that could not be produced. If it is nil, a promise is being
	// broken on purpose: producers may then fail, and transactions stay open.
	OnFailure func(error)
	// OnSend, if set, is called for each record of the idempotent producers, and its result when that record is done with.
	OnSend func(history.Place) (done func())
}

// A Workload is clients that work until they are stopped: two idempotent producers, "first" and "second",
// a "transactor", a "reader", a "watcher" of the partitions' ends, and the groups "classic" and "consumer".
type Workload struct {
	*history.History
	// Hurry has the idempotent producers disregard [Config.Slowdown].
	Hurry atomic.Bool

	config  Config
	clients *Clients
	commits map[history.Gauge]int64 // the highest that was acknowledged; under the history's lock
	steps   map[string]*atomic.Int64

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// Start starts the clients. [Clients.CreateTopics] must have returned.
func Start(config Config) *Workload {
	w := &Workload{History: history.New(), config: config, clients: config.Clients, commits: map[history.Gauge]int64{}, steps: map[string]*atomic.Int64{}}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	start := func(name string, work func(name string, steps *atomic.Int64)) {
		if w.steps[name] == nil {
			w.steps[name] = new(atomic.Int64)
		}
		steps := w.steps[name]
		w.running.Go(func() { work(name, steps) })
	}
	start("first", w.produce)
	start("second", w.produce)
	start(transactor, w.transact)
	start("reader", w.read)
	start("watcher", w.watchEnds)
	for name := range groupProtocols {
		start(name, w.consumeInGroup)
		start(name, w.consumeInGroup)
	}
	return w
}

// Stop returns once the clients have ended.
func (w *Workload) Stop() {
	w.cancel()
	w.running.Wait()
}

// AwaitProgress waits until the named clients, or all, have each taken a few more steps.
func (w *Workload) AwaitProgress(names ...string) error {
	goals := map[string]int64{}
	for name, steps := range w.steps {
		if names == nil || slices.Contains(names, name) {
			goals[name] = steps.Load() + 3
		}
	}
	return w.clients.Retry("progress", func(context.Context) error {
		for name, goal := range goals {
			if w.steps[name].Load() < goal {
				return fmt.Errorf("%s stands still", name)
			}
		}
		return nil
	})
}

// Record returns the record that carries a stamp.
func Record(s history.Stamp, topic string, partition int32) *kgo.Record {
	return &kgo.Record{Topic: topic, Partition: partition, Value: fmt.Append(nil, s.Writer, " ", s.Number)}
}

// StampOf reads the value of a [Record]. Any other value gives a stamp that matches no acknowledgement.
func StampOf(value []byte) (s history.Stamp) {
	_, _ = fmt.Sscan(string(value), &s.Writer, &s.Number)
	return s
}

func entryOf(r *kgo.Record) (history.Place, history.Entry) {
	return history.Place{Topic: r.Topic, Partition: r.Partition}, history.Entry{Offset: r.Offset, Stamp: StampOf(r.Value)}
}

func (w *Workload) pause(d time.Duration) (goesOn bool) {
	time.Sleep(d * time.Duration(w.config.Slowdown))
	return w.ctx.Err() == nil
}

// produce is an idempotent producer, which no fault may fail.
func (w *Workload) produce(name string, steps *atomic.Int64) {
	const interval = 4 * time.Millisecond
	client := w.clients.New(append([]kgo.Opt{kgo.MaxBufferedRecords(500)}, w.config.ProducerOptions...)...)
	defer client.Close()
	for n := int64(0); w.ctx.Err() == nil; n++ {
		record, done := Record(history.Stamp{Writer: name, Number: n}, history.PlainTopic, int32(n%history.Partitions)), func() {}
		if w.config.OnSend != nil {
			done = w.config.OnSend(history.Place{Topic: record.Topic, Partition: record.Partition})
		}
		client.Produce(w.ctx, record, func(r *kgo.Record, err error) {
			done()
			if p, e := entryOf(r); err == nil {
				steps.Add(1)
				w.Note(func() { w.Acknowledged[p] = append(w.Acknowledged[p], e) })
			} else if w.ctx.Err() == nil && w.config.OnFailure != nil {
				w.config.OnFailure(fmt.Errorf("producing %v: %w", e.Stamp, err))
			}
		})
		if w.Hurry.Load() {
			time.Sleep(interval)
		} else {
			w.pause(interval)
		}
	}
}

// transact aborts every fourth transaction. After an error it starts again, as a new process would.
func (w *Workload) transact(name string, steps *atomic.Int64) {
	for n := int64(0); w.pause(20 * time.Millisecond); {
		client := w.clients.New(kgo.TransactionalID(name))
		for err := error(nil); err == nil && w.pause(10*time.Millisecond); n++ {
			s, commit := history.Stamp{Writer: name, Number: n}, n%4 != 0
			var records []*kgo.Record
			for i := range int32(history.Partitions) {
				records = append(records, Record(s, history.AtomicTopic, i))
			}
			if err = client.BeginTransaction(); err == nil {
				err = client.ProduceSync(w.ctx, records...).FirstErr()
			}
			if err == nil {
				err = wiretest.AwaitTopic(w.ctx, client, history.AtomicTopic)
			}
			if commit = commit && err == nil; !commit {
				w.Note(func() { w.Outcomes[s] = false }) // nobody will ask to commit it
			}
			if err == nil {
				err = client.EndTransaction(w.ctx, kgo.TransactionEndTry(commit))
			}
			if err == nil && commit {
				steps.Add(1)
				w.Note(func() { w.Outcomes[s] = true })
			}
		}
		client.Close()
	}
}

// A reading is the stretches that one consumer is in the middle of.
type reading map[history.Place]*history.Stretch

func (w *Workload) noteRead(current reading, fetches kgo.Fetches) {
	w.Note(func() {
		for r := range fetches.RecordsAll() {
			p, e := entryOf(r)
			if current[p] == nil {
				current[p] = &history.Stretch{Place: p}
				w.Stretches = append(w.Stretches, current[p])
			}
			current[p].Entries = append(current[p].Entries, e)
		}
	})
}

func (w *Workload) read(_ string, steps *atomic.Int64) {
	client := w.clients.New(kgo.ConsumeTopics(topics...), kgo.FetchIsolationLevel(w.config.Isolation))
	defer client.Close()
	for current := (reading{}); w.pause(5 * time.Millisecond); {
		fetches := client.PollFetches(w.ctx)
		w.noteRead(current, fetches)
		steps.Add(int64(min(fetches.NumRecords(), 1)))
	}
}

func (w *Workload) consumeInGroup(group string, steps *atomic.Int64) {
	current := reading{}
	interrupted := func(_ context.Context, _ *kgo.Client, gone map[string][]int32) {
		w.Note(func() {
			for _, index := range gone[history.PlainTopic] {
				delete(current, history.Place{Topic: history.PlainTopic, Partition: index})
			}
		})
	}
	client := w.clients.New(groupProtocols[group], kgo.ConsumerGroup(group), kgo.ConsumeTopics(history.PlainTopic), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.SessionTimeout(6*time.Second), kgo.RebalanceTimeout(10*time.Second),
		kgo.OnPartitionsRevoked(interrupted), kgo.OnPartitionsLost(interrupted), kgo.OnPartitionsAssigned(interrupted))
	defer client.CloseAllowingRebalance()
	for ; w.pause(20 * time.Millisecond); client.AllowRebalance() {
		fetches := client.PollFetches(w.ctx)
		w.noteRead(current, fetches)
		if records := fetches.Records(); len(records) > 0 && client.CommitRecords(w.ctx, records...) == nil {
			steps.Add(1)
			w.Note(func() {
				for _, r := range records {
					g := history.Gauge{What: group, Place: history.Place{Topic: r.Topic, Partition: r.Partition}}
					w.commits[g] = max(w.commits[g], r.Offset+1)
				}
			})
		}
	}
}

func (w *Workload) watchEnds(_ string, steps *atomic.Int64) {
	admin := kadm.NewClient(w.clients.New())
	defer admin.Close()
	for w.pause(20 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(w.ctx, time.Second)
		ends, _ := admin.ListEndOffsets(ctx, topics...) // those that were answered will do
		cancel()
		ends.Each(func(end kadm.ListedOffset) {
			if end.Err == nil {
				steps.Add(1)
				w.sight("end", end.Topic, end.Partition, history.Sighting{Epoch: end.LeaderEpoch, Offset: end.Offset})
			}
		})
	}
}

func (w *Workload) sight(what, topic string, partition int32, s history.Sighting) {
	g := history.Gauge{What: what, Place: history.Place{Topic: topic, Partition: partition}}
	w.Note(func() { w.Sightings[g] = append(w.Sightings[g], s) })
}
