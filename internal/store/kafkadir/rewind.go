package kafkadir

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// SnapshotExt ends the name of a producer snapshot, which holds the producer state for all
// offsets below the one in its name.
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
	kept, stale, err := EpochsBelow(dir, end)
	if err != nil || !stale {
		return err
	}
	if kept != nil {
		if err := dir.Replace(EpochsName, kept); !vfs.IsFull(err) {
			return err
		}
	}
	// The checkpoint does not parse, or there is no room to write it again.
	return dir.Remove(EpochsName)
}

// SnapshotsAbove returns the names of the snapshots that cover offset or later ones.
func SnapshotsAbove(names []string, offset int64) []string {
	var above []string
	for _, name := range names {
		if end, ext, _ := segment.ParseName(name); ext == SnapshotExt && end > offset {
			above = append(above, name)
		}
	}
	return above
}

// EpochsBelow reports whether the leader epoch checkpoint is stale: it has epochs that
// start at or above end, or does not parse. If so, kept is what the file should hold
// instead, or nil if it should be removed.
func EpochsBelow(dir manifest.Dir, end int64) (kept []byte, stale bool, err error) {
	data, err := readIfThere(dir, EpochsName, maxEpochsBytes)
	if data == nil {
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

// readIfThere returns nil for a file that is absent, and an empty slice for an empty one.
func readIfThere(dir manifest.Dir, name string, limit int64) ([]byte, error) {
	data, err := dir.Read(name, limit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

func replaceDurably(dir manifest.Dir, name string, data []byte) error {
	if err := dir.Replace(name, data); err != nil {
		return err
	}
	return dir.Sync()
}
