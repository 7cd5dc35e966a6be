package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/zerocopy"
)

const (
	// Below minSendfileBytes, copying records in among the fields beats another system call.
	minSendfileBytes = 32 << 10
	// gatherBytes is how much is copied together for one write.
	gatherBytes = 128 << 10
)

func (c *conn) write(h head, reply Reply) error {
	if reply.Hangup != nil {
		return fmt.Errorf("%w: %w", errRefused, reply.Hangup)
	}
	if reply.Message == nil {
		return nil
	}
	reply.Message.SetVersion(h.version)
	out := newBuffer(0)
	defer recycle(out)
	*out = kbin.AppendInt32(kbin.AppendInt32(*out, 0), h.correlation)
	// The header of ApiVersions never has tags, since a client reads it before it knows the versions.
	if reply.Message.IsFlexible() && h.key != apiVersionsKey {
		*out = append(*out, 0)
	}

	var splices []splice
	if fetch, ok := reply.Message.(*kmsg.FetchResponse); ok && reply.Records != nil {
		*out, splices = appendFetch(*out, fetch, reply.Records)
	} else {
		*out = reply.Message.AppendTo(*out)
	}
	if *out == nil { // as kmsg reports a string that is too long
		return fmt.Errorf("%w: the answer to %s: %w", errRefused, kmsg.NameForKey(h.key), errLongString)
	}
	size := int64(len(*out) - sizeBytes)
	for _, s := range splices {
		size += s.records.Len()
	}
	binary.BigEndian.PutUint32(*out, uint32(size))
	if len(splices) == 0 {
		return c.send(bytes.NewReader(*out))
	}
	return c.sendSpliced(*out, splices)
}

// A splice is records that belong at a position in an encoded message.
type splice struct {
	position int
	records  *zerocopy.Range
}

// sendSpliced sends a message with its records in their places: large ranges straight from
// their files, and small ones copied in among the fields.
func (c *conn) sendSpliced(message []byte, splices []splice) error {
	buffer := newBuffer(gatherBytes)
	defer recycle(buffer)
	gathered, from := (*buffer)[:0], 0
	for _, s := range splices {
		gathered, from = append(gathered, message[from:s.position]...), s.position
		size := int(s.records.Len())
		direct := size >= minSendfileBytes
		if direct || len(gathered)+size > gatherBytes {
			if err := c.send(bytes.NewReader(gathered)); err != nil {
				return err
			}
			gathered = gathered[:0]
		}
		var err error
		if direct {
			err = c.send(s.records)
		} else {
			gathered = gathered[:len(gathered)+size]
			_, err = s.records.ReadAt(gathered[len(gathered)-size:], 0)
		}
		if err != nil {
			return err
		}
	}
	return c.send(bytes.NewReader(append(gathered, message[from:]...)))
}
