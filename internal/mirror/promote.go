package mirror

// A client cannot fence the source, so a promotion can only watch it keep still. One attempt takes these steps:
//
//  1. Look at the source's ends and commits, and check that all is copied and no transaction is open.
//  2. Wait, have the coordinators copy their groups' offsets once more, and look again. Nothing may have moved.
//  3. Commit [metadata.BeginPromotion], which ends the copying for good.
//  4. Have each leader abort what is open, and wait until its replicas agree.
//  5. Commit [metadata.FinishPromotion] for the topics whose partitions have all done so.
//  6. Look at the source a last time, and say so if it has taken anything since.
//
// A forced promotion takes only steps 3 to 5, and so does one that goes on after an interruption.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
)

// A promoter makes one attempt.
type promoter struct {
	*Service
	Promotion
}

func (s *Service) promote(ctx context.Context, asked Promote) (*Promotion, error) {
	p, mirror := promoter{Service: s}, s.Image().Mirror
	switch {
	case mirror == nil:
		return nil, metadata.ErrNoMirror
	case asked.Force || mirror.State == metadata.MirrorPromoting:
		return &p.Promotion, p.switchOver(ctx, true)
	case !mirror.Follows():
		return nil, errors.New("the mirror is stopped, so nothing says that all is copied. Start it again or, if the source is lost, give --force")
	}
	from, err := s.dial(mirror.Source)
	if err != nil {
		return nil, err
	}
	defer from.client.Close()
	limited, cancel := context.WithTimeout(ctx, cmp.Or(asked.Timeout, settings.Forever))
	defer cancel()
	final, err := p.awaitStillness(limited, from, mirror.Run, min(asked.Steady, MaxSteady))
	if limited.Err() != nil {
		return &Promotion{Waiting: []string{"the source has not answered in time, or not kept still for long enough"}}, nil
	}
	if err != nil || p.Waiting != nil {
		return &Promotion{Waiting: p.Waiting}, err
	}
	image := s.Image()
	if err := p.switchOver(ctx, false); err != nil {
		return nil, err
	}
	p.noteOf("Groups still have members at the source, whose later commits are not copied: %s.", final.withMembers)
	if after, err := from.look(ctx, image); err == nil { // the operator may have stopped the source by now
		for _, change := range after.changesSince(final) {
			p.problem("since the promotion began, %s. That is not here", change)
		}
	}
	return &p.Promotion, nil
}

func (p *promoter) wait(format string, args ...any) {
	p.Waiting = append(p.Waiting, fmt.Sprintf(format, args...))
}

// awaitStillness takes steps 1 and 2. It leaves a reason in Waiting if another attempt may succeed.
func (p *promoter) awaitStillness(ctx context.Context, from *source, run uint64, steady time.Duration) (final sourceState, _ error) {
	first, err := p.checkCopied(ctx, from, run)
	if err != nil || p.Waiting != nil {
		return final, err
	}
	if !retry.Sleep(ctx, steady) {
		return final, ctx.Err()
	}
	if len(first.commits) > 0 {
		p.copyFinalOffsets(ctx, first)
	}
	if final, err = p.checkCopied(ctx, from, run); err == nil && final.ends != nil {
		p.Waiting = append(final.changesSince(first), p.Waiting...)
	}
	return final, err
}

// checkCopied returns the source's state, after it has noted whatever of that is not here.
func (p *promoter) checkCopied(ctx context.Context, from *source, run uint64) (sourceState, error) {
	catalog := p.updateCatalog(ctx, from, run)
	p.ApplyLatest()
	image := p.Image()
	if !image.Mirror.Follows() || image.Mirror.Run != run {
		p.wait("the mirror has been changed meanwhile")
		return sourceState{}, nil
	}
	state, err := from.look(ctx, image)
	if err != nil {
		p.wait("%v; if it is lost, give --force", err)
		return sourceState{}, nil
	}
	p.Waiting = append(p.Waiting, catalog.Problems...)
	p.add(Findings{Notes: catalog.Notes})
	p.noteOf("Topics that have been deleted at the source are promoted as they are: %s.", state.deleted)
	if image.MirroredTopics() == nil && p.Waiting == nil {
		return state, errors.New("no topic is mirrored, so there is nothing to promote; 'kauri mirror status' says why, and 'kauri mirror stop' ends the mirror")
	}
	return state, p.checkPartitions(p.askNodes(ctx, image, nodeRequest{}).partitions(image), state)
}

// checkPartitions notes the copies that may yet become equal to the source's logs, and fails for one that cannot.
func (p *promoter) checkPartitions(copies []Partition, state sourceState) error {
	var behind, growing, inTransaction, troubled []Partition
	var lag int64
	for _, copied := range copies {
		end := state.ends[copied.name()]
		if slices.Contains(state.recreated, copied.Topic) {
			copied.Halted, copied.Problem = true, errRecreated.Error()
		}
		switch {
		case slices.Contains(state.deleted, copied.Topic):
		case copied.Halted:
			return fmt.Errorf("halted %s: %s. To promote it as it is, give --force", copied, copied.Problem)
		case copied.Problem != "":
			troubled = append(troubled, copied)
		case copied.End > end:
			growing = append(growing, copied)
		case copied.End < end || !copied.WasComplete:
			behind, lag = append(behind, copied), lag+end-copied.End
		case copied.InTransaction:
			inTransaction = append(inTransaction, copied)
		}
	}
	p.Waiting = append(p.Waiting, findingsOf(troubled).Problems...)
	if growing != nil {
		p.wait("producers are writing to %s at the source", listedPartitions(growing))
	}
	if behind != nil {
		p.wait("the copies of %s have yet to catch up, with %d offset(s) to go", listedPartitions(behind), lag)
	}
	if inTransaction != nil {
		p.wait("a transaction is open in %s", listedPartitions(inTransaction))
	}
	return nil
}

