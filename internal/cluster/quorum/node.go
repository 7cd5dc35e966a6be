package quorum

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/vfs"
)

const (
	retryPause = 100 * time.Millisecond
	// patience bounds one call, and is how long a node waits for others before it warns.
	patience = 5 * time.Second
)

// Config says who a node is, and how it finds its cluster.
type Config struct {
	DataDir string
	FS      vfs.FS
	Logger  *slog.Logger
	Disk    Disk

	NodeID      int32
	DirectoryID metadata.ID
	// Cluster is zero if the node has never registered.
	Cluster metadata.ID
	// Rejoins throws the stored metadata away, to copy it from the other nodes under a new DirectoryID.
	Rejoins bool
	// Start is given to whichever node raises the metadata's version. See [Node.Upgrade].
	Start metadata.Start

	Port *peer.Port
	// Address is where other nodes reach Port. A lone node needs none.
	Address string
	// Controllers is controller.quorum.voters: the addresses of a new cluster's voters, by node id.
	Controllers map[int32]string
	// Join is the address of any node of a cluster that exists.
	Join string
	// Session is broker.session.timeout.ms. Electing a controller takes about half of it.
	Session time.Duration
	// Roster is nil outside of tests.
	Roster *Roster
}

// A Node is one member of the quorum, with its copy of the metadata. It is safe for concurrent use.
type Node struct {
	*consensus
	client     *controlClient
	server     *controlServer
	withdrawal withdrawal
	confirmed  atomic.Pointer[confirmation] // the latest

	stop       context.CancelFunc // ends running
	background sync.WaitGroup
	halted     context.Context
	closed     atomic.Bool
}

// Open starts a node, and waits until it is part of a cluster that has a controller.
// Its image may be old until [Node.CatchUp] or [Node.Propose] has returned.
func Open(ctx context.Context, config Config) (*Node, error) {
	n := newNode(config)
	if err := n.open(ctx); err != nil {
		_ = n.Close() // err says more
		return nil, err
	}
	return n, nil
}

func newNode(config Config) *Node {
	n := &Node{consensus: newConsensus(config)}
	n.running, n.stop = context.WithCancel(context.Background())
	n.halted, n.machine.halt = context.WithCancelCause(context.Background())
	n.withdrawal = withdrawal{consensus: n.consensus, turnsAway: make(chan bool, 1)}
	n.server = &controlServer{consensus: n.consensus}
	n.client = newControlClient(config, n.server.answer)
	n.server.members = membership{n.consensus, n.client}
	return n
}

func (n *Node) open(ctx context.Context) error {
	empty, err := n.openStorage()
	if err != nil {
		return err
	}
	// Until raft runs, a node answers that it has no state, and the founders of a new
	// cluster wait for that answer. So only a node for which it is true may answer yet.
	if empty {
		n.background.Go(n.server.serve)
		if err := n.bootstrap(ctx); err != nil {
			return err
		}
	}
	if err := n.start(n.server.sessions.noteRefusal); err != nil {
		return err
	}
	if !empty {
		n.background.Go(n.server.serve)
	}
	if n.config.Roster != nil {
		n.followRoster()
	} else if empty {
		n.background.Go(n.hastenFirstElection)
	}
	if n.self.Address != "" {
		n.background.Go(func() { n.server.sessions.fenceExpired(n.consensus) })
		n.background.Go(n.server.members.keepAligned)
		n.background.Go(n.watchForRivals)
		n.background.Go(n.makeRounds)
	}
	if err := n.join(ctx); err != nil {
		return err
	}
	if n.self.Address != "" && n.config.Roster == nil {
		n.background.Go(n.stayMember)
	}
	return nil
}

// Halted ends, with the cause, once the node can no longer follow the metadata.
func (n *Node) Halted() context.Context { return n.halted }

// Halt ends [Node.Halted] with a cause that the caller has found.
func (n *Node) Halt(cause error) { n.machine.halt(cause) }

// Propose commits a command, and returns once this node has applied it. After
// REQUEST_TIMED_OUT or NOT_CONTROLLER the command may still take effect.
func (n *Node) Propose(ctx context.Context, c metadata.Command) (Result, error) {
	data, err := metadata.EncodeCommand(c)
	if err == nil {
		// The controller checks this too, unless it runs the first release.
		err = n.Image().Vet(data)
	}
	if err != nil {
		return Result{}, err
	}
	a, err := n.askLeader(ctx, Request{Command: data})
	return a.Result, cmp.Or(n.awaitIndex(ctx, a.Index), err)
}

// CatchUp returns once this node has all the metadata that the controller had at the call.
func (n *Node) CatchUp(ctx context.Context) error {
	a, err := n.askIndex(ctx, Request{Latest: true})
	return cmp.Or(err, n.awaitIndex(ctx, a.Index))
}

