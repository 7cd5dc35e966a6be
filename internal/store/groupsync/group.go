// Package groupsync lets a crowd of syncs share one sync of their whole volume.
//
// A caller that the gate admits syncs its own file, and waits for nothing else. The others gather
// for the next round. Once they are a crowd, the round syncs the volume, and that serves all who
// came before it began. While it runs, newcomers gather for the round after it. A crowd that has
// just been served is likely to come back, so for a moment a round begins for the first of them.
//
// A round writes other programs' data too, and may take long. So it holds callers back only for
// about the time that their own syncs would take. After that they queue at the gate, and are served
// by their own sync or by the round, whichever comes first.
//
// A round cannot say whose write failed, and the kernel reports each failure to one round only.
// So the first failed round ends the sharing, and from then on each file's own sync tells its fate.
package groupsync

import (
	"runtime"
	"sync"
	"time"

	"github.com/kauri/kauri/internal/store/diskgate"
)

const (
	// crowd is how many callers must be waiting for a round to be worth its cost.
	crowd = 32
	// crowdReturnsWithin is how long after a crowd's round its next syncs are expected.
	crowdReturnsWithin = 20 * time.Millisecond
	// ownSyncsAtOnce is about how many syncs the gate and a disk let overlap.
	ownSyncsAtOnce = 16

	// A round holds callers back for at least and at most this long.
	leastPatience, mostPatience = 20 * time.Millisecond, time.Second
)

// A Group is the syncs of one volume.
type Group struct {
	gate       *diskgate.Gate
	syncVolume func() error
	rounds     sync.WaitGroup

	mu         sync.Mutex
	next       *round
	lastDir    string // of the latest caller
	running    bool
	holding    chan struct{} // non-nil while the running round holds callers back, and closed after that
	ended      bool
	eagerUntil time.Time     // before this, one caller is enough for a round
	restUntil  time.Time     // no round begins before this
	ownTakes   time.Duration // a moving average of the callers' own syncs
}

type round struct {
	waiting int
	served  chan struct{} // closed if the round succeeds
}

func newRound() *round { return &round{served: make(chan struct{})} }

// New returns a group whose callers pass gate for their own syncs. syncVolume must make every
// earlier change on the volume durable, or fail. It must fail too if any write has failed since New.
func New(gate *diskgate.Gate, syncVolume func() error) *Group {
	return &Group{gate: gate, syncVolume: syncVolume, next: newRound()}
}

// Sync makes a file in dir durable, by calling own or else through a round.
func (g *Group) Sync(dir string, own func() error) error {
	r, alone := g.join(dir)
	if !alone {
		// Go lets a short system call keep its processor. So on a quick disk a crowd would wait
		// unseen among the runnable goroutines, and sync one after the other.
		runtime.Gosched()
	}
	if g.holdBack(r) {
		return nil
	}
	pass, admitted := g.gate.EnterUnless(dir, r.served)
	if !admitted {
		return nil
	}
	defer pass.Leave()
	g.mu.Lock()
	r.waiting--
	g.mu.Unlock()
	defer g.noteOwnSync(time.Now())
	return own()
}

// join enters a caller for the next round. It reports whether the caller before was from the same directory.
func (g *Group) join(dir string) (r *round, alone bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r, alone = g.next, dir == g.lastDir
	g.lastDir = dir
	r.waiting++
	g.beginIfDue()
	return r, alone
}

// holdBack waits while rounds are running on time, and reports whether r has served the caller.
func (g *Group) holdBack(r *round) (served bool) {
	for {
		g.mu.Lock()
		holding := g.holding
		g.mu.Unlock()
		select {
		case <-r.served:
			return true
		default:
		}
		if holding == nil {
			return false
		}
		<-holding
	}
}

func (g *Group) noteOwnSync(began time.Time) {
	const weight = 8
	g.mu.Lock()
	defer g.mu.Unlock()
	g.ownTakes += (time.Since(began) - g.ownTakes) / weight
}

// beginIfDue begins the next round if a crowd waits for it, or is on its way. It needs mu.
func (g *Group) beginIfDue() {
	r := g.next
	due := r.waiting >= crowd || r.waiting > 0 && time.Now().Before(g.eagerUntil)
	if !due || g.running || g.ended || time.Now().Before(g.restUntil) {
		return
	}
	holding := make(chan struct{})
	g.next, g.running, g.holding = newRound(), true, holding
	g.rounds.Go(func() { g.run(r, holding) })
}

func (g *Group) run(r *round, holding chan struct{}) {
	began := time.Now()
	g.mu.Lock()
	var overdue *time.Timer
	overdue = time.AfterFunc(leastPatience, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		ownWouldTake := g.ownTakes * time.Duration(r.waiting+g.next.waiting) / ownSyncsAtOnce
		if left := min(ownWouldTake, mostPatience) - time.Since(began); left > 0 && g.holding == holding {
			overdue.Reset(left)
		} else {
			g.stopHolding(holding)
		}
	})
	g.mu.Unlock()
	err := g.syncVolume()
	took := time.Since(began)
	overdue.Stop()

	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil {
		close(r.served)
	} else {
		g.ended = true
	}
	if r.waiting >= crowd {
		g.eagerUntil = time.Now().Add(crowdReturnsWithin)
	}
	if took > mostPatience {
		g.restUntil = time.Now().Add(took) // rounds without a break would slow the callers' own syncs
	}
	g.running = false
	g.stopHolding(holding)
	g.beginIfDue()
}

// stopHolding needs mu.
func (g *Group) stopHolding(holding chan struct{}) {
	if g.holding == holding {
		close(holding)
		g.holding = nil
	}
}

// Close returns once no round runs. Later callers make their own syncs.
func (g *Group) Close() {
	g.mu.Lock()
	g.ended = true
	g.mu.Unlock()
	g.rounds.Wait()
}
