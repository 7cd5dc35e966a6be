package manifest

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"
)

// kauri's own files are made of blocks:
//
//	magic (8 bytes) | format version (8) | body | XXH64 of all that precedes it (8)
//
// Integers are big-endian and 8 bytes wide.

const (
	formatVersion = 1
	magicSize     = 8
	headSize      = magicSize + 8
	sumSize       = 8
)

var errCutShort = errors.New("the file is cut short")

// ErrVersion reports a sound file in a format that this release does not know.
var ErrVersion = errors.New("written by a newer release of kauri")

// appendSum ends the block that starts at dst[from].
func appendSum(dst []byte, from int) []byte {
	return binary.BigEndian.AppendUint64(dst, xxhash.Sum64(dst[from:]))
}

func appendInts(dst []byte, values ...int64) []byte {
	for _, value := range values {
		dst = binary.BigEndian.AppendUint64(dst, uint64(value))
	}
	return dst
}

// readInts fills the targets from data, which must be long enough, and returns
// the rest.
func readInts(data []byte, targets ...*int64) []byte {
	for _, target := range targets {
		*target, data = int64(binary.BigEndian.Uint64(data)), data[8:]
	}
	return data
}

// stripSum verifies a block's checksum, and returns the block without it.
func stripSum(block []byte) ([]byte, error) {
	end := len(block) - sumSize
	if end < 0 || xxhash.Sum64(block[:end]) != binary.BigEndian.Uint64(block[end:]) {
		return nil, errors.New("the checksum does not match")
	}
	return block[:end], nil
}

// Seal returns body as a block. The magic has eight bytes, and names the kind of file.
func Seal(magic string, body []byte) []byte { return SealAs(formatVersion, magic, body) }

// SealAs is [Seal] with a later version, which earlier releases refuse.
func SealAs(version int64, magic string, body []byte) []byte {
	return appendSum(append(appendInts([]byte(magic), version), body...), 0)
}

// Unseal returns the body of a block that was read from the named file.
func (d Dir) Unseal(name, magic string, block []byte) ([]byte, error) {
	return d.UnsealUpTo(formatVersion, name, magic, block)
}

// UnsealUpTo is [Dir.Unseal] for a kind of file that has several versions.
func (d Dir) UnsealUpTo(latest int64, name, magic string, block []byte) ([]byte, error) {
	body, err := openBlock(latest, block, magic)
	return body, d.blockError(name, err)
}

// openBlock returns a block's body. It verifies the checksum first, so that damage is never
// taken for a newer version.
func openBlock(latest int64, block []byte, magic string) ([]byte, error) {
	body, err := stripSum(block)
	if err != nil {
		return nil, err
	}
	if len(body) < headSize || string(body[:magicSize]) != magic {
		return nil, errors.New("this is another kind of file")
	}
	var version int64
	body = readInts(body[magicSize:], &version)
	if version < formatVersion || version > latest {
		return nil, fmt.Errorf("%w: format version %d, and this release reads %d", ErrVersion, version, latest)
	}
	return body, nil
}

// blockError adds the file's name to an error from decoding a block. Any error but
// [ErrVersion] is damage.
func (d Dir) blockError(name string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrVersion):
		return fmt.Errorf("%s: %w", d.File(name), err)
	}
	return d.corrupt(name, 0, -1, err)
}
