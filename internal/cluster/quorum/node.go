package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/rpc"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/raftlog"
	"github.com/kauri/kauri/vfs"
)

// DirName is the directory of the raft log, within a data directory. It is named
// like a partition, so that logdump checks it with the others.
const DirName = metadata.MetadataTopic + "-0"

const segmentBytes = 8 << 20

// Config places a node.
type Config struct {
	DataDir string
	FS      vfs.FS
	Logger  *slog.Logger

	NodeID      int32
	DirectoryID metadata.ID
	// Cluster is zero if the node has never registered.
	Cluster metadata.ID
	// Rejoins throws the stored metadata away, to copy it under a new DirectoryID.
	Rejoins bool
	// Start is told to the node that raises the metadata's version.
	Start metadata.Start

	Port *peer.Port
	// Address is where other nodes reach the port. A lone node needs none.
	Address string
	// Controllers has the voters of a new cluster, and Join any node of an old one.
	Controllers map[int32]string
	Join        string
	// Session is how long a broker may be silent. Elections take about half of it.
	Session time.Duration
}

// A Node is one member of the raft cluster, with its copy of the metadata.
type Node struct {
	config  Config
	self    Member
	log     *failStopLog
	machine machine

	started atomic.Bool // and then the next two are set
	raft    *raft.Raft
	stream  *stream
	busy    sync.RWMutex // shared by calls that raft's shutdown must not overtake

	clients  clients
	sessions sessions
	// confirmed is the controller's latest word on how far the metadata goes.
	confirmed atomic.Pointer[confirmation]
	copied    sync.Map // the last index of each directory, as it last told this node

	running    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
	halted     context.Context
	halt       context.CancelCauseFunc
	closed     sync.Once
}

// Open starts a node, and waits until it is part of a cluster that has a leader.
// It has applied the log once a [Node.Propose] has returned.
func Open(ctx context.Context, config Config) (*Node, error) {
	n := newNode(config)
	if err := n.open(ctx); err != nil {
		_ = n.Close() // err says more
		return nil, err
	}
	return n, nil
}

func newNode(config Config) *Node {
	n := &Node{config: config, self: Member{ID: config.NodeID, Directory: config.DirectoryID, Address: config.Address}}
	n.running, n.stop = context.WithCancel(context.Background())
	n.halted, n.halt = context.WithCancelCause(context.Background())
	n.machine.halt, n.clients.open = n.halt, map[peer.Target]*rpc.Client{}
	n.machine.image.Store(metadata.NewImage())
	return n
}

func (n *Node) open(ctx context.Context) error {
	dir := manifest.Dir{FS: n.config.FS, Path: filepath.Join(n.config.DataDir, DirName)}
	fresh := n.config.Cluster == metadata.ID{} || n.config.Rejoins
	names, err := dir.FS.List(dir.Path)
	if err == nil && n.config.Rejoins {
		err = errors.Join(dir.RemoveAll(names), dir.Sync())
	}
	if missing := errors.Is(err, fs.ErrNotExist); missing && !fresh {
		return fmt.Errorf("%s: %w: the cluster's metadata is gone", dir.Path, partition.ErrCorrupt)
	} else if err != nil && !missing {
		return err
	}
	store, err := raftlog.Open(dir.Path, raftlog.Options{FS: dir.FS, Logger: n.config.Logger, SegmentBytes: segmentBytes})
	if err != nil {
		return err
	}
	n.log = newFailStopLog(n.running, store, n.halt)
	snapshots, err := openSnapshots(dir)
	if err != nil {
		return err
	}
	first, _ := n.log.FirstIndex() // it cannot fail
	var covered uint64
	if snapshots.latest != nil {
		covered = snapshots.latest.Index
	}
	empty := first == 0 && covered == 0
	if first > covered+1 || empty && !fresh {
		return fmt.Errorf("%s: %w: the metadata after entry %d is gone", dir.Path, partition.ErrCorrupt, covered)
	}
	// Only a node without state may say so, and so answers before raft runs.
	if empty {
		err = errors.Join(n.serveControl(), n.bootstrap(ctx))
	}
	if err == nil {
		err = n.startRaft(snapshots)
	}
	if err == nil && !empty {
		err = n.serveControl()
	}
	if err != nil {
		return err
	}
	return n.enrol(ctx)
}

// bootstrap writes the first entry of a new cluster. It is not raft.BootstrapCluster,
// where a crash between the two writes leaves a node with state and no members.
func (n *Node) bootstrap(ctx context.Context) error {
	founders, err := n.findFounders(ctx)
	if err != nil || founders == nil {
		return err
	}
	var members raft.Configuration
	for _, m := range founders {
		members.Servers = append(members.Servers, raft.Server{ID: m.raftID(), Address: m.raftAddress()})
	}
	term, err := n.log.GetUint64([]byte(termKey))
	if err == nil {
		err = n.log.SetUint64([]byte(termKey), max(term, 1))
	}
	if err != nil {
		return err
	}
	return n.log.StoreLog(&raft.Log{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(members)})
}

