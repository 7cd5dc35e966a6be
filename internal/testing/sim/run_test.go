package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/testing/history"
	"github.com/kauri/kauri/internal/testing/workload"
)

// A run is a series of episodes, each of which begins and ends with a whole cluster:
//
//  1. Mostly, a lasting fault begins. It leaves a majority, so writes must resume in spite of it.
//  2. Mostly, a storm follows: faults of any kind and length that overlap, on any nodes. It
//     may leave nothing standing, so only safety is asked for.
//  3. The storm ends. Writes must resume, although the lasting fault is still there.
//  4. That ends too, and the cluster must become whole by itself.
//
// The clients and the operator work throughout. At the end the history and the disks are checked.

const (
	slowdown        = 60
	produceInterval = slowdown * 4 * time.Millisecond
	// failoverTime is long enough for a node to find its disk hung, and for the cluster to act on that.
	failoverTime = 8 * time.Second
)

// A simulation is one seed's cluster, with all that works on it.
type simulation struct {
	story *story
	dice  dice
	kinds []*kind

	network         *network
	nodes           []*node
	processes       sync.WaitGroup
	maxLag          time.Duration // replica.lag.time.max.ms
	defaultTimeouts bool

	clients  *workload.Clients
	work     *workload.Workload
	progress *progress
	unhealed *flip

	faults map[string]int // how many of each kind have begun
}

func simulate(story *story, kinds []*kind, faults int) tally {
	story.began = time.Now()
	s := &simulation{story: story, kinds: kinds, dice: dice{rand.New(rand.NewPCG(story.seed, 0))}, progress: newProgress(story), faults: map[string]int{}}
	defer every(time.Second, func() {
		story.ticks.Add(1)
		s.progress.check()
	})()
	s.buildCluster(s.dice.split())
	for _, n := range s.nodes {
		n.release()
	}
	story.must(s.clients.AwaitWhole())
	story.must(s.clients.CreateTopics())
	if s.dice.oneIn(8) {
		s.lengthenMetadata()
	}
	stopObserver := s.startObserver()
	topics := s.startSideTopics(s.dice.split())
	patient := *s.clients
	patient.Patience = stepsTime
	s.work = workload.Start(workload.Config{
		Clients: &patient, Isolation: kgo.ReadCommitted(), Slowdown: slowdown,
		ProducerOptions: producerOptions, OnFailure: story.must, OnSend: s.progress.onSend,
	})
	s.settle()
	operator := s.startOperator(s.dice.split(), topics)
	for sum(s.faults) < faults {
		s.episode(s.dice.split())
	}
	steps := operator.finish()
	s.settle()
	s.checkSafety(topics)
	stopObserver()
	s.shutDown()

	t := tally{Runs: 1, Simulated: time.Since(story.began), Faults: s.faults, Steps: steps, Counts: s.work.Count()}
	t.Acknowledged += topics.acknowledged()
	if s.defaultTimeouts {
		t.Pauses = s.progress.longest
	}
	return t
}

// every calls work at intervals, until stop is called.
func every(interval time.Duration, work func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for retry.Sleep(ctx, interval) {
			work()
		}
	})
	return all(cancel, running.Wait)
}

func (s *simulation) episode(d dice) {
	controller := s.findController()
	victim := func() *node { return oneOf(d, oneOf(d, s.nodes...), oneOf(d, s.nodes...), controller) }
	lasting := s.chooseKind(d, func(k *kind) bool { return k.bound != nil })
	if lasting == nil || d.oneIn(5) {
		s.storm(d, victim, &kind{bound: within(0)})
		s.settle()
		return
	}

	n, during := victim(), lasting.name
	if n == controller {
		during += " at the controller"
	}
	s.progress.expect(promise{during: during, bound: lasting.bound(s), perLeader: lasting.splits, steady: lasting.slowsDisks})
	s.faults[lasting.name]++
	mend := s.begin(lasting, n, d.split())
	// A fault that destroys may also meet the storm at once, before the cluster has noticed it.
	if !lasting.destroys || d.oneIn(2) {
		time.Sleep(d.between(0, failoverTime))
		s.progress.awaitWrites()
		if !lasting.splits && d.oneIn(3) {
			s.story.must(s.work.AwaitProgress())
		}
	} else {
		mend()
		mend = func() {}
	}
	if !d.oneIn(5) {
		s.storm(d, victim, lasting)
	}
	mend()
	s.settle()
}

