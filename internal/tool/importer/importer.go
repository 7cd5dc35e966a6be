// Package importer makes one node's data directory from those of a stopped Kafka.
//
// These things always hold:
//
//   - Nothing in Kafka's directories changes, and no file is shared with them.
//   - Every setting that deletes or compacts records is carried over, or the import is refused.
//   - No user or rule that is carried over admits a client whom Kafka refused, and a start
//     that would check fewer logins or ACLs than Kafka did is refused.
//   - Until all is durable the new directory has a mark, at which a broker refuses to
//     start. A second run keeps the files that the first has finished.
package importer

import (
	"context"
	"errors"
	"maps"

	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// concurrentCopies lets small partitions share the time of their syncs.
const concurrentCopies = 4

// Config describes an import. On the real file system its paths hold no links.
type Config struct {
	Sources []string
	DataDir string
	NodeID  int32
	// Files are the server.properties of Kafka's nodes, and Set wins over any node's setting.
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
	// Enforced is the least that a start must enforce, and Access the settings by which Kafka did.
	Enforced settings.Enforcement
	Access   settings.Values
	Omitted  []string
	Warnings []string
}

// Run carries a plan out. Any goroutine may call advance, with the bytes that it has finished.
func (p *Plan) Run(ctx context.Context, advance func(bytes int64)) error {
	target := manifest.Dir{FS: p.config.FS, Path: p.config.DataDir}
	if err := target.Make(); err != nil {
		return err
	}
	lock, err := lockTarget(target)
	if err != nil {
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
			if err := r.copyTo(ctx, sub(target, r.name), advance); err != nil {
				return err
			}
			return r.findProducers(ctx, sub(target, r.name))
		})
	}
	if err := work.Wait(); err != nil {
		return errors.Join(err, p.disownRefused(target))
	}
	// No lock of ours keeps Kafka from starting meanwhile.
	now, err := NewPlan(p.config)
	if err != nil {
		return err
	}
	if now.metadata.End != p.metadata.End || !maps.Equal(now.fingerprints(), p.fingerprints()) {
		return errors.New("the source changed while it was copied. Stop Kafka, and run the import again")
	}
	return p.finish(target)
}

func sub(dir manifest.Dir, name string) manifest.Dir {
	return manifest.Dir{FS: dir.FS, Path: dir.File(name)}
}
