package coordinator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/coordinator/statemachine"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/replica/producers"
	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/record"
)

// A shard is one lease of one partition. Its goroutine replays the log, and then ticks
// the machine until the lease ends. Each event runs on its caller's goroutine, in turn:
//
//  1. The machine handles the event and fills in its effects.
//  2. The noted records are appended. The machine is already ahead of the log, so a
//     failure ends the lease.
//  3. The proposed records or the marker are appended, and then applied. A failed append
//     fails only this event.
//  4. The replies are attached to the last uncommitted write, or sent if there is none.
//
// The next event does not wait for the commit, so consecutive events share syncs.
// awaitCommits follows the writes in order, and sends the replies of each.

const (
	// retryPause follows a failure of the log, before the next load or tick. It doubles
	// with each load that fails.
	retryPause, longestRetryPause = 250 * time.Millisecond, 5 * time.Second
	// commitTime bounds the wait for the other replicas, as offsets.commit.timeout.ms does.
	commitTime = 5 * time.Second
	// maxBatchBytes splits the records of one event into batches. An event is atomic
	// unless it is larger than this.
	maxBatchBytes = 16 << 20
)

type shard[M statemachine.Machine] struct {
	owner  *Coordinator[M]
	index  int32
	led    Led
	lease  context.Context
	cancel context.CancelFunc
	loaded chan struct{}

	mu      iolock.Mutex // guards the rest, and is held while an append waits for the disk
	machine M
	effects statemachine.Effects
	// uncommitted are the writes that wait for the ISR. While there are any, awaitCommits runs.
	uncommitted []*write
	timer       *time.Timer
	due         time.Time // when the timer fires, or zero if it is not set
}

// A write is an appended batch, with the actions that wait for its commit.
type write struct {
	replica.Pending
	then []func()
}

// load builds the machine from the log. If it cannot, it ends the lease and reports false.
func (s *shard[M]) load() bool {
	s.machine = s.owner.newMachine(Lease{s.lease, s.index, s.led.Epoch, &s.effects})
	err := s.led.Replica.Replay(s.led.Epoch, s.apply)
	if err == nil { // a new leader's log may reach past the high watermark
		err = s.led.Replica.Committed(s.lease)
	}
	if err != nil {
		// A replica that went offline has logged the reason itself.
		if errors.Is(err, kerr.KafkaStorageError) && !s.led.Replica.Offline() {
			s.owner.logger.Error("a coordinator cannot read its log", "partition", s.index, "error", err)
		}
		s.cancel()
		return false
	}
	_ = s.run(s.machine.Loaded) // run ends the lease or sets the timer if it fails
	close(s.loaded)
	return true
}

