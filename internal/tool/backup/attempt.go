package backup

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica/datadir"
)

// An attempt finds cutoffs, stages a copy of each replica, and makes the catalog that would commit them.
type attempt struct {
	config *Config
	source *source
	target *directory

	cutoffs   *cutoffSearch
	snapshots snapshots
	state     nodeState // from after the search, so that it has every topic of a transaction that counts
	jobs      []*copyJob
	done      atomic.Int64

	catalog *catalog
	report  Report
}

func (a *attempt) run(ctx context.Context) error {
	began, probed := time.Now(), a.source.probedAt()
	before, err := a.source.readState(ctx)
	if err != nil {
		return err
	}
	if a.cutoffs, err = findCutoffs(ctx, a.source, before); err != nil {
		return err
	}
	a.snapshots = takeSnapshots(ctx, a.source, a.cutoffs)
	defer a.snapshots.close()
	if a.state, err = a.source.readState(ctx); err != nil {
		return err
	}
	if err := a.target.checkNamesApart(a.state.image); err != nil {
		return err
	}
	a.catalog = &catalog{Run: a.target.Run + 1, Began: began, Node: a.state.node, image: a.state.image}
	if err := a.planJobs(); err != nil {
		return err
	}
	offsets, compacted, rest := a.turns()
	if err := a.copyAll(ctx, offsets); err != nil {
		return err
	}
	if slices.ContainsFunc(offsets, func(job *copyJob) bool { return job.End > a.snapshots.endOf(job.name) }) {
		a.snapshots.close() // the other logs must not be older than the commits
	}
	for _, turn := range [][]*copyJob{compacted, rest} {
		if err := a.copyAll(ctx, turn); err != nil {
			return err
		}
	}
	if err := a.checkNoPromotion(ctx); err != nil {
		return err
	}
	a.catalog.StoppedAt = a.source.stoppedAt(ctx, a.state, probed)
	a.listCopies()
	a.listDropped()
	return nil
}

// checkNoPromotion fails if a mirrored topic has become the cluster's own during the attempt. Its
// copy could then have both the source's transactions and this cluster's, which need different rules.
func (a *attempt) checkNoPromotion(ctx context.Context) error {
	mirrored := slices.Concat(a.cutoffs.state.image.MirroredTopics(), a.state.image.MirroredTopics())
	if len(mirrored) == 0 {
		return nil
	}
	now, err := a.source.readState(ctx)
	if err != nil {
		return err
	}
	for _, was := range mirrored {
		if is := now.image.TopicByID(was.ID); is != nil && (is.Mirrored == nil || is.Copies() != was.Copies()) {
			return &overtakenError{fmt.Errorf("%s was promoted", was.Name)}
		}
	}
	return nil
}

func (a *attempt) planJobs() error {
	earlier := map[metadata.Ref]*replicaCopy{}
	for i, c := range a.target.Copies {
		if c.hasLog() {
			earlier[c.Ref] = &a.target.Copies[i]
		}
	}
	knowsAll := a.knowsAllTransactions()
	for topic := range a.state.image.Topics() {
		for index := range topic.Partitions.All() {
			ref := metadata.Ref{Topic: topic.ID, Index: index}
			role := a.state.role(ref)
			if role == nil {
				a.report.Elsewhere++
				continue
			}
			c := replicaCopy{Ref: ref, Run: a.catalog.Run, LastEpoch: noEpoch, InSyncAt: noEpoch, name: datadir.PartitionName(topic.Name, index)}
			if a.state.inSync(ref) {
				c.InSyncAt, c.Cutoff = role.LeaderEpoch, a.cutoffs.sightingOf(c.name, ref.Topic).cutoff
			}
			c.Cutoff.MarkersStand = !knowsAll || c.InSyncAt == noEpoch || topic.Mirrored != nil
			if c.InSyncAt != noEpoch && len(a.cutoffs.transactions) > 0 && a.mayHaveLagged(ref) {
				return &overtakenError{fmt.Errorf("the ISR of %s changed", c.name)}
			}
			a.jobs = append(a.jobs, &copyJob{replicaCopy: c, earlier: earlier[ref], hasHadLog: a.state.hasHadLog(ref)})
		}
	}
	return nil
}

func (a *attempt) knowsAllTransactions() bool {
	topic := a.state.image.Topic(records.TransactionsTopic)
	return topic == nil || len(a.cutoffs.unfollowed) == 0 && !slices.ContainsFunc(topic.Partitions.Indexes(), func(index int32) bool {
		return !a.state.inSync(metadata.Ref{Topic: topic.ID, Index: index})
	})
}

