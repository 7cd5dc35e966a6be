package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	sizeBytes = 4
	// headBytes is a frame's size, API key, version and correlation id.
	headBytes = sizeBytes + 8

	// maxProduceEntries bounds the topics and partitions of one Produce.
	maxProduceEntries = 100_000
	// maxStringBytes is Kafka's limit, also where the length has room for more.
	maxStringBytes = math.MaxInt16
)

var (
	errMalformed  = errors.New("malformed request")
	errLongString = fmt.Errorf("a string has more than %d bytes", maxStringBytes)
)

// A head is the fixed start of every request.
type head struct {
	size         int // of what follows the correlation id
	key, version int16
	correlation  int32
}

func parseHead(b []byte) head {
	return head{
		size: frameSize(b) - (headBytes - sizeBytes),
		key:  int16(binary.BigEndian.Uint16(b[4:])), version: int16(binary.BigEndian.Uint16(b[6:])),
		correlation: int32(binary.BigEndian.Uint32(b[8:])),
	}
}

func frameSize(b []byte) int { return int(int32(binary.BigEndian.Uint32(b))) }

// decode reads the rest of a request of a known key and version. Byte slices in
// the result share body.
func decode(h head, body []byte) (request kmsg.Request, clientID string, err error) {
	return decodeFrom(h, body, new(frame))
}

// decodeFrom is decode for a request of which only start has been read. That is all of it,
// except for a Produce, which reads on from rest.
func decodeFrom(h head, start []byte, rest *frame) (request kmsg.Request, clientID string, err error) {
	request = kmsg.RequestForKey(h.key)
	request.SetVersion(h.version)
	r := reader{Reader: kbin.Reader{Src: start}, flexible: request.IsFlexible(), rest: rest}
	if id := r.NullableString(); id != nil {
		clientID = *id
	}
	r.skipTags()
	if produce, ok := request.(*kmsg.ProduceRequest); ok {
		err = r.produce(produce)
	} else if err = r.Complete(); err == nil {
		err = readAny(request, r.Src)
	}
	if err != nil {
		return nil, "", fmt.Errorf("%w: %s v%d: %w", errMalformed, kmsg.NameForKey(h.key), h.version, err)
	}
	return request, clientID, nil
}

// readAny decodes with kmsg, and refuses a string above Kafka's limit, which no response or
// record could repeat. kmsg reads such a string but will not write it, so a request that is
// large enough to hold one is encoded again as a test.
func readAny(request kmsg.Request, body []byte) error {
	if err := request.ReadFrom(body); err != nil || len(body) <= maxStringBytes || !request.IsFlexible() {
		return err
	}
	again := newBuffer(len(body))
	defer recycle(again)
	if request.AppendTo((*again)[:0]) == nil {
		return errLongString
	}
	return nil
}

// reader hides the difference between the classic and the flexible encoding. Once it has
// failed, every read gives zero.
type reader struct {
	kbin.Reader
	flexible bool
	rest     *frame // nil if Src is all
}

// need reads on, if that is needed for Src to have n bytes.
func (r *reader) need(n int) {
	if len(r.Src) < n && r.rest != nil && r.Ok() {
		r.Src = r.rest.extend(r.Src, n)
	}
}

// span returns n bytes, and reads far enough ahead for the small fields that follow them.
func (r *reader) span(n int) []byte {
	r.need(n + fieldBytes)
	return r.Span(n)
}

// length reads the length of an array or of bytes. Below 0 is null.
func (r *reader) length() int {
	if r.flexible {
		return int(r.Uvarint()) - 1
	}
	return int(r.Int32())
}

func (r *reader) count() int { return int(max(int32(r.length()), 0)) }

func (r *reader) records() []byte {
	n := r.length()
	if n < 0 {
		r.need(fieldBytes)
		return nil
	}
	return r.span(n)
}

func (r *reader) skipTags() {
	if !r.flexible {
		return
	}
	for count := r.Uvarint(); count > 0 && r.Ok(); count-- {
		r.Uvarint()
		r.span(int(r.Uvarint()))
	}
}

// produce decodes the one request that may be huge. It does not use kmsg, which needs the whole
// request in one slice, and allocates dozens of bytes for each byte of a false count or a run of tags.
func (r *reader) produce(q *kmsg.ProduceRequest) error {
	switch {
	case r.flexible:
		q.TransactionID = r.CompactNullableString()
	case q.Version >= 3:
		q.TransactionID = r.NullableString()
	}
	if q.TransactionID != nil && len(*q.TransactionID) > maxStringBytes {
		return errLongString
	}
	q.Acks, q.TimeoutMillis = r.Int16(), r.Int32()
	entries := r.count()
	for topics := entries; topics > 0 && r.Ok(); topics-- {
		var topic kmsg.ProduceRequestTopic
		r.need(fieldBytes)
		switch {
		case q.Version >= 13:
			topic.TopicID = r.Uuid()
		case r.flexible:
			topic.Topic = r.CompactString()
		default:
			topic.Topic = r.String()
		}
		if len(topic.Topic) > maxStringBytes {
			return errLongString
		}
		partitions := r.count()
		entries += partitions
		if entries > maxProduceEntries {
			return fmt.Errorf("it names more than %d topics and partitions", maxProduceEntries)
		}
		for ; partitions > 0 && r.Ok(); partitions-- {
			p := kmsg.ProduceRequestTopicPartition{Partition: r.Int32()}
			p.Records = r.records()
			r.skipTags()
			topic.Partitions = append(topic.Partitions, p)
		}
		r.skipTags()
		q.Topics = append(q.Topics, topic)
	}
	r.skipTags()
	for r.Ok() && r.rest != nil && r.rest.left > 0 && r.rest.err == nil { // Kafka, too, ignores trailing bytes
		r.Src = r.rest.extend(r.Src[len(r.Src):], 1)
	}
	return r.Complete()
}
