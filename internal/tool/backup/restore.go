package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// RestoreConfig says what to restore, and where.
type RestoreConfig struct {
	Backups []string
	DataDir string
	// AllowDamaged passes over a damaged copy for the next best. If no sound one is
	// left, it takes one that has been repaired, or else starts the partition empty.
	AllowDamaged bool
	// Progress, if set, hears from several goroutines how many of the partitions are restored.
	Progress func(done, all int)
	// FS defaults to the operating system's.
	FS vfs.FS
}

// A RestoreReport says what a restored node has, and what it may lack.
type RestoreReport struct {
	Node    int32
	Cluster metadata.ID
	// Backups has the one whose metadata was taken first.
	Backups []Origin
	// HasMirror says that some topics are mirrored, and so take no producer's records.
	HasMirror bool
	// Enforced is what a start must demand of clients.
	Enforced settings.Enforcement

	Topics, Partitions, Users, ACLs int
	Bytes                           int64
	// Commits and Aborts count the markers that were appended or turned.
	Commits, Aborts int
	// Rewound names the groups that had an offset beyond its log.
	Rewound []string

	// Missing names the partitions that no backup holds. They start empty.
	Missing []string
	// Doubtful are the partitions that may lack records which the cluster had when their backup began.
	Doubtful []Problem
	// LeftOut names the topics that only an older backup has, since they were deleted.
	LeftOut []string
}

// An Origin is one backup.
type Origin struct {
	Path  string
	Node  int32
	Began time.Time
	// StoppedAt is as in [Report].
	StoppedAt time.Time
}

// Restore makes a data directory from backups, in which it changes nothing. After an error it removes
// what it has written. After a crash no broker starts there until it has been run again.
func Restore(ctx context.Context, config RestoreConfig) (_ *RestoreReport, err error) {
	fsys := cmp.Or(config.FS, vfs.OS())
	dataDir := manifest.Dir{FS: fsys, Path: config.DataDir}
	var dirs []manifest.Dir
	for _, path := range config.Backups {
		dirs = append(dirs, manifest.Dir{FS: fsys, Path: path})
	}
	if len(dirs) == 0 {
		return nil, errors.New("no backup is given")
	}
	if err := cmp.Or(refuseFiles(dirs...), refuseFiles(dataDir), refuseInDataDir(dataDir)); err != nil {
		return nil, err
	}
	all, err := openBackups(dirs)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, all.close()) }()
	for _, d := range all {
		if inside, err := liesIn(dataDir, d.Dir); inside || err != nil {
			return nil, cmp.Or(err, fmt.Errorf("%s lies in the backup %s, which a restore never changes. Give a directory outside", dataDir.Path, d.Path))
		}
	}

	target, err := beginDataDir(dataDir)
	if err != nil {
		return nil, err
	}
	defer target.lock.Close()
	r := newRestore(&config, all, target.Dir)
	if err := r.run(ctx); err != nil {
		if left := target.abandon(); left != nil {
			return nil, errors.Join(err, left)
		}
		return nil, fmt.Errorf("%w\nnothing was restored, and what had been written is removed", err)
	}
	if err := target.commit(); err != nil {
		return nil, err
	}
	return r.report(), nil
}

// A restore fills a new data directory.
type restore struct {
	config  *RestoreConfig
	backups backups
	dir     manifest.Dir
	old     *metadata.Image
	jobs    []*restoreJob
	done    atomic.Int64

	node datadir.Node
}

func newRestore(config *RestoreConfig, all backups, dir manifest.Dir) *restore {
	r := &restore{config: config, backups: all, dir: dir, old: all[0].image}
	candidates := all.candidates()
	for topic := range r.old.Topics() {
		for index := range topic.Partitions.All() {
			ref := metadata.Ref{Topic: topic.ID, Index: index}
			r.jobs = append(r.jobs, &restoreJob{Ref: ref, topic: topic, name: datadir.PartitionName(topic.Name, index), candidates: candidates[ref]})
		}
	}
	// A new cluster id and no address between nodes keep the node apart from the old cluster, which may still run.
	r.node = datadir.Node{ID: all[0].Node.ID, Directory: metadata.NewID(), Cluster: metadata.NewID()}
	for _, d := range all {
		r.node.Enforced = r.node.Enforced.Union(d.Node.Enforced)
	}
	return r
}

