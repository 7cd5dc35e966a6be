package recovery

// This file reads the partitions' directories, as the broker's next start will find them.

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// Clients can write any producer id and a log from elsewhere may have any epoch, so those
// that would leave no room to count on are passed over, as the broker does.
const (
	highestHeededProducerID = 1 << 52
	highestHeededEpoch      = 1 << 30
)

// A foundLog is a directory that is named like a partition, and has a topic's id or records.
type foundLog struct {
	topic   string
	index   int32
	topicID metadata.ID // zero if the directory has none
	metadata.HeldLog

	end               int64 // the log end offset, or -1 if the log does not open
	highestProducerID int64
	healing           bool
	hasSetAside       bool
	damage            error
}

func surveyLogs(dataDir manifest.Dir, quick bool) (map[string]*foundLog, error) {
	names, err := dataDir.FS.List(dataDir.Path)
	if err != nil {
		return nil, err
	}
	found := make([]*foundLog, len(names))
	var reading errgroup.Group
	reading.SetLimit(runtime.GOMAXPROCS(0))
	for i, name := range names {
		reading.Go(func() (err error) {
			found[i], err = surveyLog(dataDir, name, quick)
			return err
		})
	}
	if err := reading.Wait(); err != nil {
		return nil, err
	}
	logs := map[string]*foundLog{}
	for i, log := range found {
		if log != nil {
			logs[names[i]] = log
		}
	}
	return logs, nil
}

// surveyLog returns nil for what is no log. A disk that fails in one partition must not keep
// the others from being recovered, so that counts as the log's damage.
func surveyLog(dataDir manifest.Dir, name string, quick bool) (*foundLog, error) {
	topic, index, ok := datadir.ParsePartitionName(name)
	dir := manifest.Dir{FS: dataDir.FS, Path: dataDir.File(name)}
	if info, err := dir.FS.Stat(dir.Path); !ok || name == quorum.DirName || metadata.CheckTopicName(topic) != nil || err == nil && !info.IsDir {
		return nil, nil
	}
	log := &foundLog{topic: topic, index: index, end: -1}
	log.damage = log.read(dir, quick)
	switch {
	case errors.Is(log.damage, fs.ErrPermission), errors.Is(log.damage, manifest.ErrVersion):
		return nil, log.damage
	case log.topicID == metadata.ID{} && !log.healing && (log.end == 0 || errors.Is(log.damage, errNoSegments)):
		return nil, nil // a crash came while the directory was being made
	}
	return log, nil
}

var errNoSegments = errors.New("its segments are gone")

func (l *foundLog) read(dir manifest.Dir, quick bool) error {
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return err
	}
	l.healing = replica.IsHealing(names)
	id, err := kafkadir.ReadTopicID(dir)
	if err == nil && id != "" {
		err = l.topicID.UnmarshalText([]byte(id))
	}
	if err != nil {
		return err
	}
	if l.AssignedAt, err = replica.StoredAssignment(dir); err != nil {
		return err
	}
	epochs, _, err := kafkadir.ReadEpochs(dir) // the batches tell the same, if they are read
	if err != nil {
		return err
	}
	for _, epoch := range epochs {
		l.noteEpoch(epoch.Number)
	}
	if !slices.ContainsFunc(names, datadir.IsSegment) {
		return fmt.Errorf("%s: %w", dir.Path, errNoSegments)
	}
	return l.readBatches(dir, quick)
}

// readBatches opens the log for reading, which lays the journal's records over it.
func (l *foundLog) readBatches(dir manifest.Dir, quick bool) error {
	const stepBytes = 8 << 20
	quiet := slog.New(slog.NewTextHandler(io.Discard, nil)) // without a logger, some messages go to the default one
	log, err := partition.Open(dir.Path, partition.Options{FS: dir.FS, ReadOnly: true, Logger: quiet})
	if err != nil {
		return err
	}
	defer log.Close()
	l.end, l.hasSetAside = log.EndOffset(), log.Stats().SetAsideBytes > 0
	from := log.StartOffset()
	if quick {
		from = max(from, l.end-1)
	}
	for from < l.end {
		next, _, err := log.Verify(from, stepBytes, l.noteBatch)
		if err != nil || next <= from {
			return err
		}
		from = next
	}
	return nil
}

func (l *foundLog) noteBatch(batch record.Batch) error {
	l.noteEpoch(batch.LeaderEpoch())
	if id := batch.Producer().ID; id <= highestHeededProducerID {
		l.highestProducerID = max(l.highestProducerID, id)
	}
	return nil
}

func (l *foundLog) noteEpoch(epoch int32) {
	if epoch <= highestHeededEpoch {
		l.LastEpoch = max(l.LastEpoch, epoch)
	}
}
