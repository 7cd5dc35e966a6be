package partition_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

func openLog(t tester, dir string, opts partition.Options) *partition.Log {
	t.Helper()
	l, err := partition.Open(dir, opts)
	noError(t, err)
	t.Cleanup(func() { _ = l.Close() }) // many tests have closed or broken it
	return l
}

func noError(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// errOf keeps only the error of a call.
func errOf[T any](_ T, err error) error { return err }

func wantError(t tester, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func wantErrorSaying(t tester, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one that says %q", err, text)
	}
}

func wantSame[T any](t tester, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func wantEqual[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

// valueAt is what fill stores at an offset.
func valueAt(offset int64) string { return fmt.Sprintf("record %06d ....................", offset) }

// fill appends calls of perCall records each.
func fill(t tester, l *partition.Log, calls, perCall int) {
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
func wantFilled(t tester, l *partition.Log, start, end int64) {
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

// recordsFrom is scanAll for a scan that must succeed.
func recordsFrom(t tester, l *partition.Log, from int64) []record.Record {
	t.Helper()
	records, err := scanAll(l, from)
	noError(t, err)
	return records
}

func wantOffsetAt(t tester, l *partition.Log, at time.Time, want int64) {
	t.Helper()
	if got, err := l.OffsetAt(at); got != want || err != nil {
		t.Fatalf("OffsetAt(%v) = %d, %v; want %d", at, got, err, want)
	}
}

// splitBatches stops at the end of data, or at the zeros that may follow the batches.
func splitBatches(data []byte) (batches []record.Batch) {
	for {
		size, err := record.SizeOf(data)
		if err != nil {
			return batches
		}
		batches, data = append(batches, data[:size]), data[size:]
	}
}

// onOp runs hook before each call of a kind on a path that ends in suffix.
func onOp(fsys *vfs.Memory, kind vfs.OpKind, suffix string, hook func() error) {
	fsys.Intercept(func(op vfs.Op) error {
		if op.Kind == kind && strings.HasSuffix(op.Path, suffix) {
			return hook()
		}
		return nil
	})
}

func filesWith(t tester, dir, ext string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*"+ext))
	noError(t, err)
	return paths
}

func contentsOf(t tester, dir string) map[string]string {
	t.Helper()
	contents := map[string]string{}
	for _, path := range filesWith(t, dir, "") {
		data, err := os.ReadFile(path)
		noError(t, err)
		contents[filepath.Base(path)] = string(data)
	}
	return contents
}

func wantContents(t tester, dir string, want map[string]string) {
	t.Helper()
	wantSame(t, "the directory", contentsOf(t, dir), want)
}

func rewriteFile(t tester, path string, edit func([]byte) []byte) {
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
