package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/record"
)

// A follower's fetch names its log end offset and the leader epoch of its last batch. The leader
// counts that as the acknowledgement of all below, so a follower fetches only when all it has is synced,
// or written if its topic does not sync. The leader answers in one of three ways:
//
//   - With batches, and with its high watermark, last stable offset and log start offset. The
//     follower takes over those offsets as far as its own log has come.
//   - With a diverging epoch, if the follower has records that the leader lacks. The follower truncates
//     to the end of that epoch in whichever log ends it sooner, and asks again. It never truncates to
//     its own high watermark, which may be behind what is committed.
//   - With OFFSET_OUT_OF_RANGE, if the leader's log starts after the follower's ends. The follower
//     empties its log, and starts again there.
//
// The role may change while a fetch is under way, so each step checks that the replica is still at the
// position that it asked from.

// A follower acts on a leader's answers for one replica.
type follower struct {
	r *Replica
	// wentBack says that the replica may lack records that it once had, because its directory was
	// restored from a backup or lost unsynced records, or that its copy from scratch was interrupted.
	// [Replica.assign] clears it once the replica is in the ISR. The replica's mu guards it.
	wentBack bool
	// fromScratch says that the replica began with an empty log under the leader source, and has
	// not been in the ISR since. The replica's mu guards both.
	fromScratch bool
	source      int32
	fetcher     *fetcher // nil unless the replica follows; only [Manager.Apply] uses it
}

// A position is where a follower fetches from.
type position struct {
	leaderEpoch, lastEpoch int32
	start, end             int64
}

var errMovedOn = kerrors.Refuse(kerr.FencedLeaderEpoch, "the replica has moved on since it asked")

var errElectable = fmt.Errorf("%w: the leader lacks committed records, and this replica could still be elected for having them", record.ErrCorrupt)

// position reports false while the replica cannot follow that leader. It sets the watch.
func (f *follower) position(leader int32, watch *Watch) (position, bool) {
	r := f.r
	r.mu.Lock()
	defer r.mu.Unlock()
	watch.set(r, nil)
	at, ready := f.current()
	return at, ready && r.isr.Role.Leader == leader
}

// current returns the replica's position, and whether it can take batches from there. It needs mu.
func (f *follower) current() (at position, ready bool) {
	r := f.r
	at = position{r.isr.Role.LeaderEpoch, AnyEpoch, r.logStart(), r.next}
	if at.start < at.end {
		at.lastEpoch = r.epochs.below(r.next).latest()
	}
	return at, f.isAt(at) && r.durableEnd() == r.next
}

// isAt reports whether the replica still has a position's leader epoch and log end offset, and can
// be written to. It cannot while a job is queued for its files, such as new settings, since the
// other partitions of the fetch session would have to wait for that job too. It needs mu.
func (f *follower) isAt(at position) bool {
	r := f.r
	return r.fault == nil && !r.mustOpen() && r.files.jobs == 0 && r.isr.Role.LeaderEpoch == at.leaderEpoch && r.next == at.end
}

// copying is what is left to do of a leader's answer once its batches are in the log's queue.
// The zero value has nothing left.
type copying struct {
	follower *follower
	at       position // with the log end offset after the batches
	batches  Pending  // zero if there were none
	leaders  Marks
}

// onlyAwaitsLog reports whether there are batches, and finish will not block once the log has stored them.
func (c *copying) onlyAwaitsLog() bool {
	return c.batches.replica != nil && c.batches.flushed == nil && c.leaders.Start <= c.batches.LogStart
}

// finish waits until the batches are as safe as the settings ask, and takes the leader's offsets.
func (c *copying) finish(ctx context.Context) error {
	if c.follower == nil {
		return nil
	}
	if c.batches.replica != nil {
		if err := c.batches.Wait(ctx); err != nil {
			return err
		}
	}
	return c.follower.takeOffsets(c.at, c.leaders)
}

