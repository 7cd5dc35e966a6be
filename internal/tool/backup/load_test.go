package backup_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/tool/backup"
	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/vfs"
)

var rounds = flag.Int("rounds", 5, "how many backups each test under load restores; from 35, the sweeps leave out no step")

const (
	producers       = 4
	eventPartitions = 4
)

// A load is producers that number their transactions. Each writes its number to some partitions of "events", to
// the compacted "state" and to its group's commit. A plain producer and consumer count in "plain" beside them.
type load struct {
	acknowledged [producers]atomic.Int64
	plain        atomic.Int64 // records that were acknowledged and then committed by the group
	pausing      chan struct{}
}

func partitionsOf(number int64) []int32 {
	return [][]int32{{0, 1, 2, 3}, {0, 2}, {1}, {3, 1, 0}}[number%4]
}

func producerName(i int) string { return fmt.Sprint("producer", i) }

func createLoadTopics(n *node) {
	n.create("events", eventPartitions, "segment.bytes=16384")
	n.create("state", 1, "cleanup.policy=compact", "segment.bytes=8192", "min.cleanable.dirty.ratio=0.01")
	n.create("plain", 1, "segment.bytes=8192", "retention.bytes=32768")
}

func startLoad(n *node) *load {
	createLoadTopics(n)
	l := &load{pausing: make(chan struct{}, producers+1)}
	var stopped atomic.Bool
	var running errgroup.Group
	repeat := func(step func(number int64) error) {
		running.Go(func() (err error) {
			for number := int64(1); err == nil && !stopped.Load(); number++ {
				l.pausing <- struct{}{}
				err = step(number)
				<-l.pausing
			}
			return err
		})
	}
	ctx := context.WithoutCancel(n.ctx)
	for i := range producers {
		p := n.transactor(producerName(i), i%2 == 0)
		p.ctx = ctx
		repeat(func(number int64) error {
			err := transact(p, number)
			l.acknowledged[i].Store(number)
			return err
		})
	}
	repeat(func(number int64) error { return l.count(ctx, n, number) })
	n.site.Cleanup(func() {
		stopped.Store(true)
		must(n.site, running.Wait())
	})
	eventually(n.site, "every producer has committed", func() bool { return !slices.Contains(l.counts(), 0) })
	n.alter(records.OffsetsTopic, "segment.bytes=16384", "min.cleanable.dirty.ratio=0.01")
	n.alter(records.TransactionsTopic, "segment.bytes=32768", "min.cleanable.dirty.ratio=0.01")
	return l
}

func beginNumbered(p transactor, number int64, value string) error {
	all := []*kgo.Record{keyed("state", 0, p.id, value)}
	for _, index := range partitionsOf(number) {
		all = append(all, keyed("events", index, p.id, value))
	}
	return p.begin(all...)
}

func transact(p transactor, number int64) error {
	if number%5 == 0 {
		if err := errors.Join(beginNumbered(p, number, "aborted"), p.end(false)); err != nil {
			return err
		}
	}
	return errors.Join(beginNumbered(p, number, fmt.Sprint(number)), p.end(true))
}

func (l *load) count(ctx context.Context, n *node, number int64) error {
	if err := n.client.ProduceSync(ctx, keyed("plain", 0, "k", strings.Repeat("x", 100))).FirstErr(); err != nil {
		return err
	}
	err := n.CommitAllOffsets(ctx, "plain", offsetOf("plain", number))
	l.plain.Store(number)
	return err
}

// counts returns how far each producer has come, and then the plain one.
func (l *load) counts() (counts []int64) {
	for i := range l.acknowledged {
		counts = append(counts, l.acknowledged[i].Load())
	}
	return append(counts, l.plain.Load())
}

// pause keeps the logs from growing while a backup is checked.
func (l *load) pause() (resume func()) {
	for range cap(l.pausing) {
		l.pausing <- struct{}{}
	}
	return func() {
		for range cap(l.pausing) {
			<-l.pausing
		}
	}
}

