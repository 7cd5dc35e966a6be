package partition_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

// eachKindOfSource runs a test that backs up a writer's own log, and again with a ReadOnly log beside it.
func eachKindOfSource(t *testing.T, test func(t *testing.T, sourceOf func(*compactLog) *partition.Log)) {
	t.Run("the writer", func(t *testing.T) {
		test(t, func(l *compactLog) *partition.Log { return l.Log })
	})
	t.Run("ReadOnly", func(t *testing.T) {
		test(t, func(l *compactLog) *partition.Log {
			return openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true})
		})
	})
}

// duringTheCopy runs change before each write of a segment to the backup, for as long as it asks for more.
func duringTheCopy(l *compactLog, change func() (more bool)) {
	more := true
	l.fs.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpWrite && strings.HasPrefix(op.Path, backupDir) && strings.Contains(op.Path, ".log") && more {
			more = change()
		}
		return nil
	})
}

// replay returns each key's newest value.
func replay(records []record.Record) map[string]string {
	values := map[string]string{}
	for _, r := range records {
		if values[string(r.Key)] = string(r.Value); r.Value == nil {
			delete(values, string(r.Key))
		}
	}
	return values
}

func openBackup(l *compactLog) *partition.Log {
	return openLog(l.t, backupDir, partition.Options{FS: l.fs, ReadOnly: true})
}

func TestABackupFinishesThoughRetentionIsFaster(t *testing.T) {
	eachKindOfSource(t, func(t *testing.T, sourceOf func(*compactLog) *partition.Log) {
		const segments = 60
		l := compactOpen(t, partition.Options{SegmentBytes: 100})
		fill(t, l.Log, segments, 1)
		changes := 0
		duringTheCopy(l, func() bool {
			fill(t, l.Log, 3, 1)
			l.must(l.TruncateBefore(l.EndOffset() - segments))
			if changes++; changes > 3*segments {
				t.Fatal("the backup does not finish")
			}
			return true
		})
		end := backUp(t, sourceOf(l), backupDir)
		wantFilled(t, openBackup(l), end-segments, end)
	})
}

func TestABackupFinishesThoughCompactionIsFaster(t *testing.T) {
	slow.Test(t)
	eachKindOfSource(t, func(t *testing.T, sourceOf func(*compactLog) *partition.Log) {
		const keys, changesNeeded = 36, 100
		l := compactManual(t, partition.Options{SegmentBytes: 100})
		changes := 0
		writeEveryKey := func() {
			for key := range keys {
				l.put(fmt.Sprintf("%d=%d", key, changes))
			}
		}
		writeEveryKey()
		duringTheCopy(l, func() bool {
			if changes++; changes > changesNeeded {
				t.Fatal("the backup does not finish")
			}
			writeEveryKey()
			l.clean()
			return true
		})
		end := backUp(t, sourceOf(l), backupDir)
		values := replay(recordsFrom(t, openBackup(l), 0))
		for key := range keys {
			wantEqual(t, fmt.Sprint("key ", key), values[strconv.Itoa(key)], fmt.Sprint(end/keys-1))
		}
	})
}

func TestAKeyThatIsDeletedDuringABackupStaysDeleted(t *testing.T) {
	eachKindOfSource(t, func(t *testing.T, sourceOf func(*compactLog) *partition.Log) {
		l := compactManual(t, partition.Options{SegmentBytes: 100, Retention: retention.Policy{TombstoneAge: time.Millisecond}})
		l.put("deleted=1")
		for key := range 50 {
			l.put(fmt.Sprint(key, "=1"))
		}
		l.put("deleted", "last=1")
		duringTheCopy(l, func() bool { // the value has been read, and its tombstone has not
			for strings.Contains(fmt.Sprint(l.words()), "deleted") {
				l.clean()
			}
			return false
		})
		backUp(t, sourceOf(l), backupDir)
		wantCopy(t, l.Log, l.fs, backupDir)
	})
}

func TestABackupThatBeginsDuringASwapFindsTheRenamedSegment(t *testing.T) {
	l := compactManual(t, partition.Options{})
	putStamped(t, l.Log, "old", 2)
	enqueueMarker(t, l.Log, 7, false) // whose index makes the backup open the segment through its view
	putStamped(t, l.Log, "new", 1)
	hasLooked, swapped, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	beginBackup := sync.OnceFunc(func() {
		source := openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true})
		go func() { done <- errOf(source.Backup(t.Context(), backupDir)) }()
		<-hasLooked
	})
	l.fs.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpRename && strings.HasPrefix(op.Path, compactDir) && strings.HasSuffix(op.Path, ".log.cleaned") {
			beginBackup()
		} else if op.Kind == vfs.OpMkdir && op.Path == backupDir {
			close(hasLooked)
			<-swapped
		}
		return nil
	})
	l.must(l.Clean())
	close(swapped)
	noError(t, <-done)
	wantCopy(t, l.Log, l.fs, backupDir)
}

func TestASnapshotIsBackedUpAsItWasThoughTheLogIsCompacted(t *testing.T) {
	eachKindOfSource(t, func(t *testing.T, sourceOf func(*compactLog) *partition.Log) {
		l := compactManual(t, partition.Options{SegmentBytes: 200})
		putStamped(t, l.Log, "old", 7)
		then := shownBy(t, l.Log)
		snapshot, err := sourceOf(l).Snapshot(t.Context())
		noError(t, err)
		defer snapshot.Close()
		putStamped(t, l.Log, "new", 7)
		l.clean()
		end, err := snapshot.Backup(t.Context(), backupDir)
		noError(t, err)
		wantSame(t, "the ends", []int64{end, snapshot.EndOffset()}, []int64{7, 7})
		wantSame(t, "the backup", shownBy(t, openBackup(l)), then)
	})
}

