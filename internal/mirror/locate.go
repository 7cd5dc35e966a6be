package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/settings"
)

// Before a partition is fetched, and again after any error, its copy is located in the source's log:
//
//  1. The source says where its log starts. If that is beyond the copy's end, the copy will start again there.
//  2. It says where the leader epoch of the copy's last batch ends (KIP-320). If that is before
//     the copy's end, the source has lost records, and the partition halts.
//  3. The first fetch asks for that last batch again, and [partitionCopy.take] compares the two. That also catches
//     a source which has lost records without a change of leader, or has no leader epochs or topic ids.
//
// A copy also waits until its topic is compacted as the source's is, since [partitionCopy.checkTombstones]
// goes by the settings here, and the source's may have changed while the mirror was away.
//
// Every fetch names the source's leader epoch, so a later change of its leader is an error, and leads back here.

// whereabouts are the source's answers for one partition.
type whereabouts struct {
	start, epochEnd int64
	err             error
}

var errUnanswered = errors.New("the source's answer leaves it out")

func (f *fetcher) locate(ctx context.Context, copies []*partitionCopy) {
	sideBySide(copies, func(p *partitionCopy) { p.open(ctx) })
	copies = slices.DeleteFunc(copies, func(p *partitionCopy) bool { return p.copier == nil })
	if len(copies) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	answers := map[records.TopicPartition]*whereabouts{}
	var names []string
	for _, p := range copies {
		answers[p.TopicPartition], names = &whereabouts{unknown, unknown, errUnanswered}, append(names, p.Topic)
	}
	err := f.askStarts(ctx, copies, answers)
	if err == nil {
		err = f.askEpochEnds(ctx, copies, answers)
	}
	// Those requests name topics, so the answers count only if the cluster and the topics are still the same afterwards.
	names = slices.Compact(names)
	var after layout
	if err == nil {
		after, err = f.source.describe(ctx, names)
	}
	var inForce map[string]sourceSettings
	if err == nil {
		inForce, err = f.source.settingsOf(ctx, after, names)
	}
	if err != nil {
		f.failAll(copies, err)
		return
	}
	image := f.Image()
	for _, p := range copies {
		answer := answers[p.TopicPartition]
		if topic := image.TopicByID(p.ref.Topic); topic == nil || !topic.Copies() {
			answer.err = errNotMirrored
		} else if _, err := after.original(topic); err != nil {
			answer.err = err
		} else if !p.copier.Empty() && p.compactsOtherwise(inForce[p.Topic]) {
			answer.err = errors.New("its topic has yet to get the source's settings for compaction")
		}
		if err := p.locate(*answer); err != nil {
			p.failOrHalt(ctx, err)
		}
	}
}

// compactsOtherwise reports whether the source compacts the topic, and the copy does not or has another delete.retention.ms.
func (p *partitionCopy) compactsOtherwise(source sourceSettings) bool {
	theirs, err := settings.ResolveTopic(source.values, nil)
	age, compacted := p.replica.TombstoneAge()
	return err == nil && theirs.Compact && (!compacted || age != theirs.TombstoneAge)
}

func (f *fetcher) askStarts(ctx context.Context, copies []*partitionCopy, answers map[records.TopicPartition]*whereabouts) error {
	request := kmsg.NewPtrListOffsetsRequest()
	for _, p := range copies {
		if len(request.Topics) == 0 || request.Topics[len(request.Topics)-1].Topic != p.Topic {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: p.Topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p.Index, CurrentLeaderEpoch: p.sourceEpoch, Timestamp: replica.Earliest})
	}
	response, err := request.RequestWith(ctx, f.broker)
	if err != nil {
		return f.source.unreachable(err)
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if answer := answers[records.TopicPartition{Topic: topic.Topic, Index: p.Partition}]; answer != nil {
				answer.start, answer.err = p.Offset, refusal(p.ErrorCode)
			}
		}
	}
	return nil
}

func (f *fetcher) askEpochEnds(ctx context.Context, copies []*partitionCopy, answers map[records.TopicPartition]*whereabouts) error {
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.ReplicaID = -1 // a consumer
	for _, p := range copies {
		last, _ := p.copier.Epochs()
		if last < 0 || p.sourceEpoch < 0 {
			continue
		}
		if len(request.Topics) == 0 || request.Topics[len(request.Topics)-1].Topic != p.Topic {
			request.Topics = append(request.Topics, kmsg.OffsetForLeaderEpochRequestTopic{Topic: p.Topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: p.Index, CurrentLeaderEpoch: p.sourceEpoch, LeaderEpoch: last})
	}
	if request.Topics == nil {
		return nil
	}
	response, err := request.RequestWith(ctx, f.broker)
	if err != nil {
		return f.source.unreachable(err)
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if answer := answers[records.TopicPartition{Topic: topic.Topic, Index: p.Partition}]; answer != nil && answer.err == nil {
				answer.epochEnd, answer.err = p.EndOffset, refusal(p.ErrorCode)
			}
		}
	}
	return nil
}

// locate decides from which offset to fetch.
func (p *partitionCopy) locate(source whereabouts) error {
	end := p.copier.End()
	lastEpoch, _ := p.copier.Epochs()
	refused := p.outOfRange
	p.outOfRange = 0
	switch {
	case source.err != nil:
		return source.err
	case source.start < 0:
		return errUnanswered
	case p.sourceEpoch >= 0 && p.sourceEpoch < lastEpoch: // as from a deposed leader, whose word on its log proves nothing
		return fmt.Errorf("the source's leader epoch, %d, is older than that of the last batch copied, %d", p.sourceEpoch, lastEpoch)
	case source.epochEnd >= 0 && source.epochEnd < end:
		return lostAtSource("from offset %d up to %d", source.epochEnd, end)
	case source.epochEnd < 0 && !p.copier.Empty() && refused > 0 && refused >= source.start: // without leader epochs, the only sign of a shorter log
		return lostAtSource("below offset %d", end)
	}
	p.next, p.sourceStart, p.sourceEnd, p.overlaps = max(end, source.start), source.start, unknown, false
	if p.copier.Last != nil && source.start < end {
		p.next, p.overlaps = end-1, true
	}
	return nil
}
