package backup_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/tool/backup"
	"github.com/kauri/kauri/vfs"
)

// A watchedFS shows a test the files that one backup opens, and none of the broker's.
type watchedFS struct {
	vfs.FS
	beforeOpen func(path string)
}

func (w watchedFS) Open(path string) (vfs.File, error) {
	w.beforeOpen(path)
	return w.FS.Open(path)
}

// backUpWhile runs act as the backup is about to open the first file that isNow accepts, and reports whether there was one.
// The backup's other goroutines wait meanwhile.
func (s *site) backUpWhile(isNow func(path string) bool, act func() error) (report *backup.Report, acted bool) {
	s.Helper()
	var turn sync.Mutex
	var actErr error
	report = s.on(watchedFS{s.fs, func(path string) {
		turn.Lock()
		defer turn.Unlock()
		if !acted && isNow(path) {
			acted, actErr = true, act()
		}
	}}).backUp("data", "backup")
	must(s, actErr)
	return report, acted
}

// onceCopying accepts a file of the first copy that a later run makes, which is after it has found its cutoffs.
func onceCopying(path string) bool { return strings.HasPrefix(path, "/backup/__") }

func eachKindOfProducer(t *testing.T, test func(t *testing.T, modern bool)) {
	t.Run("one epoch for all transactions", func(t *testing.T) { test(t, false) })
	t.Run("an epoch for each", func(t *testing.T) { test(t, true) })
}

// holdMarkers keeps the broker from writing to the logs whose names have some prefixes, ends a producer's transaction, and returns
// once a marker is held up in each. Calling release lets them through, and returns the producer's error.
func holdMarkers(t testing.TB, disk *vfs.Memory, p transactor, prefixes ...string) (release func() error) {
	var held atomic.Int32
	released, ended := make(chan struct{}), make(chan error, 1)
	disk.Intercept(func(op vfs.Op) error {
		isHeld := func(prefix string) bool { return strings.HasPrefix(op.Path, "/data/"+prefix) }
		if op.Kind == vfs.OpWrite && strings.HasSuffix(op.Path, ".log") && slices.ContainsFunc(prefixes, isHeld) {
			held.Add(1)
			<-released
		}
		return nil
	})
	go func() { ended <- p.end(true) }()
	release = sync.OnceValue(func() error {
		close(released)
		return <-ended
	})
	t.Cleanup(func() { _ = release() })
	eventually(t, "the markers are held up", func() bool { return int(held.Load()) >= len(prefixes) })
	return release
}

// A stepper is a producer of the load that has a transaction open, and moves on when it is told to.
type stepper struct {
	transactor
	site    *site
	disk    *vfs.Memory
	open    int64
	release func() error
}

func (s *stepper) rest() error { return nil }

func (s *stepper) decide() error {
	s.release = holdMarkers(s.site, s.disk, s.transactor, "state")
	return nil
}

func (s *stepper) beginNext() error {
	s.open++
	return errors.Join(s.release(), beginNumbered(s.transactor, s.open, fmt.Sprint(s.open)))
}

func (s *stepper) commitTwo() error {
	s.open += 2
	return errors.Join(s.end(true), transact(s.transactor, s.open-1), beginNumbered(s.transactor, s.open, fmt.Sprint(s.open)))
}

func TestTransactionsAreWholeWheneverTheyMoveOnDuringABackup(t *testing.T) {
	slow.Test(t)
	for name, steps := range map[string]struct{ before, during, after func(*stepper) error }{
		"two are committed":                         {(*stepper).rest, (*stepper).commitTwo, (*stepper).rest},
		"one is decided, and lacks a marker":        {(*stepper).rest, (*stepper).decide, (*stepper).beginNext},
		"one gets its marker, and the next is open": {(*stepper).decide, (*stepper).beginNext, (*stepper).rest},
	} {
		t.Run(name, func(t *testing.T) {
			eachKindOfProducer(t, func(t *testing.T, modern bool) {
				s, disk := inMemory(t)
				n := s.start("data")
				createLoadTopics(n)
				p := &stepper{transactor: n.transactor(producerName(0), modern), site: s, disk: disk, open: 2}
				must(t, errors.Join(transact(p.transactor, 1), beginNumbered(p.transactor, 2, "2")))
				for skipped, acted := 0, true; acted; skipped += max(1, 15 / *rounds) {
					left, acknowledged := skipped, p.open-1
					must(t, steps.before(p))
					_, acted = s.backUpWhile(func(path string) bool {
						if strings.HasPrefix(path, "/data/") && strings.HasSuffix(path, "kauri.mark") {
							left--
						}
						return left < 0
					}, func() error { return steps.during(p) })
					if acted {
						must(t, steps.after(p))
					}
					restored, _ := s.restore("backup")
					checkTransactions(restored, []int64{acknowledged})
					restored.stop()
				}
			})
		})
	}
}

func TestEachProducerGetsAMomentOfItsOwnIfNoneSuitsAll(t *testing.T) {
	slow.Test(t)
	s, _ := inMemory(t)
	n := s.start("data")
	createLoadTopics(n)
	n.alter("state", "min.compaction.lag.ms=3600000")
	var all []*stepper
	for i := range producers {
		p := &stepper{transactor: n.transactor(producerName(i), i%2 == 0), open: 2}
		must(t, errors.Join(transact(p.transactor, 1), beginNumbered(p.transactor, 2, "2")))
		all = append(all, p)
	}
	// Whenever the backup looks at the partition that they all write to, the next of them moves on.
	var turn sync.Mutex
	var moves int
	var moveErr error
	s.on(watchedFS{s.fs, func(path string) {
		if path == "/data/state-0/kauri.mark" {
			turn.Lock()
			defer turn.Unlock()
			moves, moveErr = moves+1, errors.Join(moveErr, all[moves%producers].commitTwo())
		}
	}}).backUp("data", "backup")
	must(t, moveErr)
	same(t, "whether the backup looked for one moment first", moves > 128, true)
	restored, _ := s.restore("backup")
	checkTransactions(restored, slices.Repeat([]int64{1}, producers))
}