func TestACutDuringABackupMixesNoRecords(t *testing.T) {
	eachKindOfSource(t, func(t *testing.T, sourceOf func(*compactLog) *partition.Log) {
		for _, cut := range []struct{ from, refill int }{{0, 12}, {1, 11}, {2, 0}, {3, 9}, {10, 2}} {
			l := compactOpen(t, smallSegments)
			putStamped(t, l.Log, "first", 2)
			source := sourceOf(l)
			backUp(t, source, backupDir)
			putStamped(t, l.Log, "first", 10)
			duringTheCopy(l, func() bool {
				l.must(l.TruncateFrom(int64(cut.from)))
				putStamped(t, l.Log, "other", cut.refill)
				return false
			})
			backUp(t, source, backupDir)
			wantCopy(t, l.Log, l.fs, backupDir)
		}
	})
}

func TestABackupOfThousandsOfSegmentsOpensFewFiles(t *testing.T) {
	slow.Test(t)
	const segments = 2000
	l := compactOpen(t, partition.Options{SegmentBytes: 100})
	fill(t, l.Log, segments, 1)
	for _, overtaken := range []bool{false, true} {
		dir := fmt.Sprint("/overtaken-", overtaken)
		mostFiles, mappings, idle := 0, 0, l.fs.OpenHandles()
		l.fs.Intercept(func(op vfs.Op) error {
			if op.Kind == vfs.OpMap {
				mappings++
			}
			if overtaken && op.Kind == vfs.OpWrite && strings.HasPrefix(op.Path, dir) {
				l.must(l.TruncateBefore(100))
			}
			mostFiles = max(mostFiles, l.fs.OpenHandles()-idle-mappings)
			return nil
		})
		backUp(t, l.Log, dir)
		l.fs.Intercept(nil)
		if mostFiles > 40 || (mappings > 0) != overtaken {
			t.Errorf("overtaken %v: %d files were open at once, and %d were mapped", overtaken, mostFiles, mappings)
		}
		wantEqual(t, "the open files afterwards", l.fs.OpenHandles(), idle)
	}
}

// keyedAt is the record that the race writes at an offset: one of a few keys, with a value or a tombstone.
func keyedAt(seed uint64, offset int64) record.Record {
	random := rand.New(rand.NewPCG(seed, uint64(offset)))
	r := record.Record{Offset: offset, Key: []byte(strconv.Itoa(random.IntN(120)))}
	if random.IntN(4) > 0 {
		r.Value = []byte(strconv.FormatInt(offset, 10))
	}
	return r
}

func TestBackupsRaceAWriterRetentionCompactionAndCuts(t *testing.T) {
	slow.Test(t)
	eachKindOfSource(t, func(t *testing.T, sourceOf func(*compactLog) *partition.Log) {
		for seed := range uint64(2) {
			l := compactManual(t, partition.Options{SegmentBytes: 200, Retention: retention.Policy{TombstoneAge: time.Millisecond}})
			raceBackups(t, l, sourceOf(l), seed)
		}
	})
}

func raceBackups(t *testing.T, l *compactLog, source *partition.Log, seed uint64) {
	const records = 500
	var acknowledged atomic.Int64
	var workers sync.WaitGroup
	var cutting sync.Mutex // compaction must not act on a record that a cut then takes
	var failed atomic.Bool
	running := func() bool { return acknowledged.Load() < records && !failed.Load() }
	repeat := func(step func(*rand.Rand) error) {
		workers.Go(func() {
			for random := rand.New(rand.NewPCG(seed, 0)); running(); time.Sleep(50 * time.Microsecond) {
				if err := step(random); err != nil {
					t.Error(err)
					failed.Store(true)
				}
			}
		})
	}
	defer workers.Wait()
	defer failed.Store(true)
	repeat(func(random *rand.Rand) error {
		end := acknowledged.Load()
		if random.IntN(40) == 0 && cutting.TryLock() {
			defer cutting.Unlock()
			return errors.Join(l.AppendAt(end, record.Record{Key: []byte("cut"), Value: []byte("cut")}), l.TruncateFrom(end))
		}
		defer acknowledged.Add(1)
		return l.AppendAt(end, keyedAt(seed, end))
	})
	repeat(func(random *rand.Rand) error {
		time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
		cutting.Lock()
		defer cutting.Unlock()
		return l.Clean()
	})
	repeat(func(*rand.Rand) error { return l.TruncateBefore(max(acknowledged.Load()-200, 0)) })

	for last := false; !last; time.Sleep(time.Millisecond) {
		last = !running()
		before := acknowledged.Load()
		end := backUp(t, source, backupDir)
		copied := openLog(t, backupDir, partition.Options{FS: l.fs.Crash(0)})
		if end < before || end != copied.EndOffset() {
			t.Fatalf("seed %d: Backup returned %d and the copy ends at %d, after %d were acknowledged", seed, end, copied.EndOffset(), before)
		}
		got := replay(recordsFrom(t, copied, partition.Oldest))
		if _, endsInCutRecord := got["cut"]; endsInCutRecord {
			delete(got, "cut")
			end--
		}
		var written []record.Record
		for offset := copied.StartOffset(); offset < end; offset++ {
			written = append(written, keyedAt(seed, offset))
		}
		if want := replay(written); !maps.Equal(got, want) {
			wantSame(t, fmt.Sprintf("seed %d: the keys of [%d, %d)", seed, copied.StartOffset(), end), got, want)
		}
		noError(t, copied.Close())
	}
}
