// Package tagged has the tagged fields that kauri adds to Kafka's messages and records, where Kafka has no
// place for what they carry. Apache Kafka and its clients pass over a tag that they do not know.
package tagged

import (
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Field is a tag whose value is a T, as JSON.
type Field[T any] uint32

// These tags are far above Kafka's own, which count up from 0. They are stored, and sent between releases.
const (
	// Health is in DescribeCluster. The request's is empty.
	Health = 0x6b61
	// Mirror is in DescribeCluster too, and in a committed offset that a mirror has copied, where it is empty.
	Mirror = 0x6b62
)

// Set stores a value, which must have only what JSON can hold.
func (f Field[T]) Set(tags *kmsg.Tags, value T) {
	encoded, _ := json.Marshal(value)
	tags.Set(uint32(f), encoded)
}

// Get returns the value, or nil if there is none that can be read.
func (f Field[T]) Get(tags *kmsg.Tags) (value *T) {
	tags.Each(func(tag uint32, encoded []byte) {
		if tag == uint32(f) && json.Unmarshal(encoded, &value) != nil {
			value = nil
		}
	})
	return value
}

// Has reports whether a tag is there, whatever its value.
func Has(tags *kmsg.Tags, tag uint32) (found bool) {
	tags.Each(func(each uint32, _ []byte) { found = found || each == tag })
	return found
}
