package journal

// The ring holds frames, each of which starts at a multiple of blockBytes:
//
//	frame  length with this header (8) | checksum (8) | entries | zeros up to the next block
//	entry  token (8) | cuts (8) | base (8) | position (4) | length (4) | XXH64 of the bytes (8) | checksum (8) | bytes
//
// A header's checksum is the XXH64 of the run's salt, the header's position in the ring, and
// the rest of the header. An entry's bytes have their own, so that damage in them still shows whose they were.

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"
)

const (
	// blockBytes aligns frames for direct I/O, and keeps a write out of the pages of earlier frames.
	blockBytes    = 4 << 10
	maxFrameBytes = 4 << 20

	sumBytes         = 8
	frameHeaderBytes = 8 + sumBytes
	entryHeaderBytes = 40 + sumBytes
)

func wholeBlocks(bytes int64) int64 { return (bytes + blockBytes - 1) &^ (blockBytes - 1) }

// A salt makes the checksums of one run.
type salt uint64

func (s salt) sum(at int64, header []byte) uint64 {
	salted := make([]byte, 0, 16+entryHeaderBytes)
	salted = binary.BigEndian.AppendUint64(salted, uint64(s))
	salted = binary.BigEndian.AppendUint64(salted, uint64(at))
	return xxhash.Sum64(append(salted, header[:len(header)-sumBytes]...))
}

// seal fills in the checksum that ends a header.
func (s salt) seal(at int64, header []byte) {
	binary.BigEndian.PutUint64(header[len(header)-sumBytes:], s.sum(at, header))
}

func (s salt) vouchesFor(at int64, header []byte) bool {
	return binary.BigEndian.Uint64(header[len(header)-sumBytes:]) == s.sum(at, header)
}

// sealFrame fills in the header at the front of a frame.
func (s salt) sealFrame(at int64, frame []byte) {
	binary.BigEndian.PutUint64(frame, uint64(len(frame)))
	s.seal(at, frame[:frameHeaderBytes])
}

// frameLength reports false unless data starts with the header of a frame that was written at this position.
func (s salt) frameLength(at int64, data []byte) (int64, bool) {
	length := binary.BigEndian.Uint64(data)
	return int64(length), length >= frameHeaderBytes && length <= maxFrameBytes && s.vouchesFor(at, data[:frameHeaderBytes])
}

// An entry is a copy of some bytes of a log's last segment.
type entry struct {
	token uint64
	from  Place // where the bytes belong
	bytes []byte
	sum   uint64 // of bytes
}

func (e *entry) sound() bool { return xxhash.Sum64(e.bytes) == e.sum }

// appendEntry adds an entry to the frame at a position.
func (s salt) appendEntry(frame []byte, frameAt int64, e *entry) []byte {
	start := len(frame)
	frame = binary.BigEndian.AppendUint64(frame, e.token)
	frame = binary.BigEndian.AppendUint64(frame, uint64(e.from.Cuts))
	frame = binary.BigEndian.AppendUint64(frame, uint64(e.from.Base))
	frame = binary.BigEndian.AppendUint32(frame, uint32(e.from.Size))
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(e.bytes)))
	frame = binary.BigEndian.AppendUint64(frame, e.sum)
	frame = binary.BigEndian.AppendUint64(frame, 0)
	s.seal(frameAt+int64(start), frame[start:])
	return append(frame, e.bytes...)
}

// decodeEntry reads the entry at the front of data. It checks the header, and not the bytes.
func (s salt) decodeEntry(at int64, data []byte) (entry, bool) {
	if len(data) < entryHeaderBytes || !s.vouchesFor(at, data[:entryHeaderBytes]) {
		return entry{}, false
	}
	order, rest := binary.BigEndian, data[entryHeaderBytes:]
	length := int64(order.Uint32(data[28:]))
	if length > int64(len(rest)) {
		return entry{}, false
	}
	from := Place{int64(order.Uint64(data[8:])), int64(order.Uint64(data[16:])), int64(order.Uint32(data[24:]))}
	return entry{token: order.Uint64(data), from: from, bytes: rest[:length], sum: order.Uint64(data[32:])}, true
}

// A locator finds one of a log's entries in the ring.
type locator struct {
	frameAt  int64
	inFrame  uint32
	position uint32 // of the entry's bytes in their segment
	length   uint32
}

func (l locator) at() int64  { return l.frameAt + int64(l.inFrame) }
func (l locator) end() int64 { return int64(l.position) + int64(l.length) }
