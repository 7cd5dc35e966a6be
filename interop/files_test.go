package interop_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// files lists the files in dir with the given extension, oldest first.
func files(t *testing.T, dir, ext string) []string {
	return must(filepath.Glob(filepath.Join(dir, "*"+ext)))(t)
}

// readFile takes a missing file for an empty one.
func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		check(t, err)
	}
	return data
}

func editFile(t *testing.T, path string, edit func(data []byte)) {
	t.Helper()
	data := readFile(t, path)
	edit(data)
	check(t, os.WriteFile(path, data, 0o600))
}

// copyDir copies a partition directory to a new place, under the same name.
func copyDir(t *testing.T, dir string) string {
	t.Helper()
	to := filepath.Join(t.TempDir(), filepath.Base(dir))
	check(t, os.CopyFS(to, os.DirFS(dir)))
	return to
}

// forgetKauri removes kauri's own files, so that it adopts the directory anew.
func forgetKauri(t *testing.T, dir string) {
	t.Helper()
	paths := must(filepath.Glob(filepath.Join(dir, "kauri.*")))(t)
	for _, path := range paths {
		check(t, os.Remove(path))
	}
}

func baseOf(path string) int64 {
	base, _, _ := segment.ParseName(filepath.Base(path))
	return base
}

// sibling names another file of the same segment.
func sibling(path, ext string) string {
	return filepath.Join(filepath.Dir(path), segment.Name(baseOf(path), ext))
}

func source(t *testing.T, path string) segment.Source {
	t.Helper()
	data := readFile(t, path)
	return segment.Source{File: bytes.NewReader(data), Path: path, Base: baseOf(path), Size: int64(len(data))}
}

func batchesIn(t *testing.T, paths ...string) []record.Batch {
	t.Helper()
	var batches []record.Batch
	for _, path := range paths {
		reader := segment.NewReader(source(t, path))
		for {
			batch, err := reader.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			check(t, err)
			batches = append(batches, bytes.Clone(batch))
		}
		reader.Release()
	}
	return batches
}

// derivedIndexes returns what [segment.Indexer] makes of each segment in dir,
// by the path of the index file.
func derivedIndexes(t *testing.T, dir string) map[string][]byte {
	t.Helper()
	derived := map[string][]byte{}
	var open segment.Transactions
	for _, path := range files(t, dir, segment.LogExt) {
		indexer := segment.NewIndexer(baseOf(path), open)
		check(t, indexer.Scan(source(t, path)))
		open = indexer.Open()
		made := indexer.Files()
		derived[sibling(path, segment.IndexExt)] = made.Index
		derived[sibling(path, segment.TimeIndexExt)] = made.TimeIndex
		derived[sibling(path, segment.TxnIndexExt)] = made.TxnIndex
	}
	return derived
}

// sameIndexes checks that the index files Kafka made are those kauri would.
func sameIndexes(t *testing.T, dir string) {
	t.Helper()
	for path, derived := range derivedIndexes(t, dir) {
		if theirs := readFile(t, path); !bytes.Equal(derived, theirs) {
			t.Errorf("%s:\nkauri %x\nKafka %x", path, derived, theirs)
		}
	}
}

// abortsAmongKafkas is for a log that Kafka compacted. Its cleaner lists an
// aborted transaction for one more pass after it has dropped the records.
func abortsAmongKafkas(t *testing.T, dir string) {
	t.Helper()
	for path, derived := range derivedIndexes(t, dir) {
		if filepath.Ext(path) != segment.TxnIndexExt {
			continue
		}
		ours := must(segment.ParseTxnIndex(derived))(t)
		theirs := must(segment.ParseTxnIndex(readFile(t, path)))(t)
		for _, a := range ours {
			if !slices.ContainsFunc(theirs, func(b segment.Aborted) bool {
				return a.ProducerID == b.ProducerID && a.LastOffset == b.LastOffset && a.FirstOffset >= b.FirstOffset
			}) {
				t.Errorf("%s: Kafka has no abort like %+v", path, a)
			}
		}
	}
}
