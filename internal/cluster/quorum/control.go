package quorum

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"
	"net/rpc/jsonrpc"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// A Request is what one node asks of another. At most one field is set, besides
// Supports. With none, it asks only for what every [Answer] has.
type Request struct {
	// Supports is the sender's highest version of the metadata.
	Supports int `json:",omitempty"`

	Command   []byte                `json:",omitempty"`
	Heartbeat *metadata.Incarnation `json:",omitempty"`
	Join      *Application          `json:",omitempty"`
	// Latest asks the leader for its index, and Progress for every member's.
	Latest   bool `json:",omitempty"`
	Progress bool `json:",omitempty"`
}

// An Answer says how a request went, and who gave it.
type Answer struct {
	Result
	Code    int16  `json:",omitempty"`
	Message string `json:",omitempty"`
	// NotLeader says that nothing was done. Leader is then the best guess.
	NotLeader bool               `json:",omitempty"`
	Leader    raft.ServerAddress `json:",omitempty"`

	Progress map[metadata.ID]uint64 `json:",omitempty"` // by directory

	Self     Member
	Cluster  metadata.ID
	HasState bool
	Founders []int32        `json:",omitempty"` // the voters that it was told to start with
	Supports int            `json:",omitempty"`
	Start    metadata.Start `json:",omitzero"`
}

// A Result is the metadata right after a command.
type Result struct {
	Index          uint64
	NextProducerID int64
}

func (a *Answer) err() error {
	if a.Code == 0 {
		return nil
	}
	return kerrors.Refuse(kerr.TypedErrorForCode(a.Code), "%s", a.Message)
}

func (a *Answer) fail(err error) {
	if a.NotLeader = errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrLeadershipTransferInProgress); err != nil && !a.NotLeader {
		a.Code, a.Message = kerrors.Code(err), err.Error()
	}
}

// Control is the receiver for net/rpc.
type Control struct{ node *Node }

// Ask answers a request.
func (c Control) Ask(request *Request, answer *Answer) error {
	*answer = c.node.answer(request)
	return nil
}

func (n *Node) answer(request *Request) (a Answer) {
	a.Self, a.Founders = n.self, n.config.founders()
	a.Supports, a.Start = metadata.LatestVersion, n.config.Start
	a.Cluster, a.HasState = n.Image().ClusterID, n.config.Rejoins
	if !n.started.Load() {
		a.NotLeader = true
		return a
	}
	a.HasState = a.HasState || n.raft.LastIndex() > 0
	a.Leader, _ = n.raft.LeaderWithID()
	tooOld := n.Image().Admits(request.Supports)
	switch {
	case n.raft.State() != raft.Leader:
		a.NotLeader = true
	case tooOld != nil:
		a.fail(tooOld)
	case request.Command != nil:
		o := n.apply(request.Command)
		if a.fail(o.err); o.image != nil {
			a.Result = Result{o.image.Index, o.image.NextProducerID}
		}
	case request.Heartbeat != nil:
		n.sessions.renew(*request.Heartbeat, time.Now())
		a.Index = n.Image().Index
	case request.Join != nil:
		a.fail(n.admit(request.Join, request.Supports))
	case request.Latest:
		a.Index = n.Image().Index
	case request.Progress:
		a.Progress = map[metadata.ID]uint64{}
		for _, m := range n.Members() {
			last, _ := n.copied.Load(m.Directory)
			a.Progress[m.Directory], _ = last.(uint64)
		}
		a.Progress[n.self.Directory] = n.raft.LastIndex()
	}
	return a
}

func (n *Node) serveControl() error {
	server := rpc.NewServer()
	if err := server.Register(Control{n}); err != nil {
		return err
	}
	listener := n.config.Port.Listener(peer.Control, n.self.Address)
	context.AfterFunc(n.running, func() { _ = listener.Close() })
	n.background.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			n.background.Go(func() {
				defer context.AfterFunc(n.running, func() { _ = conn.Close() })()
				server.ServeCodec(jsonrpc.NewServerCodec(conn))
			})
		}
	})
	return nil
}

