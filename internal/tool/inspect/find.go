package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// A Place is where a log is: a partition directory, or one file.
type Place struct {
	Path      string
	Topic     string // empty if the path does not tell
	Partition int32
	IsFile    bool
}

// Find returns the logs that a path names, by topic and partition.
func Find(path string) ([]Place, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, plain(err)
	}
	if !info.IsDir() {
		return findFile(path)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, plain(err)
	}
	var places []Place
	isLog := slices.ContainsFunc(entries, belongsToLog)
	if isLog {
		places = append(places, placeIn(path, path))
	}
	isSet := slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return entry.Name() == journal.TableName })
	for _, entry := range entries {
		// A stray segment in a data directory or a Set must not hide its logs.
		if isLog && !isSet && !partitionName.MatchString(entry.Name()) || manifest.IsPassedOver(entry.Name()) {
			continue
		}
		child := filepath.Join(path, entry.Name())
		if place := placeIn(child, child); mayBePartition(place) {
			places = append(places, place)
		}
	}
	if len(places) == 0 {
		return nil, fmt.Errorf("%s is no log: neither it nor a directory in it has a segment such as %s", path, segment.Name(0, segment.LogExt))
	}
	slices.SortStableFunc(places, func(a, b Place) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return places, nil
}

// findFile returns the log in one file. The path of an index stands for its segment.
func findFile(path string) ([]Place, error) {
	dir := filepath.Dir(path)
	base, ext, _ := segment.ParseName(filepath.Base(path))
	if slices.Contains(indexExts[:], ext) {
		path = filepath.Join(dir, segment.Name(base, segment.LogExt))
	}
	if _, err := statRegular(path); err != nil {
		return nil, err
	}
	place := placeIn(dir, path)
	place.IsFile = true
	return []Place{place}, nil
}

var indexExts = [...]string{segment.IndexExt, segment.TimeIndexExt, segment.TxnIndexExt}

func belongsToLog(entry os.DirEntry) bool {
	_, ext, _ := segment.ParseName(entry.Name())
	return ext == segment.LogExt || entry.Name() == manifest.MarkName || entry.Name() == manifest.ListName
}

// mayBePartition reports whether a directory holds a log's files. Where it cannot look
// inside it goes by the name, so that an unreadable partition is reported and lost+found is
// not.
func mayBePartition(place Place) bool {
	if info, err := os.Stat(place.Path); err != nil || !info.IsDir() {
		return err != nil && place.Topic != ""
	}
	entries, err := os.ReadDir(place.Path)
	return slices.ContainsFunc(entries, belongsToLog) || err != nil && place.Topic != ""
}

// partitionName also matches the names that Kafka gives a directory while it deletes or moves it.
var partitionName = regexp.MustCompile(`^([A-Za-z0-9._-]+?)-(\d+)(\.[0-9a-f]{32}-(delete|future|stray))?$`)

// placeIn returns the Place for path, with the topic and partition that the name of dir gives.
func placeIn(dir, path string) Place {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	place := Place{Path: filepath.Clean(path)}
	if match := partitionName.FindStringSubmatch(filepath.Base(dir)); match != nil {
		if partition, err := strconv.ParseInt(match[2], 10, 32); err == nil {
			place.Topic, place.Partition = match[1], int32(partition)
		}
	}
	return place
}

// statRegular comes before every open, because opening a pipe can block.
func statRegular(path string) (os.FileInfo, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, plain(err)
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return info, nil
}

// plain drops the name of the system call from an error.
func plain(err error) error {
	if failed, ok := errors.AsType[*os.PathError](err); ok {
		return fmt.Errorf("%s: %w", failed.Path, failed.Err)
	}
	return err
}

// listSome joins the first few names.
func listSome(names []string) string {
	const shown = 3
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
