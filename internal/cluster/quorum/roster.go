package quorum

// Nodes learn of each other's failures from silence, so an idle cluster is never quiet: it sends about a
// hundred messages a second, and a simulated week of that takes many minutes. Nodes in one process, on a
// network and disks in memory, need none of it. Nothing there fails unless a test says so, and a
// [Roster] then tells them what the silence would have:
//
//	without a roster                              with one
//	a follower that hears no leader stands        the roster has a node stand if none leads
//	a leader that hears no majority steps down    the roster deposes it
//	the controller fences a silent broker         it fences one that has left the roster, as if its port were closed
//	a timer has the leader announce its commits   it announces each at once
//
// Raft still elects and commits by its own rules, so a roster decides only when things happen.

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/retry"
)

const (
	// rosterTimeout is raft's for a silent leader under a roster. Its other timers are fractions of that.
	rosterTimeout = 100 * 24 * time.Hour
	// sessionsUntilRest outlasts an election, a fence and the log's lines about both.
	sessionsUntilRest = 5
)

// A Roster lists the running nodes of a cluster that lives in one process. A nil one is for all other
// clusters, and is never at rest. It is safe for concurrent use.
type Roster struct {
	voters int

	mu           sync.Mutex
	running      []*consensus
	lostMajority time.Time // when there last was one
	restsFrom    time.Time
	stirred      chan struct{} // closed and replaced at each change of the nodes or their metadata

	elections    int // the candidates take turns, since one whose log is behind cannot win
	nextElection time.Time
	pauses       *retry.Backoff
}

// NewRoster returns the roster of a cluster in which every node votes.
func NewRoster(voters int) *Roster {
	return &Roster{voters: voters, stirred: make(chan struct{}), pauses: retry.Doubling(20*time.Millisecond, time.Second)}
}

// Sleep is [retry.Sleep] for a loop that watches over a node or its cluster. It lasts
// for as long as the cluster is at rest, since the loop would find nothing new.
func (r *Roster) Sleep(ctx context.Context, pause time.Duration) bool {
	r.outlastRest(ctx)
	return retry.Sleep(ctx, pause)
}

func (r *Roster) outlastRest(ctx context.Context) {
	if stirred, atRest := r.rest(); atRest {
		select {
		case <-stirred:
		case <-ctx.Done():
		}
	}
}

// AtRest reports whether it is long since a node came or went, or the metadata changed.
func (r *Roster) AtRest() bool {
	_, atRest := r.rest()
	return atRest
}

func (r *Roster) rest() (stirred <-chan struct{}, atRest bool) {
	if r == nil {
		return nil, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stirred, time.Now().After(r.restsFrom)
}

// stir ends the rest. It needs mu.
func (r *Roster) stir(by *consensus) {
	r.restsFrom = time.Now().Add(sessionsUntilRest * by.config.Session)
	close(r.stirred)
	r.stirred = make(chan struct{})
}

// hasMajority needs mu.
func (r *Roster) hasMajority() bool { return 2*len(r.running) > r.voters }

// lastMajority returns when a majority of the voters last ran, which may be now.
func (r *Roster) lastMajority() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.hasMajority() {
		return time.Now()
	}
	return r.lostMajority
}

func (r *Roster) has(directory metadata.ID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.running, func(c *consensus) bool { return c.self.Directory == directory })
}

func (r *Roster) enter(c *consensus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running = append(r.running, c)
	r.stir(c)
}

// Remove takes a node for dead, as one that has been cut off for good. A node that closes removes itself.
func (r *Roster) Remove(node *Node) {
	r.mu.Lock()
	i := slices.Index(r.running, node.consensus)
	if i < 0 {
		r.mu.Unlock()
		return
	}
	if r.hasMajority() {
		r.lostMajority = time.Now()
	}
	r.running = slices.Delete(r.running, i, i+1)
	r.stir(node.consensus)
	deposed := []*consensus{node.consensus}
	if !r.hasMajority() {
		deposed = append(deposed, r.running...)
	}
	r.mu.Unlock()
	for _, c := range deposed {
		c.standDown()
	}
}

