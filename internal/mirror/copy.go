package mirror

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/record"
)

// A partitionCopy is one partition in a fetcher's hands. One goroutine at a time uses it.
type partitionCopy struct {
	*run
	route

	copier  *replica.Copier // nil until the partition has been located, and again after a failure
	retryAt time.Time
	pauses  *retry.Backoff
	// outOfRange, unless it is 0, is the offset that the source has just refused as outside its log.
	outOfRange int64

	next                   int64 // the offset to fetch
	overlaps               bool  // that is the copy's last offset, whose batch is to be compared
	sourceStart, sourceEnd int64
	awaited                int64 // unless it is 0, nothing is fetched until the high watermark here has reached it

	inSession bool
	asked     int64 // the offset that the session has
}

// A halt is a reason never to copy a partition any further.
type halt struct{ reason string }

func (h halt) Error() string { return h.reason }

func lostAtSource(where string, args ...any) halt {
	return halt{"the source has lost or replaced records that the copy has, " + fmt.Sprintf(where, args...)}
}

func (p *partitionCopy) open(ctx context.Context) {
	copier, err := p.replica.Copier(ctx)
	if err != nil {
		p.fail(fmt.Errorf("its log here cannot be written: %w", err))
		return
	}
	p.copier, p.awaited = copier, 0
	if copier.Last != nil {
		p.progress.copied(time.UnixMilli(copier.Last.MaxTimestamp()))
	}
}

// fail has the partition located again after a pause. It may have moved, so the router looks too.
func (p *partitionCopy) fail(err error) {
	p.copier, p.retryAt = nil, time.Now().Add(p.pauses.NextBackOff())
	p.progress.fail(err)
	p.router.wake()
}

func (p *partitionCopy) failOrHalt(ctx context.Context, err error) {
	p.fail(err)
	if h, halts := errors.AsType[halt](err); halts {
		// If this is not stored, the next attempt comes to the same end.
		if _, err := p.Propose(ctx, metadata.HaltMirrored{Ref: p.ref, Reason: h.reason}); err == nil {
			p.Logger.Error("a mirrored partition has halted", "topic", p.Topic, "partition", p.Index, "reason", h.reason)
		}
	}
}

// review notes how far the copy is committed, and reports whether it should follow the source's log
// start offset. A partition that was in the session of an answered request had no news beyond what it was sent.
func (p *partitionCopy) review(answered time.Time) (trails bool) {
	if p.inSession && p.sourceEnd != unknown {
		p.progress.sighted(p.sourceEnd, answered)
	}
	marks, err := p.replica.KnownMarks()
	if err != nil {
		p.fail(fmt.Errorf("its log here cannot be used: %w", err))
		return false
	}
	p.progress.committed(marks.HighWatermark)
	if p.awaited > marks.HighWatermark {
		p.progress.fail(errors.New("it waits for this cluster's replicas"))
	} else {
		p.awaited = 0
	}
	return p.copier.Trails(min(p.sourceStart, marks.HighWatermark))
}

func (p *partitionCopy) followStart() {
	if err := p.copier.DeleteBefore(p.sourceStart); err != nil {
		p.fail(fmt.Errorf("its log here cannot be trimmed: %w", err))
	}
}

// take stores the partition's share of the answer to a request that was sent at a time. It returns
// the zero value if it has appended nothing.
func (p *partitionCopy) take(ctx context.Context, got *kmsg.FetchResponseTopicPartition, sent time.Time) appended {
	if got.ErrorCode == kerr.OffsetOutOfRange.Code {
		p.outOfRange = p.next
	}
	a, err := appended{}, refusal(got.ErrorCode)
	if err == nil {
		a, err = p.store(got, sent)
	}
	if err != nil {
		p.failOrHalt(ctx, err)
	} else if !p.overlaps {
		p.pauses.Reset()
		p.sourceStart, p.sourceEnd = max(got.LogStartOffset, p.sourceStart), max(got.HighWatermark, p.next)
	} else if got.HighWatermark <= p.next {
		p.progress.fail(fmt.Errorf("the source ends at offset %d, and the copy at %d", got.HighWatermark, p.copier.End()))
	}
	return a
}

