//go:build linux

package speed

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const turnTime = 2 * time.Second

var works = []work{
	streaming(100, 2_000_000, false), streaming(1<<10, 500_000, false),
	streaming(100, 2_000_000, true), streaming(1<<10, 500_000, true),
	committing(1), committing(32), transacting(1), transacting(16),
	settling("classic", kgo.Balancers(kgo.CooperativeStickyBalancer())), settling("consumer", kgo.ServerSideBalancer()),
}

// withTopic runs use on a new topic, and then deletes it.
func (s *server) withTopic(t *testing.T, partitions int32, syncs bool, use func(topic string)) {
	admin, settings := kadm.NewClient(s.client(t)), map[string]*string{}
	defer admin.Close()
	if !syncs {
		settings["flush.messages"] = new("9223372036854775807")
	}
	topic := rand.Text()
	_, err := admin.CreateTopic(bounded(t), partitions, 1, settings, topic)
	must(t, err)
	use(topic)
	_, err = admin.DeleteTopic(bounded(t), topic)
	must(t, err)
}

// streaming has one idempotent producer fill a partition, and then one consumer
// check every record.
func streaming(size, count int, syncs bool) work {
	name := fmt.Sprintf("%d B records, %s", size, map[bool]string{false: "neither syncs", true: "both sync"}[syncs])
	return work{name, []string{"produced a second", "broker's CPU ns a record", "consumed a second"}, func(t *testing.T, s *server) (figures []float64) {
		s.withTopic(t, 1, syncs, func(topic string) {
			ctx, producer := bounded(t), s.client(t, kgo.DefaultProduceTopic(topic), kgo.MaxBufferedRecords(100_000), kgo.MaxBufferedBytes(32<<20))
			defer producer.Close()
			value := make([]byte, size)
			_, _ = rand.Read(value)
			must(t, producer.ProduceSync(ctx, &kgo.Record{Key: make([]byte, 4), Value: value}).FirstErr())
			check := func(_ *kgo.Record, err error) {
				if err != nil {
					t.Error(err)
				}
			}
			began, cpu := time.Now(), s.cpuSeconds(t)
			for i := range uint32(count) {
				producer.Produce(ctx, &kgo.Record{Key: binary.BigEndian.AppendUint32(nil, i+1), Value: value}, check)
			}
			must(t, producer.Flush(ctx))
			figures = []float64{float64(count) / time.Since(began).Seconds(), (s.cpuSeconds(t) - cpu) * 1e9 / float64(count)}

			consumer := s.client(t, kgo.ConsumeTopics(topic))
			defer consumer.Close()
			began = time.Now()
			for next := uint32(0); next <= uint32(count); {
				fetches := consumer.PollFetches(ctx)
				must(t, fetches.Err())
				for r := range fetches.RecordsAll() {
					if binary.BigEndian.Uint32(r.Key) != next || !slices.Equal(r.Value, value) {
						t.Fatalf("record %d came back wrong", next)
					}
					next++
				}
			}
			figures = append(figures, float64(count)/time.Since(began).Seconds())
		})
		return figures
	}}
}

// inLoops has each client repeat its step, which returns the time to report. It
// gives the steps a second, and the 99th percentile of those times in ms.
func inLoops(t *testing.T, steps []func() (time.Duration, error)) []float64 {
	var mu sync.Mutex
	var times []float64
	var clients sync.WaitGroup
	for _, step := range steps { // to connect
		_, err := step()
		must(t, err)
	}
	began := time.Now()
	for _, step := range steps {
		clients.Go(func() {
			for time.Since(began) < turnTime {
				took, err := step()
				if err != nil {
					t.Error(err)
					return
				}
				mu.Lock()
				times = append(times, took.Seconds()*1000)
				mu.Unlock()
			}
		})
	}
	clients.Wait()
	return []float64{float64(len(times)) / time.Since(began).Seconds(), quantile(times, 0.99)}
}

func committing(clients int) work {
	return work{fmt.Sprintf("Offset commits, %d client(s) of one group, both sync", clients), []string{"a second", "p99 ms"}, func(t *testing.T, s *server) (figures []float64) {
		s.withTopic(t, int32(clients), true, func(topic string) {
			var steps []func() (time.Duration, error)
			ctx := bounded(t)
			for partition := range int32(clients) {
				admin, offset := kadm.NewClient(s.client(t)), int64(0)
				defer admin.Close()
				steps = append(steps, func() (time.Duration, error) {
					offset++
					var offsets kadm.Offsets
					offsets.AddOffset(topic, partition, offset, -1)
					began := time.Now()
					err := admin.CommitAllOffsets(ctx, "commits", offsets)
					return time.Since(began), err
				})
			}
			for _, err := steps[0](); err != nil; _, err = steps[0]() { // until the broker knows of the topic
				must(t, ctx.Err())
			}
			figures = inLoops(t, steps)
		})
		return figures
	}}
}

func transacting(producers int) work {
	return work{fmt.Sprintf("Transactions of one record, %d producer(s), both sync", producers), []string{"a second", "commit p99 ms"}, func(t *testing.T, s *server) (figures []float64) {
		s.withTopic(t, 4, true, func(topic string) {
			var steps []func() (time.Duration, error)
			ctx := bounded(t)
			for i := range producers {
				producer := s.client(t, kgo.TransactionalID(fmt.Sprint("producer-", i)), kgo.ProducerLinger(0))
				defer producer.Close()
				steps = append(steps, func() (time.Duration, error) {
					if err := producer.BeginTransaction(); err != nil {
						return 0, err
					}
					if err := producer.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: make([]byte, 100)}).FirstErr(); err != nil {
						return 0, err
					}
					began := time.Now()
					err := producer.EndTransaction(ctx, kgo.TryCommit)
					return time.Since(began), err
				})
			}
			figures = inLoops(t, steps)
		})
		return figures
	}}
}

// settling times how long a second member takes to get half of twelve partitions,
// with default heartbeats. Ten groups do so, each at another point between two
// of the first member's heartbeats.
func settling(protocol string, opt kgo.Opt) work {
	const groups, partitions, longestHeartbeat = 10, 12, 5 * time.Second
	return work{"A member joins, " + protocol + " protocol", []string{"mean ms to settle"}, func(t *testing.T, s *server) []float64 {
		var total atomic.Int64
		s.withTopic(t, partitions, true, func(topic string) {
			var all sync.WaitGroup
			ctx := bounded(t)
			for i := range time.Duration(groups) {
				group := rand.Text()
				join := func(share int) *kgo.Client {
					reached, owned := make(chan struct{}), 0
					done := sync.OnceFunc(func() { close(reached) })
					c := s.client(t, opt, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic),
						kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, added map[string][]int32) {
							if owned += len(added[topic]); owned >= share {
								done()
							}
						}))
					select {
					case <-reached:
					case <-ctx.Done():
						t.Error("the group did not settle")
					}
					return c
				}
				all.Go(func() {
					defer join(partitions).Close()
					time.Sleep(longestHeartbeat * i / groups)
					began := time.Now()
					defer join(partitions / 2).Close()
					total.Add(time.Since(began).Milliseconds())
				})
			}
			all.Wait()
		})
		return []float64{float64(total.Load()) / groups}
	}}
}
