package txn

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
)

const (
	maxIDBytes = 1 << 10
	// maxIDs bounds the transactional ids in each partition of __transaction_state.
	maxIDs = 1_000_000
)

// ErrNeedsID asks for the same call again, with an unused producer id as spareID.
// Getting one takes the controller, so the caller does that only when it must.
var ErrNeedsID = errors.New("a new producer id is needed")

// Init answers InitProducerId: it gives the caller a new producer epoch, which fences all
// earlier ones. had is [NoProducer] for a new process, and the caller's own id and epoch
// if it is recovering from an error (KIP-360). spareID is -1 or an unused producer id.
//
// An open transaction is aborted first, and the caller gets CONCURRENT_TRANSACTIONS.
func (m *Machine) Init(now time.Time, id string, timeoutMillis int32, had Producer, spareID int64) (Producer, error) {
	e := m.byID[id]
	switch {
	case id == "" || len(id) > maxIDBytes:
		return NoProducer, kerrors.Refuse(kerr.InvalidRequest, "a transactional id has from 1 to %d bytes", maxIDBytes)
	case timeoutMillis <= 0 || int64(timeoutMillis) > m.config.MaxTimeout.Milliseconds():
		return NoProducer, kerr.InvalidTransactionTimeout
	case e == nil && len(m.byID) >= maxIDs:
		return NoProducer, kerr.PolicyViolation
	case e == nil:
		return m.issue(now, id, timeoutMillis, Producer{spareID, 0}, none)
	case had != NoProducer && had != e.Producer && had != e.bumpedFrom:
		return NoProducer, kerr.ProducerFenced
	case e.deciding():
		return NoProducer, kerr.ConcurrentTransactions
	case e.status == ongoing && had != NoProducer && had != e.Producer:
		return NoProducer, kerr.ProducerFenced // a late retry: the bumped epoch has since begun a transaction
	}
	retry := had != NoProducer && had != e.Producer
	e.bumpedFrom = had
	switch {
	case e.status == ongoing:
		m.fence(now, id, e)
		return NoProducer, kerr.ConcurrentTransactions
	case retry && e.Epoch <= lastEpoch:
		return m.issue(now, id, timeoutMillis, e.Producer, e.previousID)
	case e.Epoch >= lastEpoch:
		return m.issue(now, id, timeoutMillis, Producer{spareID, 0}, e.ID)
	}
	return m.issue(now, id, timeoutMillis, Producer{e.ID, e.Epoch + 1}, none)
}

// issue stores p as the id's producer, without a transaction.
func (m *Machine) issue(now time.Time, id string, timeoutMillis int32, p Producer, previousID int64) (Producer, error) {
	if p.ID == none {
		return NoProducer, ErrNeedsID
	}
	m.propose(now, id, state{
		Producer: p, status: kmsg.TransactionStateEmpty, timeoutMillis: timeoutMillis, started: none, previousID: previousID, nextID: none,
	})
	return p, nil
}

// current returns the id's entry if p is its producer and no markers are outstanding.
func (m *Machine) current(id string, p Producer) (*entry, error) {
	switch e := m.byID[id]; {
	case id == "":
		return nil, kerr.InvalidRequest
	case e == nil || e.ID != p.ID && (e.nextID != p.ID || !e.deciding()):
		return nil, kerr.InvalidProducerIDMapping
	case e.ID == p.ID && (e.Epoch != p.Epoch || p.Epoch > lastEpoch):
		return nil, kerr.ProducerFenced
	case e.deciding():
		return nil, kerr.ConcurrentTransactions
	default:
		return e, nil
	}
}

func (e *entry) has(p records.TopicPartition) bool {
	_, found := slices.BinarySearchFunc(e.partitions, p, records.TopicPartition.Compare)
	return found && e.status == ongoing
}

// Add answers AddPartitionsToTxn, and begins a transaction if none is open.
func (m *Machine) Add(now time.Time, id string, p Producer, partitions []records.TopicPartition) error {
	e, err := m.current(id, p)
	if err != nil || !slices.ContainsFunc(partitions, func(p records.TopicPartition) bool { return !e.has(p) }) {
		return err
	}
	next := e.state
	if e.status != ongoing {
		next.status, next.partitions, next.started = ongoing, nil, now.UnixMilli()
	}
	next.partitions = slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(next.partitions, partitions)), records.TopicPartition.Compare))
	m.propose(now, id, next)
	return nil
}

// Verify checks that a partition belongs to the open transaction (KIP-890). A write to
// any other would never get a marker, and would hold back the last stable offset.
func (m *Machine) Verify(id string, p Producer, partition records.TopicPartition) error {
	e, err := m.current(id, p)
	if err == nil && !e.has(partition) {
		return kerr.TransactionAbortable
	}
	return err
}

// End answers EndTxn under transaction version 1, in which the producer epoch stays.
// A retry of a completed EndTxn succeeds.
func (m *Machine) End(now time.Time, id string, p Producer, commit bool) error {
	prepare, complete := outcome(commit)
	e, err := m.current(id, p)
	switch {
	case errors.Is(err, kerr.ConcurrentTransactions) && m.byID[id].status != prepare:
		return kerr.InvalidTxnState
	case err != nil || e.status == complete:
		return err
	case e.status != ongoing:
		return kerr.InvalidTxnState
	}
	next := e.state
	next.status, next.version = prepare, 1
	m.propose(now, id, next)
	return nil
}

func outcome(commit bool) (prepare, complete kmsg.TransactionState) {
	if commit {
		return prepareCommit, completeCommit
	}
	return prepareAbort, completeAbort
}

// EndAndBump answers EndTxn under transaction version 2 (KIP-890), and returns the
// producer with its bumped epoch. Each transaction thus has an epoch of its own, and a
// delayed request cannot pass for one of the next transaction.
func (m *Machine) EndAndBump(now time.Time, id string, p Producer, commit bool, spareID int64) (Producer, error) {
	prepare, complete := outcome(commit)
	if e := m.byID[id]; e != nil && e.endedUnder(p) {
		switch e.status {
		case prepare:
			return NoProducer, kerr.ConcurrentTransactions
		case complete:
			return e.Producer, nil
		}
		return NoProducer, kerr.InvalidTxnState
	}
	e, err := m.current(id, p)
	if err != nil {
		return NoProducer, err
	}
	if commit && e.status != ongoing { // an abort is allowed, since the client may not know whether a transaction began
		return NoProducer, kerr.InvalidTxnState
	}
	next, following := e.state, Producer{e.ID, e.Epoch + 1}
	next.Producer, next.status, next.version = following, prepare, 2
	if e.Epoch == lastEpoch {
		if spareID == none {
			return NoProducer, ErrNeedsID
		}
		next.nextID, following = spareID, Producer{spareID, 0}
	}
	if e.status != ongoing {
		next.started = now.UnixMilli()
	}
	e.bumpedFrom = p
	m.propose(now, id, next)
	return following, nil
}

// endedUnder reports whether the last thing to happen was the end of p's transaction,
// which makes an EndTxn from p a retry.
func (e *entry) endedUnder(p Producer) bool {
	if !e.deciding() && e.status != completeCommit && e.status != completeAbort {
		return false
	}
	return e.ID == p.ID && int(e.Epoch) == int(p.Epoch)+1 || e.Epoch == 0 && p == Producer{e.previousID, lastEpoch}
}
