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

// decodeFrom is decode for a Produce of which the rest is still to be read.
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

// readAny refuses a string that no answer and no record could repeat. kmsg reads
// those, and only will not write them.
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

// reader hides the two encodings. Once it has failed, every read gives zero.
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

// span also sees to the fields that follow.
func (r *reader) span(n int) []byte {
	r.need(n + fieldBytes)
	return r.Span(n)
}

func (r *reader) records() []byte {
	var n int
	if r.flexible {
		n = int(r.Uvarint()) - 1
	} else {
		n = int(r.Int32())
	}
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

func (r *reader) count() int {
	if r.flexible {
		return int(max(int32(r.Uvarint())-1, 0))
	}
	return int(max(r.Int32(), 0))
}

// produce decodes the one request that may be huge. kmsg would allocate dozens
// of bytes for each that a false count or a run of tags takes up.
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
		if entries += partitions; entries > maxProduceEntries {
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
	for r.Ok() && r.rest != nil && r.rest.left > 0 && r.rest.err == nil { // Kafka, too, passes over what follows
		r.Src = r.rest.extend(r.Src[len(r.Src):], 1)
	}
	return r.Complete()
}
