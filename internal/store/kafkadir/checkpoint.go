package kafkadir

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// Files in a log directory that hold an offset for each partition.
const (
	LogStartName      = "log-start-offset-checkpoint"
	RecoveryPointName = "recovery-point-offset-checkpoint"
)

// lastParsed is the checkpoint that was parsed last. Opening any partition in Kafka's log
// directory reads the same checkpoint, which has a line for every partition. Parsing it
// each time takes a minute for 10,000 partitions.
//
// The cache is global because partition.Open shares nothing between calls. It is keyed by
// the file's contents and never changed in place, so it cannot alter a result.
var lastParsed atomic.Pointer[parsedOffsets]

type parsedOffsets struct {
	data    []byte
	offsets map[string]int64
}

// ReadOffsets reads one of those checkpoints, and returns its offsets by the names of the
// partition directories. An absent file has none. Callers share the map, and must not
// change it.
func ReadOffsets(dir manifest.Dir, name string) (map[string]int64, error) {
	const maxBytes = 1 << 30
	data, err := readIfThere(dir, name, maxBytes)
	if len(data) == 0 { // an absent file must not displace lastParsed
		return nil, err
	}
	if last := lastParsed.Load(); last != nil && bytes.Equal(last.data, data) {
		return last.offsets, nil
	}
	offsets, err := parseOffsets(dir.File(name), data)
	if err == nil {
		lastParsed.Store(&parsedOffsets{data, offsets})
	}
	return offsets, err
}

func parseOffsets(path string, data []byte) (map[string]int64, error) {
	lines, ok := parseCheckpoint(data)
	if !ok {
		return nil, fmt.Errorf("%s does not start with the version 0 and the count of its entries", path)
	}
	offsets := map[string]int64{}
	for _, fields := range lines {
		ok := len(fields) == 3
		if ok {
			index, indexErr := strconv.ParseUint(fields[1], 10, 31)
			offset, offsetErr := strconv.ParseInt(fields[2], 10, 64)
			offsets[fmt.Sprintf("%s-%d", fields[0], index)] = offset
			ok = indexErr == nil && offsetErr == nil
		}
		if !ok {
			return nil, fmt.Errorf("%s: %q is not a topic, a partition and an offset", path, strings.Join(fields, " "))
		}
	}
	return offsets, nil
}

// parseCheckpoint reads a version line and a count line, and returns the fields of that
// many more lines. It ignores a byte order mark, blank lines and carriage returns, which an
// editor may add.
func parseCheckpoint(data []byte) (lines [][]string, ok bool) {
	endsLine := func(r rune) bool { return r == '\n' || r == '\r' }
	for line := range strings.FieldsFuncSeq(strings.TrimPrefix(string(data), "\ufeff"), endsLine) {
		if fields := strings.Fields(line); len(fields) > 0 {
			lines = append(lines, fields)
		}
	}
	if len(lines) == 0 {
		return nil, true
	}
	if len(lines) < 2 || strings.Join(lines[0], " ") != "0" || strings.Join(lines[1], " ") != strconv.Itoa(len(lines)-2) {
		return nil, false
	}
	return lines[2:], true
}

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
	if !vfs.IsOS(dir.FS) {
		return []string{dir.Path}, nil
	}
	absolute, err := filepath.Abs(dir.Path)
	if err != nil {
		return nil, err
	}
	resolved, err := filepath.EvalSymlinks(absolute)
	return slices.Compact([]string{absolute, resolved}), err
}
