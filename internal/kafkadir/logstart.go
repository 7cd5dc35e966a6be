package kafkadir

import (
	"fmt"
	"path/filepath"

	"github.com/kauri/kauri/internal/state"
	"github.com/kauri/kauri/vfs"
)

// LogStart returns the offset below which Kafka has deleted a partition's records,
// or 0. Kafka keeps it in the parent directory, since a segment outlives its first records.
//
// It is 0 once kauri has marked the partition. The mark then holds the start, and a
// line that Kafka left behind must not hide what kauri wrote.
func LogStart(layout *state.Layout) (int64, error) {
	if layout.Marked || len(layout.Tails) == 0 || len(layout.Damage) > 0 {
		return 0, nil
	}
	path := layout.Dir.Path
	if layout.Dir.FS == vfs.OS() {
		// A path such as "." shows neither the partition's name nor its parent.
		var err error
		if path, err = filepath.Abs(path); err != nil {
			return 0, err
		}
	}
	starts, err := ReadOffsets(state.Dir{FS: layout.Dir.FS, Path: filepath.Dir(path)}, LogStartName)
	if err != nil {
		return 0, fmt.Errorf("cannot tell which records Kafka has deleted: %w", err)
	}
	return starts[filepath.Base(path)], nil
}