// tickUntilEnded returns once the lease has ended and its last event has finished.
func (s *shard[M]) tickUntilEnded() {
	for s.lease.Err() == nil {
		select {
		case <-s.timer.C:
			_ = s.run(func(now time.Time) { // run sets the timer again if it fails
				s.due = time.Time{}
				s.machine.Tick(now)
			})
		case <-s.lease.Done():
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer.Stop()
}

func (s *shard[M]) apply(batch record.Batch) error {
	if s.lease.Err() != nil {
		return errElsewhere
	}
	producer := int64(statemachine.NoProducer)
	if batch.Transactional() {
		producer = batch.Producer().ID
	}
	if batch.Control() {
		if marker, ok := batch.Marker(); ok {
			s.machine.EndTransaction(producer, marker.Commit)
		}
		return nil
	}
	for r, err := range batch.Records(0) {
		if err == nil {
			err = s.machine.Apply(&r, producer)
		}
		if err != nil && !errors.Is(err, records.ErrUnknownKind) {
			return fmt.Errorf("offset %d: %w", r.Offset, err)
		}
	}
	return nil
}

// run gives the machine an event, and stores its effects.
func (s *shard[M]) run(event func(now time.Time)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The replica learns of a new leader before Lead is called. From then on the new
	// leader can commit records, so even a read here could be stale.
	if s.lease.Err() != nil || !s.led.Replica.LeadsUnder(s.led.Epoch) {
		return errElsewhere
	}
	now := time.Now()
	event(now)
	taken := s.effects
	s.effects = statemachine.Effects{}
	if err := s.store(taken.Done, nil, false); err != nil {
		s.cancel()
		return errUnavailable
	}
	err := s.store(taken.Proposed, taken.Transaction, true)
	if taken.Marker != nil {
		err = s.append(taken.Marker, nil, true)
	}
	if err != nil {
		s.wakeAt(now.Add(retryPause))
		return refusalOrUnavailable(err)
	}
	// Applying a proposal may have answered someone who was waiting for it.
	actions := append(taken.Committed, s.effects.Committed...)
	s.effects.Committed = nil
	if len(s.uncommitted) > 0 {
		last := s.uncommitted[len(s.uncommitted)-1]
		last.then = append(last.then, actions...)
	} else {
		runAll(actions)
	}
	s.wakeAt(now)
	return nil
}

// refusalOrUnavailable passes on an error that fences a producer or a transaction
// coordinator. Any other failure to append becomes COORDINATOR_NOT_AVAILABLE.
func refusalOrUnavailable(err error) error {
	if errors.Is(err, kerr.InvalidProducerEpoch) || errors.Is(err, kerr.InvalidTxnState) || errors.Is(err, kerr.TransactionCoordinatorFenced) {
		return err
	}
	return errUnavailable
}

func runAll(actions []func()) {
	for _, action := range actions {
		action()
	}
}

// store appends records, and applies them too if they were only proposed.
func (s *shard[M]) store(records []record.Record, transaction *statemachine.Transaction, apply bool) error {
	var opts record.Options
	var verified *producers.Guard
	if transaction != nil {
		opts.Producer, opts.Transactional, verified = &transaction.Producer, true, transaction.Verified
	}
	for len(records) > 0 {
		count := 0
		for size := 0; count < len(records) && size < maxBatchBytes; count++ {
			size += record.MaxSize(&records[count])
		}
		batch, err := record.Encode(0, opts, records[:count]...)
		if err == nil {
			err = s.append(batch, verified, apply)
		}
		if err != nil {
			return err
		}
		records = records[count:]
	}
	return nil
}

func (s *shard[M]) append(batch record.Batch, verified *producers.Guard, apply bool) error {
	pending, err := s.led.Replica.Append(replica.Append{Batch: batch, Own: true, AllReplicas: true, Timeout: commitTime, LeaderEpoch: s.led.Epoch, Verified: verified})
	if err != nil {
		return err
	}
	s.uncommitted = append(s.uncommitted, &write{Pending: pending})
	if len(s.uncommitted) == 1 {
		s.owner.running.Go(s.awaitCommits)
	}
	if apply {
		batch.SetBaseOffset(pending.Offset)
		if err = s.apply(batch); err != nil {
			s.cancel()
		}
	}
	return err
}

func (s *shard[M]) awaitCommits() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.uncommitted) > 0 {
		oldest := s.uncommitted[0]
		s.mu.Unlock()
		err := oldest.Wait(s.lease)
		s.mu.Lock()
		if err != nil || s.lease.Err() != nil {
			s.cancel()
			return
		}
		s.uncommitted[0], s.uncommitted = nil, s.uncommitted[1:]
		runAll(oldest.then)
	}
}

// wakeAt brings the timer forward to the machine's deadline, but not to before earliest.
func (s *shard[M]) wakeAt(earliest time.Time) {
	due := s.machine.Deadline()
	if due.IsZero() {
		return
	}
	if due.Before(earliest) {
		due = earliest
	}
	if s.due.IsZero() || due.Before(s.due) {
		s.due = due
		s.timer.Reset(time.Until(due))
	}
}