// chooseKind returns nil if no kind in use fits.
func (s *simulation) chooseKind(d dice, fits func(*kind) bool) *kind {
	fitting := slices.DeleteFunc(slices.Clone(s.kinds), func(k *kind) bool { return !fits(k) })
	if len(fitting) == 0 {
		return nil
	}
	return oneOf(d, fitting...)
}

func (s *simulation) begin(k *kind, n *node, d dice) (mend func()) {
	s.story.tell("fault: %s at node %d", k.name, n.id)
	undo := k.begin(n, d)
	return func() {
		undo()
		s.story.tell("mended: %s at node %d", k.name, n.id)
	}
}

// storm runs faults side by side, beside a lasting one. It returns once writes have resumed.
func (s *simulation) storm(d dice, victim func() *node, lasting *kind) {
	s.progress.expect(promise{})
	var blowing sync.WaitGroup
	// Partitions use the journal only under load. That is dear to simulate, so it comes in bursts.
	if d.oneIn(8) {
		s.story.tell("the producers hurry")
		s.work.Hurry.Store(true)
		time.Sleep(time.Second)
		s.work.Hurry.Store(false)
	}
	// Once a replica has failed, the only one that is trusted may be the one that is wiped or cut off.
	mayFailReplicas := !lasting.destroys && !lasting.splits
	sickens, start := lasting.sickens, time.Duration(0)
	for range 2 + d.IntN(9) {
		k := s.chooseKind(d, func(k *kind) bool { return !k.destroys && (mayFailReplicas || !k.failsReplicas) })
		if k == nil {
			break
		}
		n, own, wait := victim(), d.split(), start
		length := d.between(0, oneOf(d, 300*time.Millisecond, 3*time.Second, 3*time.Second, failoverTime))
		blowing.Go(func() {
			time.Sleep(wait)
			mend := s.begin(k, n, own)
			time.Sleep(length)
			mend()
		})
		s.faults[k.name]++
		sickens = sickens || k.sickens
		start += d.between(0, oneOf(d, 100*time.Millisecond, 2*time.Second, 4*time.Second))
	}
	blowing.Wait()

	after := promise{during: "after a storm", bound: recoveryBound + lasting.bound(s), perLeader: lasting.splits}
	if lasting.splits {
		after.during = "after a storm, beside a cut link"
	}
	if lasting.slowsDisks {
		after.during, after.bound = "after a storm, on slow disks", after.bound+slowStartTime
	}
	if sickens {
		after.during, after.bound = after.during+", with sick disks", after.bound+returnTime
	}
	s.progress.expect(after)
	s.progress.awaitWrites()
}

// settle waits until the cluster is whole and every client works.
func (s *simulation) settle() {
	s.awaitHealing()
	s.story.must(s.clients.AwaitWhole())
	s.story.must(s.work.AwaitProgress())
	s.story.must(s.work.SightCommits())
	s.story.must(s.clients.AwaitWhole()) // a node may act on a fault a moment after its end
	s.story.tell("the cluster is whole")
	s.progress.awaitWrites()
	s.progress.expect(promise{during: "no fault", bound: calmBound, steady: true})
}

func (s *simulation) findController() (controller *node) {
	client := s.clients.New()
	defer client.Close()
	s.story.must(s.clients.Retry("a controller", func(ctx context.Context) error {
		id, _, err := (&admin.Client{Kgo: client}).Quorum(ctx)
		if err != nil || id < 1 {
			return fmt.Errorf("the controller is %d: %w", id, err)
		}
		controller = s.nodes[id-1]
		return nil
	}))
	return controller
}

func (s *simulation) checkSafety(topics *sideTopics) {
	topics.finish()
	found, err := s.work.Finish()
	s.story.must(err)
	s.progress.expect(promise{})
	s.checkReplicas(found, topics)
	s.failIfAny(found)
}

func (s *simulation) failIfAny(found history.Findings) {
	if len(found) > 0 {
		s.story.fail("%v", found)
	}
}

// shutDown also waits for what is left of the processes that were killed.
func (s *simulation) shutDown() {
	defer time.AfterFunc(healingTime, func() { s.story.fail("a broker's Close does not return") }).Stop()
	for _, n := range s.nodes {
		n.terminate()
	}
	s.processes.Wait()
	time.Sleep(time.Minute) // for goroutines that only wait for a timeout; synctest reports any that are left
}
