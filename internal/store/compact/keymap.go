package compact

import (
	"bytes"
	"encoding/binary"
	"math"
)

const (
	// Each shard grows by itself, so growing never needs a second whole table.
	shardCount = 64
	minSlots   = 4
	slotBytes  = 8

	chunkBits     = 16
	maxChunkBytes = 1 << chunkBits
	offsetBytes   = 4
)

// keyMap gives each key's newest offset. It holds whole keys, so a collision
// costs time and never a record. Its tables and arena grow with need, up to a
// bound that only a pass's first key may exceed.
type keyMap struct {
	hash  func([]byte) uint64
	bound int64
	used  int64
	base  int64 // the first offset put; the others are stored as 32-bit deltas from it

	shards [shardCount]shard
	chunks [][]byte // the arena: an offset, a key's length and the key, for each entry
	sink   byte     // keeps the loads of warm from being optimised away
}

// A shard is a table with linear probing. A slot holds the upper half of the
// hash and then one more than the entry's place in the arena, or 0 if it is free.
type shard struct {
	slots []uint64
	count int
}

// home returns where probing starts for a hash or a slot, by its upper half.
func (s *shard) home(slot uint64) int { return int(slot >> 32 * uint64(len(s.slots)) >> 32) }

func (s *shard) after(i int) int {
	if i+1 == len(s.slots) {
		return 0
	}
	return i + 1
}

func (s *shard) place(slot uint64) {
	i := s.home(slot)
	for s.slots[i] != 0 {
		i = s.after(i)
	}
	s.slots[i] = slot
}

func (m *keyMap) empty() bool { return len(m.chunks) == 0 }

// newest returns the last offset put for key, or -1.
func (m *keyMap) newest(key []byte) int64 {
	if m.empty() {
		return -1
	}
	if entry := m.find(m.hash(key), key); entry != nil {
		return m.base + int64(binary.LittleEndian.Uint32(entry))
	}
	return -1
}

// find returns the arena from the key's entry on, or nil.
func (m *keyMap) find(hash uint64, key []byte) []byte {
	s := &m.shards[hash%shardCount]
	if s.count == 0 {
		return nil
	}
	for i := s.home(hash); s.slots[i] != 0; i = s.after(i) {
		if slot := s.slots[i]; slot>>32 == hash>>32 {
			place := uint32(slot) - 1
			entry := m.chunks[place>>chunkBits][place%maxChunkBytes:]
			length, n := binary.Uvarint(entry[offsetBytes:])
			if bytes.Equal(entry[offsetBytes+n:][:length], key) {
				return entry
			}
		}
	}
	return nil
}

// warm pulls into the CPU's cache what finding these hashes will read, and
// uses the slice as scratch space. In tight loops the cache misses overlap, and lookups made one
// by one would spend most of a pass waiting for each in turn.
func (m *keyMap) warm(hashes []uint64) {
	var sink uint64
	for _, hash := range hashes {
		if s := &m.shards[hash%shardCount]; s.count > 0 {
			sink += s.slots[s.home(hash)]
		}
	}
	places := hashes[:0]
	for _, hash := range hashes {
		s := &m.shards[hash%shardCount]
		for _, slot := range s.slots[s.home(hash):] {
			if slot == 0 {
				break
			}
			if slot>>32 == hash>>32 {
				places = append(places, uint64(uint32(slot)-1))
				break
			}
		}
	}
	for _, place := range places {
		sink += uint64(m.chunks[place>>chunkBits][place%maxChunkBytes])
	}
	m.sink = byte(sink)
}

// put takes offsets in rising order. It reports false if the map is full, which
// an empty one never is.
func (m *keyMap) put(key []byte, offset int64) bool {
	if m.empty() {
		m.base = offset
	}
	if offset-m.base > math.MaxUint32 {
		return false
	}
	hash, delta := m.hash(key), uint32(offset-m.base)
	if entry := m.find(hash, key); entry != nil {
		binary.LittleEndian.PutUint32(entry, delta)
		return true
	}
	s := &m.shards[hash%shardCount]
	if !m.makeSlot(s) || !m.makeRoom(offsetBytes+binary.MaxVarintLen32+len(key)) {
		return false
	}
	last := len(m.chunks) - 1
	chunk := m.chunks[last]
	s.place(hash>>32<<32 | uint64(last<<chunkBits+len(chunk)+1))
	s.count++
	chunk = binary.LittleEndian.AppendUint32(chunk, delta)
	m.chunks[last] = append(binary.AppendUvarint(chunk, uint64(len(key))), key...)
	return true
}

// makeSlot keeps a shard at most four fifths full, so that probes stay short.
func (m *keyMap) makeSlot(s *shard) bool {
	if 5*(s.count+1) <= 4*len(s.slots) {
		return true
	}
	old := s.slots
	size := max(len(old)+len(old)/2, minSlots)
	if !m.take(size * slotBytes) {
		return false
	}
	s.slots = make([]uint64, size)
	for _, slot := range old {
		if slot != 0 {
			s.place(slot)
		}
	}
	m.used -= int64(len(old) * slotBytes)
	return true
}

// makeRoom leaves size bytes free in the last chunk. A key too large for the usual
// chunk gets a chunk of its own. No other entry fits in what that has to spare, so
// every entry starts at a position that chunkBits can hold.
func (m *keyMap) makeRoom(size int) bool {
	if !m.empty() {
		if last := m.chunks[len(m.chunks)-1]; cap(last)-len(last) >= size {
			return true
		}
	}
	size = max(size, int(min(m.bound/16, maxChunkBytes)))
	if !m.take(size) {
		return false
	}
	m.chunks = append(m.chunks, make([]byte, 0, size))
	return true
}

// take counts size more bytes against the bound, or reports that they do not fit.
func (m *keyMap) take(size int) bool {
	if m.used+int64(size) > m.bound && !m.empty() {
		return false
	}
	m.used += int64(size)
	return true
}
