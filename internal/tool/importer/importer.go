// Package importer makes one node's data directory from those of a stopped Kafka.
//
// [NewPlan] reads Kafka's KRaft metadata (package kraft) and each node's server.properties. It
// chooses one replica of every partition, and works out the settings, users and ACLs to carry
// over. It writes nothing, and refuses whatever it cannot carry over safely. [Plan.Run] then
// copies the replicas and founds a cluster of one node on them.
//
// These things always hold:
//
//   - Nothing in Kafka's directories changes, and no file is shared with them.
//   - Every setting that deletes or compacts records is carried over, or the import is refused.
//   - No user or rule that is carried over admits a client whom Kafka refused, and a start
//     that would check fewer logins or ACLs than Kafka did is refused.
//   - Until everything is durable the new directory has a progress file, and a broker refuses
//     to start while that exists. A second run keeps the files that the first has finished.
package importer

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// concurrentCopies lets the syncs of small partitions overlap.
const concurrentCopies = 4

// Config describes an import. On the real file system, its paths must have their symbolic links
// resolved.
type Config struct {
	Sources []string
	DataDir string
	NodeID  int32
	// Files are the server.properties of Kafka's nodes. Set overrides every node's settings.
	Files []File
	Set   settings.Values
	// Lost are the brokers whose directories may be missing.
	Lost []int32
	FS   vfs.FS
}

// A Report says what an import takes, and what it does not.
type Report struct {
	Topics, Partitions int
	Users, Rules       int
	Bytes              int64
	// Defaults are the broker settings that the new cluster stores.
	Defaults settings.Values
	// Enforced is the least that a start must check of its clients, and Access has the settings by
	// which Kafka checked that.
	Enforced settings.Enforcement
	Access   settings.Values
	Omitted  []string
	Warnings []string
}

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

func subdir(dir manifest.Dir, name string) manifest.Dir {
	return manifest.Dir{FS: dir.FS, Path: dir.File(name)}
}
