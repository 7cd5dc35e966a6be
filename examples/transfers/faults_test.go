package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/examples/internal/demo"
	"github.com/kauri/kauri/examples/internal/demotest"
)

var (
	seed = flag.Uint64("seed", 1, "chooses the faults")
	soak = flag.Duration("soak", 0, "go on with the faults for this long in each test")
)

func TestExactlyOnceThroughKills(t *testing.T)     { wantExactlyOnce(t, killedBroker) }
func TestExactlyOnceThroughPowerCuts(t *testing.T) { wantExactlyOnce(t, unpluggedBroker) }

func wantExactlyOnce(t *testing.T, start starter) {
	found := runWithFaults(t, start, transactional, *soak)
	for _, problem := range found.problems() {
		t.Error(problem)
	}
	if found.aborts == 0 || found.abortedRecords == 0 {
		t.Error("no transaction was aborted, so the faults proved nothing")
	}
}

// The same faults and the same audit must catch a pipeline that lacks transactions.
func TestWithoutTransactionsTheAuditFails(t *testing.T) {
	for name, start := range map[string]starter{"kills": killedBroker, "power cuts": unpluggedBroker} {
		t.Run(name, func(t *testing.T) {
			found := runWithFaults(t, start, nonTransactional, 0)
			t.Log("as it should, the audit says: ", found.problems())
			if len(found.repeated) == 0 {
				t.Error("no transfer was settled twice")
			}
		})
	}
}

// runWithFaults goes through rounds, each of which kills workers twice and crashes
// the broker twice in a random order. Then it lets the pipeline finish, and audits it.
func runWithFaults(t *testing.T, start starter, how mode, atLeast time.Duration) *findings {
	random := rand.New(rand.NewPCG(*seed, 0))
	p := startProxy(t)
	crash := start(t, p)
	cluster := demotest.Connect(t, p.address(), hasty()...)
	must(t, cluster.Create(demotest.Context(t), 4, requestsTopic, settledTopic))
	stopFeeding := feed(t, cluster)
	stopWatching := watch(t, cluster)
	c := startCrew(t, p.address(), how)

	kills, crashes := 0, 0
	for round, began := 0, time.Now(); round < 3 || time.Since(began) < atLeast; round++ {
		for _, fault := range random.Perm(4) {
			c.await(c.committing, "committed")
			time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
			switch fault {
			case 0: // one that is known to have written and not committed
				must(t, os.WriteFile(c.trap, nil, 0o600))
				c.kill(c.await(c.trapped, "reached the trap"), 0)
				kills++
			case 1: // any, at any point; in every third round for long enough to lose its partitions
				var absence time.Duration
				if round%3 == 0 {
					absence = sessionTimeout * 3 / 2
				}
				c.kill(random.IntN(len(c.workers)), absence)
				kills++
			default:
				crash(random)
				crashes++
			}
		}
	}

	requests := stopFeeding()
	drained := cluster.Drained(group, requestsTopic)
	err := demo.Until(demotest.Context(t), func(ctx context.Context) (bool, error) {
		c.revive()
		return drained(ctx)
	})
	if err != nil {
		t.Fatalf("the pipeline did not finish: %v\n%s", err, describeGroup(t, cluster))
	}
	told := c.dismiss(cluster)
	watched := stopWatching()
	if len(watched) == 0 {
		t.Error("read_committed showed nothing during the faults")
	}
	found := audit(t, cluster, requests, told, watched)
	t.Logf("seed %d: %d workers killed, %d failed by themselves, %d broker crashes; %d transfers, %d transactions committed, %d aborted with %d records",
		*seed, kills, c.failures, crashes, requests, found.commits, found.aborts, found.abortedRecords)
	return found
}

func describeGroup(t *testing.T, cluster *demo.Cluster) string {
	lags, err := cluster.Admin.Lag(demotest.Context(t), group)
	must(t, err)
	text := "the group is " + lags[group].State
	for _, l := range lags[group].Lag.Sorted() {
		owner := "nobody"
		if l.Member != nil {
			owner = l.Member.MemberID
		}
		text += fmt.Sprintf("\npartition %d is at %d of %d, and belongs to %s", l.Partition, l.Commit.At, l.End.Offset, owner)
	}
	return text
}