// take acts on the leader's answer to a fetch from a position. It keeps none of the answer's bytes.
func (f *follower) take(at position, got *kmsg.FetchResponseTopicPartition) (copying, error) {
	r := f.r
	r.mu.Lock()
	current := f.isAt(at)
	r.mu.Unlock()
	switch err := kerr.ErrorForCode(got.ErrorCode); {
	case !current:
		return copying{}, errMovedOn
	case errors.Is(err, kerr.OffsetOutOfRange) && got.LogStartOffset > at.end:
		return copying{}, f.truncate(at, got.LogStartOffset)
	case err != nil:
		return copying{}, err
	case got.DivergingEpoch.EndOffset >= 0:
		return copying{}, f.truncate(at, f.lastShared(EpochEnd{got.DivergingEpoch.Epoch, got.DivergingEpoch.EndOffset}))
	}
	batches, err := SplitBatches(got.RecordBatches, at.lastEpoch, at.leaderEpoch)
	if err != nil {
		r.manager.warnSeldom(r.logger(), "the leader sent damaged records", err)
		return copying{}, err
	}
	c := copying{follower: f, at: at, leaders: Marks{got.LogStartOffset, got.LastStableOffset, got.HighWatermark}}
	if err := f.startOverIfCompacted(at, batches); err != nil || len(batches) == 0 {
		return c, err
	}
	// This log ends inside the leader's first batch. That happens when it was started again at the
	// leader's log start offset, which DeleteRecords can put in the middle of a batch.
	if first := FirstOffset(batches[0]); first < at.end {
		if err := f.truncate(at, first); err != nil {
			return copying{}, err
		}
		at.end = first
	}
	r.healer.watchForGaps(at, batches) // a healing replica keeps its old segments if the leader's log has gaps too
	c.batches, err = f.copy(at, batches)
	c.at.end = c.batches.last + 1
	return c, err
}

// lastShared returns the offset up to which this log can match the leader's, given a
// leader epoch and the offset at which that epoch ends in the leader's log.
func (f *follower) lastShared(leader EpochEnd) int64 {
	r := f.r
	r.mu.Lock()
	defer r.mu.Unlock()
	end := min(leader.End, r.next)
	if own := r.epochs.endOf(leader.Epoch, r.next); own != unknownEpoch {
		end = min(end, own.End)
	}
	return end
}

// SplitBatches checks whole batches that follow one of lastEpoch, in the log of a leader of leaderEpoch.
// With an error it returns the sound ones before the bad one. The CRC skips a batch's
// base offset and leader epoch, so damage to those shows only against the neighbouring batches.
// The first batch's base offset has no neighbour here; the leader has checked it against its log.
func SplitBatches(data []byte, lastEpoch, leaderEpoch int32) (batches []record.Batch, _ error) {
	for next, epoch := int64(0), lastEpoch; len(data) > 0; {
		size, err := record.SizeOf(data)
		batch := record.Batch(data[:min(size, len(data))])
		if err == nil {
			err = batch.CheckCRC()
		}
		if err == nil && batch.BaseOffset() < next {
			err = fmt.Errorf("%w: offset %d follows %d", record.ErrCorrupt, batch.BaseOffset(), next-1)
		}
		if err == nil && batch.LeaderEpoch() != none { // a program that imports partition writes batches without a leader epoch
			if batch.LeaderEpoch() < epoch || batch.LeaderEpoch() > leaderEpoch {
				err = fmt.Errorf("%w: leader epoch %d follows %d, under a leader of %d", record.ErrCorrupt, batch.LeaderEpoch(), epoch, leaderEpoch)
			}
			epoch = batch.LeaderEpoch()
		}
		if err != nil {
			return batches, err
		}
		batches, data, next = append(batches, batch), data[size:], batch.LastOffset()+1
	}
	return batches, nil
}

// copy puts batches in the log's queue.
func (f *follower) copy(at position, batches []record.Batch) (Pending, error) {
	r := f.r
	p := Pending{replica: r, last: batches[len(batches)-1].LastOffset()}
	err := r.use(func(log *openLog) error {
		r.writer.lock.Lock()
		defer r.writer.lock.Unlock()
		r.mu.Lock()
		current := f.isAt(at) && r.log == log
		p.term = r.term // so that the wait fails if these offsets are given out again
		r.mu.Unlock()
		if !current {
			return errMovedOn
		}
		p.LogStart = log.StartOffset()
		now := time.Now()
		for _, batch := range batches {
			_, flushed, err := r.writer.store(log, batch, true, now) // at the leader's offsets
			if err != nil {
				return err
			}
			p.flushed = cmp.Or(flushed, p.flushed)
		}
		return nil
	})
	return p, err
}

// takeOffsets takes the leader's high watermark and log start offset, from an answer that did not diverge.
func (f *follower) takeOffsets(at position, leaders Marks) error {
	r := f.r
	r.mu.Lock()
	if !f.isAt(at) {
		r.mu.Unlock()
		return errMovedOn
	}
	r.isr.Follow(leaders.HighWatermark, leaders.LastStable, r.durableEnd())
	r.noteHighWatermark()
	start := min(leaders.Start, r.isr.HighWatermark)
	moves := start > r.logStart()
	r.mu.Unlock()
	if !moves {
		return nil
	}
	return r.files.deleteBefore(start)
}

