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
)

// A foundLog is a directory that is named like a partition, and has a topic's id or records.
type foundLog struct {
	topic   string
	index   int32
	topicID metadata.ID // zero if the directory has none
	Highest

	assignedAt  uint64 // as in [metadata.HeldLog]
	end         int64  // the log end offset, or -1 if the log does not open
	healing     bool
	hasSetAside bool
	damage      error
}

func surveyLogs(dataDir manifest.Dir, quick bool) (map[string]*foundLog, error) {
	names, err := dataDir.FS.List(dataDir.Path)
	if err != nil {
		return nil, err
	}
	found := make([]*foundLog, len(names))
	var reader partition.SetReader
	var reading errgroup.Group
	reading.SetLimit(runtime.GOMAXPROCS(0))
	for i, name := range names {
		reading.Go(func() (err error) {
			found[i], err = surveyLog(&reader, dataDir, name, quick)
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
func surveyLog(reader *partition.SetReader, dataDir manifest.Dir, name string, quick bool) (*foundLog, error) {
	topic, index, ok := datadir.ParsePartitionName(name)
	dir := manifest.Dir{FS: dataDir.FS, Path: dataDir.File(name)}
	if info, err := dir.FS.Stat(dir.Path); !ok || name == quorum.DirName || metadata.CheckTopicName(topic) != nil || err == nil && !info.IsDir {
		return nil, nil
	}
	log := &foundLog{topic: topic, index: index, end: -1}
	log.damage = log.read(reader, dir, quick)
	switch {
	case errors.Is(log.damage, fs.ErrPermission), errors.Is(log.damage, manifest.ErrVersion):
		return nil, log.damage
	case log.topicID == metadata.ID{} && !log.healing && (log.end == 0 || errors.Is(log.damage, errNoSegments)):
		return nil, nil // a crash came while the directory was being made
	}
	return log, nil
}

var errNoSegments = errors.New("its segments are gone")

func (l *foundLog) read(reader *partition.SetReader, dir manifest.Dir, quick bool) error {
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
	if l.assignedAt, err = replica.StoredAssignment(dir); err != nil {
		return err
	}
	epochs, _, err := kafkadir.ReadEpochs(dir) // the batches tell the same, if they are read
	if err != nil {
		return err
	}
	for _, epoch := range epochs {
		l.NoteEpoch(epoch.Number)
	}
	if !slices.ContainsFunc(names, datadir.IsSegment) {
		return fmt.Errorf("%s: %w", dir.Path, errNoSegments)
	}
	return l.readBatches(reader, dir, quick)
}

// readBatches opens the log for reading, which lays the journal's records over it.
func (l *foundLog) readBatches(reader *partition.SetReader, dir manifest.Dir, quick bool) error {
	const stepBytes = 8 << 20
	quiet := slog.New(slog.NewTextHandler(io.Discard, nil)) // without a logger, some messages go to the default one
	log, err := reader.Open(dir.Path, partition.Options{FS: dir.FS, Logger: quiet})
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
		next, _, err := log.Verify(from, stepBytes, l.NoteBatch)
		if err != nil || next <= from {
			return err
		}
		from = next
	}
	return nil
}
