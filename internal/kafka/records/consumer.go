package records

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// The values here are those of the consumer protocol (KIP-848). All have version 0 and
// the flexible encoding, in which each struct ends with a count of tagged fields.

func begin(dst []byte) []byte { return kbin.AppendInt16(dst, 0) }
func end(dst []byte) []byte   { return append(dst, 0) }

type reader struct{ kbin.Reader }

func open(data []byte) *reader {
	r := &reader{kbin.Reader{Src: data}}
	r.Int16()
	return r
}

// tags reads a struct's tagged fields, and returns the bytes of the one with tag 0, if any.
func (r *reader) tags() (first []byte) {
	for count := r.Uvarint(); count > 0 && r.Ok(); count-- {
		if tag, field := r.Uvarint(), r.Span(int(r.Uvarint())); tag == 0 {
			first = field
		}
	}
	return first
}

func (r *reader) close() error {
	r.tags()
	return r.Complete()
}

// A TopicIDPartition is a partition of a topic that is known by its id.
type TopicIDPartition struct {
	Topic [16]byte
	Index int32
}

// Compare orders partitions.
func (p TopicIDPartition) Compare(other TopicIDPartition) int {
	if p.Topic == other.Topic {
		return cmp.Compare(p.Index, other.Index)
	}
	return bytes.Compare(p.Topic[:], other.Topic[:])
}

// MarshalText writes the partition as ID:INDEX.
func (p TopicIDPartition) MarshalText() ([]byte, error) {
	return fmt.Appendf(base64.RawURLEncoding.AppendEncode(nil, p.Topic[:]), ":%d", p.Index), nil
}

// An Assignment is a sorted set of partitions.
type Assignment []TopicIDPartition

// Sorted sorts partitions in place and drops duplicates, which makes them an assignment.
func Sorted(partitions []TopicIDPartition) Assignment {
	slices.SortFunc(partitions, TopicIDPartition.Compare)
	return slices.Compact(partitions)
}

// Has reports whether p is in the set.
func (a Assignment) Has(p TopicIDPartition) bool {
	_, found := slices.BinarySearchFunc(a, p, TopicIDPartition.Compare)
	return found
}

// TopicPartitions are an assignment's partitions of one topic.
type TopicPartitions struct {
	Topic   [16]byte
	Indexes []int32
}

// ByTopic groups the partitions.
func (a Assignment) ByTopic() (topics []TopicPartitions) {
	for i, p := range a {
		if i == 0 || p.Topic != a[i-1].Topic {
			topics = append(topics, TopicPartitions{Topic: p.Topic})
		}
		last := &topics[len(topics)-1]
		last.Indexes = append(last.Indexes, p.Index)
	}
	return topics
}

func (a Assignment) appendTo(dst []byte) []byte {
	topics := a.ByTopic()
	dst = kbin.AppendCompactArrayLen(dst, len(topics))
	for _, t := range topics {
		dst = kbin.AppendCompactArrayLen(kbin.AppendUuid(dst, t.Topic), len(t.Indexes))
		for _, index := range t.Indexes {
			dst = kbin.AppendInt32(dst, index)
		}
		dst = end(dst)
	}
	return dst
}

func (r *reader) assignment() (a Assignment) {
	for topics := r.CompactArrayLen(); topics > 0 && r.Ok(); topics-- {
		topic := r.Uuid()
		for count := r.CompactArrayLen(); count > 0 && r.Ok(); count-- {
			a = append(a, TopicIDPartition{topic, r.Int32()})
		}
		r.tags()
	}
	return Sorted(a)
}

// Epoch is a group epoch, or the epoch of the group's target assignment.
type Epoch struct {
	Epoch int32
	// TopicsHash, in a group epoch, is a hash of the subscribed topics and their
	// partition counts. Kafka calls it MetadataHash.
	TopicsHash int64
}

