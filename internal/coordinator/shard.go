package coordinator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/record"
)

const (
	// retryPause follows a failure of the log, before the next load or tick.
	retryPause = 250 * time.Millisecond
	// commitTime bounds the wait for the other replicas, as offsets.commit.timeout.ms does.
	commitTime = 5 * time.Second
	// maxBatchBytes divides the records of one event. Only a huge one is not atomic.
	maxBatchBytes = 16 << 20
)

// A shard is one lease of one partition.
type shard[M Machine] struct {
	owner  *Coordinator[M]
	index  int32
	led    Led
	lease  context.Context
	cancel context.CancelFunc
	loaded chan struct{}

	mu      sync.Mutex
	machine M
	journal Journal
	// uncommitted is not empty exactly while a goroutine works it off.
	uncommitted []*write
	timer       *time.Timer
	due         time.Time // of the timer
}

type write struct {
	replica.Pending
	then []func()
}

func (c *Coordinator[M]) startShard(index int32, led Led, pause time.Duration) *shard[M] {
	s := &shard[M]{owner: c, index: index, led: led, loaded: make(chan struct{})}
	s.lease, s.cancel = context.WithCancel(context.Background())
	c.running.Go(func() {
		select {
		case <-time.After(pause):
		case <-s.lease.Done():
			return
		}
		s.machine = c.newMachine(Lease{s.lease, index, led.Epoch, &s.journal})
		err := led.Replica.Replay(led.Epoch, s.apply)
		if err == nil { // the end of a new leader's log may yet be lost
			err = led.Replica.Committed(s.lease)
		}
		if err != nil {
			if errors.Is(err, kerr.KafkaStorageError) && !led.Replica.Offline() { // which has been logged
				c.logger.Error("a coordinator cannot read its log", "partition", index, "error", err)
			}
			s.cancel()
			c.replace(s, min(2*pause+retryPause, 20*retryPause))
			return
		}
		_ = s.run(s.machine.Loaded) // a failure has been dealt with
		close(s.loaded)
	})
	return s
}

// end returns once no event runs any more.
func (s *shard[M]) end() {
	s.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
}

// abandon needs mu.
func (s *shard[M]) abandon() {
	if s.lease.Err() == nil {
		s.cancel()
		s.owner.running.Go(func() {
			s.end()
			s.owner.replace(s, retryPause)
		})
	}
}

func (s *shard[M]) apply(batch record.Batch) error {
	if err := s.lease.Err(); err != nil {
		return errElsewhere
	}
	producer := int64(NoProducer)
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

// run gives the machine an event, and sees to its effects.
func (s *shard[M]) run(event func(now time.Time)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The replica hears of a successor first, and from then on helps it to commit.
	if s.lease.Err() != nil || !s.led.Replica.LeadsUnder(s.led.Epoch) {
		return errElsewhere
	}
	now := time.Now()
	event(now)
	effects := s.journal
	s.journal = Journal{}
	if err := s.store(effects.Done, nil, false); err != nil {
		s.abandon()
		return errUnavailable
	}
	err := s.store(effects.Proposed, effects.Transaction, true)
	if effects.Marker != nil {
		err = s.append(effects.Marker, nil, true)
	}
	if err != nil {
		s.wakeAt(now.Add(retryPause))
		return refusalOrUnavailable(err)
	}
	// Applying a proposal may have answered someone who was waiting for it.
	actions := append(effects.Committed, s.journal.Committed...)
	if s.journal.Committed = nil; len(s.uncommitted) > 0 {
		last := s.uncommitted[len(s.uncommitted)-1]
		last.then = append(last.then, actions...)
	} else {
		runAll(actions)
	}
	s.wakeAt(now)
	return nil
}

// refusalOrUnavailable passes on what the log has against a producer.
func refusalOrUnavailable(err error) error {
	for _, code := range []error{kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.TransactionCoordinatorFenced} {
		if errors.Is(err, code) {
			return err
		}
	}
	return errUnavailable
}

func runAll(actions []func()) {
	for _, action := range actions {
		action()
	}
}

func (s *shard[M]) store(records []record.Record, transaction *Transaction, apply bool) error {
	var opts record.Options
	var verified *replica.Guard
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

func (s *shard[M]) append(batch record.Batch, verified *replica.Guard, apply bool) error {
	pending, err := s.led.Replica.Append(replica.Append{Batch: batch, Own: true, AllReplicas: true, Timeout: commitTime, LeaderEpoch: s.led.Epoch, Verified: verified})
	if err != nil {
		return err
	}
	if s.uncommitted = append(s.uncommitted, &write{Pending: pending}); len(s.uncommitted) == 1 {
		s.owner.running.Go(s.awaitCommits)
	}
	if batch.SetBaseOffset(pending.Offset); apply {
		if err = s.apply(batch); err != nil {
			s.abandon()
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
			s.abandon()
			return
		}
		s.uncommitted[0], s.uncommitted = nil, s.uncommitted[1:]
		runAll(oldest.then)
	}
}

// wakeAt sets the timer for the machine's deadline, but not before earliest.
func (s *shard[M]) wakeAt(earliest time.Time) {
	due := s.machine.Deadline()
	if due.IsZero() {
		return
	}
	if due.Before(earliest) {
		due = earliest
	}
	if !s.due.IsZero() && !due.Before(s.due) {
		return
	}
	if s.due = due; s.timer == nil {
		s.timer = time.AfterFunc(time.Until(due), s.tick)
	} else {
		s.timer.Reset(time.Until(due))
	}
}

func (s *shard[M]) tick() {
	_ = s.run(func(now time.Time) { // a failure is tried again
		s.due = time.Time{}
		s.machine.Tick(now)
	})
}