// feed requests transfers until it is stopped, and then says how many were acknowledged.
func feed(t *testing.T, cluster *demo.Cluster) (stop func() int) {
	requests := 0
	stopping, done := make(chan struct{}), make(chan struct{})
	ctx, abandon := context.WithCancel(t.Context())
	go func() {
		defer close(done)
		for {
			select {
			case <-stopping:
				return
			case <-time.After(10 * time.Millisecond):
			}
			var batch []*kgo.Record
			for i := range 10 {
				batch = append(batch, request(requests+i))
			}
			if err := cluster.ProduceSync(ctx, batch...).FirstErr(); err != nil {
				t.Error("request: ", err)
				return
			}
			requests += len(batch)
		}
	}()
	stop = sync.OnceValue(func() int {
		defer abandon()
		close(stopping)
		select {
		case <-done:
		case <-time.After(demotest.Patience):
			cluster.Close() // only this ends a produce that is in flight
			<-done
		}
		return requests
	})
	t.Cleanup(func() { stop() })
	return stop
}

// watch reads under read_committed all through the faults, when transactions are
// still open, and returns what it saw.
func watch(t *testing.T, cluster *demo.Cluster) (stop func() []*kgo.Record) {
	client, err := kgo.NewClient(hasty(cluster.Seeds, kgo.ConsumeTopics(settledTopic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
	must(t, err)
	done := make(chan []*kgo.Record)
	go func() {
		var seen []*kgo.Record
		for {
			fetches := client.PollFetches(context.Background())
			if fetches.IsClientClosed() {
				done <- seen
				return
			}
			fetches.EachError(func(_ string, _ int32, err error) { t.Log("watch: ", err) })
			seen = append(seen, fetches.Records()...)
		}
	}()
	stop = sync.OnceValue(func() []*kgo.Record {
		client.Close()
		return <-done
	})
	t.Cleanup(func() { stop() })
	return stop
}

// A crew is the workers' processes, and what they have said.
type crew struct {
	t        *testing.T
	address  string
	how      mode
	workers  [3]*demotest.Process
	failures int
	trap     string
	// These name a worker. Commits that nobody awaits are dropped.
	committing, trapped chan int

	mu   sync.Mutex
	told map[string]string // the last word on each transaction, by its tag
}

func startCrew(t *testing.T, address string, how mode) *crew {
	c := &crew{
		t: t, address: address, how: how, trap: filepath.Join(t.TempDir(), "trap"),
		committing: make(chan int), trapped: make(chan int, 1), told: map[string]string{},
	}
	for i := range c.workers {
		c.start(i)
	}
	return c
}

func workerName(i int) string { return fmt.Sprint("worker-", i) }

func (c *crew) start(i int) {
	c.workers[i] = demotest.Start(c.t, func(line string) {
		what, tag, _ := strings.Cut(line, " ")
		c.mu.Lock()
		c.told[tag] = what
		c.mu.Unlock()
		switch what {
		case "trapped":
			c.trapped <- i
		case "committed":
			select {
			case c.committing <- i:
			default:
			}
		}
	}, "worker", c.address, workerName(i), c.how, c.trap)
}

func (c *crew) kill(i int, absence time.Duration) {
	c.workers[i].Kill()
	time.Sleep(absence)
	c.start(i)
}

// revive restarts workers that gave up, as a supervisor would.
func (c *crew) revive() {
	for i, worker := range c.workers {
		if worker.Ended() {
			c.failures++
			c.start(i)
		}
	}
}

func (c *crew) await(workers <-chan int, what string) int {
	for deadline := time.Now().Add(demotest.Patience); time.Now().Before(deadline); c.revive() {
		select {
		case worker := <-workers:
			return worker
		case <-time.After(50 * time.Millisecond):
		}
	}
	c.t.Fatalf("no worker has %s for %v", what, demotest.Patience)
	return 0
}

// dismiss ends the workers and any transaction still open, and returns what they said.
func (c *crew) dismiss(cluster *demo.Cluster) map[string]string {
	for i, worker := range c.workers {
		worker.Kill()
		successor, err := kgo.NewClient(hasty(cluster.Seeds, kgo.TransactionalID(workerName(i)))...)
		must(c.t, err)
		_, _, err = successor.ProducerID(demotest.Context(c.t))
		successor.Close()
		must(c.t, err)
	}
	return c.told
}