func listedPartitions(partitions []Partition) string {
	names := make([]string, len(partitions))
	for i, p := range partitions {
		names[i] = p.String()
	}
	return listed(names)
}

// copyFinalOffsets has every group copied, up to ends that are known to be committed here.
func (p *promoter) copyFinalOffsets(ctx context.Context, state sourceState) {
	if err := p.EnsureOffsetsTopic(ctx); err != nil {
		p.wait("%v", err)
		return
	}
	image, ends := p.Image(), map[string][]int64{}
	for _, at := range slices.SortedFunc(maps.Keys(state.ends), records.TopicPartition.Compare) {
		ends[at.Topic] = append(ends[at.Topic], state.ends[at])
	}
	covered := map[int32]bool{}
	var inUse []string
	for _, report := range p.askNodes(ctx, image, nodeRequest{FinalEnds: ends}) {
		if report.Failure != "" {
			p.wait("%s", report.Failure)
		}
		for _, index := range report.Groups.Coordinators {
			covered[index] = true
		}
		inUse = append(inUse, report.Groups.InUse...)
	}
	if len(covered) < image.Topic(records.OffsetsTopic).Partitions.Len() && p.Waiting == nil {
		p.wait("some groups have no coordinator here")
	}
	p.noteOf("Groups that were in use here have kept their own offsets: %s.", inUse)
}

// switchOver takes steps 3 to 5. blind says that steps 1 and 2 have not just been taken.
func (p *promoter) switchOver(ctx context.Context, blind bool) error {
	image, err := p.commit(ctx, metadata.BeginPromotion{})
	if err != nil {
		return err
	}
	ctx = p.running // there is no way back, so this goes on even if the client has gone
	reports := p.askNodes(ctx, image, nodeRequest{EndCopying: true})
	finish := metadata.FinishPromotion{At: time.Now().UnixMilli()}
	failures, ready := map[string]string{}, map[string]int{}
	for id, report := range reports {
		finish.HighestProducerID = max(finish.HighestProducerID, report.HighestProducerID)
		for _, ended := range report.Ended {
			if role := image.Partition(image.Ref(ended.Topic, ended.Index)); ended.Failure != "" {
				failures[ended.Topic] = fmt.Sprintf("%s-%d: %s", ended.Topic, ended.Index, ended.Failure)
			} else if role != nil && role.Leader == id {
				ready[ended.Topic]++
			}
		}
	}
	for _, topic := range image.MirroredTopics() {
		if ready[topic.Name] == topic.Partitions.Len() {
			finish.Topics, p.Topics = append(finish.Topics, topic.ID), append(p.Topics, topic.Name)
			continue
		}
		why, known := failures[topic.Name]
		if !known {
			why = "a partition has no leader here, or that does not answer"
		}
		p.problem("%s is not writable yet (%s); run 'kauri mirror promote' again once that is mended", topic.Name, why)
	}
	partitions := reports.partitions(image)
	if blind {
		p.Lag = new(TotalLag(partitions))
		p.Behind = slices.DeleteFunc(slices.Clone(partitions), func(p Partition) bool { return p.Records != nil && *p.Records == 0 && p.Problem == "" })
	}
	p.Split = splitTransactions(reports, TotalLag(partitions), blind)
	for _, t := range p.Split { // the client may be gone, and nothing else keeps these
		p.Logger.Warn("the promotion may have split a transaction", "transactional_id", t.TransactionalID, "producer", t.ProducerID, "aborted_in", t.Aborted, "ended_in", t.Ended)
	}
	if image, err = p.commit(ctx, finish); err != nil {
		return err
	}
	p.Logger.Info("mirrored topics are now writable", "topics", len(p.Topics))
	p.askNodes(ctx, image, nodeRequest{}) // so that no node refuses a producer once the command has returned
	return nil
}

// splitTransactions names the transactions that have been aborted here, which the source may have committed. After a blind
// promotion it also names those that ended later than the last moment of which all copies are complete. Such a one may
// be committed here, and have records in another partition that were never copied.
func splitTransactions(reports nodeReports, lag Lag, blind bool) (split []Transaction) {
	const margin = time.Second // the nodes have not reported at the same moment
	byProducer := map[int64]*Transaction{}
	for _, report := range reports {
		for _, ended := range report.Ended {
			for _, producer := range ended.Producers {
				endedLately := blind && (!lag.WasComplete || (producer.Silent-margin).Seconds() <= lag.Seconds)
				if !producer.Aborted && !endedLately {
					continue
				}
				t := byProducer[producer.ID]
				if t == nil {
					t = &Transaction{ProducerID: producer.ID}
					byProducer[producer.ID] = t
				}
				t.TransactionalID = max(t.TransactionalID, producer.TransactionalID)
				if name := datadir.PartitionName(ended.Topic, ended.Index); producer.Aborted {
					t.Aborted = append(t.Aborted, name)
				} else {
					t.Ended = append(t.Ended, name)
				}
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byProducer)) {
		t := byProducer[id]
		slices.Sort(t.Aborted)
		slices.Sort(t.Ended)
		split = append(split, *t)
	}
	return split
}
