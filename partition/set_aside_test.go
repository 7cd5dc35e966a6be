package partition_test

import (
	"bytes"
	"fmt"
	"log"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

const rottenSegment = "00000000000000000000.log"

// rotAfterPowerCut acknowledges 100 records, cuts the power, and flips a bit of
// the second batch. It returns the closed log and that batch with all after it.
func rotAfterPowerCut(t *testing.T, seed uint64, byteInBatch int) (l *compactLog, stranded []byte) {
	l = compactOpen(t, partition.Options{})
	for i := range 100 {
		l.put(fmt.Sprintf("%d=v", i%10))
	}
	l.fs = l.fs.Crash(seed)
	_ = l.Close() // it is on the disk from before the cut
	data := l.file(rottenSegment)
	data[cleanBatchBytes+byteInBatch] ^= 1
	overwriteDurably(l, rottenSegment, data)
	return l, data[cleanBatchBytes : 100*cleanBatchBytes]
}

func overwriteDurably(l *compactLog, name string, data []byte) {
	file, err := l.fs.Edit(compactDir + "/" + name)
	l.must(err)
	l.must(errOf(file.WriteAt(data, 0)))
	l.must(file.Sync())
	l.must(file.Close())
}

// filesHolding returns the names of the files in which data occurs.
func (l *compactLog) filesHolding(data []byte) []string {
	var names []string
	for _, name := range l.names("") {
		if bytes.Contains(l.file(name), data) {
			names = append(names, name)
		}
	}
	return names
}

// captureDefaultLogger collects what is logged through slog's default until the test ends.
func captureDefaultLogger(t *testing.T) *bytes.Buffer {
	var logged bytes.Buffer
	before, output, flags := slog.Default(), log.Writer(), log.Flags()
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	t.Cleanup(func() {
		slog.SetDefault(before)
		log.SetOutput(output)
		log.SetFlags(flags)
	})
	return &logged
}

func TestSoundBatchesAfterABadOneAreKeptAndNamed(t *testing.T) {
	const inOffset, inLength, inValue = 6, 10, cleanBatchBytes - 2
	logged, opened := captureDefaultLogger(t), 0
	for seed := range uint64(50) {
		l, stranded := rotAfterPowerCut(t, seed, []int{inValue, inOffset, inLength}[seed%3])
		logged.Reset()
		reopened, err := partition.Open(compactDir, partition.Options{FS: l.fs})
		if err != nil { // the mark reached the disk, so the damage is certain
			wantError(t, err, partition.ErrCorrupt)
			continue
		}
		opened++
		l.Log = reopened
		l.put("next=v")
		l.crash(0)
		l.want("0:0=v 1:next=v")
		kept := l.filesHolding(stranded)
		if len(kept) != 1 || !strings.Contains(logged.String(), kept[0]) {
			t.Fatalf("seed %d: the 99 batches are in the files %v, and the program was told %q", seed, kept, logged)
		}
	}
	if opened == 0 {
		t.Fatal("the mark never trailed")
	}
}

func TestSoundBatchesAfterABadOneSurviveAFullDisk(t *testing.T) {
	captureDefaultLogger(t)
	l, stranded := rotAfterPowerCut(t, 0, cleanBatchBytes-2)
	l.fs.SetCapacity(1)
	for range 2 {
		l.open()
		_, appendErr := l.Append(record.Record{})
		if resetErr := l.Reset(0); !vfs.IsFull(appendErr) || !vfs.IsFull(resetErr) || l.Stats().Err != nil {
			t.Fatalf("Append returned %v and Reset %v, and the log's failure is %v", appendErr, resetErr, l.Stats().Err)
		}
		l.must(l.TruncateBefore(1))
		l.want("")
		l.must(l.Close())
		wantEqual(t, "the files with the batches", fmt.Sprint(l.filesHolding(stranded)), "["+rottenSegment+"]")
	}
	l.open()
	l.fs.SetCapacity(0)
	l.put("next=v")
	l.crash(0)
	l.want("1:next=v")
	wantEqual(t, "the number of files with the batches", len(l.filesHolding(stranded)), 1)
}

func TestAnOrdinaryTornTailLeavesNoFileAndNoAlarm(t *testing.T) {
	logged := captureDefaultLogger(t)
	l := compactOpen(t, partition.Options{})
	l.put("a=1", "b=1")
	l.fs = l.fs.Crash(0)
	_ = l.Close() // it is on the disk from before the cut
	data := l.file(rottenSegment)
	clear(data[2*cleanBatchBytes-10:])
	overwriteDurably(l, rottenSegment, data)
	l.open()
	l.want("0:a=1")
	wantEqual(t, "the number of files", len(l.names("")), 4) // the segment, two indexes and the mark
	wantEqual(t, "what was logged", logged.String(), "")
}

func TestALogWithALoggerTellsOnlyThatOfBytesSetAside(t *testing.T) {
	byDefault := captureDefaultLogger(t)
	l, stranded := rotAfterPowerCut(t, 0, cleanBatchBytes-2)
	var logged bytes.Buffer
	l.opts.Logger = slog.New(slog.NewTextHandler(&logged, nil))
	for _, level := range []string{"ERROR", "WARN"} { // as it happens, and as a reminder
		logged.Reset()
		l.open()
		name := l.filesHolding(stranded)[0]
		wantEqual(t, "SetAsideBytes", l.Stats().SetAsideBytes, int64(len(l.file(name))))
		if text := logged.String(); !strings.Contains(text, level) || !strings.Contains(text, name) || byDefault.Len() > 0 {
			t.Errorf("the logger got %q, and the default one %q", text, byDefault)
		}
		l.must(l.Close())
	}
}

func TestBytesSetAsideOutlastTruncationsButNotMaxAge(t *testing.T) {
	captureDefaultLogger(t)
	synctest.Test(t, func(t *testing.T) {
		l, stranded := rotAfterPowerCut(t, 0, cleanBatchBytes-2)
		l.opts.Retention.MaxAge = time.Hour
		l.open()
		l.must(l.Reset(500))
		compactWait(59 * time.Minute)
		l.reopen()
		l.clean()
		wantEqual(t, "the number of files with the batches", len(l.filesHolding(stranded)), 1)
		compactWait(3 * time.Minute)
		wantEqual(t, "the number once they are too old", len(l.filesHolding(stranded)), 0)
		wantEqual(t, "SetAsideBytes", l.Stats().SetAsideBytes, 0)
	})
}
