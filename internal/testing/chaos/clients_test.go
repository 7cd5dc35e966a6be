package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
)

const (
	plainTopic, atomicTopic = "plain", "atomic"
	partitions              = 3
)

var groupProtocols = map[string]kgo.Opt{"classic": kgo.Balancers(kgo.RangeBalancer()), "consumer": kgo.ServerSideBalancer()}

// A workload is clients that work until they are stopped, and note what they are told.
type workload struct {
	*cluster
	*history
	commits map[mark]int64 // the highest that was acknowledged; under the history's lock
	steps   map[string]*atomic.Int64

	ctx     context.Context
	stop    func()
	running sync.WaitGroup
}

func (c *cluster) startWork() *workload {
	w := &workload{cluster: c, history: newHistory(), commits: map[mark]int64{}, steps: map[string]*atomic.Int64{}}
	var cancel context.CancelFunc
	w.ctx, cancel = context.WithCancel(context.Background())
	w.stop = func() { cancel(); w.running.Wait() }
	c.t.Cleanup(w.stop)
	start := func(name string, work func(name string, steps *atomic.Int64)) {
		if w.steps[name] == nil {
			w.steps[name] = new(atomic.Int64)
		}
		steps := w.steps[name]
		w.running.Go(func() { work(name, steps) })
	}
	start("first", w.produce)
	start("second", w.produce)
	start("transactor", w.transact)
	start("reader", w.read)
	start("watcher", w.watchEnds)
	for name := range groupProtocols {
		start(name, w.consumeInGroup)
		start(name, w.consumeInGroup)
	}
	return w
}

func (s stamp) record(topic string, partition int32) *kgo.Record {
	return &kgo.Record{Topic: topic, Partition: partition, Value: fmt.Append(nil, s.writer, " ", s.number)}
}

func entryOf(r *kgo.Record) (p place, e entry) {
	_, _ = fmt.Sscan(string(r.Value), &e.writer, &e.number) // anything else matches no acknowledgement
	e.offset = r.Offset
	return place{r.Topic, r.Partition}, e
}

func (w *workload) pause(d time.Duration) (goesOn bool) {
	time.Sleep(d)
	return w.ctx.Err() == nil
}

// produce is an idempotent producer, which no fault may fail.
func (w *workload) produce(name string, steps *atomic.Int64) {
	client := w.client(kgo.MaxBufferedRecords(500))
	defer client.Close()
	for n := int64(0); w.pause(4 * time.Millisecond); n++ {
		client.Produce(w.ctx, stamp{name, n}.record(plainTopic, int32(n%partitions)), func(r *kgo.Record, err error) {
			if p, e := entryOf(r); err == nil {
				steps.Add(1)
				w.note(func() { w.acknowledged[p] = append(w.acknowledged[p], e) })
			} else if w.ctx.Err() == nil && !w.planted {
				w.t.Errorf("producing %v: %v", e.stamp, err)
			}
		})
	}
}

// transact aborts every fourth transaction. After an error it starts again, as a new process would.
func (w *workload) transact(name string, steps *atomic.Int64) {
	for n := int64(0); w.pause(20 * time.Millisecond); {
		client := w.client(kgo.TransactionalID(name))
		for err := error(nil); err == nil && w.pause(10*time.Millisecond); n++ {
			s, commit := stamp{name, n}, n%4 != 0
			var records []*kgo.Record
			for i := range int32(partitions) {
				records = append(records, s.record(atomicTopic, i))
			}
			if err = client.BeginTransaction(); err == nil {
				err = client.ProduceSync(w.ctx, records...).FirstErr()
			}
			if err == nil {
				err = wiretest.AwaitTopic(w.ctx, client, atomicTopic)
			}
			if commit = commit && err == nil; !commit {
				w.note(func() { w.outcomes[s] = false }) // nobody will ask to commit it
			}
			if err == nil {
				err = client.EndTransaction(w.ctx, kgo.TransactionEndTry(commit))
			}
			if err == nil && commit {
				steps.Add(1)
				w.note(func() { w.outcomes[s] = true })
			}
		}
		client.Close()
	}
}

// A reading is the stretches that one consumer is in the middle of.
type reading map[place]*stretch

func (w *workload) noteRead(current reading, fetches kgo.Fetches) {
	w.note(func() {
		for r := range fetches.RecordsAll() {
			p, e := entryOf(r)
			if current[p] == nil {
				current[p] = &stretch{place: p}
				w.stretches = append(w.stretches, current[p])
			}
			current[p].entries = append(current[p].entries, e)
		}
	})
}

func (w *workload) read(_ string, steps *atomic.Int64) {
	client := w.client(kgo.ConsumeTopics(plainTopic, atomicTopic), kgo.FetchIsolationLevel(w.isolation))
	defer client.Close()
	for current := (reading{}); w.pause(5 * time.Millisecond); {
		fetches := client.PollFetches(w.ctx)
		w.noteRead(current, fetches)
		steps.Add(int64(min(fetches.NumRecords(), 1)))
	}
}

