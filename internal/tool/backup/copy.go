package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
)

// A copyJob stages the copy of one replica, and fills in its description.
type copyJob struct {
	replicaCopy
	earlier   *replicaCopy // in the last backup, or nil
	hasHadLog bool

	layout  *manifest.Layout // of the copy, if one was made
	unread  error            // why none was, if that is the replica's fault
	refusal error            // why the log does not go on from its earlier copy
	hasLeft bool             // the replica has moved to another node
}

// run returns only the errors that end the backup.
func (j *copyJob) run(ctx context.Context, from *source, held snapshots, target *directory) error {
	defer held.release(j.name)
	log, err := from.open(j.name)
	if err == nil && log.topic != j.Topic {
		err = fmt.Errorf("%s: %w with this topic's id", log.dir.Path, errNoLog)
	}
	if errors.Is(err, errNoLog) && !j.hasHadLog && j.earlier == nil {
		return nil
	}
	if err == nil {
		err = j.stage(ctx, log, held.of(j.name, log), target)
	}
	// A topic of the same name may have taken the directory meanwhile, and a deletion can cause any error.
	if topic, idErr := topicOf(subdir(from.Dir, j.name)); idErr == nil && topic != j.Topic && !errors.Is(err, errNoLog) {
		err = fmt.Errorf("%s: %w with this topic's id any more", from.File(j.name), errNoLog)
	}
	if isDamage(err) && !liesBelow(err, target.Path) || errors.Is(err, errNoLog) || errors.Is(err, errCatchingUp) {
		j.unread, j.layout = err, nil
		return nil
	}
	return err
}

// liesBelow reports whether an error is about a file in dir.
func liesBelow(err error, dir string) bool {
	var path string
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		path = failed.Path
	} else if damage, ok := errors.AsType[*partition.CorruptError](err); ok {
		path = damage.File
	}
	return manifest.Dir{Path: dir}.Contains(path)
}

var errCatchingUp = errors.New("the replica is being copied anew from its leader, and has yet to catch up")

func (j *copyJob) stage(ctx context.Context, log *sourceLog, from original, target *directory) error {
	if j.earlier != nil {
		own := subdir(target.Dir, j.name)
		_, err := from.StageBackup(ctx, own.Path)
		switch {
		case err == nil:
			return j.describe(log, own)
		case !errors.Is(err, partition.ErrBackupRefused):
			return err
		case j.InSyncAt == noEpoch:
			return errCatchingUp
		}
		j.Replaces, j.refusal = true, causeOfRefusal(err)
	}

	// No catalog lists this directory yet, so its copy can be committed at once.
	first := subdir(target.Dir, firstCopyName(j.Ref))
	_, err := from.Backup(ctx, first.Path)
	if errors.Is(err, partition.ErrBackupRefused) {
		if err = target.RemoveTree(firstCopyName(j.Ref)); err == nil {
			_, err = from.Backup(ctx, first.Path)
		}
	}
	if err != nil {
		return err
	}
	return j.describe(log, first)
}

// causeOfRefusal leaves out the advice that [partition.ErrBackupRefused] comes with, which is for one log.
func causeOfRefusal(err error) error {
	_, cause, _ := strings.Cut(err.Error(), partition.ErrBackupRefused.Error()+": ")
	return errors.New(strings.TrimSuffix(cause, "; give a new directory"))
}

func (j *copyJob) describe(log *sourceLog, dir manifest.Dir) error {
	staged, err := has(dir, manifest.StagedMarkName)
	if err != nil {
		return err
	}
	if staged {
		dir = dir.Staged()
	}
	if j.layout, err = dir.Survey(); err != nil {
		return err
	}
	if j.Sum, err = sumOf(j.layout); err != nil {
		return err
	}
	for _, s := range j.layout.Segments() {
		j.End, j.Bytes = s.Next, j.Bytes+s.Size
	}
	j.LastEpoch, err = log.lastEpochBelow(j.End)
	return err
}
