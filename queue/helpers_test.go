package queue_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/kauri/kauri/queue"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

const (
	dir        = "/queue"
	recordsDir = dir + "/records"
	valueBytes = 1000
	smallCap   = 1 << 20
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks an error's kind, unless that is nil, and that its text has each of the phrases.
func wantError(t *testing.T, err, kind error, phrases ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Fatalf("got the error %v, want %v", err, kind)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Fatalf("the error %q does not say %q", err, phrase)
		}
	}
}

func readers(names ...string) []string { return names }

// open opens the queue on a memory disk, until the test ends.
func open(t *testing.T, disk *vfs.Memory, opts queue.Options) *queue.Queue {
	t.Helper()
	opts.FS = disk
	q, err := queue.Open(dir, opts)
	must(t, err)
	t.Cleanup(func() { _ = q.Close() })
	return q
}

func reader(t *testing.T, q *queue.Queue, name string) *queue.Reader {
	t.Helper()
	r, err := q.Reader(name)
	must(t, err)
	return r
}

func valueAt(offset int64) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%010d", offset), valueBytes/10)
}

// putNext puts the record that belongs at the queue's end.
func putNext(ctx context.Context, q *queue.Queue) error {
	end, err := q.Put(ctx)
	if err == nil {
		_, err = q.Put(ctx, record.Record{Value: valueAt(end)})
	}
	return err
}

func put(t *testing.T, q *queue.Queue, count int) {
	t.Helper()
	for range count {
		must(t, putNext(t.Context(), q))
	}
}

// fill puts records until the queue refuses or blocks, and returns its end. It needs a synctest bubble.
func fill(t *testing.T, q *queue.Queue) int64 {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	for range 100_000 {
		if err := putNext(ctx, q); errors.Is(err, queue.ErrFull) || errors.Is(err, context.DeadlineExceeded) {
			return q.Stats().EndOffset
		} else {
			must(t, err)
		}
	}
	t.Fatal("the queue does not get full")
	return 0
}

// take reads up to limit records in one call, checks their values, and returns their offsets.
func take(t *testing.T, r *queue.Reader, limit int) (offsets []int64) {
	t.Helper()
	records, err := r.Next(t.Context(), limit)
	must(t, err)
	for _, r := range records {
		if !bytes.Equal(r.Value, valueAt(r.Offset)) {
			t.Fatalf("offset %d has the value %.20q", r.Offset, r.Value)
		}
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

// wantNext checks that a reader's next call gives just the offsets from one up to another.
func wantNext(t *testing.T, r *queue.Reader, limit int, from, until int64) {
	t.Helper()
	if got := take(t, r, limit); got[0] != from || got[len(got)-1] != until-1 || int64(len(got)) != until-from {
		t.Fatalf("got %d offsets from %d to %d, want all from %d up to %d", len(got), got[0], got[len(got)-1], from, until)
	}
}

func contents(t *testing.T, disk *vfs.Memory, name string) []byte {
	t.Helper()
	file, err := disk.Open(name)
	must(t, err)
	defer file.Close()
	size, err := file.Size()
	must(t, err)
	data := make([]byte, size)
	if size > 0 {
		_, err = file.ReadAt(data, 0)
		must(t, err)
	}
	return data
}

func overwrite(t *testing.T, disk *vfs.Memory, name string, position int, data []byte) {
	t.Helper()
	file, err := disk.Edit(name)
	must(t, err)
	_, err = file.WriteAt(data, int64(position))
	must(t, errors.Join(err, file.Sync(), file.Close()))
}

// filesOf returns the paths of the log's files that end in suffix.
func filesOf(t *testing.T, disk *vfs.Memory, suffix string) (paths []string) {
	t.Helper()
	names, err := disk.List(recordsDir)
	must(t, err)
	for _, name := range names {
		if strings.HasSuffix(name, suffix) {
			paths = append(paths, path.Join(recordsDir, name))
		}
	}
	return paths
}

// rot changes a byte in the values of some records.
func rot(t *testing.T, disk *vfs.Memory, offsets ...int64) {
	t.Helper()
	for _, name := range filesOf(t, disk, ".log") {
		data := contents(t, disk, name)
		for _, offset := range offsets {
			if position := bytes.Index(data, valueAt(offset)); position >= 0 {
				overwrite(t, disk, name, position, []byte("x"))
			}
		}
	}
}

// holdTo fails the test if a disk ever has more than so many bytes.
func holdTo(t *testing.T, disk *vfs.Memory, most int64) {
	disk.Intercept(func(op vfs.Op) error {
		if used := disk.Used(); used > most {
			t.Errorf("the queue takes %d bytes before %v, and its cap is %d", used, op, most)
		}
		return nil
	})
}
