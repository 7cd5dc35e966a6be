// Package diskgate bounds the threads that wait for a disk.
//
// A goroutine in a system call keeps its thread, and Go ends a process at 10,000 threads. One
// that waits at a [Gate] is parked, and keeps none.
//
// While the disk keeps up, few calls are in progress, and a call passes for the price of an atomic
// add. Beyond those few, a call needs a place among the calls of its directory, of its topic, and
// of the whole gate. So a directory or a topic that hangs fills only its own share.
package diskgate

import (
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	leastUnchecked = 8
	perDirectory   = 4
	// topicsAtOnce is how many topics can each have their full share.
	topicsAtOnce = 4
)

// A Gate admits a bounded number of calls at a time. A nil Gate admits all.
type Gate struct {
	unchecked    atomic.Int32 // calls in progress that took no places
	maxUnchecked int32
	widths       [levels]int

	mu    sync.Mutex
	lanes map[laneKey]*lane // those that are in use
}

// The levels are directory, topic and gate, and places are taken in that order.
const levels = 3

type laneKey struct {
	level int
	name  string
}

// A lane has the places of one directory, of one topic, or of the gate.
type lane struct {
	key    laneKey
	places chan struct{} // holds a token for each place that is taken
	users  int           // calls that have or await a place; guarded by the gate's mu
}

// New returns a gate that gives each topic so many places.
func New(perTopic int) *Gate {
	return &Gate{
		maxUnchecked: int32(max(runtime.GOMAXPROCS(0), leastUnchecked)),
		widths:       [levels]int{perDirectory, perTopic, topicsAtOnce * perTopic},
		lanes:        map[laneKey]*lane{},
	}
}

// A Pass is a call's admission.
type Pass struct {
	gate  *Gate
	lanes [levels]*lane // all nil for an unchecked call
}

// Enter waits until a call in dir may go ahead. Directories whose names differ only
// in a final number count as one topic.
func (g *Gate) Enter(dir string) Pass {
	pass, _ := g.EnterUnless(dir, nil)
	return pass
}

// EnterUnless is Enter, but gives up and reports false once needless is closed.
func (g *Gate) EnterUnless(dir string, needless <-chan struct{}) (Pass, bool) {
	pass := Pass{gate: g}
	if g == nil || g.unchecked.Add(1) <= g.maxUnchecked {
		return pass, true
	}
	g.unchecked.Add(-1)
	for level, name := range [levels]string{dir, strings.TrimRight(dir, "0123456789"), ""} {
		l := g.join(laneKey{level, name})
		select {
		case l.places <- struct{}{}:
			pass.lanes[level] = l
		case <-needless:
			g.quit(l)
			pass.vacate()
			return Pass{}, false
		}
	}
	return pass, true
}

// Leave ends the call.
func (p Pass) Leave() {
	if p.gate != nil && p.lanes[0] == nil {
		p.gate.unchecked.Add(-1)
	}
	p.vacate()
}

func (p Pass) vacate() {
	for _, l := range p.lanes {
		if l != nil {
			<-l.places
			p.gate.quit(l)
		}
	}
}

func (g *Gate) join(key laneKey) *lane {
	g.mu.Lock()
	defer g.mu.Unlock()
	l := g.lanes[key]
	if l == nil {
		l = &lane{key: key, places: make(chan struct{}, g.widths[key.level])}
		g.lanes[key] = l
	}
	l.users++
	return l
}

func (g *Gate) quit(l *lane) {
	g.mu.Lock()
	defer g.mu.Unlock()
	l.users--
	if l.users == 0 {
		delete(g.lanes, l.key)
	}
}