func (p *partitionCopy) store(got *kmsg.FetchResponseTopicPartition, sent time.Time) (a appended, err error) {
	lastEpoch, ownEpoch := p.copier.Epochs()
	if p.overlaps {
		lastEpoch = replica.AnyEpoch // a lower one is then a sign of loss, and not of damage
	}
	batches, damage := replica.SplitBatches(wholeBatches(got.RecordBatches), lastEpoch, ownEpoch)
	if p.overlaps && len(batches) > 0 {
		if batches, err = p.skipOverlap(batches); err != nil {
			return a, err
		}
	}
	if err := p.startAgainIfOvertaken(batches, got.HighWatermark); err != nil {
		return a, err
	}
	if len(batches) > 0 {
		if a, err = p.append(batches, sent); err != nil {
			return appended{}, err
		}
	}
	if damage != nil {
		return a, fmt.Errorf("the source sends a bad batch at offset %d: %w", p.next, damage)
	}
	return a, nil
}

// wholeBatches leaves out the start of a batch, with which Kafka fills a response up to its limit.
func wholeBatches(data []byte) []byte {
	whole := 0
	for len(data)-whole >= record.PrefixSize {
		size, err := record.SizeOf(data[whole:])
		if err != nil {
			return data // for [replica.SplitBatches] to report
		}
		if size > len(data)-whole {
			break
		}
		whole += size
	}
	return data[:whole]
}

// skipOverlap checks the first batches fetched against the copy's last, and returns those that are new.
func (p *partitionCopy) skipOverlap(batches []record.Batch) ([]record.Batch, error) {
	ours, theirs, end := p.copier.Last, batches[0], p.copier.End()
	compactedAway := replica.FirstOffset(theirs) >= end && theirs.LeaderEpoch() >= ours.LeaderEpoch()
	if !compactedAway && !isSameBatch(ours, theirs) {
		return nil, lostAtSource("below offset %d", end)
	}
	p.next, p.overlaps = end, false
	if compactedAway {
		return batches, nil
	}
	return batches[1:], nil
}

// isSameBatch allows for compaction, which may have rewritten the batch on either side.
func isSameBatch(a, b record.Batch) bool {
	mayBeRewritten := func(batch record.Batch) bool {
		_, stamped := batch.DeleteHorizon()
		return stamped || int64(batch.Count()) <= batch.LastOffset()-batch.BaseOffset()
	}
	sameHeader := a.LastOffset() == b.LastOffset() && a.LeaderEpoch() == b.LeaderEpoch() && a.Producer() == b.Producer()
	return sameHeader && (a.CRC() == b.CRC() || mayBeRewritten(a) || mayBeRewritten(b))
}

// startAgainIfOvertaken empties the log if the source's starts beyond it. The source has then deleted all that
// the copy has, too. DeleteRecords may have put that start inside a batch, which is then stored whole.
func (p *partitionCopy) startAgainIfOvertaken(batches []record.Batch, sourceEnd int64) error {
	start, end := p.next, p.copier.End()
	if len(batches) > 0 {
		start = min(start, replica.FirstOffset(batches[0]))
	}
	switch {
	case p.overlaps || start == end || len(batches) == 0 && sourceEnd > p.next:
		return nil
	case start < end && !p.copier.Empty():
		return lostAtSource("from offset %d up to %d", start, end)
	case !p.copier.Empty():
		p.Logger.Warn("the mirror's source deleted records before they were copied", "topic", p.Topic, "partition", p.Index, "from", end, "until", start)
	}
	return p.copier.StartAgainAt(start)
}

func (p *partitionCopy) append(batches []record.Batch, sent time.Time) (appended, error) {
	if p.copier.Empty() {
		p.progress.beganEmpty(sent)
	} else if err := p.checkTombstones(batches); err != nil {
		return appended{}, err
	}
	pending, err := p.copier.Append(batches, followerPatience)
	if err != nil {
		return appended{}, fmt.Errorf("its log here cannot be written: %w", err)
	}
	p.next = p.copier.End()
	p.progress.copied(time.UnixMilli(batches[len(batches)-1].MaxTimestamp()))
	return appended{p, p.next, pending}, nil
}

// checkTombstones halts at a gap in which compaction may have dropped the tombstone of a key that the copy has.
func (p *partitionCopy) checkTombstones(batches []record.Batch) error {
	age, compacted := p.replica.TombstoneAge()
	if !compacted || !replica.LacksRecords(p.copier.End(), batches) {
		return nil
	}
	topic := p.Image().TopicByID(p.ref.Topic)
	if topic == nil || !topic.Copies() {
		return errNotMirrored
	}
	if behind := time.Since(p.progress.tombstonesSince(topic, p.Index)); behind > age {
		return halt{fmt.Sprintf("the copy has been behind for %v, and delete.retention.ms is %v, so compaction at the source may have dropped tombstones after offset %d",
			behind.Round(time.Millisecond), age, p.copier.End()-1)}
	}
	return nil
}

var errNotMirrored = errors.New("it is no longer mirrored")
