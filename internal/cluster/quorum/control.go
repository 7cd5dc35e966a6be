package quorum

// This file is the control channel: what nodes ask of each other beside raft's own
// traffic. The protocol is JSON-RPC 1.0 with one method, which takes a Request and
// gives an Answer. A node keeps one connection to each node that it asks, and calls
// share it, so answers come in any order. Both releases of a rolling upgrade read
// these types, so fields may be added and never renamed.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/store/iolock"
)

const controlMethod = "Control.Ask"

// A Request is what one node asks of another. At most one field is set, besides
// Supports, and only the controller acts on it. Any node answers a request with none, or with a Bulletin or an Asker.
type Request struct {
	// Supports is the sender's highest version of the metadata.
	Supports int `json:",omitempty"`

	Command   []byte                `json:",omitempty"`
	Heartbeat *metadata.Incarnation `json:",omitempty"`
	Join      *Application          `json:",omitempty"`
	Bulletin  *SignedBulletin       `json:",omitempty"`
	// Asker is a node that looks for rivals, and may be one.
	Asker *Identity `json:",omitempty"`
	// Latest asks for the index of the controller's image, and Progress for the end of every member's log.
	Latest   bool `json:",omitempty"`
	Progress bool `json:",omitempty"`
}

// An Answer says how a request went, and describes the node that answers.
type Answer struct {
	Result
	Code    int16  `json:",omitempty"` // Kafka's error code
	Message string `json:",omitempty"`
	// NotLeader says that nothing was done. Leader is then the best guess at whom to ask.
	NotLeader bool               `json:",omitempty"`
	Leader    raft.ServerAddress `json:",omitempty"`

	Progress map[metadata.ID]uint64 `json:",omitempty"` // by directory id
	// Bulletin and Fenced answer a bulletin. Fenced says that its sender is fenced in this node's image.
	Bulletin Bulletin `json:",omitzero"`
	Fenced   bool     `json:",omitempty"`

	Self     Member
	Cluster  metadata.ID
	HasState bool           // the node is, or has been, part of a cluster
	Founders []int32        `json:",omitempty"` // the voters with which it would start a new cluster
	Supports int            `json:",omitempty"`
	Start    metadata.Start `json:",omitzero"`
	Former   []metadata.ID  `json:",omitempty"` // the clusters that its own was recovered from
}

// A Result has fields of the image right after a command.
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

func (a *Answer) setErr(err error) {
	a.NotLeader = isNotLeader(err)
	if err != nil && !a.NotLeader {
		a.Code, a.Message = kerrors.Code(err), err.Error()
	}
}

// controlServer answers the requests of every node, this one included.
type controlServer struct {
	*consensus
	sessions sessions
	members  membership
	rivals   rivals
}

func (s *controlServer) answer(request Request) (a Answer) {
	a.Self, a.Founders = s.self, s.config.founders()
	a.Supports, a.Start = metadata.LatestVersion, s.config.Start
	a.Cluster, a.HasState = s.Image().ClusterID, s.config.Rejoins
	a.Former = s.Image().FormerClusters
	if request.Asker != nil {
		s.rivals.note(s.identity(), *request.Asker)
	}
	if told := request.Bulletin; told != nil {
		s.bulletins.note(told.From.Directory, told.Bulletin)
		a.Bulletin, a.Fenced = s.bulletin(), s.started.Load() && !s.Image().Serves(told.From.ID)
	}
	if !s.started.Load() {
		a.NotLeader = true
		return a
	}
	a.HasState = a.HasState || s.raft.LastIndex() > 0
	a.Leader, _ = s.raft.LeaderWithID()
	tooOld := s.Image().Admits(request.Supports)
	switch {
	case request.Join != nil && a.succeeds(request.Join.Cluster):
		a.setErr(a.superseded())
	case !s.Leads():
		a.NotLeader = true
	case tooOld != nil:
		a.setErr(tooOld)
	case request.Command != nil:
		o := s.commit(request.Command)
		a.setErr(o.err)
		if o.image != nil {
			a.Result = Result{o.image.Index, o.image.NextProducerID}
		}
	case request.Heartbeat != nil:
		s.sessions.renew(*request.Heartbeat, time.Now())
		s.tellIndex(&a)
	case request.Join != nil:
		a.setErr(s.members.admit(request.Join, request.Supports))
	case request.Latest:
		s.tellIndex(&a)
	case request.Progress:
		a.Progress = map[metadata.ID]uint64{}
		for _, m := range s.Members() {
			last, _ := s.lastIndexes.Load(m.Directory)
			a.Progress[m.Directory], _ = last.(uint64)
		}
		a.Progress[s.self.Directory] = s.raft.LastIndex()
	}
	return a
}

// tellIndex says where the metadata ends, or has the asker try again.
func (s *controlServer) tellIndex(a *Answer) {
	if image, err := s.ControllersImage(); err == nil {
		a.Index = image.Index
	} else {
		a.NotLeader = true
	}
}

