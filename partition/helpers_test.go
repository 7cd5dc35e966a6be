package partition_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

func openLog(t testing.TB, dir string, opts partition.Options) *partition.Log {
	t.Helper()
	l, err := partition.Open(dir, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() }) // many tests have closed or broken it
	return l
}

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func wantEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

// valueAt is what fill stores at an offset.
func valueAt(offset int64) string { return fmt.Sprintf("record %06d ....................", offset) }

// fill appends calls of perCall records each.
func fill(t testing.TB, l *partition.Log, calls, perCall int) {
	t.Helper()
	for range calls {
		records := make([]record.Record, perCall)
		end := l.EndOffset()
		for i := range records {
			records[i].Value = []byte(valueAt(end + int64(i)))
		}
		noError(t, l.AppendAt(end, records...))
	}
}

// wantFilled checks that l holds just what fill stored at [start, end).
func wantFilled(t testing.TB, l *partition.Log, start, end int64) {
	t.Helper()
	wantEqual(t, "the start", l.StartOffset(), start)
	wantEqual(t, "the end", l.EndOffset(), end)
	next := start
	for r, err := range l.Scan(partition.Oldest) {
		noError(t, err)
		wantEqual(t, "a scanned offset", r.Offset, next)
		wantEqual(t, "a scanned value", string(r.Value), valueAt(next))
		next++
	}
	wantEqual(t, "the offset after the scan", next, end)
	for offset := start; offset < end; offset++ {
		r, err := l.Get(offset)
		noError(t, err)
		wantEqual(t, "a fetched value", string(r.Value), valueAt(offset))
	}
}

func scanAll(l *partition.Log, from int64) ([]record.Record, error) {
	var records []record.Record
	for r, err := range l.Scan(from) {
		if err != nil {
			return records, err
		}
		records = append(records, r)
	}
	return records, nil
}

func filesWith(t testing.TB, dir, ext string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*"+ext))
	noError(t, err)
	return paths
}

func contentsOf(t testing.TB, dir string) map[string]string {
	t.Helper()
	contents := map[string]string{}
	for _, path := range filesWith(t, dir, "") {
		data, err := os.ReadFile(path)
		noError(t, err)
		contents[filepath.Base(path)] = string(data)
	}
	return contents
}

func wantContents(t testing.TB, dir string, want map[string]string) {
	t.Helper()
	if diff := cmp.Diff(want, contentsOf(t, dir)); diff != "" {
		t.Fatalf("the directory changed:\n%s", diff)
	}
}

func rewriteFile(t testing.TB, path string, edit func([]byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	noError(t, err)
	noError(t, os.WriteFile(path, edit(data), 0o666))
}

// repeatUntilClosed repeats each call in a goroutine of its own, with a pause between,
// until it fails. That must be with ErrClosed.
func repeatUntilClosed(t *testing.T, pause time.Duration, calls ...func() error) (wait func()) {
	var callers sync.WaitGroup
	for _, call := range calls {
		callers.Go(func() {
			var err error
			for err == nil {
				time.Sleep(pause)
				err = call()
			}
			if !errors.Is(err, partition.ErrClosed) {
				t.Error(err)
			}
		})
	}
	return callers.Wait
}
