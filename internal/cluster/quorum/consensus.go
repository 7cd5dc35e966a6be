package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"github.com/kauri/kauri/internal/cluster/diskwatch"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/vfs"
)

// consensus is this node's instance of raft, with all that raft stores in, applies to
// and sends through.
type consensus struct {
	config    Config
	self      Member
	running   context.Context // ends when the node begins to close
	log       *failStopLog
	snapshots *snapshots
	machine   *machine

	started atomic.Bool // raft and stream may be used only once this is set
	raft    *raft.Raft
	stream  *stream
	// Raft takes its calls from incoming if there is a roster, and otherwise straight fromOthers.
	fromOthers <-chan raft.RPC
	incoming   chan raft.RPC
	// calls is a read-write lock that waits on channels. Each call that raft's shutdown
	// must not overtake takes 1, and the shutdown takes allCalls.
	calls *semaphore.Weighted
	// lastIndexes has, by directory id, where each follower last told this node that its log ends.
	lastIndexes sync.Map
	// caughtUpIn is the last term in which this node, as the leader, has applied all that was committed before.
	caughtUpIn atomic.Uint64
	// offeredIn has, by directory id, the last term in which this node has offered a member its leadership.
	offeredIn sync.Map

	timeouts  timeouts
	bulletins bulletins
	withdrawn atomic.Bool // see withdrawal.go
}

const allCalls = math.MaxInt64

func newConsensus(config Config) *consensus {
	self := Member{ID: config.NodeID, Directory: config.DirectoryID, Address: config.Address}
	return &consensus{config: config, self: self, machine: newMachine(), calls: semaphore.NewWeighted(allCalls), bulletins: bulletins{lifetime: config.Session}}
}

// start runs raft. onRefusal is told of each node whose host refuses raft's connection.
func (c *consensus) start(onRefusal func(directory metadata.ID)) (err error) {
	settings := raft.DefaultConfig()
	settings.LocalID = c.self.raftID()
	timeout := c.heartbeatTimeout()
	// The lease is a nanosecond shorter, to leave checkForLeader room to lower the heartbeat timeout.
	settings.HeartbeatTimeout, settings.ElectionTimeout, settings.LeaderLeaseTimeout = timeout, timeout, timeout-1
	settings.ShutdownOnRemove = false              // a leader that loses its vote goes on as a follower
	settings.CommitTimeout = 20 * time.Millisecond // how soon followers learn of a commit
	settings.SnapshotThreshold, settings.TrailingLogs, settings.SnapshotInterval = 1024, 1024, 30*time.Second
	if c.config.Roster != nil {
		settings.CommitTimeout, settings.SnapshotInterval = rosterTimeout/100, rosterTimeout/100
		c.incoming = make(chan raft.RPC)
	}
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Level: hclog.Off}) // only its sinks hear anything
	logger.RegisterSink(raftLogSink{c.config.Logger})
	settings.Logger = logger

	listener := c.config.Port.Listener(peer.Raft, string(c.self.raftAddress()))
	c.stream = &stream{Listener: listener, port: c.config.Port, elsewhere: c.config.Others(), log: c.log, timeouts: &c.timeouts}
	c.stream.open, c.stream.close = context.WithCancel(c.log.healthy) // as failstop.go requires
	c.stream.resume()
	network := raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: c.stream, Logger: logger, MaxPool: 2, Timeout: c.config.Session,
		MaxRPCsInFlight: 1, // metadata is small, and raft's pipeline can hang at shutdown
	})
	c.fromOthers = network.Consumer()
	c.raft, err = raft.NewRaft(settings, c.machine, restingLog{c.log, c.config.Roster}, c.log, snapshotsAfterBallot{c.snapshots, c.log}, transport{network, c, onRefusal})
	if err != nil {
		return errors.Join(err, network.Close())
	}
	c.started.Store(true)
	return c.log.failure()
}

// raftLogSink passes on raft's messages, all at the debug level: even its errors are
// routine while a node is down.
type raftLogSink struct{ logger *slog.Logger }

func (s raftLogSink) Accept(_ string, level hclog.Level, message string, fields ...any) {
	for i, field := range fields {
		if format, ok := field.(hclog.Format); ok {
			fields[i] = fmt.Sprintf(format[0].(string), format[1:]...)
		}
	}
	if level >= hclog.Info {
		s.logger.Debug("raft", "says", message, "severity", level.String(), slog.Group("raft", fields...))
	}
}

// shutDown stops raft. running must have ended, so that no more calls begin.
func (c *consensus) shutDown() error {
	if !c.started.Load() {
		return nil
	}
	c.stream.close()                                    // a call that cannot be committed then ends with the leader's lease
	_ = c.calls.Acquire(context.Background(), allCalls) // it fails only with its context
	stopped := c.raft.Shutdown()
	c.calls.Release(allCalls)
	return stopped.Error()
}