// AppendTo encodes the value.
func (v *Epoch) AppendTo(dst []byte) []byte {
	dst = kbin.AppendInt32(begin(dst), v.Epoch)
	if v.TopicsHash == 0 {
		return end(dst)
	}
	const count, tag, size = 1, 0, 8
	return kbin.AppendInt64(append(dst, count, tag, size), v.TopicsHash)
}

// ReadFrom decodes the value.
func (v *Epoch) ReadFrom(data []byte) error {
	r := open(data)
	v.Epoch = r.Int32()
	v.TopicsHash = (&kbin.Reader{Src: r.tags()}).Int64()
	return r.Complete()
}

// Member is a member's metadata: its client, its subscription and its settings.
type Member struct {
	InstanceID, Rack       *string
	ClientID, ClientHost   string
	Topics                 []string
	Regex                  *string
	RebalanceTimeoutMillis int32
	Assignor               *string
}

// AppendTo encodes the value.
func (v *Member) AppendTo(dst []byte) []byte {
	dst = kbin.AppendCompactNullableString(kbin.AppendCompactNullableString(begin(dst), v.InstanceID), v.Rack)
	dst = kbin.AppendCompactString(kbin.AppendCompactString(dst, v.ClientID), v.ClientHost)
	dst = kbin.AppendCompactArrayLen(dst, len(v.Topics))
	for _, topic := range v.Topics {
		dst = kbin.AppendCompactString(dst, topic)
	}
	dst = kbin.AppendInt32(kbin.AppendCompactNullableString(dst, v.Regex), v.RebalanceTimeoutMillis)
	return end(kbin.AppendCompactNullableString(dst, v.Assignor))
}

// ReadFrom decodes the value.
func (v *Member) ReadFrom(data []byte) error {
	r := open(data)
	*v = Member{InstanceID: r.CompactNullableString(), Rack: r.CompactNullableString(), ClientID: r.CompactString(), ClientHost: r.CompactString()}
	for count := r.CompactArrayLen(); count > 0 && r.Ok(); count-- {
		v.Topics = append(v.Topics, r.CompactString())
	}
	v.Regex, v.RebalanceTimeoutMillis, v.Assignor = r.CompactNullableString(), r.Int32(), r.CompactNullableString()
	return r.close()
}

// Target is a member's target assignment, which the assignor has chosen.
type Target struct{ Partitions Assignment }

// AppendTo encodes the value.
func (v *Target) AppendTo(dst []byte) []byte { return end(v.Partitions.appendTo(begin(dst))) }

// ReadFrom decodes the value.
func (v *Target) ReadFrom(data []byte) error {
	r := open(data)
	v.Partitions = r.assignment()
	return r.close()
}

// Progress is how far a member has reconciled with its target. Kafka calls it MemberState.
type Progress int8

// The states, by Kafka's numbers.
const (
	Stable     Progress = iota
	Unrevoked           // the member has yet to revoke some partitions
	Unreleased          // other members have yet to revoke some partitions of its target
)

// Current is a member's current assignment, with its member epoch. The member owns the
// partitions in Revoking until it reports that it has revoked them.
type Current struct {
	Epoch, PreviousEpoch int32
	Progress             Progress
	Assigned, Revoking   Assignment
}

// AppendTo encodes the value.
func (v *Current) AppendTo(dst []byte) []byte {
	dst = kbin.AppendInt8(kbin.AppendInt32(kbin.AppendInt32(begin(dst), v.Epoch), v.PreviousEpoch), int8(v.Progress))
	return end(v.Revoking.appendTo(v.Assigned.appendTo(dst)))
}

// ReadFrom decodes the value.
func (v *Current) ReadFrom(data []byte) error {
	r := open(data)
	*v = Current{Epoch: r.Int32(), PreviousEpoch: r.Int32(), Progress: Progress(r.Int8()), Assigned: r.assignment(), Revoking: r.assignment()}
	return r.close()
}
