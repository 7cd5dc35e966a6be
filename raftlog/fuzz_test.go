package raftlog

import (
	"bytes"
	"maps"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
)

func FuzzStable(f *testing.F) {
	f.Add(appendField(appendField(nil, "term"), "7"))
	f.Add(encodeSlot(map[string]string{"vote": "a"}))
	f.Fuzz(func(t *testing.T, data []byte) {
		// As a file, and as a body under a sound checksum.
		for _, file := range [][]byte{data, appendField(nil, string(manifest.Seal(stableMagic, data)))} {
			values, err := decodeSlots(manifest.Dir{}, file)
			if err != nil {
				continue
			}
			if again, err := decodeSlots(manifest.Dir{}, encodeSlot(values)); err != nil || !maps.Equal(again, values) {
				t.Fatalf("%q came back as %q, %v", values, again, err)
			}
		}
	})
}

func FuzzEntry(f *testing.F) {
	f.Add(bytes.Repeat([]byte{1}, 30))
	f.Fuzz(func(t *testing.T, key []byte) {
		entry, err := decodeEntry(&record.Record{Offset: 1, Key: key})
		if err != nil {
			return
		}
		records, err := encodeEntries([]*raft.Log{&entry})
		if err != nil {
			t.Fatal(err)
		}
		// Nanoseconds past a second are carried over, so the time may be spelt otherwise.
		if got := records[0].Key; !bytes.Equal(got[:secondsAt], key[:secondsAt]) || !bytes.Equal(got[extensionsAt:], key[extensionsAt:]) {
			t.Fatalf("%x came back as %x", key, got)
		}
	})
}
