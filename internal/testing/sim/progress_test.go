package sim

import (
	"sync"
	"time"

	"github.com/kauri/kauri/internal/testing/history"
)

// These bound the wait of a record for its acknowledgement, in simulated time. They hold for every
// partition, and include the producer's own timeouts and retries.
const (
	// calmBound holds while the cluster is whole, whatever the operator does.
	calmBound = 5 * time.Second
	// failoverBound holds for as long as one node is dead, paused or cut off, or its disk hung, failing or full.
	failoverBound = 10 * time.Second
	// slowLinksBound holds while the packets between one node and the others take up to 400 ms.
	slowLinksBound = 20 * time.Second
	// slowDisksBound holds while syncs take up to a second, on one disk or on all. A new leader epoch and a roll take
	// ten syncs in turn, on the leader and then on a follower. A record may wait for that twice, if the leader changes.
	slowDisksBound = time.Minute
	// recoveryBound holds from the end of faults that overlapped, and may have left no majority.
	recoveryBound = 20 * time.Second
	// returnTime is added to that if disks were sick, since a node that has withdrawn waits up to this long.
	returnTime = time.Minute
	// slowStartTime is added if disks are still slow. A start after a crash takes some forty syncs in turn.
	slowStartTime = 40 * time.Second

	// healingTime bounds the wait for a whole cluster once no fault is left.
	healingTime = 2 * time.Minute
	// stepsTime bounds the wait for three more steps of every client. One transaction is
	// five writes in turn, each of which may meet a roll on slow disks.
	stepsTime = 5 * time.Minute
)

// cutLinkBound holds while two nodes cannot reach each other, but both reach the controller. A leader
// looks for lagging followers four times in each replica.lag.time.max.ms.
func (s *simulation) cutLinkBound() time.Duration { return s.maxLag + s.maxLag/4 + failoverBound }

// A promise is how long a record may wait under some circumstances. Without a bound, it may wait for ever.
type promise struct {
	during string
	bound  time.Duration
	// perLeader starts the wait anew when a partition gets another leader, as by the operator's doing, since that
	// leader gives its followers the whole of replica.lag.time.max.ms again. It does so only mostLeaders times.
	perLeader bool
	// steady says that no node may be fenced meanwhile.
	steady bool
}

const mostLeaders = 3

// progress holds the idempotent producers' waits against the promise that is in force.
// A wait counts from the record's sending or from the promise's beginning, whichever is later.
type progress struct {
	story *story

	mu      sync.Mutex
	promise promise
	since   time.Time
	elected map[history.Place]time.Time // when each partition last got another leader
	waiting map[*sending]struct{}
	longest map[string]time.Duration // by the promises' circumstances
}

type sending struct {
	to history.Place
	at time.Time
}

func newProgress(s *story) *progress {
	return &progress{story: s, elected: map[history.Place]time.Time{}, waiting: map[*sending]struct{}{}, longest: map[string]time.Duration{}}
}

func (p *progress) expect(next promise) {
	p.check()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.promise, p.since = next, time.Now()
}

func (p *progress) noteNewLeader(of history.Place) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.elected[of] = time.Now()
}

func (p *progress) noteFencedNode() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.promise.steady {
		p.story.fail("a node has been fenced needlessly (%s)", p.promise.during)
	}
}

func (p *progress) onSend(to history.Place) (done func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &sending{to, time.Now()}
	p.waiting[s] = struct{}{}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.judge(s)
		delete(p.waiting, s)
	}
}

func (p *progress) check() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := range p.waiting {
		p.judge(s)
	}
}

// judge needs mu.
func (p *progress) judge(s *sending) {
	if p.promise.bound == 0 {
		return
	}
	waited := min(time.Since(s.at), time.Since(p.since))
	p.longest[p.promise.during] = max(p.longest[p.promise.during], waited)
	bound := p.promise.bound
	if p.promise.perLeader && time.Since(p.elected[s.to]) <= bound {
		bound *= mostLeaders
	}
	if waited > bound {
		p.story.fail("no progress: %v has acknowledged nothing for %v (%s)", s.to, bound, p.promise.during)
	}
}

// awaitWrites returns once every partition has been sent a record, and has acknowledged that and all before it.
func (p *progress) awaitWrites() {
	time.Sleep(history.Partitions * produceInterval)
	for sent := time.Now(); p.waitsSince(sent); {
		time.Sleep(produceInterval)
	}
}

func (p *progress) waitsSince(t time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := range p.waiting {
		if !s.at.After(t) {
			return true
		}
	}
	return false
}