// serve returns once the node closes and every request has been answered.
func (s *controlServer) serve() {
	listener := s.config.Port.Listener(peer.Control, s.self.Address)
	context.AfterFunc(s.running, func() { _ = listener.Close() })
	var serving sync.WaitGroup
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		serving.Go(func() { s.serveConn(conn, &serving) })
	}
	serving.Wait()
}

// serveConn answers requests side by side, so that no heartbeat waits for a command's
// commit. It stands in for [rpc.Server], which holds a mutex while it writes.
func (s *controlServer) serveConn(conn net.Conn, serving *sync.WaitGroup) {
	defer conn.Close()
	defer context.AfterFunc(s.running, func() { _ = conn.Close() })()
	codec := jsonrpc.NewServerCodec(conn)
	var sending iolock.Mutex
	for {
		var header rpc.Request
		var request Request
		if codec.ReadRequestHeader(&header) != nil || header.ServiceMethod != controlMethod || codec.ReadRequestBody(&request) != nil {
			return
		}
		serving.Go(func() {
			a := s.answer(request)
			sending.Lock()
			defer sending.Unlock()
			_ = codec.WriteResponse(&rpc.Response{Seq: header.Seq}, a) // the next read fails too
		})
	}
}

// errUnreachable marks a request that was never sent, and so can safely be sent again.
var errUnreachable = errors.New("unreachable")

// controlClient sends requests to any node, this one included.
type controlClient struct {
	port      *peer.Port
	directory metadata.ID          // this node's
	local     func(Request) Answer // answers the requests for that directory

	mu    sync.Mutex
	conns map[peer.Target]*controlConn // nil once closed
}

// A controlConn is a connection to one node. [rpc.Client] holds a mutex while it writes,
// so it writes only to unsent, and the caller then sends those bytes.
type controlConn struct {
	*rpc.Client
	conn    net.Conn
	sending iolock.Mutex // guards unsent
	unsent  bytes.Buffer
}

func (c *controlConn) call(request Request) (Answer, error) {
	var a Answer
	c.sending.Lock()
	pending := c.Go(controlMethod, request, &a, make(chan *rpc.Call, 1))
	_, err := c.unsent.WriteTo(c.conn)
	c.sending.Unlock()
	if err != nil {
		return Answer{}, err
	}
	if err = (<-pending.Done).Error; errors.Is(err, rpc.ErrShutdown) {
		err = fmt.Errorf("%w: %w", errUnreachable, err)
	}
	return a, err
}

func newControlClient(config Config, local func(Request) Answer) *controlClient {
	return &controlClient{port: config.Port, directory: config.DirectoryID, local: local, conns: map[peer.Target]*controlConn{}}
}

// ask waits for an answer until ctx ends. A request that is given up may still take effect.
func (c *controlClient) ask(ctx context.Context, to peer.Target, request Request) (Answer, error) {
	request.Supports = metadata.LatestVersion
	if to.Directory == c.directory {
		return untilDone(ctx, func() (Answer, error) { return c.local(request), nil })
	}
	conn, err := c.connect(ctx, to)
	if err != nil {
		return Answer{}, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	a, err := untilDone(ctx, func() (Answer, error) { return conn.call(request) })
	if err != nil {
		c.drop(to, conn)
	}
	return a, err
}

func (c *controlClient) askWithin(ctx context.Context, limit time.Duration, to peer.Target, request Request) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return c.ask(ctx, to, request)
}

// untilDone runs call on a goroutine of its own, and stops waiting for it when ctx ends.
func untilDone(ctx context.Context, call func() (Answer, error)) (Answer, error) {
	var a Answer
	ended := make(chan error, 1)
	go func() {
		var err error
		a, err = call()
		ended <- err
	}()
	select {
	case err := <-ended:
		return a, err
	case <-ctx.Done():
		return Answer{}, ctx.Err()
	}
}

func (c *controlClient) connect(ctx context.Context, to peer.Target) (*controlConn, error) {
	c.mu.Lock()
	open := c.conns[to]
	c.mu.Unlock()
	if open != nil {
		return open, nil
	}
	conn, err := c.port.Dial(ctx, to, peer.Control)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.conns == nil:
		return nil, errors.Join(errors.New("the node has stopped"), conn.Close())
	case c.conns[to] != nil:
		_ = conn.Close() // another call connected first
	default:
		open = &controlConn{conn: conn}
		open.Client = jsonrpc.NewClient(struct {
			io.ReadCloser
			io.Writer
		}{conn, &open.unsent})
		c.conns[to] = open
	}
	return c.conns[to], nil
}

// drop closes a connection that may be dead, which fails the other calls that wait on it.
func (c *controlClient) drop(to peer.Target, conn *controlConn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conns[to] == conn {
		delete(c.conns, to)
	}
	_ = conn.Close()
}

func (c *controlClient) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		_ = conn.Close() // its calls fail, as they should
	}
	c.conns = nil
}
