package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// Config says what to back up, and where.
type Config struct {
	DataDir, To string
	// AllowDamaged goes on past a damaged replica even if its partition has no other.
	AllowDamaged bool
	// Progress, if set, hears from several goroutines how many of the partitions are copied. The count may start over.
	Progress func(done, all int)
	// FS defaults to the operating system's.
	FS vfs.FS
}

// A Report says what a backup holds.
type Report struct {
	Node       int32
	Partitions int
	Bytes      int64
	// Elsewhere counts the partitions of which the node has no replica.
	Elsewhere int
	// StoppedAt is when a cluster's node last ran, if it is not running. The cluster may have gone on since.
	StoppedAt time.Time
	// Deleted names the topics whose copies were removed, since the node has deleted them.
	Deleted []string
	// OutOfSync names the replicas that may have lacked committed records.
	OutOfSync []string
	// Skipped are the replicas that were not copied. The backup keeps any earlier copy of them.
	Skipped []Problem
	// Replaced are the replicas that were copied anew. The backup keeps their earlier copies under other names.
	Replaced []Problem
}

// A Problem is something about one partition that the operator should know.
type Problem struct{ Partition, Detail string }

// maxAttempts bounds how often a backup picks new cutoffs.
const maxAttempts = 30

// An overtakenError says that the node has done something during an attempt which calls for another.
type overtakenError struct{ cause error }

func (e *overtakenError) Error() string { return e.cause.Error() }

// Take makes config.To a backup of a node as it is during the call. After an error or a crash,
// that directory restores as the earlier backup or the new one.
func Take(ctx context.Context, config Config) (*Report, error) {
	fsys := cmp.Or(config.FS, vfs.OS())
	dataDir, to := manifest.Dir{FS: fsys, Path: config.DataDir}, manifest.Dir{FS: fsys, Path: config.To}
	err := refuseFiles(dataDir, to)
	if err != nil {
		return nil, err
	}
	if to.Path, _, err = to.Resolve(); err != nil { // as the errors of a log's backup name it
		return nil, err
	}
	from, err := openSource(dataDir)
	if err != nil {
		return nil, err
	}
	defer from.close()
	state, err := from.readState(ctx)
	if err != nil {
		return nil, err
	}
	if inside, err := liesIn(to, dataDir); inside || err != nil {
		return nil, cmp.Or(err, fmt.Errorf("%s lies in the data directory %s, and would be lost with it. Give a directory outside", to.Path, dataDir.Path))
	}
	if err := refuseInDataDir(to); err != nil {
		return nil, err
	}
	target, err := openTarget(to, state)
	if err != nil {
		return nil, err
	}
	defer target.lock.Close()

	// The last run may have ended after its commit.
	if err := finish(ctx, target, func(topic metadata.ID) bool { return state.image.TopicByID(topic) != nil }); err != nil {
		return nil, err
	}
	staged, err := stage(ctx, &config, from, target)
	if err != nil {
		return nil, fmt.Errorf("%w\n%s", err, describeEarlier(target))
	}
	if err := staged.catalog.write(target.Dir); err != nil {
		return nil, err
	}
	target.catalog = staged.catalog
	if err := finish(context.WithoutCancel(ctx), target, func(metadata.ID) bool { return false }); err != nil {
		return nil, fmt.Errorf("%w\nthe new backup is whole and can be restored, but not all its files are in place. The next run sees to that", err)
	}
	return &staged.report, nil
}

func finish(ctx context.Context, target *directory, wanted func(topic metadata.ID) bool) error {
	if err := target.install(ctx); err != nil {
		return err
	}
	if err := target.removeLeftovers(ctx, wanted); err != nil || target.Dropped == nil {
		return err
	}
	target.Dropped = nil // a directory that gets such a name later is not that copy
	return target.write(target.Dir)
}

// stage makes attempts until one has staged copies that fit its cutoffs.
func stage(ctx context.Context, config *Config, from *source, target *directory) (*attempt, error) {
	pauses := retry.Doubling(5*time.Millisecond, time.Second)
	for count := 1; ; count++ {
		a := &attempt{config: config, source: from, target: target}
		err := a.run(ctx)
		_, overtaken := errors.AsType[*overtakenError](err)
		switch {
		case !overtaken && !errors.Is(err, errHistoryLost):
			return a, err
		case count == maxAttempts:
			return nil, fmt.Errorf("the node overtook the backup %d times, most lately since %w. Run it again", count, err)
		case !retry.Sleep(ctx, pauses.NextBackOff()):
			return nil, ctx.Err()
		}
	}
}

func describeEarlier(target *directory) string {
	if target.Run == 0 {
		return "the backup has not finished. Run it again, and it keeps the partitions that it has copied"
	}
	return fmt.Sprintf("the backup has not finished. %s still holds that of %s", target.Path, target.Began.UTC().Format(time.RFC3339))
}