// mayHaveLagged reports whether a replica that is in sync now may not have been so throughout the search.
func (a *attempt) mayHaveLagged(ref metadata.Ref) bool {
	was, now := a.cutoffs.state.image.Partition(ref), a.state.role(ref)
	return was != nil && was.Version != now.Version
}

// turns orders the jobs. The compacted logs come early, so that their snapshots are not held for long.
func (a *attempt) turns() (offsets, compacted, rest []*copyJob) {
	for _, job := range a.jobs {
		switch {
		case a.state.image.TopicByID(job.Topic).Name == records.OffsetsTopic:
			offsets = append(offsets, job)
		case a.cutoffs.compacted[job.name]:
			compacted = append(compacted, job)
		default:
			rest = append(rest, job)
		}
	}
	return offsets, compacted, rest
}

func (a *attempt) copyAll(ctx context.Context, jobs []*copyJob) error {
	err := inParallel(ctx, jobs, func(ctx context.Context, job *copyJob) error {
		err := job.run(ctx, a.source, a.snapshots, a.target)
		if done := a.done.Add(1); a.config.Progress != nil {
			a.config.Progress(int(done), len(a.jobs))
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := a.explainUnread(ctx, jobs); err != nil {
		return err
	}
	if err := a.cutoffs.noteLateCommits(ctx); err != nil {
		return err
	}
	for _, job := range jobs {
		if job.layout != nil {
			if err := a.cutoffs.checkCopy(&job.replicaCopy, job.layout); err != nil {
				return err
			}
		}
	}
	return nil
}

// explainUnread drops the replicas that have left the node meanwhile. Any other that could not be read fails the
// backup, unless the cluster has another replica, from which it will heal.
func (a *attempt) explainUnread(ctx context.Context, jobs []*copyJob) error {
	unread := slices.DeleteFunc(slices.Clone(jobs), func(job *copyJob) bool { return job.unread == nil })
	if len(unread) == 0 {
		return nil
	}
	now, err := a.source.readState(ctx)
	if err != nil {
		return err
	}
	for _, job := range unread {
		switch role := now.role(job.Ref); {
		case now.image.TopicByID(job.Topic) == nil:
			// This fails only if another of the topic's partitions has come first.
			a.catalog.image, _ = a.catalog.image.Apply(a.catalog.image.Index, metadata.DeleteTopic{ID: job.Topic})
		case role == nil:
			job.hasLeft = true
		case len(role.Replicas) == 1 && !a.config.AllowDamaged:
			return fmt.Errorf("%s cannot be copied: %w\nput that right, or give --allow-damaged to back up the other partitions", job.name, job.unread)
		}
	}
	return nil
}

func (a *attempt) listCopies() {
	r := &a.report
	r.Node, r.StoppedAt = a.state.node.ID, a.catalog.StoppedAt
	for _, job := range a.jobs {
		c := &job.replicaCopy
		switch {
		case a.catalog.image.TopicByID(job.Topic) == nil:
			continue
		case job.hasLeft:
			r.Elsewhere++
			continue
		case job.unread != nil:
			r.Skipped, c = append(r.Skipped, Problem{job.name, job.unread.Error()}), job.earlier
		case job.Replaces:
			detail := fmt.Sprintf("%v. The earlier copy is now %s", job.refusal, a.target.File(job.replacedName()))
			r.Replaced = append(r.Replaced, Problem{job.name, detail})
		}
		if job.unread == nil && job.InSyncAt == noEpoch {
			r.OutOfSync = append(r.OutOfSync, job.name)
		}
		if c != nil {
			a.catalog.Copies = append(a.catalog.Copies, *c)
			r.Partitions, r.Bytes = r.Partitions+1, r.Bytes+c.Bytes
		}
	}
}

// listDropped finds the earlier copies that the new catalog has no use for.
func (a *attempt) listDropped() {
	kept := map[metadata.Ref]bool{}
	for _, c := range a.catalog.Copies {
		kept[c.Ref] = c.hasLog()
	}
	for _, c := range a.target.Copies {
		if !c.hasLog() || kept[c.Ref] {
			continue
		}
		a.catalog.Dropped = append(a.catalog.Dropped, c.name)
		if a.catalog.image.TopicByID(c.Topic) == nil {
			a.report.Deleted = append(a.report.Deleted, a.target.image.TopicByID(c.Topic).Name)
		}
	}
	a.report.Deleted = slices.Compact(a.report.Deleted)
}
