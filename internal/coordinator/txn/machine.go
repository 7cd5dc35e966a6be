// Package txn is the transaction coordinator's state machine, for one partition of
// __transaction_state. It does no I/O and reads no clock. Every change is proposed as a
// record and made when that record comes back to Apply, so a failed write changes nothing.
//
// A transactional id goes through Kafka's states:
//
//	       AddPartitionsToTxn           EndTxn                   markers written
//	Empty -------------------> Ongoing --------> PrepareCommit -----------------> CompleteCommit
//	                              |
//	                              +------------> PrepareAbort ------------------> CompleteAbort
//	                     EndTxn, timeout or InitProducerId
//
// From a Complete state, AddPartitionsToTxn leads to Ongoing and InitProducerId to Empty.
//
// These things always hold:
//
//   - A transaction is decided once its Prepare record is committed. Whichever machine has
//     the partition then asks for its control markers, until a Complete record says that
//     all are written. Meanwhile requests get CONCURRENT_TRANSACTIONS.
//   - Only the current producer epoch can add partitions or end a transaction. An abort
//     that the producer did not ask for bumps the epoch, so its markers fence the producer.
package txn

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/coordinator/statemachine"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/record"
)

const (
	none = -1
	// lastEpoch is the highest producer epoch that a client is given. The one above
	// is kept for the markers that fence it.
	lastEpoch = math.MaxInt16 - 1
	// retryPause follows a timeout whose record could not be stored.
	retryPause = time.Second

	ongoing        = kmsg.TransactionStateOngoing
	prepareCommit  = kmsg.TransactionStatePrepareCommit
	prepareAbort   = kmsg.TransactionStatePrepareAbort
	completeCommit = kmsg.TransactionStateCompleteCommit
	completeAbort  = kmsg.TransactionStateCompleteAbort
)

// Config is what a Machine needs.
type Config struct {
	settings.Transactions
	Effects *statemachine.Effects
	// IDExpiry returns transactional.id.expiration.ms, which the cluster may change at any time.
	IDExpiry func() time.Duration
	// Finish starts to write a decision's markers, and has [Machine.Complete] called when
	// all are written. It must not block.
	Finish func(Decision)
}

// A Producer is a producer id with its producer epoch.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoProducer is what a client has before its first InitProducerId.
var NoProducer = Producer{none, none}

// A Decision is a transaction whose outcome is stored.
type Decision struct {
	ID         string // the transactional id
	Producer   Producer
	Commit     bool
	Partitions []records.TopicPartition
}

// A Machine has the transactional ids of one partition.
type Machine struct {
	config Config
	byID   map[string]*entry
	timers statemachine.Timers
}

// state is what is stored of a transactional id.
type state struct {
	Producer
	status           kmsg.TransactionState
	timeoutMillis    int32
	partitions       []records.TopicPartition // sorted
	started, updated int64                    // Unix milliseconds

	// When the epochs of a producer id run out, a new producer id follows it. nextID
	// holds the new id while the markers of the old one are written; afterwards
	// previousID holds the old id, so that a retried EndTxn is recognized.
	previousID, nextID int64
	version            int16 // the transaction version under which the client ended the transaction
}

type entry struct {
	state
	// bumpedFrom is the producer whose own request or timeout bumped the epoch. It was not
	// replaced by another process, so it may still call InitProducerId (KIP-360). Like
	// Kafka's lastProducerEpoch, it is not stored.
	bumpedFrom Producer
	waiting    []func() // for the markers to be written
}

// New returns a machine without ids.
func New(config Config) *Machine { return &Machine{config: config, byID: map[string]*entry{}} }

func (s *state) deciding() bool { return s.status == prepareCommit || s.status == prepareAbort }

