package kafkadir

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

func FuzzParseSnapshot(f *testing.F) {
	sound := EncodeSnapshot([]ProducerEntry{{ID: 1, Epoch: 2, LastOffset: -1}, {ID: 9}})
	f.Add(sound)
	f.Add(sound[:20])
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, err := parseSnapshot(data)
		if err != nil {
			return
		}
		if again := EncodeSnapshot(entries); !bytes.Equal(again, data) {
			t.Errorf("%x came back as %x", data, again)
		}
	})
}

func FuzzParseTopicID(f *testing.F) {
	f.Add("\ufeffversion: 0\r\ntopic_id: abc\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		if id, ok := parseTopicID(text); ok && (id == "" || !strings.Contains(text, id)) {
			t.Errorf("%q gave %q", text, id)
		}
	})
}

func TestKafkasOwnSideFilesAreRead(t *testing.T) {
	paths, err := filepath.Glob("../../../partition/testdata/kafka/*-0")
	check(t, err)
	var producers int
	for _, path := range paths {
		dir := manifest.Dir{FS: vfs.OS(), Path: path}
		names, err := dir.FS.List(path)
		check(t, err)
		for _, end := range Snapshots(names) {
			entries, err := ReadSnapshot(dir, end)
			check(t, err)
			for _, e := range entries {
				producers++
				if e.LastOffset >= end || e.TransactionStart >= end {
					t.Errorf("%s: the snapshot at %d has %+v", path, end, e)
				}
			}
		}
		if id, err := ReadTopicID(dir); err != nil || len(id) != 22 {
			t.Errorf("%s: topic id %q, %v", path, id, err)
		}
	}
	if producers == 0 {
		t.Error("no snapshot has a producer")
	}
}