// errUnreachable marks a request that was never sent.
var errUnreachable = errors.New("unreachable")

// clients keeps one connection to each node that is asked.
type clients struct {
	mu   sync.Mutex
	open map[peer.Target]*rpc.Client
}

func (c *clients) get(ctx context.Context, port *peer.Port, to peer.Target) (*rpc.Client, error) {
	c.mu.Lock()
	client := c.open[to]
	c.mu.Unlock()
	if client != nil {
		return client, nil
	}
	conn, err := port.Dial(ctx, to, peer.Control)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil || c.open[to] != nil {
		_ = conn.Close() // it was never used
		return nil, errors.New("another call connected first, or the node has stopped")
	}
	c.open[to] = jsonrpc.NewClient(conn)
	return c.open[to], nil
}

func (c *clients) drop(to peer.Target, client *rpc.Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open[to] == client {
		delete(c.open, to)
	}
	_ = client.Close() // its calls fail, which is the point
}

func (c *clients) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, client := range c.open {
		_ = client.Close() // as above
	}
	c.open = nil
}

// ask sends a request to a node, which may be this one.
func (n *Node) ask(ctx context.Context, to peer.Target, request *Request) (Answer, error) {
	type ending struct {
		Answer
		err error
	}
	announced := *request
	announced.Supports = metadata.LatestVersion
	var client *rpc.Client
	if to.Directory != n.self.Directory {
		var err error
		if client, err = n.clients.get(ctx, n.config.Port, to); err != nil {
			return Answer{}, fmt.Errorf("%w: %w", errUnreachable, err)
		}
	}
	ended := make(chan ending, 1)
	go func() {
		var e ending
		if client == nil {
			e.Answer = n.answer(&announced)
		} else if e.err = client.Call("Control.Ask", &announced, &e.Answer); errors.Is(e.err, rpc.ErrShutdown) {
			e.err = fmt.Errorf("%w: %w", errUnreachable, e.err)
		}
		ended <- e
	}()
	var e ending
	select {
	case e = <-ended:
	case <-ctx.Done():
		e.err = ctx.Err()
	}
	if e.err != nil && client != nil {
		n.clients.drop(to, client)
	}
	return e.Answer, e.err
}

// askLeader sends a request to whoever leads, again for as long as it has surely
// had no effect. It gives a leader up once raft has.
func (n *Node) askLeader(ctx context.Context, request *Request) (Answer, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, 25*time.Millisecond) {
		if leader, _ := n.raft.LeaderWithID(); leader == "" {
			n.hurryIfAlone()
		} else if a, err := n.askWhileLeading(ctx, leader, request); err == nil && !a.NotLeader {
			return a, a.err()
		} else if err != nil && !errors.Is(err, errUnreachable) && ctx.Err() == nil {
			return a, kerrors.Refuse(kerr.NotController, "the controller was lost, and may or may not have acted")
		}
		select {
		case <-time.After(pause):
		case <-n.halted.Done():
			return Answer{}, context.Cause(n.halted)
		case <-ctx.Done():
			return Answer{}, errTimedOut
		}
	}
}

var errTimedOut = kerrors.Refuse(kerr.RequestTimedOut, "the controller did not answer in time, and may still act; a majority of the voters must be up")

func (n *Node) askWhileLeading(ctx context.Context, leader raft.ServerAddress, request *Request) (Answer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if leader != n.self.raftAddress() {
		go func() {
			defer cancel()
			for now := leader; now == leader || now == ""; now, _ = n.raft.LeaderWithID() {
				if !sleep(ctx, 50*time.Millisecond) {
					return
				}
			}
		}()
	}
	return n.ask(ctx, targetAt(leader), request)
}

// sleep reports whether ctx has lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