// findController has a node stand for election, unless one leads or the last has not had its time.
func (r *Roster) findController() {
	if candidate := r.nextCandidate(); candidate != nil {
		candidate.stand()
	}
}

func (r *Roster) nextCandidate() *consensus {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.running, (*consensus).Leads) {
		r.pauses.Reset()
		return nil
	}
	// Of a new cluster's nodes, only those that have written its first entry know the voters.
	able := slices.DeleteFunc(slices.Clone(r.running), func(c *consensus) bool { return c.raft.LastIndex() == 0 })
	if !r.hasMajority() || len(able) == 0 || time.Now().Before(r.nextElection) {
		return nil
	}
	r.elections++
	r.nextElection = time.Now().Add(r.pauses.NextBackOff())
	candidate := able[r.elections%len(able)]
	r.stir(candidate)
	return candidate
}

// followRoster enters a node whose raft runs, and does its part until it closes.
func (n *Node) followRoster() {
	n.background.Go(n.forwardCalls)
	n.background.Go(n.stirAtEachImage)
	if n.self.Address != "" {
		n.background.Go(n.announceCommits)
	}
	n.config.Roster.enter(n.consensus)
}

func (c *consensus) stirAtEachImage() {
	r := c.config.Roster
	for {
		_, changed := c.Watch()
		r.mu.Lock()
		r.stir(c)
		r.mu.Unlock()
		select {
		case <-changed:
		case <-c.running.Done():
			return
		}
	}
}

// announceCommits has the leader append an entry that is no command, since followers learn of a
// commit only from the next entry. That is also how a node which has just come hears of the leader.
func (c *consensus) announceCommits() {
	for {
		stirred, _ := c.config.Roster.rest()
		if c.Leads() {
			_ = c.barrier() // the next leader does the same
		}
		select {
		case <-stirred:
		case <-c.raft.LeaderCh():
		case <-c.running.Done():
			return
		}
	}
}

// A restingLog holds up the one timer that raft has no setting for. Every ten seconds a leader reads
// its first entry, for a metric. Raft's only other use of FirstIndex is to trim the log, which can wait too.
type restingLog struct {
	*failStopLog
	roster *Roster
}

func (l restingLog) FirstIndex() (uint64, error) {
	l.roster.outlastRest(l.running)
	return l.failStopLog.FirstIndex()
}

// forwardCalls puts the calls of other nodes among this one's prompts.
func (c *consensus) forwardCalls() {
	for {
		select {
		case call := <-c.fromOthers:
			c.deliver(call)
		case <-c.running.Done():
			return
		}
	}
}

func (c *consensus) deliver(call raft.RPC) (delivered bool) {
	select {
	case c.incoming <- call:
		return true
	case <-c.running.Done():
		return false
	}
}

// prompt returns once raft has acted on a call that seems to come from another node.
func (c *consensus) prompt(request raft.WithRPCHeader) {
	answered := make(chan raft.RPCResponse, 1)
	if c.deliver(raft.RPC{Command: request, RespChan: answered}) {
		<-answered
	}
}

var promptHeader = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}

// standDown makes a leader or a candidate a follower, which raft has no call for. It shows the
// node a later term, in the request of a candidate whose log is empty.
func (c *consensus) standDown() {
	if c.raft.State() != raft.Follower {
		c.prompt(&raft.RequestVoteRequest{RPCHeader: promptHeader, Term: c.raft.CurrentTerm() + 1, LeadershipTransfer: true})
	}
}

// stand starts an election. Raft would not start another for a node that still is a candidate.
func (c *consensus) stand() {
	c.standDown()
	c.prompt(&raft.TimeoutNowRequest{RPCHeader: promptHeader})
}