func (n *Node) startRaft(snapshots *snapshots) (err error) {
	settings := raft.DefaultConfig()
	settings.LocalID = n.self.raftID()
	election := max(n.config.Session/4, 50*time.Millisecond)
	settings.HeartbeatTimeout, settings.ElectionTimeout, settings.LeaderLeaseTimeout = election, election, election-1
	settings.ShutdownOnRemove = false              // a leader that is demoted follows on
	settings.CommitTimeout = 20 * time.Millisecond // how soon followers learn of a commit
	settings.SnapshotThreshold, settings.TrailingLogs, settings.SnapshotInterval = 1024, 1024, 30*time.Second
	settings.Logger = hclog.New(&hclog.LoggerOptions{Output: raftOutput{n.config.Logger}, Level: hclog.Info, DisableTime: true})

	n.stream = newStream(n.log.sound, n.config.Port, n.self, n.config.Others())
	transport := raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: n.stream, Logger: settings.Logger, MaxPool: 2, Timeout: n.config.Session,
		MaxRPCsInFlight: 1, // metadata is little, and a pipeline can hang at shutdown
	})
	if n.raft, err = raft.NewRaft(settings, failStopMachine{&n.machine, n.log}, n.log, n.log, snapshots, insistent{transport, n}); err != nil {
		return errors.Join(err, transport.Close())
	}
	n.started.Store(true)
	if n.self.Address != "" {
		n.background.Go(n.watchSessions)
		n.background.Go(n.watchMembers)
	}
	return n.log.failure()
}

// raftOutput passes on raft's log lines. Even its errors are routine while a node is down.
type raftOutput struct{ logger *slog.Logger }

func (o raftOutput) Write(line []byte) (int, error) {
	o.logger.Debug("raft", "says", strings.TrimSpace(string(line)))
	return len(line), nil
}

// Image returns the latest metadata.
func (n *Node) Image() *metadata.Image { return n.machine.image.Load() }

// Watch returns the latest metadata, and a channel that closes when there is later.
func (n *Node) Watch() (*metadata.Image, <-chan struct{}) { return n.machine.watch() }

// Halted ends, with the cause, once the node can no longer follow the metadata.
func (n *Node) Halted() context.Context { return n.halted }

// Halt gives such a cause.
func (n *Node) Halt(cause error) { n.halt(cause) }

// Propose commits a command, and returns once this node has applied it. After a
// timeout or NOT_CONTROLLER the command may still take effect.
func (n *Node) Propose(ctx context.Context, c metadata.Command) (Result, error) {
	data, err := metadata.EncodeCommand(c)
	if err == nil {
		// The controller checks this too, but one of the first release does not.
		err = n.Image().Vet(data)
	}
	if err != nil {
		return Result{}, err
	}
	a, err := n.askLeader(ctx, &Request{Command: data})
	return a.Result, cmp.Or(n.await(ctx, a.Index), err)
}

// CatchUp returns once this node has what the controller had when it was called.
func (n *Node) CatchUp(ctx context.Context) error {
	a, err := n.askIndex(ctx, &Request{Latest: true})
	return cmp.Or(err, n.await(ctx, a.Index))
}

func (n *Node) await(ctx context.Context, index uint64) error {
	for image, changed := n.Watch(); image.Index < index; image, changed = n.Watch() {
		select {
		case <-changed:
		case <-n.halted.Done():
			return context.Cause(n.halted)
		case <-ctx.Done():
			return errTimedOut
		}
	}
	return nil
}

// finish starts a call of raft's and waits for it. Raft never answers one that it
// has queued when it shuts down, so Close waits for these first.
func (n *Node) finish(start func() raft.Future) error {
	n.busy.RLock()
	defer n.busy.RUnlock()
	if n.running.Err() != nil {
		return raft.ErrNotLeader
	}
	return start().Error()
}

func (n *Node) apply(data []byte) outcome {
	if err := n.Image().Vet(data); err != nil {
		return outcome{err: err}
	}
	var future raft.ApplyFuture
	switch err := n.finish(func() raft.Future { future = n.raft.Apply(data, 0); return future }); {
	case err == nil:
		return future.Response().(outcome)
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return outcome{err: err}
	case vfs.IsFull(err):
		return outcome{err: kerrors.Refuse(kerr.KafkaStorageError, "the metadata cannot be stored: %v", err)}
	default:
		return outcome{err: kerrors.Refuse(kerr.NotController, "the metadata may not have been changed: %v", err)}
	}
}

// Close stops the node and releases its files.
func (n *Node) Close() (err error) {
	n.closed.Do(func() {
		n.stop()
		n.clients.close()
		if n.started.Load() {
			n.stream.close() // so that a call which cannot be committed ends with the leader's lease
			n.busy.Lock()
			stopped := n.raft.Shutdown()
			n.busy.Unlock()
			err = stopped.Error()
		}
		n.background.Wait()
		if n.log != nil {
			err = errors.Join(err, n.log.Close())
		}
	})
	return err
}
