package partition_test

import (
	"bytes"
	"errors"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

const closedLogEnd = 2500

// closedLog returns a directory of five segments, with index entries in each.
func closedLog(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	l := openLog(t, dir, partition.Options{SegmentBytes: 25_000, NoSync: true})
	fill(t, l, closedLogEnd/10, 10)
	wantEqual(t, "segments", l.Stats().Segments, 5)
	noError(t, l.Close())
	return dir
}

func corruptError(t *testing.T, err error) *partition.CorruptError {
	t.Helper()
	wantError(t, err, partition.ErrCorrupt)
	corrupt, ok := errors.AsType[*partition.CorruptError](err)
	if !ok || !strings.Contains(err.Error(), "logdump repair") {
		t.Fatalf("the error is not typed, or shows no way out: %v", err)
	}
	return corrupt
}

func TestAFlippedBitIsReportedAndNothingIsCut(t *testing.T) {
	for name, offset := range map[string]int64{"sealed": 705, "middle of the last segment": 2405, "last batch": 2499} {
		t.Run(name, func(t *testing.T) {
			dir := closedLog(t)
			var damaged string
			for _, path := range filesWith(t, dir, ".log") {
				rewriteFile(t, path, func(data []byte) []byte {
					if at := bytes.Index(data, []byte(valueAt(offset))); at >= 0 {
						data[at+20], damaged = data[at+20]^1, path
					}
					return data
				})
			}
			before := contentsOf(t, dir)
			l := openLog(t, dir, partition.Options{})

			_, err := l.Get(offset)
			corrupt := corruptError(t, err)
			wantEqual(t, "the file", corrupt.File, damaged)
			wantEqual(t, "the offset", corrupt.Offset, offset/10*10)
			wantEqual(t, "the offset at the position", record.Batch(before[filepath.Base(damaged)][corrupt.Position:]).BaseOffset(), corrupt.Offset)
			records, err := scanAll(l, 0)
			wantEqual(t, "the position", corruptError(t, err).Position, corrupt.Position)
			wantEqual(t, "records before the damage", int64(len(records)), corrupt.Offset)
			for sound := range int64(closedLogEnd) {
				if _, err := l.Get(sound); err != nil && sound/10 != offset/10 {
					t.Fatalf("offset %d is in a sound batch: %v", sound, err)
				}
			}
			wantContents(t, dir, before)
			noError(t, l.AppendAt(closedLogEnd, record.Record{}))
		})
	}
}

func TestAWrongIndexIsRebuiltAndChangesNoAnswer(t *testing.T) {
	slow.Test(t)
	for name, spoil := range map[string]func([]byte) []byte{
		"missing":       nil,
		"empty":         func([]byte) []byte { return nil },
		"cut mid-entry": func(data []byte) []byte { return data[:len(data)-3] },
		"zero-padded":   func(data []byte) []byte { return append(data, make([]byte, 1<<20)...) },
		"off by one":    func(data []byte) []byte { data[7]++; return data },
		"random": func(data []byte) []byte {
			_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it cannot fail
			return data
		},
	} {
		for _, ext := range []string{".index", ".timeindex"} {
			t.Run(name+ext, func(t *testing.T) {
				dir := closedLog(t)
				sound := contentsOf(t, dir)
				for _, path := range filesWith(t, dir, ext) {
					if spoil == nil {
						noError(t, os.Remove(path))
					} else {
						rewriteFile(t, path, spoil)
					}
				}
				var logged bytes.Buffer
				l := openLog(t, dir, partition.Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
				wantFilled(t, l, 0, closedLogEnd)
				wantOffsetAt(t, l, time.Unix(1, 0), 0)
				wantEqual(t, "rebuilds", l.Stats().IndexRebuilds, 5)
				wantEqual(t, "reports", strings.Count(logged.String(), "rebuilt"), 5)
				noError(t, l.Close())
				wantContents(t, dir, sound)
			})
		}
	}
}

func TestALostOrStrangeFileRefusesOpenAndChangesNothing(t *testing.T) {
	shorten := func(data []byte) []byte { return data[:len(data)-1] }
	for cause, harm := range map[string]func(t *testing.T, dir string, logs []string){
		"missing, with offsets 0 to":    func(t *testing.T, _ string, logs []string) { noError(t, os.Remove(logs[0])) },
		"missing, with offsets 1040 to": func(t *testing.T, _ string, logs []string) { noError(t, os.Remove(logs[2])) },
		"to 2499":                       func(t *testing.T, _ string, logs []string) { noError(t, os.Remove(logs[4])) },
		"stored, for offsets 520 to":    func(t *testing.T, _ string, logs []string) { rewriteFile(t, logs[1], shorten) },
		"stored, for offsets 2080 to":   func(t *testing.T, _ string, logs []string) { rewriteFile(t, logs[4], shorten) },
		"does not know this segment": func(t *testing.T, dir string, _ []string) {
			noError(t, os.WriteFile(filepath.Join(dir, "00000000000000000007.log"), nil, 0o666))
		},
		"the mark is missing": func(t *testing.T, dir string, _ []string) { noError(t, os.Remove(filepath.Join(dir, "kauri.mark"))) },
		"list is missing": func(t *testing.T, dir string, _ []string) {
			noError(t, os.Remove(filepath.Join(dir, "kauri.segments")))
		},
	} {
		t.Run(cause, func(t *testing.T) {
			dir := closedLog(t)
			harm(t, dir, filesWith(t, dir, ".log"))
			before := contentsOf(t, dir)
			for _, readOnly := range []bool{false, true} {
				_, err := partition.Open(dir, partition.Options{ReadOnly: readOnly})
				if !strings.Contains(corruptError(t, err).Err.Error(), cause) {
					t.Error(err)
				}
			}
			wantContents(t, dir, before)
		})
	}
}

// unmarkedLog is closedLog as if Kafka had written it.
func unmarkedLog(t *testing.T) (dir string, logs []string) {
	t.Helper()
	dir = closedLog(t)
	noError(t, errors.Join(os.Remove(filepath.Join(dir, "kauri.mark")), os.Remove(filepath.Join(dir, "kauri.segments"))))
	return dir, filesWith(t, dir, ".log")
}

func TestWithoutAMarkOnlyDamageAtTheVeryEndIsTorn(t *testing.T) {
	flip := func(fromEnd int) func([]byte) []byte {
		return func(data []byte) []byte { data[len(data)-fromEnd] ^= 1; return data }
	}
	t.Run("in the last batch", func(t *testing.T) {
		dir, logs := unmarkedLog(t)
		rewriteFile(t, logs[4], flip(5))
		l := openLog(t, dir, partition.Options{})
		wantFilled(t, l, 0, closedLogEnd-10)
		wantEqual(t, "torn bytes", l.Stats().TornBytes > 0, true)
	})
	for name, place := range map[string][2]int{"before a sound batch": {4, 700}, "at the end of a sealed segment": {3, 5}} {
		t.Run(name, func(t *testing.T) {
			dir, logs := unmarkedLog(t)
			rewriteFile(t, logs[place[0]], flip(place[1]))
			before := contentsOf(t, dir)
			_, err := partition.Open(dir, partition.Options{})
			wantEqual(t, "the file", corruptError(t, err).File, logs[place[0]])
			wantContents(t, dir, before)
		})
	}
}

func TestOpenAdoptsWhatAnotherProgramAppended(t *testing.T) {
	dir := closedLog(t)
	rewriteFile(t, filesWith(t, dir, ".log")[4], func(data []byte) []byte { return append(data, batchAt(t, 2500, 1, record.Options{})...) })
	noError(t, os.WriteFile(filepath.Join(dir, "00000000000000002501.log"), batchAt(t, 2501, 1, record.Options{}), 0o666))
	for range 2 {
		l := openLog(t, dir, partition.Options{})
		fill(t, l, 1, 1)
		wantFilled(t, l, 0, l.EndOffset())
		noError(t, l.Close())
	}
	wantEqual(t, "the end", openLog(t, dir, partition.Options{}).EndOffset(), 2504)
}

func TestASegmentThatOverflowsItsIndexIsRefusedByName(t *testing.T) {
	dir := t.TempDir()
	near, far := batchAt(t, 0, 1, record.Options{}), batchAt(t, 1<<33, 1, record.Options{})
	path := filepath.Join(dir, "00000000000000000000.log")
	noError(t, os.WriteFile(path, append(near, far...), 0o666))
	_, err := partition.Open(dir, partition.Options{})
	wantEqual(t, "the file", corruptError(t, err).File, path)
}

func TestASecondWriterIsLockedOut(t *testing.T) {
	dir := t.TempDir()
	first := openLog(t, dir, partition.Options{})
	fill(t, first, 1, 1)
	before := contentsOf(t, dir)
	for range 2 {
		wantError(t, errOf(partition.Open(dir, partition.Options{})), partition.ErrLocked)
	}
	wantContents(t, dir, before)
	noError(t, first.Close())
	wantFilled(t, openLog(t, dir, partition.Options{}), 0, 1)
}

func TestOpenAfterCloseReadsNoSegmentAndWritesNothing(t *testing.T) {
	fsys := vfs.NewMemory()
	opts := partition.Options{FS: fsys, SegmentBytes: 1000}
	l := openLog(t, "log", opts)
	fill(t, l, 50, 2)
	noError(t, l.Close())
	fsys.Intercept(func(op vfs.Op) error {
		if op.Kind.Mutates() || op.Kind == vfs.OpRead && !strings.Contains(op.Path, "kauri.") {
			t.Errorf("%s of %s", op.Kind, op.Path)
		}
		return nil
	})
	l = openLog(t, "log", opts)
	wantEqual(t, "the end", l.EndOffset(), 100)
	noError(t, l.Close())
}

func TestOpenFilesStayBoundedAndRunningOutIsNoDamage(t *testing.T) {
	const segments, descriptors = 1000, 256
	fsys := vfs.NewMemory()
	limit := descriptors
	fsys.Intercept(func(op vfs.Op) error {
		opens := op.Kind == vfs.OpOpen || op.Kind == vfs.OpCreate || op.Kind == vfs.OpEdit || op.Kind == vfs.OpMap
		if opens && fsys.OpenHandles() >= limit {
			return syscall.EMFILE
		}
		return nil
	})
	l := openLog(t, "log", partition.Options{FS: fsys, SegmentBytes: 1})
	fill(t, l, segments, 1)
	wantFilled(t, l, 0, segments)

	limit = 0
	_, getErr := l.Get(0)
	_, appendErr := l.Append(record.Record{})
	for _, err := range []error{getErr, appendErr} {
		wantError(t, err, syscall.EMFILE)
		wantEqual(t, "taken for damage", errors.Is(err, partition.ErrCorrupt), false)
	}

	limit = descriptors
	fill(t, l, 1, 1)
	wantFilled(t, l, 0, segments+1)
	noError(t, l.TruncateBefore(segments))
	if open := fsys.OpenHandles(); open > 3 {
		t.Errorf("%d files are open for one segment", open)
	}
}

func TestAnUnreadableSegmentIsAnErrorButNoDamage(t *testing.T) {
	fsys := vfs.NewMemory()
	fill(t, openLog(t, "log", partition.Options{FS: fsys}), 5, 1)
	killed := fsys.Clone()
	killed.Intercept(func(op vfs.Op) error {
		if op.Kind.Mutates() {
			t.Errorf("%s of %s", op.Kind, op.Path)
		}
		if op.Kind == vfs.OpRead && strings.HasSuffix(op.Path, ".log") {
			return syscall.EIO
		}
		return nil
	})
	_, err := partition.Open("log", partition.Options{FS: killed})
	wantError(t, err, syscall.EIO)
	wantEqual(t, "taken for damage", errors.Is(err, partition.ErrCorrupt), false)
}

func TestOpenNamesWhatIsWrongWithItsArguments(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "log")
	for cause, opts := range map[string]partition.Options{
		"SegmentBytes":  {SegmentBytes: 2 << 30},
		"SegmentAge":    {SegmentAge: -1},
		"MaxBatchBytes": {MaxBatchBytes: -1},
		"Codec":         {Codec: 9},
		"MaxAge":        {Retention: retention.Policy{MaxAge: -1}},
	} {
		wantErrorSaying(t, errOf(partition.Open(dir, opts)), cause)
	}
	wantError(t, errOf(partition.Open(dir, partition.Options{ReadOnly: true})), fs.ErrNotExist)
	wantError(t, errOf(os.Stat(dir)), fs.ErrNotExist)

	noError(t, os.WriteFile(dir, nil, 0o666))
	wantErrorSaying(t, errOf(partition.Open(dir, partition.Options{})), "is a file")
}

func TestAClosedLogSaysSo(t *testing.T) {
	l := openLog(t, t.TempDir(), partition.Options{})
	noError(t, errOf(l.Enqueue(record.Record{})))
	noError(t, l.Close())
	noError(t, l.WaitDurable(t.Context(), 0))

	_, appendErr := l.Append(record.Record{})
	_, getErr := l.Get(0)
	_, scanErr := scanAll(l, 0)
	_, timeErr := l.OffsetAt(time.Now())
	for _, err := range []error{
		appendErr, getErr, scanErr, timeErr, l.Sync(), l.WaitDurable(t.Context(), 1),
		l.TruncateBefore(0), l.TruncateFrom(0), l.Reset(0), l.Clean(), l.Close(),
	} {
		wantError(t, err, partition.ErrClosed)
	}
}

func TestALostSegmentIsToldFromTheGapsOfACompactedLog(t *testing.T) {
	dir := t.TempDir()
	opts := partition.Options{SegmentBytes: 1, Retention: retention.Policy{Compact: true}}
	l := openLog(t, dir, opts)
	for _, key := range []byte("abcde") {
		twice := record.Record{Key: []byte{key}, Value: []byte("v")}
		noError(t, errOf(l.Append(twice, twice)))
	}
	noError(t, l.Clean())
	wantError(t, errOf(l.Get(4)), partition.ErrNotFound)
	noError(t, l.Close())

	noError(t, os.Remove(filesWith(t, dir, ".log")[2]))
	before := contentsOf(t, dir)
	_, err := partition.Open(dir, opts)
	wantEqual(t, "the cause", corruptError(t, err).Err.Error(), "the segment is missing, with offsets 4 to 5")
	wantContents(t, dir, before)
}