func (w *workload) consumeInGroup(group string, steps *atomic.Int64) {
	current := reading{}
	interrupted := func(_ context.Context, _ *kgo.Client, gone map[string][]int32) {
		w.note(func() {
			for _, index := range gone[plainTopic] {
				delete(current, place{plainTopic, index})
			}
		})
	}
	client := w.client(groupProtocols[group], kgo.ConsumerGroup(group), kgo.ConsumeTopics(plainTopic), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.HeartbeatInterval(200*time.Millisecond), kgo.SessionTimeout(6*time.Second), kgo.RebalanceTimeout(10*time.Second),
		kgo.OnPartitionsRevoked(interrupted), kgo.OnPartitionsLost(interrupted), kgo.OnPartitionsAssigned(interrupted))
	defer client.CloseAllowingRebalance()
	for ; w.pause(20 * time.Millisecond); client.AllowRebalance() {
		fetches := client.PollFetches(w.ctx)
		w.noteRead(current, fetches)
		if records := fetches.Records(); len(records) > 0 && client.CommitRecords(w.ctx, records...) == nil {
			steps.Add(1)
			w.note(func() {
				for _, r := range records {
					m := mark{group, place{r.Topic, r.Partition}}
					w.commits[m] = max(w.commits[m], r.Offset+1)
				}
			})
		}
	}
}

func (w *workload) watchEnds(_ string, steps *atomic.Int64) {
	admin := kadm.NewClient(w.client())
	defer admin.Close()
	for w.pause(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(w.ctx, time.Second)
		ends, _ := admin.ListEndOffsets(ctx, plainTopic, atomicTopic) // those that were answered will do
		cancel()
		ends.Each(func(end kadm.ListedOffset) {
			if m := (mark{"end", place{end.Topic, end.Partition}}); end.Err == nil {
				steps.Add(1)
				w.note(func() { w.sightings[m] = append(w.sightings[m], sighting{end.LeaderEpoch, end.Offset}) })
			}
		})
	}
}

// sightCommits sets what each coordinator has against what it has acknowledged.
// The cluster must be whole, since a coordinator's answer bears no epoch.
func (w *workload) sightCommits() {
	w.note(func() {
		for m, offset := range w.commits {
			w.sightAtLeast(m, offset)
		}
	})
	for group := range groupProtocols {
		w.await("the offsets of "+group, func(ctx context.Context, admin *kadm.Client) error {
			fetched, err := admin.FetchOffsetsForTopics(ctx, group, plainTopic)
			if err = errors.Join(err, fetched.Error()); err == nil {
				fetched.Each(func(o kadm.OffsetResponse) {
					m := mark{group, place{o.Topic, o.Partition}}
					w.note(func() { w.sightings[m] = append(w.sightings[m], sighting{offset: max(o.At, 0)}) })
				})
			}
			return err
		})
	}
}

// awaitProgress waits until some of the clients, or all, have each taken a few more steps.
func (w *workload) awaitProgress(names ...string) {
	goals := map[string]int64{}
	for name, steps := range w.steps {
		if names == nil || slices.Contains(names, name) {
			goals[name] = steps.Load() + 3
		}
	}
	for name, goal := range goals {
		w.await("progress", func(context.Context, *kadm.Client) error {
			if w.steps[name].Load() < goal {
				return fmt.Errorf("%s stands still", name)
			}
			return nil
		})
	}
}

// finish stops the clients, reads everything, and checks.
func (w *workload) finish() findings {
	w.sightCommits()
	w.stop()
	var ends kadm.ListedOffsets
	w.await("the end of the last transaction", func(ctx context.Context, admin *kadm.Client) error {
		fence := w.client(kgo.TransactionalID("transactor"))
		defer fence.Close()
		if _, _, err := fence.ProducerID(ctx); err != nil {
			return err
		}
		stable, stableErr := admin.ListCommittedOffsets(ctx, plainTopic, atomicTopic)
		all, err := admin.ListEndOffsets(ctx, plainTopic, atomicTopic)
		ends, err = stable, errors.Join(err, stableErr, stable.Error(), all.Error())
		all.Each(func(end kadm.ListedOffset) {
			if stable[end.Topic][end.Partition].Offset != end.Offset && !w.planted {
				err = kerr.ConcurrentTransactions
			}
		})
		return err
	})
	left := map[place]int64{}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 {
			left[place{end.Topic, end.Partition}] = end.Offset
		}
	})
	client := w.client(kgo.ConsumeTopics(plainTopic, atomicTopic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer client.Close()
	for ctx := w.patient(); len(left) > 0; {
		fetches := client.PollFetches(ctx)
		w.must(fetches.Err())
		for r := range fetches.RecordsAll() {
			p, e := entryOf(r)
			if !r.Attrs.IsControl() {
				w.final[p] = append(w.final[p], e)
			}
			if r.Offset+1 >= left[p] {
				delete(left, p)
			}
		}
	}
	return w.check()
}