func (s *state) topics() (topics []kmsg.TxnMetadataValueTopic) {
	for i, p := range s.partitions {
		if i == 0 || p.Topic != s.partitions[i-1].Topic {
			topics = append(topics, kmsg.TxnMetadataValueTopic{Topic: p.Topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, p.Index)
	}
	return topics
}

func (m *Machine) propose(now time.Time, id string, s state) {
	value := kmsg.TxnMetadataValue{
		Version: 1, ProducerID: s.ID, ProducerEpoch: s.Epoch, TimeoutMillis: s.timeoutMillis, State: s.status, Topics: s.topics(),
		LastUpdateTimestamp: now.UnixMilli(), StartTimestamp: s.started,
		PreviousProducerID: s.previousID, NextProducerID: s.nextID, ClientTransactionVersion: s.version, NextProducerEpoch: none,
	}
	m.config.Effects.Propose(records.TransactionKey(id), value.AppendTo(nil))
	m.finishIfDecided(id, s)
}

func (m *Machine) finishIfDecided(id string, s state) {
	if s.deciding() {
		m.config.Effects.Then(func() { m.config.Finish(Decision{id, s.Producer, s.status == prepareCommit, s.partitions}) })
	}
}

// Apply takes a record of the log.
func (m *Machine) Apply(r *record.Record, _ int64) error {
	id, err := records.DecodeTransactionKey(r.Key)
	if err != nil {
		return err
	}
	if r.Value == nil {
		delete(m.byID, id)
		m.timers.Set(id, time.Time{})
		return nil
	}
	var v kmsg.TxnMetadataValue
	if err := records.Decode(r.Value, &v); err != nil {
		return err
	}
	e := m.byID[id]
	if e == nil {
		e = &entry{bumpedFrom: NoProducer}
		m.byID[id] = e
	}
	e.state = state{
		Producer: Producer{v.ProducerID, v.ProducerEpoch}, status: v.State, timeoutMillis: v.TimeoutMillis,
		started: v.StartTimestamp, updated: v.LastUpdateTimestamp,
		previousID: v.PreviousProducerID, nextID: v.NextProducerID, version: v.ClientTransactionVersion,
	}
	for _, topic := range v.Topics {
		for _, index := range topic.Partitions {
			e.partitions = append(e.partitions, records.TopicPartition{Topic: topic.Topic, Index: index})
		}
	}
	slices.SortFunc(e.partitions, records.TopicPartition.Compare)
	m.timers.Set(id, m.nextLook(e, time.UnixMilli(e.updated)))
	if !e.deciding() {
		for _, wake := range e.waiting {
			wake()
		}
		e.waiting = nil
	}
	return nil
}

// deadline returns when an open transaction times out, or an idle id expires.
func (m *Machine) deadline(e *entry) time.Time {
	switch {
	case e.deciding():
		return time.Time{}
	case e.status == ongoing:
		return time.UnixMilli(e.started + int64(e.timeoutMillis))
	}
	return time.UnixMilli(e.updated).Add(m.config.IDExpiry())
}

// nextLook is the deadline, except that an idle id is looked at hourly while cleaning is paused, since that pause will end.
func (m *Machine) nextLook(e *entry, now time.Time) time.Time {
	if e.status != ongoing && !e.deciding() && m.config.IDExpiry() == settings.Forever {
		return now.Add(time.Hour)
	}
	return m.deadline(e)
}

// EndTransaction does nothing, since this log has no transactions of its own.
func (m *Machine) EndTransaction(int64, bool) {}

// Loaded asks again for the markers of transactions that were decided and not completed.
func (m *Machine) Loaded(time.Time) {
	for _, id := range slices.Sorted(maps.Keys(m.byID)) {
		m.finishIfDecided(id, m.byID[id].state)
	}
}

// Deadline returns when Tick is next due, or the zero time.
func (m *Machine) Deadline() time.Time { return m.timers.Next() }

// Tick aborts the transactions that have timed out, and forgets unused ids.
func (m *Machine) Tick(now time.Time) {
	for _, id := range m.timers.Due(now) {
		// Apply replaces this timer if the record is stored. Round drops the monotonic
		// reading, which the other deadlines lack.
		m.timers.Set(id, now.Round(0).Add(retryPause))
		if e := m.byID[id]; e.status == ongoing {
			e.bumpedFrom = e.Producer
			m.fence(now, id, e)
		} else if m.deadline(e).After(now) { // the expiry was raised after the timer was set, or is paused
			m.timers.Set(id, m.nextLook(e, now.Round(0)))
		} else {
			m.config.Effects.Propose(records.TransactionKey(id), nil)
		}
	}
}

// fence aborts the open transaction under a bumped epoch, which its producer does not have.
func (m *Machine) fence(now time.Time, id string, e *entry) {
	next := e.state
	next.status, next.Epoch, next.nextID = prepareAbort, min(e.Epoch, lastEpoch)+1, none
	m.propose(now, id, next)
}

// Complete says that all of a decision's markers are written.
func (m *Machine) Complete(now time.Time, d Decision) {
	e := m.byID[d.ID]
	if e == nil || !e.deciding() || e.Producer != d.Producer {
		return
	}
	next := e.state
	_, next.status = outcome(e.status == prepareCommit)
	next.partitions = nil
	if e.nextID != none {
		next.Producer, next.previousID, next.nextID = Producer{e.nextID, 0}, e.ID, none
	}
	m.propose(now, d.ID, next)
}

// maxWaiting bounds the requests that wait for one id's markers. Any more get
// CONCURRENT_TRANSACTIONS at once.
const maxWaiting = 64

// WhenCompleted calls wake once the id has no markers outstanding. It reports false, and
// never calls wake, if too many are waiting already.
func (m *Machine) WhenCompleted(id string, wake func()) bool {
	switch e := m.byID[id]; {
	case e == nil || !e.deciding():
		wake()
	case len(e.waiting) >= maxWaiting:
		return false
	default:
		e.waiting = append(e.waiting, wake)
	}
	return true
}

// Describe answers DescribeTransactions.
func (m *Machine) Describe(id string) kmsg.DescribeTransactionsResponseTransactionState {
	d := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id}
	e := m.byID[id]
	if e == nil {
		d.ErrorCode = kerr.TransactionalIDNotFound.Code
		return d
	}
	d.State, d.TimeoutMillis, d.StartTimestamp, d.ProducerID, d.ProducerEpoch = e.status.String(), e.timeoutMillis, e.started, e.ID, e.Epoch
	for _, topic := range e.topics() {
		d.Topics = append(d.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic.Topic, Partitions: topic.Partitions})
	}
	return d
}

// List describes every id.
func (m *Machine) List() (all []kmsg.DescribeTransactionsResponseTransactionState) {
	for _, id := range slices.Sorted(maps.Keys(m.byID)) {
		all = append(all, m.Describe(id))
	}
	return all
}

// OldestOpen returns when the oldest transaction began that is ongoing or lacks markers, and
// false if there is none.
func (m *Machine) OldestOpen() (began time.Time, found bool) {
	for _, e := range m.byID {
		if (e.status == ongoing || e.deciding()) && (!found || e.started < began.UnixMilli()) {
			began, found = time.UnixMilli(e.started), true
		}
	}
	return began, found
}
