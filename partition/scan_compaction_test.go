package partition_test

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

type scanCall func(*partition.Log, int64) iter.Seq2[record.Record, error]

// eachKindOfScan runs test with a compacted log, and each way to scan it whole.
func eachKindOfScan(t *testing.T, segmentBytes int64, test func(*testing.T, *compactLog, iter.Seq2[record.Record, error])) {
	for name, call := range map[string]scanCall{"Scan": (*partition.Log).Scan, "ScanCommitted": (*partition.Log).ScanCommitted, "Visit": visitAll} {
		for _, readOnly := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, ReadOnly %v, SegmentBytes %d", name, readOnly, segmentBytes), func(t *testing.T) {
				l := compactManual(t, partition.Options{SegmentBytes: segmentBytes})
				reader := l.Log
				if readOnly {
					reader = openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true})
				}
				test(t, l, call(reader, partition.Oldest))
			})
		}
	}
}

func TestAScanSeesAKeyThatIsReplacedAndCompactedMeanwhile(t *testing.T) {
	for _, segmentBytes := range []int64{1, 1 << 20} {
		eachKindOfScan(t, segmentBytes, func(t *testing.T, l *compactLog, scan iter.Seq2[record.Record, error]) {
			l.put("a=1", "b=1")
			var keys string
			for r, err := range scan {
				noError(t, err)
				keys += string(r.Key)
				if r.Offset == 0 {
					l.put("b=2")
					l.clean()
				}
			}
			wantEqual(t, "the keys seen", keys, "ab")
			l.clean()
			l.want("0:a=1 2:b=2")
		})
	}
}

func TestAScanSeesEveryKeyWhateverIsCompactedMeanwhile(t *testing.T) {
	const keys = 12
	eachKindOfScan(t, 300, func(t *testing.T, l *compactLog, scan iter.Seq2[record.Record, error]) {
		random := rand.New(rand.NewPCG(1, 2))
		for key := range keys {
			l.put(fmt.Sprintf("%d=first", key))
		}
		for round := range 20 {
			seen := map[string]bool{}
			for r, err := range scan {
				noError(t, err)
				seen[string(r.Key)] = true
				if random.IntN(3) == 0 {
					l.put(fmt.Sprintf("%d=next %d=next", random.IntN(keys), random.IntN(keys)))
				}
				if random.IntN(4) == 0 {
					l.clean()
				}
			}
			wantEqual(t, fmt.Sprint("the number of keys in round ", round), len(seen), keys)
			l.clean()
		}
	})
}

func TestAScanThatRewritesEachKeyNeverMeetsItsOwnRecords(t *testing.T) {
	l := compactManual(t, partition.Options{})
	l.put("a=1", "b=1", "c=1")
	for r, err := range l.Scan(partition.Oldest) {
		noError(t, err)
		wantEqual(t, "a scanned value", string(r.Value), "1")
		l.put(string(r.Key) + "=2")
		l.clean()
	}
	l.clean()
	l.want("3:a=2 4:b=2 5:c=2")
}

func TestASlowReaderThatSawAValueSeesItsTombstone(t *testing.T) {
	follow := func(l *partition.Log, from int64) iter.Seq2[record.Record, error] { return l.Follow(t.Context(), from) }
	for name, call := range map[string]scanCall{"Scan": (*partition.Log).Scan, "Follow": follow, "Visit": visitAll} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := compactManual(t, partition.Options{Retention: retention.Policy{TombstoneAge: time.Hour}})
				l.put("a=1", "a", "z=1")
				var words []string
				for r, err := range call(l.Log, partition.Oldest) {
					noError(t, err)
					words = append(words, compactWord(r))
					if r.Offset == 2 {
						break
					}
					l.clean()
					time.Sleep(2 * time.Hour)
					l.clean()
				}
				wantEqual(t, "what was read", strings.Join(words, " "), "0:a=1 1:a 2:z=1")
				l.clean()
				l.want("2:z=1")
			})
		})
	}
}

func TestFollowReturnsItsContextsErrorThoughTheSegmentWasReplaced(t *testing.T) {
	l := compactManual(t, partition.Options{SegmentBytes: 1})
	l.put("a=1", "a=2", "a=3")
	reader := openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	onOp(l.fs, vfs.OpOpen, "00.log", func() error {
		l.fs.Intercept(nil)
		l.clean()
		cancel()
		return nil
	})
	var last error
	for _, err := range reader.Follow(ctx, 0) {
		last = err
	}
	wantError(t, last, context.Canceled)
}

func TestBatchesComeWithTheirAbortsThoughCompactionForgetsThem(t *testing.T) {
	l := compactManual(t, partition.Options{})
	l.transact(7, "a=aborted")
	l.end(7, false)
	l.put("b=1")
	var aborted []segment.Aborted
	compactOnceFound := func(partition.Span) bool { l.clean(); return true }
	found, _, err := l.ReadCheckedBatches(0, 3, 1<<20, partition.Checks{Skip: compactOnceFound, Aborted: &aborted})
	noError(t, err)
	defer found.Close()
	var data strings.Builder
	noError(t, errOf(found.WriteTo(&data)))
	l.want("2:b=1")
	wantEqual(t, "whether the aborted record is in the range", strings.Contains(data.String(), "aborted"), len(aborted) == 1)
}
