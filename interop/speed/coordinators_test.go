//go:build linux

package speed

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// inLoops has each client repeat its step, which returns the time to report. It
// gives the steps a second, and the 99th percentile of those times in ms.
func inLoops(t *testing.T, p99 string, steps []func() (time.Duration, error)) figures {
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
			for time.Since(began) < *turnTime {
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
	return figures{"a second": float64(len(times)) / time.Since(began).Seconds(), p99: quantile(times, 0.99)}
}

func committing(clients int) work {
	name := fmt.Sprintf("Offset commits, %d client(s) of one group", clients)
	return work{section: "coordinators", name: name, nodes: 1, length: turnTime.String(), setUp: func(t *testing.T, s *system) func() figures {
		topic, ctx := s.createTopic(t, clients, true), bounded(t)
		var steps []func() (time.Duration, error)
		for partition := range int32(clients) {
			admin, offset := kadm.NewClient(s.client(t)), int64(0)
			t.Cleanup(admin.Close)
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
		return func() figures { return inLoops(t, "p99 ms", steps) }
	}}
}

func transacting(producers int) work {
	name := fmt.Sprintf("Transactions of one record, %d producer(s)", producers)
	return work{section: "coordinators", name: name, nodes: 1, setUp: func(t *testing.T, s *system) func() figures {
		topic, ctx := s.createTopic(t, 4, true), bounded(t)
		var steps []func() (time.Duration, error)
		for i := range producers {
			producer := s.client(t, kgo.TransactionalID(fmt.Sprint("producer-", i)), kgo.ProducerLinger(0))
			t.Cleanup(producer.Close)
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
		return func() figures { return inLoops(t, "commit p99 ms", steps) }
	}}
}

// settling times how long a second member takes to get half of twelve partitions,
// with default heartbeats. Ten groups do so, each at another point between two
// of the first member's heartbeats.
func settling(protocol string, opt kgo.Opt) work {
	const groups, partitions, longestHeartbeat = 10, 12, 5 * time.Second
	name := "A member joins, " + protocol + " protocol"
	return work{section: "coordinators", name: name, nodes: 1, noWarmUp: true, setUp: func(t *testing.T, s *system) func() figures {
		topic := s.createTopic(t, partitions, true)
		return func() figures {
			var total atomic.Int64
			var all sync.WaitGroup
			ctx := bounded(t)
			for i := range groups {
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
					time.Sleep(longestHeartbeat / groups * time.Duration(i))
					began := time.Now()
					defer join(partitions / 2).Close()
					total.Add(time.Since(began).Milliseconds())
				})
			}
			all.Wait()
			return figures{"mean ms to settle": float64(total.Load()) / groups}
		}
	}}
}