func TestADecidedTransactionIsFinished(t *testing.T) {
	eachKindOfProducer(t, func(t *testing.T, modern bool) {
		s, disk := inMemory(t)
		n := s.start("data")
		n.create("marked", 1)
		n.create("unmarked", 1)
		p := n.transactor("p", modern)
		must(t, p.begin(keyed("marked", 0, "k", "decided"), keyed("unmarked", 0, "k", "decided")))
		holdMarkers(t, disk, p, "unmarked", records.OffsetsTopic)

		s.backUp("data", "backup")
		restored, report := s.restore("backup")
		same(t, "the values", []string{restored.values("marked"), restored.values("unmarked")}, []string{"decided", "decided"})
		same(t, "the transaction's commit", restored.committed("p", "marked").Metadata, "decided")
		same(t, "whether markers were written", report.Commits >= 2 && report.Aborts == 0, true)
	})
}

func TestCompactionInFavorOfALateTransactionLosesNoValue(t *testing.T) {
	s, _ := inMemory(t)
	n := s.start("data")
	n.create("state", 1, "cleanup.policy=compact", "segment.bytes=200", "min.cleanable.dirty.ratio=0.01")
	n.create("events", 1)
	p := n.transactor("p", false)
	write := func(value string) error {
		return errors.Join(p.begin(keyed("state", 0, "k", value), keyed("events", 0, "k", value)), p.end(true))
	}
	must(t, write("first"))
	s.backUp("data", "backup")
	checkWhileReplacing := func(value, by string) {
		s.backUpWhile(onceCopying, func() error {
			err := write(by)
			for err == nil && strings.Contains(fmt.Sprint(s.segmentsOf("data/state-0")), value) {
				err = n.client.ProduceSync(n.ctx, keyed("state", 0, "filler", "")).FirstErr()
			}
			return err
		})
		restored, _ := s.restore("backup")
		defer restored.stop()
		same(t, "the state", strings.TrimSpace(restored.values("state")), "second")
		same(t, "the events", restored.values("events"), "first second")
	}
	checkWhileReplacing("first", "second") // the log's first compaction makes the backup start over, so the transaction counts
	checkWhileReplacing("second", "third") // from then on the log is held in a snapshot, and the transaction is aborted
}

// segmentsOf returns the bytes of a log that a broker may be compacting. A file that goes meanwhile makes it start over.
func (s *site) segmentsOf(name string) (contents []string) {
	for _, file := range s.list(name) {
		if data, err := s.dir(name).Read(file, 1<<20); err != nil {
			return s.segmentsOf(name)
		} else if strings.HasSuffix(file, ".log") {
			contents = append(contents, string(data))
		}
	}
	return contents
}

func TestAProducerOfTheOldClusterCannotCommitWhatWasAborted(t *testing.T) {
	eachKindOfProducer(t, func(t *testing.T, modern bool) {
		s, _ := inMemory(t)
		n := s.start("data")
		n.create("t", 1)
		survivor := n.transactor("p", modern)
		must(t, errors.Join(survivor.begin(keyed("t", 0, "k", "kept")), survivor.end(true)))
		s.backUp("data", "backup")
		must(t, survivor.begin(keyed("t", 0, "k", "lost")))
		oldID, _, err := survivor.ProducerID(n.ctx)
		must(t, err)
		topics, err := n.ListTopics(n.ctx, "t")
		must(t, err)
		oldEpoch := topics["t"].Partitions[0].LeaderEpoch

		s.listen = n.address
		n.stop()
		restored, _ := s.restore("backup")
		if survivor.end(true) == nil {
			t.Fatal("the producer was told that its transaction is committed")
		}
		next := restored.transactor("p", modern)
		must(t, errors.Join(next.begin(keyed("t", 0, "k", "new")), next.end(true)))
		eventually(t, "the new transaction has its marker", func() bool { return restored.isStable("t") })
		same(t, "the values", restored.values("t"), "kept new")
		if last := restored.read("t")[0][1]; last.ProducerID <= oldID+1<<40 || last.LeaderEpoch < oldEpoch+1_000_000 {
			t.Errorf("the producer id went from %d to %d, and the leader epoch from %d to %d", oldID, last.ProducerID, oldEpoch, last.LeaderEpoch)
		}
	})
}

func TestAnOffsetBeyondItsLogIsLowered(t *testing.T) {
	s, _ := inMemory(t)
	n := s.start("data")
	n.create("t", 1)
	n.produce("t", "a", "b")
	n.commit("ahead", "t", 7)
	n.commit("back", "t", 7)
	n.commit("back", "t", 1)
	s.backUp("data", "backup")
	restored, report := s.restore("backup")
	same(t, "the offsets", []int64{restored.committed("ahead", "t").At, restored.committed("back", "t").At}, []int64{2, 1})
	same(t, "the groups that were rewound", report.Rewound, []string{"ahead"})
}
