package record

import (
	"encoding/binary"
	"errors"
	"slices"
)

// Recompress checks the CRC of a v2 batch, and returns a new one that differs
// only in its codec. The records are not decoded.
func (b Batch) Recompress(to Codec, limit int) (out Batch, err error) {
	if err := b.CheckCRC(); err != nil {
		return nil, err
	}
	if b.legacy() || !to.known() {
		return nil, errors.New("only a v2 batch can be recompressed, and only with a known codec")
	}
	records := []byte(b[HeaderSize:])
	if b.Codec() != None {
		borrowed := borrowScratch()
		defer borrowed.release()
		if records, err = borrowed.inflate(b.Codec(), records, limit); err != nil {
			return nil, err
		}
	}
	out = slices.Clone(b[:HeaderSize])
	if to == None {
		out = append(out, records...)
	} else if out, err = codecs[to].compress(out, records); err != nil {
		return nil, err
	}
	if len(out) > maxLength {
		return nil, &TooLargeError{Bytes: int64(len(out)), Limit: maxLength}
	}
	binary.BigEndian.PutUint32(out[posLength:], uint32(len(out)-posLeaderEpoch))
	out[posFlags] = out[posFlags]&^byte(b.Codec()) | byte(to)
	out.SetMaxTimestamp(b.MaxTimestamp(), b.LogAppendTime()) // this also computes the new CRC
	return out, nil
}
