package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/kauri/kauri/internal/cluster/diskwatch"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
)

// A source reads a data directory, whose node may be running. It takes no lock and changes nothing.
//
// Opening a log reads its last segment if the node is writing there, and an open log that is
// idle holds no descriptor. So each stays open until close.
type source struct {
	manifest.Dir
	reader partition.SetReader

	mu   sync.Mutex
	logs map[string]*sourceLog
}

// A sourceLog is the log in one of the node's directories.
type sourceLog struct {
	*partition.Log
	dir   manifest.Dir
	topic metadata.ID // zero until the node has claimed the directory
}

// A nodeState is what a node knew at one moment.
type nodeState struct {
	node  datadir.Node
	image *metadata.Image
}

func openSource(dir manifest.Dir) (*source, error) {
	if _, err := dir.FS.Stat(dir.Path); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not exist", dir.Path)
	}
	if err := datadir.CheckKind(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &source{Dir: dir, logs: map[string]*sourceLog{}}, nil
}

func (s *source) close() {
	for _, log := range s.logs {
		_ = log.Close() // it was only read
	}
}

func (s *source) readState(ctx context.Context) (state nodeState, err error) {
	state.node, err = datadir.ReadNode(s.Dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return state, fmt.Errorf("%s is no node's data directory: it has no kauri.node", s.Path)
	case err != nil:
		return state, withoutRepairAdvice(err)
	case state.node.Cluster == metadata.ID{} || state.node.Rejoins:
		return state, fmt.Errorf("node %d does not have its cluster's metadata yet. Let it join, and try again", state.node.ID)
	}
	// A node that takes a snapshot drops the entries before it, which to a reader of the last one looks like damage.
	const tries = 5
	stored, err := quorum.ReadStored(s.Dir)
	for try := 1; err != nil && try < tries && retry.Sleep(ctx, 50*time.Millisecond); try++ {
		stored, err = quorum.ReadStored(s.Dir)
	}
	if err != nil {
		return state, err
	}
	if stored.Image.ClusterID != state.node.Cluster {
		return state, fmt.Errorf("%s does not hold the metadata of the cluster %s", s.File(quorum.DirName), state.node.Cluster)
	}
	state.image = stored.Image
	return state, nil
}

// probedAt returns when the node last probed its disk, or the zero time if it never has.
func (s *source) probedAt() time.Time {
	info, _ := s.FS.Stat(s.File(diskwatch.ProbeName))
	return info.ModTime
}

// stoppedAt returns when a cluster's node last ran, or the zero time if it has run since an earlier call of probedAt. Its
// own metadata has a dead node in sync for good, while its cluster goes on. A running one probes its disk twice a second.
func (s *source) stoppedAt(ctx context.Context, state nodeState, probed time.Time) time.Time {
	if len(state.image.Nodes()) == 1 {
		return time.Time{}
	}
	const longestPause = 6 * diskwatch.Interval
	ctx, cancel := context.WithTimeout(ctx, longestPause)
	defer cancel()
	for s.probedAt().Equal(probed) {
		if time.Since(probed) > longestPause || !retry.Sleep(ctx, diskwatch.Interval/10) {
			return probed
		}
	}
	return time.Time{}
}

// role returns a partition if the node has a replica of it, and otherwise nil.
func (s nodeState) role(ref metadata.Ref) *metadata.Partition {
	if role := s.image.Partition(ref); role != nil && slices.Contains(role.Replicas, s.node.ID) {
		return role
	}
	return nil
}

// inSync reports whether the node has every committed record of a partition.
func (s nodeState) inSync(ref metadata.Ref) bool {
	role := s.role(ref)
	return role != nil && role.Trusts(s.node.ID)
}

// hasHadLog reports whether one of the node's replicas must have a directory by now.
func (s nodeState) hasHadLog(ref metadata.Ref) bool {
	if topic := s.image.TopicByID(ref.Topic).Name; records.IsInternal(topic) {
		return slices.Contains(s.node.Used, datadir.PartitionName(topic, ref.Index))
	}
	return s.role(ref).AssignedAt(s.node.ID) <= s.node.Settled
}

// partitionNames lists the directories that may hold a replica.
func (s *source) partitionNames() ([]string, error) {
	names, err := s.FS.List(s.Path)
	return slices.DeleteFunc(names, func(name string) bool {
		topic, _, ok := datadir.ParsePartitionName(name)
		return !ok || name == quorum.DirName || metadata.CheckTopicName(topic) != nil
	}), err
}

func topicOf(dir manifest.Dir) (id metadata.ID, _ error) {
	text, err := kafkadir.ReadTopicID(dir)
	if err == nil && text != "" {
		err = id.UnmarshalText([]byte(text))
	}
	return id, err
}

// errNoLog is for a directory that does not exist, or has neither a log nor a topic's id.
var errNoLog = errors.New("there is no log")

// open returns the log that a directory holds now. Calls for one name must not overlap.
func (s *source) open(name string) (*sourceLog, error) {
	dir := subdir(s.Dir, name)
	topic, err := topicOf(dir)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	known := s.logs[name]
	s.mu.Unlock()
	if known != nil && known.topic == topic {
		return known, nil
	}
	log, err := s.reader.Open(dir.Path, partition.Options{FS: dir.FS, Logger: quiet})
	if errors.Is(err, fs.ErrNotExist) && topic == (metadata.ID{}) {
		return nil, fmt.Errorf("%s: %w", dir.Path, errNoLog)
	} else if err != nil {
		return nil, err
	}
	if known != nil {
		_ = known.Close() // it was only read
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logs[name] = &sourceLog{log, dir, topic}
	return s.logs[name], nil
}

// end returns the log end offset as it is at a moment during the call.
func (l *sourceLog) end() (int64, error) {
	// EndOffset alone would answer from an older look if this one failed.
	if err := l.Visit(partition.Oldest, 0, nil); err != nil {
		return 0, err
	}
	return l.EndOffset(), nil
}

// lastEpochBelow returns the leader epoch that wrote the record before an offset, or noEpoch.
func (l *sourceLog) lastEpochBelow(end int64) (int32, error) {
	epochs, _, err := kafkadir.ReadEpochs(l.dir)
	for _, epoch := range slices.Backward(epochs) {
		if epoch.Start < end {
			return epoch.Number, nil
		}
	}
	return noEpoch, err
}