// checkTransactions fails unless a node has each producer's transactions up to one, whole, and at least those of counts.
func checkTransactions(n *node, counts []int64) {
	t := n.site
	t.Helper()
	events, last := n.read("events"), map[string]string{}
	for _, r := range n.read("state")[0] {
		last[string(r.Key)] = string(r.Value)
	}
	for i := range counts {
		id := producerName(i)
		reached, err := strconv.ParseInt(last[id], 10, 64)
		if err != nil || reached < counts[i] {
			t.Fatalf("the state of %s is %q, and %d was acknowledged before the backup", id, last[id], counts[i])
		}
		same(t, "the commit of "+id, n.committed(id, "state").Metadata, last[id])
		for index := range int32(eventPartitions) {
			var got, want []string
			for _, r := range events[index] {
				if string(r.Key) == id {
					got = append(got, string(r.Value))
				}
			}
			for number := int64(1); number <= reached; number++ {
				if slices.Contains(partitionsOf(number), index) {
					want = append(want, fmt.Sprint(number))
				}
			}
			same(t, fmt.Sprintf("the events of %s in partition %d", id, index), got, want)
		}
	}
}

func checkRestored(n *node, counts []int64) {
	t := n.site
	t.Helper()
	checkTransactions(n, counts[:producers])
	ends, err := n.ListEndOffsets(n.ctx, "plain")
	must(t, err)
	if committed, end := n.committed("plain", "plain").At, ends["plain"][0].Offset; committed < counts[producers] || committed > end {
		t.Fatalf("the plain group is at %d in a log that ends at %d, and was at %d before the backup", committed, end, counts[producers])
	}
}

func (s *site) checkBackup(l *load, name string, counts []int64) *backup.RestoreReport {
	s.Helper()
	defer l.pause()()
	restored, report := s.restore(name)
	defer restored.stop()
	checkRestored(restored, counts)
	same(s, "the groups that were rewound", report.Rewound, nil)
	same(s, "the doubtful partitions", report.Doubtful, nil)
	return report
}

// verify does what logdump verify does.
func (s *site) verify(name string) {
	s.Helper()
	places, err := inspect.Find(s.dir(name).Path)
	must(s, err)
	var logs []*inspect.Log
	for _, place := range places {
		log, err := inspect.Open(place, new(journal.Finder))
		must(s, err)
		logs = append(logs, log)
	}
	for report := range inspect.Verify(logs, inspect.Checksums) {
		if len(report.Faults) > 0 {
			s.Fatalf("logdump verify finds %+v", report.Faults)
		}
	}
}

func TestABackupUnderLoadRestoresWholeTransactions(t *testing.T) {
	slow.Test(t)
	s := onDisk(t)
	l := startLoad(s.start("data"))
	var markers int
	for range *rounds {
		time.Sleep(100 * time.Millisecond)
		counts := l.counts()
		s.backUp("data", "backup")
		report := s.checkBackup(l, "backup", counts)
		markers += report.Commits + report.Aborts
	}
	s.verify("backup")
	if markers == 0 {
		t.Error("no backup met a transaction that was under way")
	}
}

func TestOneNodeOfAClusterUnderLoadRestoresWholeTransactions(t *testing.T) {
	slow.Test(t)
	s := onDisk(t)
	var options []brokertest.Option
	for name, value := range s.settings {
		options = append(options, brokertest.Setting(name, value))
	}
	cluster := brokertest.StartCluster(t, 3, options...)
	l := startLoad(s.reach(cluster.Addrs()[0]))
	for round := range *rounds {
		counts, node := l.counts(), cluster.Nodes[round%3]
		name := fmt.Sprint("backup", node.ID())
		must(t, errorOf(backup.Take(t.Context(), backup.Config{DataDir: node.Dir(), To: s.dir(name).Path})))
		s.checkBackup(l, name, counts)
	}
}

func TestAFailingTargetUnderLoadLeavesTheLastGoodBackup(t *testing.T) {
	slow.Test(t)
	s, disk := inMemory(t)
	l := startLoad(s.start("data"))
	counts := l.counts()
	s.backUp("data", "backup")
	for round := range *rounds {
		time.Sleep(30 * time.Millisecond)
		var left atomic.Int64
		left.Store(int64(10 + round*37%150))
		cause := []error{syscall.ENOSPC, syscall.EIO}[round%2]
		disk.Intercept(func(op vfs.Op) error {
			if strings.HasPrefix(op.Path, "/backup") && op.Kind.Mutates() && left.Add(-1) < 0 {
				return cause
			}
			return nil
		})
		before := l.counts()
		_, err := s.tryBackUp("data", "backup")
		disk.Intercept(nil)
		if err == nil {
			counts = before
		} else if !errors.Is(err, cause) {
			t.Fatalf("the backup failed with %v, and its disk with %v", err, cause)
		}
		s.checkBackup(l, "backup", counts)
	}
	counts = l.counts()
	s.backUp("data", "backup")
	s.checkBackup(l, "backup", counts)
}
