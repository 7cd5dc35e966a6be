package partition_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// visiting makes a Visit look like a Scan.
func visiting(l *partition.Log, from, until int64) iter.Seq2[record.Record, error] {
	left := errors.New("left the loop")
	return func(yield func(record.Record, error) bool) {
		err := l.Visit(from, until, func(r *record.Record) error {
			if !yield(r.Clone(), nil) {
				return left
			}
			return nil
		})
		if err != nil && !errors.Is(err, left) {
			yield(record.Record{Offset: -1}, err)
		}
	}
}

func visitAll(l *partition.Log, from int64) iter.Seq2[record.Record, error] {
	return visiting(l, from, partition.Newest)
}

// wordsOf returns what an iterator yields, as in "0:a=1 3:b". afterFirst runs inside the loop.
func wordsOf(records iter.Seq2[record.Record, error], afterFirst func()) (string, error) {
	var words []string
	for r, err := range records {
		if err != nil {
			return strings.Join(words, " "), err
		}
		words = append(words, compactWord(r))
		if len(words) == 1 {
			afterFirst()
		}
	}
	return strings.Join(words, " "), nil
}

func wantWords(t tester, records iter.Seq2[record.Record, error], afterFirst func(), want string, wantErr error) {
	t.Helper()
	got, err := wordsOf(records, afterFirst)
	wantEqual(t, "what was read", got, want)
	wantSame(t, "the error", fmt.Sprint(err), fmt.Sprint(wantErr))
}

func nothing() {}

func TestVisitKeepsWithinItsBounds(t *testing.T) {
	l := compactManual(t, partition.Options{})
	l.put("a=1 b=1 c=1", "d=1 e=1")
	l.must(l.TruncateBefore(1))
	wantWords(t, visiting(l.Log, partition.Oldest, 2), nothing, "1:b=1", nil)
	wantWords(t, visiting(l.Log, 2, 4), nothing, "2:c=1 3:d=1", nil)
	wantWords(t, visiting(l.Log, 3, 2), nothing, "", nil)
	wantWords(t, visiting(l.Log, 0, 2), nothing, "", &partition.OutOfRangeError{Offset: 0, Start: 1, End: 5})
	wantWords(t, visiting(l.Log, 1, -1), nothing, "", &partition.OutOfRangeError{Offset: -1, Start: 1, End: 5})
	wantWords(t, visiting(l.Log, 3, 100), func() { l.put("f=1") }, "3:d=1 4:e=1", nil)
}

func TestFollowingFromNewestGivesOnlyLaterRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := compactManual(t, partition.Options{})
		l.put("a=1")
		wantWords(t, l.Scan(partition.Newest), nothing, "", nil)
		ctx, stop := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, func() { l.put("b=1") })
		wantWords(t, l.Follow(ctx, partition.Newest), stop, "1:b=1", context.Canceled)
	})
}

func TestVisitReturnsItsCallbacksErrorThoughTheLogHasChanged(t *testing.T) {
	l := compactManual(t, partition.Options{SegmentBytes: 1})
	l.put("a=1", "b=1")
	calls := 0
	err := l.Visit(0, 2, func(*record.Record) error {
		calls++
		l.put("c=1")
		return vfs.ErrLocked
	})
	wantError(t, err, vfs.ErrLocked)
	wantEqual(t, "the number of calls", calls, 1)
}

func TestABoundedVisitHoldsCompactionAtItsBound(t *testing.T) {
	l := compactManual(t, partition.Options{SegmentBytes: 1})
	l.put("a=1", "b=1", "b=2")
	wantWords(t, visiting(l.Log, 0, 2), l.clean, "0:a=1 1:b=1", nil)
}

func TestAReadOnlyVisitNeverPassesItsBound(t *testing.T) {
	l := compactManual(t, partition.Options{SegmentBytes: 1})
	l.put("a=1", "b=1", "c=1", "b=2")
	reader := openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true})
	wantWords(t, visiting(reader, 0, 3), l.clean, "0:a=1 2:c=1", nil)
}

func TestVisitedHeaderKeysNeverChange(t *testing.T) {
	l := openLog(t, "log", partition.Options{FS: vfs.NewMemory(), Codec: record.Snappy})
	var want, kept []string
	for i := range 3000 {
		key := fmt.Sprint("key ", i%1500)
		want = append(want, key)
		noError(t, errOf(l.Append(record.Record{Headers: []record.Header{{Key: key}}})))
	}
	noError(t, l.Visit(0, partition.Newest, func(r *record.Record) error {
		kept = append(kept, r.Headers[0].Key)
		return nil
	}))
	wantSame(t, "the keys", kept, want)
}
