package backup

import (
	"context"
	"errors"
	"fmt"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// A restoreJob makes one partition's directory from the best of its copies.
type restoreJob struct {
	metadata.Ref
	topic      *metadata.Topic
	name       string
	candidates []candidate

	restoredLog
	hasLog    bool
	isMissing bool
	doubts    []string
}

func (j *restoreJob) run(ctx context.Context, dataDir manifest.Dir, allowDamaged bool, amend amender) error {
	var changed []candidate
	for _, c := range j.candidates {
		var err error
		if c.hasLog() {
			var from manifest.Dir
			if from, err = c.from.locate(c.replicaCopy); err == nil {
				err = j.restoreFrom(ctx, c, from, dataDir, amend)
			}
		}
		switch {
		case err == nil:
			j.noteDoubts(c)
			return nil
		case !isDamage(err):
			return err
		case !allowDamaged:
			return fmt.Errorf("the copy of %s in %s is damaged: %w\ngive --allow-damaged to restore all that is sound, as docs/backup.md describes", j.name, c.from.Path, err)
		}
		j.doubts, changed = append(j.doubts, err.Error()), append(changed, c)
	}
	for _, c := range changed {
		from := subdir(c.from.Dir, j.name)
		if err := j.restoreFrom(ctx, c, from, dataDir, amend); err == nil {
			j.doubts = append(j.doubts, fmt.Sprintf("%s was taken as it is now", from.Path))
			return nil
		} else if !isDamage(err) {
			return err
		}
	}
	j.isMissing = true
	return nil
}

func (j *restoreJob) noteDoubts(c candidate) {
	if c.Run != c.from.Run {
		j.doubts = append(j.doubts, fmt.Sprintf("its copy in %s is from an earlier run, since the last could not read the replica", c.from.Path))
	}
	if c.InSyncAt == noEpoch {
		j.doubts = append(j.doubts, fmt.Sprintf("its copy in %s is of a replica that was not in sync", c.from.Path))
	}
}

// restoreFrom leaves no directory if the copy is damaged.
func (j *restoreJob) restoreFrom(ctx context.Context, c candidate, from, dataDir manifest.Dir, amend amender) error {
	original, err := partition.Open(from.Path, partition.Options{FS: modelessFS{from.FS}, ReadOnly: true, Logger: quiet})
	if err != nil {
		return err
	}
	defer original.Close()
	to := subdir(dataDir, j.name)
	completer := logCompleter{cutoff: &c.Cutoff, isMirrored: j.topic.Mirrored != nil, amend: amend}
	if _, err = original.Backup(ctx, to.Path); err == nil {
		err = completer.run(ctx, original, to)
	} else if cause := errors.Unwrap(err); cause != nil {
		err = cause // without the words "backup to"
	}
	if err != nil {
		return errors.Join(err, dataDir.RemoveTree(j.name))
	}
	j.restoredLog, j.hasLog = completer.restoredLog, true
	if err := to.Remove(manifest.BackupName); err != nil {
		return err
	}
	return kafkadir.WriteTopicID(to, j.Topic.String())
}

// A modelessFS keeps a restored file from getting the mode and owner of its original. A backup may have been
// made read-only, or have come through other accounts, and the data directory's own mode keeps the files private.
type modelessFS struct{ vfs.FS }

func (m modelessFS) Stat(path string) (vfs.Info, error) {
	info, err := m.FS.Stat(path)
	return vfs.Info{Size: info.Size, ModTime: info.ModTime, IsDir: info.IsDir}, err
}
