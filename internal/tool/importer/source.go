package importer

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
	"github.com/kauri/kauri/vfs"
)

const (
	identityName  = "meta.properties"
	cleanStopName = ".kafka_cleanshutdown"
)

// A logDir is one of Kafka's log.dirs, or its metadata.log.dir.
type logDir struct {
	manifest.Dir
	cluster   string
	node      int32
	cleanStop bool
	children  []string // its directories, sorted
	// starts has each partition's log start offset, and flushed its recovery point, by the name of
	// its directory.
	starts, flushed map[string]int64
}

func openLogDir(dir manifest.Dir) (*logDir, error) {
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(names, identityName) {
		return nil, fmt.Errorf("%s has no %s. Give the directories that Kafka's log.dirs and metadata.log.dir name", dir.Path, identityName)
	}
	d := &logDir{Dir: dir, cleanStop: slices.Contains(names, cleanStopName)}
	if err := d.identify(); err != nil {
		return nil, err
	}
	for _, name := range names {
		if info, err := dir.FS.Stat(dir.File(name)); err != nil {
			return nil, err
		} else if info.IsDir && strings.Contains(name, "-") && name != "remote-log-index-cache" {
			d.children = append(d.children, name)
		}
	}
	if err := d.checkStopped(); err != nil {
		return nil, err
	}
	if d.starts, err = kafkadir.ReadOffsets(dir, kafkadir.LogStartName); err == nil {
		d.flushed, err = kafkadir.ReadOffsets(dir, kafkadir.RecoveryPointName)
	}
	if err != nil {
		return nil, fmt.Errorf("%w. %s", err, restartAdvice)
	}
	return d, nil
}

const restartAdvice = "Start Kafka and stop it cleanly, which writes that anew"

func (d *logDir) identify() error {
	data, err := d.Read(identityName, maxPropertiesBytes)
	if err != nil {
		return err
	}
	values, err := parseProperties(data)
	if err != nil {
		return fmt.Errorf("%s: %w", d.File(identityName), err)
	}
	if values["version"] == "0" {
		return fmt.Errorf("%s is from a Kafka that keeps its metadata in ZooKeeper. Migrate it to KRaft with Kafka 3.9 first, or copy its topics with MirrorMaker", d.Path)
	}
	node, err := strconv.ParseInt(values["node.id"], 10, 32)
	d.cluster, d.node = values["cluster.id"], int32(node)
	if err != nil || d.cluster == "" || values["version"] != "1" {
		return fmt.Errorf("%s must have version=1, a cluster.id and a node.id. Restore it", d.File(identityName))
	}
	return nil
}

// checkStopped refuses a log directory that Kafka is using. Locking the directory itself could
// make a lock file in it, so this tries a subdirectory: vfs refuses that lock while a broker holds
// the directory above.
func (d *logDir) checkStopped() error {
	probe := "absent" // on Windows, locking a real directory would make a file in it
	if len(d.children) > 0 && (runtime.GOOS != "windows" || d.FS != vfs.OS()) {
		probe = d.children[0]
	}
	lock, err := d.FS.Lock(d.File(probe))
	switch {
	case errors.Is(err, vfs.ErrLocked):
		return fmt.Errorf("%s is in use. Stop Kafka first, on every node", d.Path)
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	}
	return lock.Close()
}

func (d *logDir) has(name string) bool {
	_, found := slices.BinarySearch(d.children, name)
	return found
}

func (d *logDir) hasPartitions() bool {
	return slices.ContainsFunc(d.children, func(name string) bool { return name != kraft.DirName })
}

func openLogDirs(c *Config) (dirs []*logDir, _ error) {
	for _, path := range slices.Compact(slices.Sorted(slices.Values(c.Sources))) {
		if inner, err := filepath.Rel(path, c.DataDir); err == nil && filepath.IsLocal(inner) {
			return nil, fmt.Errorf("the new data directory must lie outside Kafka's %s", path)
		}
		d, err := openLogDir(manifest.Dir{FS: c.FS, Path: path})
		if err != nil {
			return nil, err
		}
		dirs = append(dirs, d)
		if d.cluster != dirs[0].cluster {
			return nil, fmt.Errorf("%s belongs to the cluster %s, and %s to %s. Import one cluster into one data directory",
				dirs[0].Path, dirs[0].cluster, path, d.cluster)
		}
	}
	return dirs, nil
}

func subdir(dir manifest.Dir, name string) manifest.Dir {
	return manifest.Dir{FS: dir.FS, Path: dir.File(name)}
}
