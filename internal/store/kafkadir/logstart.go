package kafkadir

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// LogStart returns the log start offset that Kafka has recorded for a partition, or 0.
// DeleteRecords can put that offset inside a segment, so Kafka keeps it in a checkpoint in
// the parent directory.
//
// It is 0 once kauri has marked the partition. The mark then holds the log start offset,
// and a line that Kafka left behind must not hide what kauri wrote.
func LogStart(layout *manifest.Layout) (int64, error) {
	if layout.Marked || len(layout.Tails) == 0 || len(layout.Damage) > 0 {
		return 0, nil
	}
	paths, err := namesOf(layout.Dir)
	if err != nil {
		return 0, err
	}
	var start int64
	for _, path := range paths {
		starts, err := ReadOffsets(manifest.Dir{FS: layout.Dir.FS, Path: filepath.Dir(path)}, LogStartName)
		if err != nil {
			return 0, fmt.Errorf("cannot tell which records Kafka has deleted: %w", err)
		}
		start = max(start, starts[filepath.Base(path)])
	}
	return start, nil
}

// namesOf returns the paths by which Kafka may know a directory. A relative path such as
// "." shows neither the directory's name nor its parent, and a symbolic link may lead into
// Kafka's log directory or out of it.
func namesOf(dir manifest.Dir) ([]string, error) {
	if dir.FS != vfs.OS() {
		return []string{dir.Path}, nil
	}
	absolute, err := filepath.Abs(dir.Path)
	if err != nil {
		return nil, err
	}
	resolved, err := filepath.EvalSymlinks(absolute)
	return slices.Compact([]string{absolute, resolved}), err
}
