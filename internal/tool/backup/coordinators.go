package backup

// This file fits the coordinators' logs to the restored node, by records that it appends to them.

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// An amender reads a coordinator's log, in which every transaction has ended. Calls for several logs may overlap.
type amender func(*partition.Log) (amendment, error)

type amendment struct {
	records []record.Record
	rewound []string // the groups whose offsets they lower
}

// eachCommitted passes over the kinds of record that a coordinator would.
func eachCommitted(log *partition.Log, visit func(*record.Record) error) error {
	for r, err := range log.ScanCommitted(partition.Oldest) {
		if err != nil {
			return err
		}
		if err := visit(&r); err != nil && !errors.Is(err, records.ErrUnknownKind) {
			return fmt.Errorf("a coordinator's record at offset %d cannot be read: %w", r.Offset, err)
		}
	}
	return nil
}

// An offsetFitter keeps committed offsets within their logs. A consumer that began beyond the
// end would be reset, or else miss the new records that get those offsets.
type offsetFitter struct {
	image *metadata.Image
	ends  map[metadata.Ref]int64
}

func (f offsetFitter) amend(log *partition.Log) (a amendment, _ error) {
	fitted := map[records.Key][]byte{} // nil removes the offset
	err := eachCommitted(log, func(r *record.Record) error {
		key, err := records.DecodeKey(r.Key)
		if err != nil || key.Kind != records.KindOffset {
			return err
		}
		delete(fitted, key)
		if r.Value == nil {
			return nil
		}
		var value kmsg.OffsetCommitValue
		if err := records.Decode(r.Value, &value); err != nil {
			return err
		}
		ref := f.image.Ref(key.Topic, key.Index)
		switch end, known := f.ends[ref]; {
		case !known || value.TopicID != [16]byte{} && value.TopicID != ref.Topic:
			fitted[key] = nil
		case value.Offset > end && !records.IsInternal(key.Topic):
			value.Offset, value.LeaderEpoch = end, noEpoch
			fitted[key] = value.AppendTo(nil)
		}
		return nil
	})
	for key, value := range fitted {
		a.records = append(a.records, record.Record{Key: key.Encode(), Value: value})
		if value != nil {
			a.rewound = append(a.rewound, key.Group)
		}
	}
	return a, err
}

// A producerFencer gives each transactional id a new producer id, and no transaction. A higher producer
// epoch would not do, since the old cluster may have gone on to give out any.
type producerFencer struct {
	// last counts down from the first id that the new cluster gives out, into the gap that a recovery leaves below it.
	last atomic.Int64
}

func newProducerFencer(nextProducerID int64) *producerFencer {
	f := new(producerFencer)
	f.last.Store(nextProducerID)
	return f
}

func (f *producerFencer) amend(log *partition.Log) (a amendment, _ error) {
	timeouts := map[string]int32{}
	err := eachCommitted(log, func(r *record.Record) error {
		id, value, err := decodeTransaction(r)
		if err != nil {
			return err
		}
		delete(timeouts, id)
		if value != nil {
			timeouts[id] = value.TimeoutMillis
		}
		return nil
	})
	const none = -1
	for _, id := range slices.Sorted(maps.Keys(timeouts)) {
		value := kmsg.TxnMetadataValue{
			Version: 1, ProducerID: f.last.Add(-1), TimeoutMillis: timeouts[id], State: kmsg.TransactionStateEmpty,
			LastUpdateTimestamp: time.Now().UnixMilli(), StartTimestamp: none, PreviousProducerID: none, NextProducerID: none, NextProducerEpoch: none,
		}
		a.records = append(a.records, record.Record{Key: records.TransactionKey(id), Value: value.AppendTo(nil)})
	}
	return a, err
}