// truncate makes the log end at an offset, and empties the log if the offset is outside it. Meanwhile the
// replica counts as unopened, so that if it is elected, it serves nothing from the log as it was.
func (f *follower) truncate(at position, end int64) error {
	r := f.r
	if err := r.use(func(*openLog) error { return nil }); err != nil { // an empty log may have no directory yet
		return err
	}
	r.files.lock.Lock()
	defer r.files.lock.Unlock()
	r.writer.lock.Lock()
	defer r.writer.lock.Unlock()
	log, err := f.beginTruncation(at, end)
	if err != nil {
		return err
	}
	if end >= log.StartOffset() && end <= at.end {
		err = log.TruncateFrom(end)
	} else if err = r.writer.epochFile.remove(); err == nil {
		err = log.Reset(end)
	}
	var found recovered
	if err == nil {
		found, err = recoverState(r, log.Log)
	}
	if err != nil {
		r.files.abandon(log, err)
		return err
	}
	r.files.serve(log.Log, log.settings, found)
	return nil
}

// beginTruncation detaches the log from the replica, so that no request uses it meanwhile. It refuses
// to drop committed records while this replica is in the ISR or eligible, since the controller might
// then elect it for having them. The refusal fails only this fetch. After an unclean election the
// replica is in neither set, and does truncate.
func (f *follower) beginTruncation(at position, end int64) (*openLog, error) {
	r := f.r
	r.mu.Lock()
	defer r.mu.Unlock()
	log, committed := r.log, r.isr.HighWatermark
	losesCommitted := end < committed && committed > r.logStart()
	switch {
	case !f.isAt(at):
		return nil, errMovedOn
	case losesCommitted && r.isr.Electable():
		r.manager.warnSeldom(r.logger(), "a replica is not following its leader", errElectable)
		return nil, errElectable
	case losesCommitted:
		r.logger().Warn("cutting committed records, which the leader lacks", "from", end, "until", committed)
	}
	r.term++
	r.log, r.isr.HighWatermark = nil, min(committed, end)
	return log, nil
}

// startOverIfCompacted empties a replica that has gone back, if the batches that it is sent have
// gaps left by compaction. It then returns errMovedOn, since those batches follow the old log end.
//
// Compaction drops a tombstone once every replica has had that tombstone. A replica that then goes
// back would never be sent the tombstone again, and would serve the deleted key once it leads.
// The replica is not emptied at its start, but only when a leader sends such gaps, since without
// a leader its log may be the only copy.
//
// A replica that copies from scratch has never held a tombstone back either. It is safe with one leader, whose
// log has a deleted value only together with its tombstone. But the next leader may have dropped both.
func (f *follower) startOverIfCompacted(at position, batches []record.Batch) error {
	r := f.r
	r.mu.Lock()
	if at.start == at.end { // an empty log has no key that could have been deleted
		f.wentBack, f.fromScratch, f.source = false, !r.isr.InSync(), r.isr.Role.Leader
	}
	f.wentBack = f.wentBack || f.fromScratch && f.source != r.isr.Role.Leader
	startsOver := f.wentBack && f.isAt(at) && !r.isr.Electable() && LacksRecords(at.end, batches)
	if startsOver {
		r.isr.HighWatermark = at.start // so that truncate does not warn of lost records as well
	}
	r.mu.Unlock()
	if !startsOver {
		return nil
	}
	r.logger().Warn("copying a replica anew, since it may have missed tombstones")
	return cmp.Or(f.truncate(at, at.start), errMovedOn)
}

// FirstOffset returns the first offset that a batch covers. The header of a compressed legacy entry has only its last.
func FirstOffset(batch record.Batch) int64 {
	if batch.Count() < 0 {
		for r, err := range batch.Records(record.DefaultLimit) {
			if err == nil {
				return r.Offset
			}
		}
	}
	return batch.BaseOffset()
}

// LacksRecords reports whether the batches hold fewer records than the offsets from next to their end.
func LacksRecords(next int64, batches []record.Batch) bool {
	return slices.ContainsFunc(batches, func(batch record.Batch) bool {
		offsets := batch.LastOffset() + 1 - next
		next += offsets
		return int64(batch.Count()) < offsets
	})
}
