package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// A position is where a follower fetches from.
type position struct {
	leaderEpoch, lastEpoch int32
	start, end             int64
}

// position reports false while the replica cannot follow that leader. Its end is
// its acknowledgement, so all that it has must be stored.
func (r *Replica) position(leader int32) (position, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	at := position{r.role.LeaderEpoch, AnyEpoch, r.start, r.next}
	if r.start < r.next {
		at.lastEpoch = r.epochs.below(r.next).latest()
	}
	return at, r.fault == nil && r.role.Leader == leader && r.stored == r.next
}

// isAt needs mu.
func (r *Replica) isAt(at position) bool {
	return r.fault == nil && r.role.LeaderEpoch == at.leaderEpoch && r.next == at.end
}

var errMovedOn = errors.New("the replica has moved on since it asked")

var errTrusted = fmt.Errorf("%w: the leader lacks committed records, and this replica could still be elected for having them", record.ErrCorrupt)

// take acts on the leader's answer to a fetch from a position.
func (r *Replica) take(ctx context.Context, at position, got *kmsg.FetchResponseTopicPartition) error {
	switch err := kerr.ErrorForCode(got.ErrorCode); {
	case errors.Is(err, kerr.OffsetOutOfRange) && got.LogStartOffset > at.end:
		return r.cut(at, got.LogStartOffset)
	case err != nil:
		return err
	case got.DivergingEpoch.EndOffset >= 0:
		return r.cut(at, r.lastShared(EpochEnd{got.DivergingEpoch.Epoch, got.DivergingEpoch.EndOffset}))
	}
	batches, err := splitCopies(got.RecordBatches, at)
	if err != nil {
		r.manager.warnSeldom(r.logger, "the leader sent damaged records", err)
		return err
	}
	if err := r.startOverIfCompacted(at, batches); err != nil {
		return err
	}
	if len(batches) > 0 && batches[0].BaseOffset() < at.end { // the leader's log starts inside a batch
		if err := r.cut(at, batches[0].BaseOffset()); err != nil {
			return err
		}
		at.end = batches[0].BaseOffset()
	}
	if len(batches) > 0 {
		r.keepOldIfCopyHasGaps(at, batches)
		if at.end, err = r.copy(ctx, at, batches); err != nil {
			return err
		}
	}
	return r.adopt(at, got)
}

// lastShared returns how far the log is surely the leader's, which ends an epoch as given.
func (r *Replica) lastShared(leader EpochEnd) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	end := min(leader.End, r.next)
	if own := r.epochs.endOf(leader.Epoch, r.next); own != unknownEpoch {
		end = min(end, own.End)
	}
	return end
}

// splitCopies checks what a leader sent. The CRC skips the offsets and the epoch,
// so a damaged one shows only against its neighbours.
func splitCopies(data []byte, at position) (batches []record.Batch, _ error) {
	for next, epoch := int64(0), at.lastEpoch; len(data) > 0; {
		size, err := record.SizeOf(data)
		batch := record.Batch(data[:min(size, len(data))])
		if err == nil {
			err = batch.CheckCRC()
		}
		if err == nil && batch.BaseOffset() < next {
			err = fmt.Errorf("%w: offset %d follows %d", record.ErrCorrupt, batch.BaseOffset(), next-1)
		}
		if err == nil && batch.LeaderEpoch() != none { // as in a log that the library began
			if batch.LeaderEpoch() < epoch || batch.LeaderEpoch() > at.leaderEpoch {
				err = fmt.Errorf("%w: leader epoch %d follows %d, under a leader of %d", record.ErrCorrupt, batch.LeaderEpoch(), epoch, at.leaderEpoch)
			}
			epoch = batch.LeaderEpoch()
		}
		if err != nil {
			return nil, err
		}
		batches, data, next = append(batches, batch), data[size:], batch.LastOffset()+1
	}
	return batches, nil
}

// copy stores batches, and returns the new end once they are as safe as the settings ask.
func (r *Replica) copy(ctx context.Context, at position, batches []record.Batch) (end int64, _ error) {
	p := Pending{replica: r, last: batches[len(batches)-1].LastOffset()}
	var current bool
	err := r.use(func(log *partition.Log) error {
		r.appending.Lock()
		defer r.appending.Unlock()
		r.mu.Lock()
		current, p.term = r.isAt(at), r.term
		r.mu.Unlock()
		for i, now := 0, time.Now().UnixMilli(); current && i < len(batches); i++ {
			_, flushed, err := r.store(log, batches[i], true, now)
			if err != nil {
				return err
			}
			if flushed != nil {
				p.flushed = flushed
			}
		}
		return nil
	})
	if err == nil && !current {
		err = errMovedOn
	}
	if err == nil {
		err = p.Wait(ctx)
	}
	return p.last + 1, err
}

// adopt takes the leader's marks, which it sends only to a log that is a part of its own.
func (r *Replica) adopt(at position, got *kmsg.FetchResponseTopicPartition) error {
	r.mu.Lock()
	if !r.isAt(at) {
		r.mu.Unlock()
		return errMovedOn
	}
	r.highWatermark, r.everywhere = max(r.highWatermark, min(got.HighWatermark, r.stored)), got.LastStableOffset
	r.producers.forgetEnded(r.highWatermark)
	start := min(got.LogStartOffset, r.highWatermark)
	moves := start > r.start
	r.mu.Unlock()
	if !moves {
		return nil
	}
	return r.use(func(log *partition.Log) error {
		if start > log.StartOffset() {
			r.snapshot(log) // so that producers outlive their records
		}
		err := log.TruncateBefore(start)
		start = log.StartOffset()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.start = start
		return err
	})
}

// cut makes the log end at an offset, and empties it if that is not within it.
func (r *Replica) cut(at position, end int64) error {
	if err := r.wake(); err != nil {
		return err
	}
	r.gate.Lock()
	defer r.gate.Unlock()
	r.appending.Lock()
	defer r.appending.Unlock()
	r.mu.Lock()
	current, committed := r.isAt(at), r.highWatermark
	losesCommitted := end < committed && committed > r.start
	if current && losesCommitted && r.role.Trusts(r.manager.config.Self.ID) {
		r.mu.Unlock()
		r.manager.warnSeldom(r.logger, "a replica is not following its leader", errTrusted)
		return errTrusted
	}
	if current {
		r.term++
		r.highWatermark = min(r.highWatermark, end)
	}
	r.mu.Unlock()
	log := r.log
	if !current || log == nil {
		return errMovedOn
	}
	if losesCommitted {
		r.logger.Warn("cutting committed records, which the leader lacks", "from", end, "until", committed)
	}
	var err error
	if end >= log.StartOffset() && end <= at.end {
		err = log.TruncateFrom(end)
	} else if err = r.epochFile.remove(); err == nil {
		err = log.Reset(end)
	}
	if err == nil {
		err = r.takeUp(log, true)
	}
	if err != nil {
		r.log = nil
		r.goOffline(errors.Join(err, log.Close()))
	}
	return err
}