func (n *Node) timedOut() error {
	advice := "a majority of the voters must be up"
	if n.self.Address == "" {
		advice = "its disk may be slow or sick" // a lone node waits for no other
	}
	return kerrors.Refuse(kerr.RequestTimedOut, "the controller did not answer in time, and may still act; %s", advice)
}

func (n *Node) awaitIndex(ctx context.Context, index uint64) error {
	for image, changed := n.Watch(); image.Index < index; image, changed = n.Watch() {
		select {
		case <-changed:
		case <-n.halted.Done():
			return context.Cause(n.halted)
		case <-ctx.Done():
			return n.timedOut()
		}
	}
	return nil
}

// Heartbeat tells the controller that a broker is up. A node that raft does not reach
// sends none, and so is fenced: it would not learn which partitions it leads.
func (n *Node) Heartbeat(ctx context.Context, who metadata.Incarnation) {
	ctx, cancel := context.WithTimeout(ctx, n.config.Session/2)
	defer cancel()
	if n.Leads() || time.Since(n.raft.LastContact()) < n.config.Session && !n.Withdrawn() {
		_, _ = n.askIndex(ctx, Request{Heartbeat: &who}) // the next heartbeat may get through
	}
}

// Progress returns the last index in each member's raft log, by the id of its data
// directory. It returns nil if there is no controller.
func (n *Node) Progress(ctx context.Context) map[metadata.ID]uint64 {
	ctx, cancel := context.WithTimeout(ctx, n.config.Session/2)
	defer cancel()
	a, _ := n.askLeader(ctx, Request{Progress: true})
	return a.Progress
}

// A confirmation says that the controller's metadata ended at index, at some time after asked.
type confirmation struct {
	index uint64
	asked time.Time
}

// askIndex sends a request that the controller answers with the index of its metadata,
// and notes that index for [Node.Confirmed].
func (n *Node) askIndex(ctx context.Context, request Request) (Answer, error) {
	asked := time.Now()
	a, err := n.askLeader(ctx, request)
	if err == nil {
		n.confirmed.Store(&confirmation{a.Index, asked})
	}
	return a, err
}

// Confirmed returns where a controller last said that the metadata ends, and when it was asked.
// Each heartbeat renews that. It waits for nothing.
func (n *Node) Confirmed() (index uint64, asked time.Time) {
	if n.self.Address == "" {
		return 0, time.Now() // a lone node is its own controller
	}
	switch c := n.confirmed.Load(); {
	case c == nil:
		return 0, time.Time{}
	case n.config.Roster != nil: // under which a controller announces every change at once
		return c.index, n.config.Roster.lastMajority()
	default:
		return c.index, c.asked
	}
}

// IsCurrent reports whether an image has all that the controller had a session ago.
// A node that is cut off, or was paused, must not delete records by an older image,
// since a topic's retention may have been raised meanwhile.
func (n *Node) IsCurrent(image *metadata.Image) bool {
	index, asked := n.Confirmed()
	return time.Since(asked) < n.config.Session && image.Index >= index
}

// askLeader sends a request to raft's leader. It repeats the request only while it has
// surely had no effect: there was no leader, it was never sent, or the node asked does not lead.
func (n *Node) askLeader(ctx context.Context, request Request) (Answer, error) {
	pauses := retry.Doubling(time.Millisecond, 25*time.Millisecond)
	for {
		if leader, _ := n.raft.LeaderWithID(); leader != "" {
			a, err := n.askWhileLeading(ctx, leader, request)
			if err == nil && !a.NotLeader {
				return a, a.err()
			}
			if err != nil && !errors.Is(err, errUnreachable) && ctx.Err() == nil {
				return a, kerrors.Refuse(kerr.NotController, "the controller was lost, and may or may not have acted")
			}
		}
		n.hastenElection()
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-n.halted.Done():
			return Answer{}, context.Cause(n.halted)
		case <-ctx.Done():
			return Answer{}, n.timedOut()
		}
	}
}

// askWhileLeading stops waiting for the answer once raft has another leader, since a
// leader that is cut off would otherwise use up all of the caller's time.
func (n *Node) askWhileLeading(ctx context.Context, leader raft.ServerAddress, request Request) (Answer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if leader != n.self.raftAddress() {
		go func() {
			for retry.Sleep(ctx, 50*time.Millisecond) {
				if now, _ := n.raft.LeaderWithID(); now != leader && now != "" {
					cancel()
				}
			}
		}()
	}
	return n.client.ask(ctx, targetAt(leader), request)
}

// Close stops the node and releases its files. A second call does nothing.
func (n *Node) Close() error {
	if n.closed.Swap(true) {
		return nil
	}
	if n.config.Roster != nil {
		n.config.Roster.Remove(n)
	}
	n.stop()
	n.client.close()
	err := n.shutDown()
	n.background.Wait()
	if n.log != nil {
		err = errors.Join(err, n.log.Close())
	}
	return err
}
