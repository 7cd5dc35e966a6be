// Package kafkadir reads Kafka's own side files, and keeps them true to a log that kauri has
// changed. Kafka trusts them without checking, so each is left right, or absent.
package kafkadir

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// SnapshotExt ends the name of the producer state for all offsets below the
// one in the name.
const SnapshotExt = ".snapshot"

// Rewind brings Kafka's side files into line with a log that no longer has the
// offsets from end on. It removes the snapshots above end, and drops the leader
// epochs that start at or above it. names is the directory's listing.
//
// It is idempotent and works on a full disk. The caller syncs the directory.
func Rewind(dir manifest.Dir, names []string, end int64) error {
	for _, name := range SnapshotsAbove(names, end) {
		if err := dir.Remove(name); err != nil {
			return err
		}
	}
	if !slices.Contains(names, EpochsName) {
		return nil
	}
	return rewindEpochs(dir, end)
}

// SnapshotsAbove returns the snapshots that know of offset or of later ones.
func SnapshotsAbove(names []string, offset int64) []string {
	var above []string
	for _, name := range names {
		if end, ext, _ := segment.ParseName(name); ext == SnapshotExt && end > offset {
			above = append(above, name)
		}
	}
	return above
}

// rewindEpochs drops the leader epochs that start at or above end. It removes
// a checkpoint that does not parse, or that there is no room to write again.
func rewindEpochs(dir manifest.Dir, end int64) error {
	kept, stale, err := EpochsBelow(dir, end)
	if err != nil || !stale {
		return err
	}
	if kept != nil {
		if err := dir.Replace(EpochsName, kept); !vfs.IsFull(err) {
			return err
		}
	}
	return dir.Remove(EpochsName)
}

// EpochsBelow reports whether the checkpoint has epochs from end on or does not
// parse. If so, kept is what it should hold instead, or nil if it should go.
func EpochsBelow(dir manifest.Dir, end int64) (kept []byte, stale bool, err error) {
	data, err := dir.Read(EpochsName, maxEpochsBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	epochs, ok := parseEpochs(data)
	if !ok {
		return nil, true, nil
	}
	count := len(epochs)
	epochs = slices.DeleteFunc(epochs, func(e Epoch) bool { return e.Start >= end })
	return formatEpochs(epochs), len(epochs) < count, nil
}
