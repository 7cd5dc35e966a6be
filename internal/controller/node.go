package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/state"
	"github.com/kauri/kauri/internal/wire"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/raftlog"
	"github.com/kauri/kauri/vfs"
)

// DirName is the directory of the raft log, within a data directory. It is named
// like a partition, so that logdump checks it with the others.
const DirName = MetadataTopic + "-0"

const (
	electionTimeout = 500 * time.Millisecond
	retryPause      = 2 * time.Millisecond
	segmentBytes    = 8 << 20
)

// Config places a node.
type Config struct {
	DataDir string
	FS      vfs.FS
	Logger  *slog.Logger
	NodeID  int32
	// DirectoryID is part of the node's name in raft, so that a node that has
	// lost its disk cannot vote as if it remembered.
	DirectoryID ID
	// Fresh says that the node has never been part of a cluster.
	Fresh bool
}

// A Node is one member of the raft cluster, with its copy of the metadata.
type Node struct {
	raft    *raft.Raft
	log     *reservedLog
	machine machine

	halted context.Context
	halt   context.CancelCauseFunc
	closed sync.Once
}

// Open starts a node. It returns before the node has applied its log, which it
// has once a [Node.Propose] has returned.
func Open(config Config) (*Node, error) {
	n := new(Node)
	n.halted, n.halt = context.WithCancelCause(context.Background())
	n.machine.changed, n.machine.halt = make(chan struct{}, 1), n.halt
	n.machine.image.Store(NewImage())

	dir := state.Dir{FS: config.FS, Path: filepath.Join(config.DataDir, DirName)}
	if _, err := dir.FS.Stat(dir.Path); err != nil && !config.Fresh {
		return nil, fmt.Errorf("the cluster's metadata is gone: %w", err)
	}
	store, err := raftlog.Open(dir.Path, raftlog.Options{FS: dir.FS, Logger: config.Logger, SegmentBytes: segmentBytes})
	if err != nil {
		return nil, err
	}
	if n.log, err = openReserve(dir, store, n.halt); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	if err := n.startRaft(config, dir); err != nil {
		return nil, errors.Join(err, n.log.Close())
	}
	return n, nil
}

func (n *Node) startRaft(config Config, dir state.Dir) error {
	snapshots, err := openSnapshots(dir)
	if err != nil {
		return err
	}
	settings := raftSettings(config)
	address, transport := raft.NewInmemTransport(raft.ServerAddress(settings.LocalID))

	first, _ := n.log.FirstIndex() // it cannot fail
	var covered uint64
	if snapshots.latest != nil {
		covered = snapshots.latest.Index
	}
	switch empty := first == 0 && covered == 0; {
	case first > covered+1 || empty && !config.Fresh:
		return fmt.Errorf("%s: %w: the metadata after entry %d is gone", dir.Path, partition.ErrCorrupt, covered)
	case empty:
		// Not raft.BootstrapCluster: a crash between its two writes leaves a node
		// that has state and no members.
		members := raft.Configuration{Servers: []raft.Server{{ID: settings.LocalID, Address: address}}}
		err := n.log.SetUint64([]byte("CurrentTerm"), 1)
		if err == nil {
			err = n.log.StoreLog(&raft.Log{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(members)})
		}
		if err != nil {
			return err
		}
	}
	if n.raft, err = raft.NewRaft(settings, &n.machine, n.log, n.log, snapshots, transport); err != nil {
		return err
	}
	return nil
}

func raftSettings(config Config) *raft.Config {
	settings := raft.DefaultConfig()
	settings.LocalID = raft.ServerID(fmt.Sprintf("%d/%s", config.NodeID, config.DirectoryID))
	settings.HeartbeatTimeout, settings.ElectionTimeout = electionTimeout, electionTimeout
	settings.LeaderLeaseTimeout = electionTimeout / 2
	settings.SnapshotThreshold, settings.TrailingLogs, settings.SnapshotInterval = 1024, 1024, 30*time.Second
	settings.Logger = hclog.New(&hclog.LoggerOptions{Output: raftOutput{config.Logger}, Level: hclog.Info, DisableTime: true})
	return settings
}

// raftOutput passes on raft's log lines. Its warnings are routine.
type raftOutput struct{ logger *slog.Logger }

func (o raftOutput) Write(line []byte) (int, error) {
	level := slog.LevelDebug
	text, failed := strings.CutPrefix(string(line), "[ERROR]")
	if failed {
		level = slog.LevelWarn
	}
	o.logger.Log(context.Background(), level, "raft", "says", strings.TrimSpace(text))
	return len(line), nil
}

// hurry starts an election now. A lone voter has nobody to wait for, and raft
// looks again whenever its timeout is lowered.
func (n *Node) hurry() {
	settings := n.raft.ReloadableConfig()
	for _, timeout := range []time.Duration{electionTimeout - 1, electionTimeout} {
		settings.HeartbeatTimeout = timeout
		_ = n.raft.ReloadConfig(settings) // both are valid
	}
}

// Image returns the latest metadata.
func (n *Node) Image() *Image { return n.machine.image.Load() }

// Changed signals, to one receiver, that there is a later image.
func (n *Node) Changed() <-chan struct{} { return n.machine.changed }

// Halted ends, with the cause, once the node can no longer follow the metadata.
func (n *Node) Halted() context.Context { return n.halted }

// Propose commits a command, and returns the image right after it. If ctx ends
// first, the command may still take effect.
func (n *Node) Propose(ctx context.Context, c Command) (*Image, error) {
	data, err := encodeCommand(c)
	if err != nil {
		return nil, err
	}
	for {
		done := make(chan outcome, 1)
		go func() { done <- n.apply(data) }()
		select {
		case o := <-done:
			if !errors.Is(o.err, raft.ErrNotLeader) {
				return o.image, o.err
			}
			if n.raft.State() == raft.Follower {
				n.hurry()
			}
			time.Sleep(retryPause)
		case <-n.halted.Done():
			return nil, context.Cause(n.halted)
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return nil, wire.Refuse(kerr.RequestTimedOut, "the metadata was not changed in time, and still may be")
		}
	}
}

func (n *Node) apply(data []byte) outcome {
	future := n.raft.Apply(data, 0)
	switch err := future.Error(); {
	case err == nil:
		return future.Response().(outcome)
	case errors.Is(err, raft.ErrNotLeader):
		return outcome{err: err}
	case vfs.IsFull(err):
		return outcome{err: wire.Refuse(kerr.KafkaStorageError, "the metadata cannot be stored: %v", err)}
	default:
		return outcome{err: wire.Refuse(kerr.NotController, "the metadata may not have been changed: %v", err)}
	}
}

// Close stops the node and releases its files.
func (n *Node) Close() (err error) {
	n.closed.Do(func() { err = errors.Join(n.raft.Shutdown().Error(), n.log.Close()) })
	return err
}
