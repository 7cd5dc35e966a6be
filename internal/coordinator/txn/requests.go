package txn

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

const (
	maxIDBytes = 1 << 10
	// maxIDs is for each partition of the topic.
	maxIDs = 1_000_000
)

// ErrNeedsID asks for the same call again, with a producer id that is new.
var ErrNeedsID = errors.New("a new producer id is needed")

// Init gives a transactional id's new process its epoch, and fences the others.
// had is what it had before, if it is recovering, and spareID is -1 or unused.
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
	case had != NoProducer && had != e.Producer && had != e.retried:
		return NoProducer, kerr.ProducerFenced
	case e.deciding():
		return NoProducer, kerr.ConcurrentTransactions
	case e.status == ongoing && had != NoProducer && had != e.Producer:
		return NoProducer, kerr.ProducerFenced // whoever was moved on has since begun
	}
	retry := had != NoProducer && had != e.Producer
	e.retried = had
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

func (m *Machine) issue(now time.Time, id string, timeoutMillis int32, p Producer, previousID int64) (Producer, error) {
	if p.ID == none {
		return NoProducer, ErrNeedsID
	}
	m.propose(now, id, state{
		Producer: p, status: kmsg.TransactionStateEmpty, timeoutMillis: timeoutMillis, started: none, previousID: previousID, nextID: none,
	})
	return p, nil
}

// current returns the entry of a producer that may write.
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

func (e *entry) has(p Partition) bool {
	_, found := slices.BinarySearchFunc(e.partitions, p, Partition.compare)
	return found && e.status == ongoing
}

// Add makes partitions part of a transaction, and begins one if none is open.
func (m *Machine) Add(now time.Time, id string, p Producer, partitions []Partition) error {
	e, err := m.current(id, p)
	if err != nil || !slices.ContainsFunc(partitions, func(p Partition) bool { return !e.has(p) }) {
		return err
	}
	next := e.state
	if e.status != ongoing {
		next.status, next.partitions, next.started = ongoing, nil, now.UnixMilli()
	}
	next.partitions = slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(next.partitions, partitions)), Partition.compare))
	m.propose(now, id, next)
	return nil
}

// Verify checks that partitions are part of the open transaction.
func (m *Machine) Verify(id string, p Producer, partition Partition) error {
	e, err := m.current(id, p)
	if err == nil && !e.has(partition) {
		return kerr.TransactionAbortable
	}
	return err
}

// End decides a transaction under the first protocol, in which the epoch stays.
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

// EndAndRaise decides a transaction under KIP-890's second protocol, and returns
// the producer's next epoch. So a request that comes late cannot pass for one of
// the next transaction.
func (m *Machine) EndAndRaise(now time.Time, id string, p Producer, commit bool, spareID int64) (Producer, error) {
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
	if commit && e.status != ongoing { // to abort is always allowed: the client may not know if it began
		return NoProducer, kerr.InvalidTxnState
	}
	next, following := e.state, Producer{e.ID, e.Epoch + 1}
	if next.Producer = following; e.Epoch == lastEpoch {
		if spareID == none {
			return NoProducer, ErrNeedsID
		}
		next.nextID, following = spareID, Producer{spareID, 0}
	}
	if next.status, next.version = prepare, 2; e.status != ongoing {
		next.started = now.UnixMilli()
	}
	e.retried = p
	m.propose(now, id, next)
	return following, nil
}

// endedUnder reports whether the last thing to happen was the end of p's transaction.
func (e *entry) endedUnder(p Producer) bool {
	if !e.deciding() && e.status != completeCommit && e.status != completeAbort {
		return false
	}
	return e.ID == p.ID && int(e.Epoch) == int(p.Epoch)+1 || e.Epoch == 0 && p == Producer{e.previousID, lastEpoch}
}
