// Package records has Kafka's record formats for __consumer_offsets and
// __transaction_state. kmsg has the older of them; the rest are here.
package records

import (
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

// PartitionFor returns the partition for a group or a transactional id, by
// Java's hash of a string.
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

// The kinds that kauri knows. Kafka has more, for share and streams groups.
const (
	legacyOffset Kind = 0

	KindOffset      Kind = 1
	KindClassic     Kind = 2
	KindGroupEpoch  Kind = 3
	KindMember      Kind = 5
	KindTargetEpoch Kind = 6
	KindTarget      Kind = 7
	KindCurrent     Kind = 8
)

var kindNames = map[Kind]string{
	KindOffset: "offset", KindClassic: "classic-group", KindGroupEpoch: "group-epoch", KindMember: "member",
	KindTargetEpoch: "target-epoch", KindTarget: "target-assignment", KindCurrent: "current-assignment",
}

// ErrUnknownKind reports a record that a reader should pass over.
var ErrUnknownKind = errors.New("a kind of record that kauri does not know")

// A Key is the key of a record in __consumer_offsets.
type Key struct {
	Kind      Kind
	Group     string
	Topic     string // for an offset
	Partition int32  // likewise
	Member    string
}

func (k Kind) hasMember() bool { return k == KindMember || k == KindTarget || k == KindCurrent }

// Encode returns the key's bytes. No string may pass 32,767 of them.
func (k Key) Encode() []byte {
	b := kbin.AppendString(kbin.AppendInt16(nil, int16(k.Kind)), k.Group)
	switch {
	case k.Kind == KindOffset:
		return kbin.AppendInt32(kbin.AppendString(b, k.Topic), k.Partition)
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
	if _, known := kindNames[k.Kind]; !known {
		return k, ErrUnknownKind
	}
	switch k.Group = r.String(); {
	case k.Kind == KindOffset:
		k.Topic, k.Partition = r.String(), r.Int32()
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

// NewValue returns an empty value for a known kind.
func (k Kind) NewValue() Value {
	switch k {
	case KindOffset:
		return new(kmsg.OffsetCommitValue)
	case KindClassic:
		return new(kmsg.GroupMetadataValue)
	case KindMember:
		return new(Member)
	case KindTarget:
		return new(Target)
	case KindCurrent:
		return new(Current)
	}
	return new(Epoch)
}