// call starts one of raft's operations and waits for it. Raft never answers an operation
// that is still queued when it shuts down, so shutDown waits for these first.
func (c *consensus) call(start func() raft.Future) error {
	if c.calls.Acquire(c.running, 1) != nil {
		return raft.ErrNotLeader
	}
	defer c.calls.Release(1)
	return start().Error()
}

// commit has raft commit an encoded command, and returns what applying it gave.
// It works only on the leader.
func (c *consensus) commit(data []byte) outcome {
	if err := c.Image().Vet(data); err != nil {
		return outcome{err: err}
	}
	var future raft.ApplyFuture
	err := c.call(func() raft.Future {
		future = c.raft.Apply(data, 0)
		return future
	})
	switch {
	case err == nil:
		return future.Response().(outcome)
	case isNotLeader(err):
		return outcome{err: err}
	case vfs.IsFull(err):
		return outcome{err: kerrors.Refuse(kerr.KafkaStorageError, "the metadata cannot be stored: %v", err)}
	default:
		return outcome{err: kerrors.Refuse(kerr.NotController, "the metadata may not have been changed: %v", err)}
	}
}

// isNotLeader recognises the errors with which raft refuses an operation before doing any of it.
func isNotLeader(err error) bool {
	return errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrLeadershipTransferInProgress)
}

// Image returns the latest metadata that this node has applied.
func (c *consensus) Image() *metadata.Image { return c.machine.image.Load() }

// ControllersImage is Image for decisions that only the controller takes, and fails on any other node.
// A node can be elected before it has applied its log, so this first waits until it has.
func (c *consensus) ControllersImage() (*metadata.Image, error) {
	if !c.Leads() {
		return nil, raft.ErrNotLeader
	}
	if c.caughtUpIn.Load() != c.raft.CurrentTerm() {
		if err := c.barrier(); err != nil {
			return nil, err
		}
	}
	return c.Image(), nil
}

// barrier returns once this node has applied all that is committed. It works only on the leader.
func (c *consensus) barrier() error {
	term := c.raft.CurrentTerm()
	err := c.call(func() raft.Future { return c.raft.Barrier(patience) })
	if err == nil {
		c.caughtUpIn.Store(term)
	}
	return err
}

// Watch returns the latest image, and a channel that closes when there is a later one.
func (c *consensus) Watch() (*metadata.Image, <-chan struct{}) { return c.machine.watch() }

// Leads reports whether this node is the controller now. Raft itself does not step
// down while it waits for the disk, so a node that has withdrawn may still be its leader.
func (c *consensus) Leads() bool { return c.raft.State() == raft.Leader && !c.Withdrawn() }

// Leader returns the controller's node id, or [metadata.NoLeader], and raft's term.
func (c *consensus) Leader() (id int32, term uint64) {
	if _, leader := c.raft.LeaderWithID(); leader != "" && !c.Withdrawn() {
		return memberOf(raft.Server{ID: leader}).ID, c.raft.CurrentTerm()
	}
	return metadata.NoLeader, c.raft.CurrentTerm()
}

// Members returns raft's latest configuration, which may not be committed yet.
func (c *consensus) Members() (members []Member) {
	for _, s := range c.raft.GetConfiguration().Configuration().Servers {
		members = append(members, memberOf(s))
	}
	return members
}

// Voters returns the node ids of the members that vote.
func (c *consensus) Voters() (ids []int32) {
	for _, m := range c.Members() {
		if m.Votes {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

func (c *consensus) isOnlyVoter() bool {
	voters := slices.DeleteFunc(c.Members(), func(m Member) bool { return !m.Votes })
	return len(voters) == 1 && voters[0].raftID() == c.self.raftID()
}

// StepDown hands raft's leadership, if this node has it, to a voter that is not fenced and whose
// disk is in no worse a condition than worst.
func (c *consensus) StepDown(worst diskwatch.Condition) {
	image, ailing, members := c.Image(), c.Ailing(), c.Members()
	slices.SortStableFunc(members, func(a, b Member) int { return cmp.Compare(ailing[a.ID].Condition, ailing[b.ID].Condition) })
	for _, m := range members {
		suits := m.Votes && m.ID != c.self.ID && image.Serves(m.ID) && ailing[m.ID].Condition <= worst
		if c.Leads() && suits && c.offerLeadership(m) {
			return
		}
	}
}

// offerLeadership tries each member only once in a term. A transfer that has timed out may leave its
// request in that member's replication queue, where raft would have a second one wait without a timeout.
// If the term ended then, that transfer would stay in progress, and refuse every command of later terms.
func (c *consensus) offerLeadership(to Member) (taken bool) {
	term := c.raft.CurrentTerm()
	if last, _ := c.offeredIn.Swap(to.Directory, term); last == term {
		return false
	}
	if c.config.Roster != nil { // raft itself would wait for rosterTimeout
		defer time.AfterFunc(c.config.Session/4, c.standDown).Stop()
	}
	err := c.call(func() raft.Future { return c.raft.LeadershipTransferToServer(to.raftID(), to.raftAddress()) })
	if isNotLeader(err) { // raft has not begun it
		c.offeredIn.Delete(to.Directory)
	}
	return err == nil
}
