package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/record"
)

// The leader of a mirrored partition stores the source's batches as a follower stores its leader's: at their
// own offsets, with their own leader epochs. Its followers copy it as they would any leader.
//
// So the log has no leader epoch of this cluster, and needs none. Every replica has a prefix of what the source
// has committed, and where two differ, the source's epochs tell. The partition's own leader epoch
// still fences requests. It is kept above the source's, since clients disregard metadata whose epoch
// is below that of a batch which they have read.

// ErrMirrored refuses what would make a mirrored topic differ from its source.
var ErrMirrored = kerrors.Refuse(kerr.PolicyViolation, "the topic is mirrored from another cluster, and is read-only until 'kauri mirror promote'")

// ErrMirrorAdoptsNothing stands in for [CheckAdoption], since a mirror would take a log that it found for the source's.
var ErrMirrorAdoptsNothing = fmt.Errorf("%w, which a mirrored topic cannot take over. Move it away", errNotAdoptable)

// A consumer that comes from the source may be ahead of the copy. OFFSET_OUT_OF_RANGE would have it reset its offset.
var errNotCopiedYet = kerrors.Refuse(kerr.OffsetNotAvailable, "the mirror has not copied that offset yet")

// mirrorState is guarded by the replica's mu.
type mirrorState struct {
	readOnly bool // the topic is mirrored
	copies   bool // and its promotion has not begun
	// firstCopy is where this replica began to copy under one of its own leader epochs. It stands
	// in for that epoch's start, which a follower must reach to join the ISR.
	firstCopy kafkadir.Epoch
	// aborted has the producers whose transactions [Replica.EndCopying] has aborted, so that a second call names them too.
	aborted map[int64]bool
}

// mayGrowAtSource reports whether the source may have more records of a leader epoch than have been copied. It needs mu.
func (r *Replica) mayGrowAtSource(epoch int32) bool {
	return r.mirror.copies && epoch != AnyEpoch && epoch >= r.epochs.latest()
}

// A Copier appends a source's batches to a mirrored partition that this broker leads. Its methods fail
// once the leader epoch has changed or anything else has moved the log's end. One goroutine at a time may use it.
type Copier struct {
	r  *Replica
	at position
	// Last is the batch at which the log ended when the Copier was made, or nil if the log lacks that.
	Last record.Batch
}

// Copier returns a Copier for the log's end. It waits for the batches that are on their way to the disk.
func (r *Replica) Copier(ctx context.Context) (*Copier, error) {
	r.lockOpened()
	written := Pending{replica: r, term: r.term, last: r.next - 1}
	r.mu.Unlock()
	if err := written.Wait(ctx); err != nil {
		return nil, err
	}
	r.mu.Lock()
	at, ready := r.follower.current()
	err := r.checkLeader(AnyEpoch)
	if err == nil && (!ready || !r.mirror.copies) {
		err = errMovedOn
	}
	if err == nil && r.mirror.firstCopy.Number != at.leaderEpoch {
		r.mirror.firstCopy = kafkadir.Epoch{Number: at.leaderEpoch, Start: at.end}
	}
	r.mu.Unlock()
	c := &Copier{r: r, at: at}
	if err == nil && !c.Empty() {
		err = r.use(func(log *openLog) (err error) {
			c.Last, err = batchAt(log.Log, at.end-1)
			return err
		})
	}
	return c, err
}

// End returns the log end offset.
func (c *Copier) End() int64 { return c.at.end }

// Empty reports whether the log has no offsets.
func (c *Copier) Empty() bool { return c.at.start == c.at.end }

// Epochs returns the leader epoch of the last batch, or [AnyEpoch], and that of the partition here.
func (c *Copier) Epochs() (last, own int32) { return c.at.lastEpoch, c.at.leaderEpoch }

// Append stores batches that have passed [SplitBatches], and keeps none of their bytes. The result
// waits for the disk, and for the followers no longer than patience.
func (c *Copier) Append(batches []record.Batch, patience time.Duration) (Pending, error) {
	r := c.r
	if err := r.checkRoom(true); err != nil {
		return Pending{}, err
	}
	p, err := r.follower.copy(c.at, batches)
	if err != nil {
		return p, err
	}
	for _, batch := range batches {
		r.traffic.RecordsIn.Add(int64(max(batch.Count(), 0)))
		r.traffic.BytesIn.Add(int64(len(batch)))
		c.at.lastEpoch = max(c.at.lastEpoch, batch.LeaderEpoch())
	}
	c.at.end = p.last + 1
	p.allReplicas, p.deadline = true, time.Now().Add(patience)
	return p, nil
}

