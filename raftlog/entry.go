package raftlog

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// An entry is a record whose value is its data and whose key holds the rest.
// docs/raftlog.md has the bytes.
const (
	entryVersion = 1

	typeAt, termAt, secondsAt, nanosAt, extensionsAt = 1, 2, 10, 18, 22

	maxIndex = math.MaxInt64 - 2
)

func encodeEntries(entries []*raft.Log) ([]record.Record, error) {
	records := make([]record.Record, len(entries))
	keys := make([]byte, 0, len(entries)*extensionsAt)
	for i, e := range entries {
		switch {
		case e.Index == 0 || e.Index > maxIndex:
			return nil, fmt.Errorf("%w: no entry can have the index %d", partition.ErrOutOfRange, e.Index)
		case i > 0 && e.Index != entries[i-1].Index+1:
			return nil, fmt.Errorf("entry %d cannot follow entry %d", e.Index, entries[i-1].Index)
		}
		from := len(keys)
		keys = append(keys, entryVersion, byte(e.Type))
		keys = binary.BigEndian.AppendUint64(keys, e.Term)
		keys = binary.BigEndian.AppendUint64(keys, uint64(e.AppendedAt.Unix()))
		keys = binary.BigEndian.AppendUint32(keys, uint32(e.AppendedAt.Nanosecond()))
		keys = append(keys, e.Extensions...)
		records[i] = record.Record{Key: keys[from:], Value: e.Data}
	}
	return records, nil
}

// decodeEntry returns an entry that shares r's bytes.
func decodeEntry(r *record.Record) (raft.Log, error) {
	key := r.Key
	switch {
	case len(key) < extensionsAt || key[0] == 0 || r.Offset == 0:
		return raft.Log{}, fmt.Errorf("the record at offset %d is not a raft entry", r.Offset)
	case key[0] != entryVersion:
		return raft.Log{}, fmt.Errorf("the record at offset %d is not a raft entry, or was %w", r.Offset, manifest.ErrVersion)
	}
	e := raft.Log{Index: uint64(r.Offset), Type: raft.LogType(key[typeAt]), Term: binary.BigEndian.Uint64(key[termAt:]), Data: r.Value}
	at := time.Unix(int64(binary.BigEndian.Uint64(key[secondsAt:])), int64(binary.BigEndian.Uint32(key[nanosAt:])))
	if !at.IsZero() {
		e.AppendedAt = at
	}
	if len(key) > extensionsAt {
		e.Extensions = key[extensionsAt:]
	}
	return e, nil
}