// run restores the coordinators' logs last, since the offsets must fit the other logs, and the new producer ids lie above theirs.
func (r *restore) run(ctx context.Context) error {
	if err := r.restoreAll(ctx, func(topic string) bool { return !records.IsInternal(topic) }, nil); err != nil {
		return err
	}
	offsets := offsetFitter{image: r.old, ends: map[metadata.Ref]int64{}}
	for _, job := range r.jobs {
		offsets.ends[job.Ref] = job.end
	}
	if err := r.restoreAll(ctx, func(topic string) bool { return topic == records.OffsetsTopic }, offsets.amend); err != nil {
		return err
	}
	fencer := newProducerFencer(r.newImage().NextProducerID)
	if err := r.restoreAll(ctx, func(topic string) bool { return topic == records.TransactionsTopic }, fencer.amend); err != nil {
		return err
	}
	return r.found()
}

func (r *restore) restoreAll(ctx context.Context, takes func(topic string) bool, amend amender) error {
	jobs := slices.DeleteFunc(slices.Clone(r.jobs), func(job *restoreJob) bool { return !takes(job.topic.Name) })
	return inParallel(ctx, jobs, func(ctx context.Context, job *restoreJob) error {
		err := job.run(ctx, r.dir, r.config.AllowDamaged, amend)
		if done := r.done.Add(1); r.config.Progress != nil {
			r.config.Progress(int(done), len(r.jobs))
		}
		return err
	})
}

// newImage returns the new cluster's metadata, given the logs that have been restored so far.
func (r *restore) newImage() *metadata.Image {
	recovery := metadata.Recovery{NodeID: r.node.ID, Directory: r.node.Directory, Cluster: r.node.Cluster, Held: map[metadata.Ref]metadata.HeldLog{}}
	for _, job := range r.jobs {
		if job.hasLog {
			recovery.Held[job.Ref] = metadata.HeldLog{LastEpoch: job.highest.LeaderEpoch}
			recovery.HighestProducerID = max(recovery.HighestProducerID, job.highest.ProducerID)
		}
	}
	return recovery.Image(r.old)
}

// found writes the metadata and kauri.node.
func (r *restore) found() error {
	image := r.newImage()
	// The partitions without a log are assigned at the image's index, and so count as new and not as lost.
	r.node.Epoch, r.node.Settled = image.Index, image.Index-1
	for _, job := range r.jobs {
		if job.hasLog && records.IsInternal(job.topic.Name) {
			r.node.Used = append(r.node.Used, job.name)
		}
	}
	metadataDir := subdir(r.dir, quorum.DirName)
	if err := errors.Join(metadataDir.Make(), makePrivate(metadataDir)); err != nil {
		return err
	}
	if err := quorum.Refound(r.dir, quorum.Member{ID: r.node.ID, Directory: r.node.Directory}, image, 0); err != nil {
		return err
	}
	return datadir.WriteNode(r.dir, r.node)
}

func (r *restore) report() *RestoreReport {
	report := &RestoreReport{
		Node: r.node.ID, Cluster: r.node.Cluster, Enforced: r.old.Required(r.node.ID).Union(r.node.Enforced),
		Partitions: len(r.jobs), Users: len(r.old.Users.ByName), ACLs: len(r.old.ACLs), LeftOut: r.backups.topicsLeftOut(),
		HasMirror: len(r.old.MirroredTopics()) > 0,
	}
	for _, d := range r.backups {
		report.Backups = append(report.Backups, Origin{d.Path, d.Node.ID, d.Began, d.StoppedAt})
	}
	for _, job := range r.jobs {
		if job.Index == 0 {
			report.Topics++
		}
		report.Bytes += job.bytes
		report.Commits, report.Aborts = report.Commits+job.commits, report.Aborts+job.aborts
		report.Rewound = append(report.Rewound, job.rewound...)
		if job.isMissing {
			report.Missing = append(report.Missing, job.name)
		}
		for _, doubt := range job.doubts {
			report.Doubtful = append(report.Doubtful, Problem{job.name, doubt})
		}
	}
	slices.Sort(report.Rewound)
	report.Rewound = slices.Compact(report.Rewound)
	return report
}
