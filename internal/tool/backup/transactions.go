package backup

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// A transaction is one state of a transactional id.
type transaction struct {
	producer   int64
	state      kmsg.TransactionState
	partitions []string // the names of their directories
}

func (t transaction) isOngoing() bool { return t.state == kmsg.TransactionStateOngoing }
func (t transaction) commits() bool   { return t.state == kmsg.TransactionStatePrepareCommit }

// isDecided is true from a transaction's decision until all its markers are written.
func (t transaction) isDecided() bool {
	return t.commits() || t.state == kmsg.TransactionStatePrepareAbort
}

// A history is the states of a transactional id between two readings. It begins with the one that the first reading found.
type history []transaction

// movesOn reports whether the log ends that were read meanwhile may be of different transactions.
func (h history) movesOn() bool {
	later := h[1:]
	return slices.ContainsFunc(later, transaction.isDecided) || h[0].isDecided() && slices.ContainsFunc(later, transaction.isOngoing)
}

// errHistoryLost says that compaction or a truncation has taken states which had yet to be read.
var errHistoryLost = errors.New("a part of " + records.TransactionsTopic + " went before it was read")

// A transactionLog follows a partition of __transaction_state.
type transactionLog struct {
	log  *sourceLog
	next int64
	open map[string]transaction // by transactional id, those that are ongoing or decided
}

// followTransactions reads a log to its end.
func followTransactions(log *sourceLog) (*transactionLog, error) {
	t := &transactionLog{log: log, next: partition.Oldest, open: map[string]transaction{}}
	_, err := t.read(func(string, transaction) {})
	return t, err
}

// readOn returns the histories of the ids that have changed since the last reading.
func (t *transactionLog) readOn() (map[string]history, error) {
	histories := map[string]history{}
	whole, err := t.read(func(id string, now transaction) {
		if histories[id] == nil {
			histories[id] = history{t.open[id]}
		}
		histories[id] = append(histories[id], now)
	})
	if err == nil && !whole {
		err = errHistoryLost
	}
	return histories, err
}

// read shows see each new state before it takes effect, and reports whether no offset was missing.
func (t *transactionLog) read(see func(id string, now transaction)) (whole bool, _ error) {
	end, err := t.log.end()
	if err != nil || end == t.next {
		return true, err
	}
	whole = true
	err = t.log.Visit(t.next, partition.Newest, func(r *record.Record) error {
		whole, t.next = whole && r.Offset == t.next, r.Offset+1
		id, value, err := decodeTransaction(r)
		if errors.Is(err, records.ErrUnknownKind) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: offset %d: %w", t.log.dir.Path, r.Offset, err)
		}
		now := transactionOf(value)
		see(id, now)
		if now.isOngoing() || now.isDecided() {
			t.open[id] = now
		} else {
			delete(t.open, id)
		}
		return nil
	})
	if errors.Is(err, partition.ErrTruncated) || errors.Is(err, partition.ErrOutOfRange) {
		return false, errHistoryLost
	}
	whole, t.next = whole && t.next >= end, max(t.next, end)
	return whole, err
}

// decodeTransaction returns a nil value for an id that has expired.
func decodeTransaction(r *record.Record) (id string, value *kmsg.TxnMetadataValue, err error) {
	if id, err = records.DecodeTransactionKey(r.Key); err != nil || r.Value == nil {
		return id, nil, err
	}
	value = new(kmsg.TxnMetadataValue)
	return id, value, records.Decode(r.Value, value)
}

func transactionOf(value *kmsg.TxnMetadataValue) (t transaction) {
	if value == nil {
		return t
	}
	t.producer, t.state = value.ProducerID, value.State
	for _, topic := range value.Topics {
		for _, index := range topic.Partitions {
			t.partitions = append(t.partitions, datadir.PartitionName(topic.Topic, index))
		}
	}
	return t
}
