package raftlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

const (
	stableName  = "kauri.stable"
	stableMagic = "kauristb"
	slotBytes   = 32 << 10
	lengthBytes = 4
)

// Set durably stores value under key. Keys and values may take a little under
// 32 KiB in all; more is [partition.ErrTooLarge]. After a failed write, every
// Set fails until the store is opened again.
func (s *Store) Set(key, value []byte) error { return s.SetAll(map[string][]byte{string(key): value}) }

// SetAll is [Store.Set] for several keys at the price of one. A power cut keeps all or none.
func (s *Store) SetAll(values map[string][]byte) error { return s.stable.set(values) }

// Get returns the value under key, which is empty if none was set.
func (s *Store) Get(key []byte) ([]byte, error) { return []byte(s.stable.get(string(key))), nil }

// SetUint64 is [Store.Set] for a number.
func (s *Store) SetUint64(key []byte, value uint64) error {
	return s.Set(key, binary.BigEndian.AppendUint64(nil, value))
}

// GetUint64 returns the number under key, or 0 if none was set.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	switch value := s.stable.get(string(key)); len(value) {
	case 0:
		return 0, nil
	case 8:
		return binary.BigEndian.Uint64([]byte(value)), nil
	default:
		return 0, fmt.Errorf("the value of %q has %d bytes, so it is not a number", key, len(value))
	}
}

// stable is the [raft.StableStore]: a small map in a file of two slots. A change overwrites
// and syncs the first slot and then the second. So a power cut harms at most one, and later
// damage to either cannot bring back an older vote.
type stable struct {
	mu     iolock.Mutex
	file   vfs.File
	values map[string]string
	err    error // of a failed write; final, since the second slot may now be torn
}

func openStable(dir manifest.Dir) (*stable, error) {
	data, err := dir.Read(stableName, 2*slotBytes)
	if errors.Is(err, fs.ErrNotExist) {
		data = make([]byte, 2*slotBytes)
		copy(data, encodeSlot(nil))
		err = dir.Replace(stableName, data)
	}
	if err == nil {
		err = dir.Sync()
	}
	if err != nil {
		return nil, err
	}
	s := new(stable)
	if s.values, err = decodeSlots(dir, data); err != nil {
		return nil, err
	}
	if s.file, err = dir.FS.Edit(dir.File(stableName)); err != nil {
		return nil, err
	}
	// What was read may be in one slot only, or only in the page cache.
	if err := s.write(encodeSlot(s.values)); err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	return s, nil
}

func (s *stable) get(key string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.values[key]
}

func (s *stable) set(changes map[string][]byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := maps.Clone(s.values)
	for key, value := range changes {
		values[key] = string(value)
	}
	if s.err != nil || maps.Equal(values, s.values) {
		return s.err
	}
	slot := encodeSlot(values)
	if len(slot) > slotBytes {
		return fmt.Errorf("%w: the stable store would need %d bytes, and has %d", partition.ErrTooLarge, len(slot), slotBytes)
	}
	if s.err = s.write(slot); s.err == nil {
		s.values = values
	}
	return s.err
}

func (s *stable) write(slot []byte) error {
	for _, position := range []int64{0, slotBytes} {
		if _, err := s.file.WriteAt(slot, position); err != nil {
			return err
		}
		if err := s.file.Sync(); err != nil {
			return err
		}
	}
	return nil
}

func (s *stable) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(s.err, partition.ErrClosed) {
		return nil
	}
	s.err = partition.ErrClosed
	return s.file.Close()
}

func encodeSlot(values map[string]string) []byte {
	var body []byte
	for _, key := range slices.Sorted(maps.Keys(values)) {
		body = appendField(appendField(body, key), values[key])
	}
	return appendField(nil, string(manifest.Seal(stableMagic, body)))
}

func appendField(dst []byte, field string) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(field))), field...)
}

func cutField(data []byte) (field, rest []byte, ok bool) {
	if len(data) < lengthBytes {
		return nil, nil, false
	}
	length, data := binary.BigEndian.Uint32(data), data[lengthBytes:]
	if uint64(length) > uint64(len(data)) {
		return nil, nil, false
	}
	return data[:length], data[length:], true
}

// decodeSlots prefers the first slot, which is never the older.
func decodeSlots(dir manifest.Dir, data []byte) (map[string]string, error) {
	split := min(len(data), slotBytes)
	values, err := decodeSlot(dir, data[:split])
	if errors.Is(err, partition.ErrCorrupt) {
		return decodeSlot(dir, data[split:])
	}
	return values, err
}

func decodeSlot(dir manifest.Dir, slot []byte) (map[string]string, error) {
	block, _, _ := cutField(slot) // if that fails, the nil block fails its checksum
	body, err := dir.Unseal(stableName, stableMagic, block)
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	for len(body) > 0 {
		key, rest, _ := cutField(body)
		value, rest, ok := cutField(rest)
		if !ok {
			return nil, fmt.Errorf("%s: %w: a field runs past the end", dir.File(stableName), partition.ErrCorrupt)
		}
		values[string(key)], body = string(value), rest
	}
	return values, nil
}
