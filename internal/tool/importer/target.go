package importer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// The new data directory goes through these states, so that a run can be interrupted anywhere:
//
//  1. begin writes the progress file, which keeps a broker from starting. Copies whose source has
//     changed are first marked invalid in that file, then removed, and then given the new
//     fingerprint.
//  2. The replicas are copied.
//  3. finish writes the cluster's metadata and the node's identity, and then removes the progress
//     file, which commits the import.

const (
	progressMagic    = "kauriimp"
	maxProgressBytes = 1 << 30
)

// ignorableFiles are what a directory may hold and still count as empty.
var ignorableFiles = []string{"lost+found", "kauri.lock", datadir.ImportName + manifest.TempExt}

// progress is the content of the progress file: what an unfinished import has put in its
// directory.
type progress struct {
	Cluster string `json:"cluster"`
	// Partitions has the fingerprint of each copy's source, or zero for a copy that is invalid.
	Partitions map[string]uint64 `json:"partitions"`
}

// readProgress refuses a directory that is neither empty nor an unfinished import of this cluster.
func readProgress(dir manifest.Dir, cluster string) (progress, error) {
	m := progress{cluster, map[string]uint64{}}
	names, err := dir.FS.List(dir.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return m, err
	}
	if !slices.Contains(names, datadir.ImportName) {
		if slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(ignorableFiles, name) }) {
			return m, fmt.Errorf("%s is not empty, and holds no unfinished import. Give a new directory", dir.Path)
		}
		return m, nil
	}
	block, err := dir.Read(datadir.ImportName, maxProgressBytes)
	if err != nil {
		return m, err
	}
	if block, err = dir.Unseal(datadir.ImportName, progressMagic, block); err != nil || json.Unmarshal(block, &m) != nil {
		return m, fmt.Errorf("%s is damaged. Empty the directory, and run the import again", dir.File(datadir.ImportName))
	}
	if m.Cluster != cluster {
		return m, fmt.Errorf("%s holds an unfinished import of the cluster %s. Empty it, or give a new directory", dir.Path, m.Cluster)
	}
	return m, nil
}

func (m progress) write(dir manifest.Dir) error {
	body, err := json.Marshal(m)
	if err == nil {
		err = dir.Replace(datadir.ImportName, manifest.Seal(progressMagic, body))
	}
	if err != nil {
		return err
	}
	return dir.Sync()
}

func (p *Plan) fingerprints() map[string]uint64 {
	all := map[string]uint64{}
	for _, r := range p.replicas {
		all[r.name] = r.fingerprint()
	}
	return all
}

// concurrentCopies lets the syncs of small partitions overlap.
const concurrentCopies = 4

// Run carries out the plan. It calls advance, from several goroutines, with each number of bytes
// that it has finished.
func (p *Plan) Run(ctx context.Context, advance func(bytes int64)) error {
	target := manifest.Dir{FS: p.config.FS, Path: p.config.DataDir}
	if err := target.Make(); err != nil {
		return err
	}
	lock, err := target.FS.Lock(target.Path)
	if errors.Is(err, vfs.ErrLocked) {
		return fmt.Errorf("%s is in use, by a broker or another import: %w", target.Path, vfs.ErrLocked)
	} else if err != nil {
		return err
	}
	defer lock.Close()
	if err := p.begin(target); err != nil {
		return err
	}
	work, ctx := errgroup.WithContext(ctx)
	work.SetLimit(concurrentCopies)
	for _, r := range p.replicas {
		work.Go(func() error {
			if err := r.copyTo(ctx, subdir(target, r.name), advance); err != nil {
				return err
			}
			return r.findProducers(ctx, subdir(target, r.name))
		})
	}
	if err := work.Wait(); err != nil {
		return errors.Join(err, p.invalidateRefused(target))
	}
	// Nothing kept Kafka from starting during the copy, so the source is read again and compared.
	now, err := NewPlan(p.config)
	if err != nil {
		return err
	}
	if now.metadata.End != p.metadata.End || !maps.Equal(now.fingerprints(), p.fingerprints()) {
		return errors.New("the source changed while it was copied. Stop Kafka, and run the import again")
	}
	return p.finish(target)
}

func (p *Plan) begin(dir manifest.Dir) error {
	m, err := readProgress(dir, p.dirs[0].cluster)
	if err != nil {
		return err
	}
	if err := makePrivate(dir); err != nil {
		return err
	}
	now, stale := p.fingerprints(), []string{quorum.DirName}
	for _, name := range slices.Sorted(maps.Keys(m.Partitions)) {
		if was := m.Partitions[name]; was == 0 || was != now[name] {
			m.Partitions[name], stale = 0, append(stale, name)
		}
	}
	if err := m.write(dir); err != nil {
		return err
	}
	for _, name := range stale {
		if err := removeDir(dir, name); err != nil {
			return err
		}
	}
	m.Partitions = now
	return m.write(dir)
}

// invalidateRefused makes the next run copy the refused replicas again, since a source can be
// mended without a change of its fingerprint.
func (p *Plan) invalidateRefused(dir manifest.Dir) error {
	m, found := progress{p.dirs[0].cluster, p.fingerprints()}, false
	for _, r := range p.replicas {
		if r.refused {
			m.Partitions[r.name], found = 0, true
		}
	}
	if !found {
		return nil
	}
	return m.write(dir)
}

func removeDir(parent manifest.Dir, name string) error {
	dir := subdir(parent, name)
	names, err := dir.FS.List(dir.Path)
	if err == nil {
		err = errors.Join(dir.RemoveAll(names), parent.Remove(name))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return parent.Sync()
}

func (p *Plan) finish(dir manifest.Dir) error {
	f := &p.founding
	node := datadir.Node{
		ID: f.NodeID, Directory: f.Directory, Cluster: f.Cluster, Enforced: f.Enforced,
		Epoch: metadata.FoundingIndex, Settled: metadata.FoundingIndex,
	}
	for _, r := range p.replicas {
		f.NextProducerID = max(f.NextProducerID, r.nextProducerID)
		if r.internal {
			node.Used = append(node.Used, r.name)
		}
	}
	if err := quorum.Found(dir, f); err != nil {
		return err
	}
	if err := datadir.WriteNode(dir, node); err != nil {
		return err
	}
	if err := dir.Remove(datadir.ImportName); err != nil {
		return err
	}
	return dir.Sync()
}

// makePrivate closes the new data directory to other accounts, before anything is copied into it.
// Kafka's files may have been open to all, and protected only by a directory above them.
func makePrivate(dir manifest.Dir) error {
	if dir.FS != vfs.OS() { // no other file system has modes
		return nil
	}
	if err := os.Chmod(dir.Path, 0o700); err != nil {
		return fmt.Errorf("the new data directory must be closed to other accounts: %w. Give one of your own, such as a new one within it", err)
	}
	return nil
}