var errMayNotDelete = errors.New("the source has deleted records, and this cluster's cleaning is paused or its metadata is not current")

// StartAgainAt empties the log, and has it go on at an offset outside it.
func (c *Copier) StartAgainAt(offset int64) error {
	if !c.Empty() && !c.r.manager.config.MayDelete() {
		return errMayNotDelete
	}
	if err := c.r.follower.truncate(c.at, offset); err != nil {
		return err
	}
	c.at.start, c.at.end, c.at.lastEpoch = offset, offset, AnyEpoch
	return nil
}

// Trails reports whether the log has records below the source's log start offset.
func (c *Copier) Trails(sourceStart int64) bool { return c.at.start < min(sourceStart, c.at.end) }

// DeleteBefore follows the source's log start offset, as far as the log is committed.
func (c *Copier) DeleteBefore(sourceStart int64) error {
	r := c.r
	r.mu.Lock()
	marks, err := r.marks(c.at.leaderEpoch)
	r.mu.Unlock()
	start := min(sourceStart, marks.HighWatermark)
	if err != nil || start <= c.at.start || !r.manager.config.MayDelete() {
		return err
	}
	if err = r.files.deleteBefore(start); err == nil {
		c.at.start = start
	}
	r.onStartMoved()
	return err
}

// TombstoneAge returns delete.retention.ms, and whether the topic is compacted.
func (r *Replica) TombstoneAge() (age time.Duration, compacted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.settings.TombstoneAge, r.settings.Compact
}

// KnownMarks returns a leader's offsets. It opens no log.
func (r *Replica) KnownMarks() (Marks, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.marks(AnyEpoch)
}

// A TransactionalProducer is one of a mirror's source that has written transactions to a partition.
type TransactionalProducer struct {
	ID       int64
	Aborted  bool      // its last one, by the promotion
	LastSeen time.Time // when its last batch was stored here
}

// EndCopying aborts the open transactions of a partition whose promotion has begun, since their coordinator
// is at the source. It returns once no failover can bring such a transaction back.
func (r *Replica) EndCopying(ctx context.Context) (transactional []TransactionalProducer, _ error) {
	r.writer.drain() // a batch of the source may still be on its way in
	epoch, before := r.promotionEpoch()
	producers, err := r.Producers()
	// Once another command has finished the promotion, an open transaction may be one of this cluster's.
	if _, after := r.promotionEpoch(); err != nil || !before || !after {
		return nil, cmp.Or(err, errMovedOn)
	}
	aborted := r.noteOpen(producers)
	for _, p := range producers {
		if p.TransactionStart >= 0 || p.CoordinatorEpoch >= 0 { // which only a marker sets
			transactional = append(transactional, TransactionalProducer{p.ID, aborted[p.ID], time.UnixMilli(p.Timestamp)})
		}
		if p.TransactionStart < 0 {
			continue
		}
		abort := record.EncodeMarker(0, record.Producer{ID: p.ID, Epoch: p.Epoch}, record.Marker{CoordinatorEpoch: max(p.CoordinatorEpoch, 0)}, time.Time{})
		if _, err := r.Append(Append{Batch: abort, Own: true, AllReplicas: true, LeaderEpoch: epoch}); err != nil {
			return transactional, err
		}
		r.logger().Warn("aborted a transaction of the mirror's source", "producer", p.ID, "offset", p.TransactionStart)
	}
	return transactional, r.awaitAsLeader(ctx, epoch, func() bool { return r.isr.Agreed(r.next) }, errNoAgreement)
}

// noteOpen adds the producers that have a transaction open to those of earlier calls, and returns them all.
func (r *Replica) noteOpen(producers []kafkadir.ProducerEntry) map[int64]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	aborted := map[int64]bool{}
	maps.Copy(aborted, r.mirror.aborted)
	for _, p := range producers {
		if p.TransactionStart >= 0 {
			aborted[p.ID] = true
		}
	}
	r.mirror.aborted = aborted
	return aborted
}

func (r *Replica) promotionEpoch() (leaderEpoch int32, promoting bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.isr.Role.LeaderEpoch, r.mirror.readOnly && !r.mirror.copies
}

var errNoAgreement = kerrors.Refuse(kerr.NotEnoughReplicas, "too few of its replicas are in sync")
