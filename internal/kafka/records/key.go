// Package records has Kafka's record formats for __consumer_offsets and
// __transaction_state, so that kauri can read the coordinators' logs of an imported
// Kafka. A key starts with a number that says what kind of record it is, and a value
// with its version. kmsg has the values of offsets, classic groups and transactions;
// those of the consumer protocol (KIP-848) are here.
package records

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The two topics.
const (
	OffsetsTopic      = "__consumer_offsets"
	TransactionsTopic = "__transaction_state"
)

// IsInternal reports whether a topic is one of the coordinators', which only the broker writes to.
func IsInternal(topic string) bool { return topic == OffsetsTopic || topic == TransactionsTopic }

// PartitionFor returns the partition for a group id or a transactional id. Like Kafka,
// it uses Java's String.hashCode.
func PartitionFor(key string, partitions int) int32 {
	var hash int32
	for _, unit := range utf16.Encode([]rune(key)) {
		hash = 31*hash + int32(unit)
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % int32(partitions)
}

// A Kind is a type of record in __consumer_offsets.
type Kind int16

// The kinds that kauri knows, with the names of Kafka's schemas. Kafka has more, for share and streams groups.
const (
	legacyOffset Kind = 0 // has the same layout as KindOffset

	KindOffset      Kind = 1 // OffsetCommitKey
	KindClassic     Kind = 2 // GroupMetadataKey
	KindGroupEpoch  Kind = 3 // ConsumerGroupMetadataKey
	KindMember      Kind = 5 // ConsumerGroupMemberMetadataKey
	KindTargetEpoch Kind = 6 // ConsumerGroupTargetAssignmentMetadataKey
	KindTarget      Kind = 7 // ConsumerGroupTargetAssignmentMemberKey
	KindCurrent     Kind = 8 // ConsumerGroupCurrentMemberAssignmentKey
)

var kinds = map[Kind]struct {
	name     string // in [Explain]
	newValue func() Value
}{
	KindOffset:      {"offset", func() Value { return new(kmsg.OffsetCommitValue) }},
	KindClassic:     {"classic-group", func() Value { return new(kmsg.GroupMetadataValue) }},
	KindGroupEpoch:  {"group-epoch", func() Value { return new(Epoch) }},
	KindMember:      {"member", func() Value { return new(Member) }},
	KindTargetEpoch: {"target-epoch", func() Value { return new(Epoch) }},
	KindTarget:      {"target-assignment", func() Value { return new(Target) }},
	KindCurrent:     {"current-assignment", func() Value { return new(Current) }},
}

// NewValue returns an empty value for a known kind.
func (k Kind) NewValue() Value { return kinds[k].newValue() }

// ErrUnknownKind reports a record that a reader should pass over.
var ErrUnknownKind = errors.New("a kind of record that kauri does not know")

// A TopicPartition is a partition of a topic that is known by its name.
type TopicPartition struct {
	Topic string
	Index int32
}

// Compare orders partitions by topic, and then by index.
func (p TopicPartition) Compare(other TopicPartition) int {
	return cmp.Or(cmp.Compare(p.Topic, other.Topic), cmp.Compare(p.Index, other.Index))
}

// A Key is the key of a record in __consumer_offsets.
type Key struct {
	Kind           Kind
	Group          string
	TopicPartition        // of an offset
	Member         string // of the kinds that belong to one member
}

func (k Kind) hasMember() bool { return k == KindMember || k == KindTarget || k == KindCurrent }

// Encode returns the key's bytes. No string in it may be longer than 32,767 bytes.
func (k Key) Encode() []byte {
	b := kbin.AppendString(kbin.AppendInt16(nil, int16(k.Kind)), k.Group)
	switch {
	case k.Kind == KindOffset:
		return kbin.AppendInt32(kbin.AppendString(b, k.Topic), k.Index)
	case k.Kind.hasMember():
		return kbin.AppendString(b, k.Member)
	}
	return b
}

// DecodeKey undoes [Key.Encode].
func DecodeKey(data []byte) (k Key, err error) {
	r := kbin.Reader{Src: data}
	if k.Kind = Kind(r.Int16()); k.Kind == legacyOffset {
		k.Kind = KindOffset
	}
	if _, known := kinds[k.Kind]; !known {
		return k, ErrUnknownKind
	}
	k.Group = r.String()
	switch {
	case k.Kind == KindOffset:
		k.Topic, k.Index = r.String(), r.Int32()
	case k.Kind.hasMember():
		k.Member = r.String()
	}
	return k, r.Complete()
}

// TransactionKey returns the key of a record in __transaction_state.
func TransactionKey(id string) []byte {
	return (&kmsg.TxnMetadataKey{TransactionalID: id}).AppendTo(nil)
}

// DecodeTransactionKey undoes [TransactionKey].
func DecodeTransactionKey(data []byte) (string, error) {
	r := kbin.Reader{Src: data}
	if r.Int16() != 0 {
		return "", ErrUnknownKind
	}
	return r.String(), r.Complete()
}

// A Value is the value of a record of either topic.
type Value interface {
	AppendTo([]byte) []byte
	ReadFrom([]byte) error
}

// Decode reads a value, unless it is of a version later than Kafka 4's.
func Decode(data []byte, into Value) error {
	var latest int16
	switch into.(type) {
	case *kmsg.OffsetCommitValue, *kmsg.GroupMetadataValue:
		latest = 4
	case *kmsg.TxnMetadataValue:
		latest = 1
	}
	if version := (&kbin.Reader{Src: data}).Int16(); version < 0 || version > latest {
		return fmt.Errorf("the value has version %d, and the latest known is %d", version, latest)
	}
	return into.ReadFrom(data)
}
