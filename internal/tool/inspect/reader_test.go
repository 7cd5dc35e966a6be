package inspect

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// partitionReads returns how many records package partition finds.
func partitionReads(dir string) (int, error) {
	log, err := partition.Open(dir, partition.Options{ReadOnly: true})
	if err != nil {
		return 0, err
	}
	defer log.Close()
	records := 0
	for _, err := range log.Scan(partition.Oldest) {
		if err != nil {
			return records, err
		}
		records++
	}
	return records, nil
}

func TestEveryFlipIsJudgedAsPartitionDoes(t *testing.T) {
	slow.Sweep(t)
	for _, kind := range []string{"closed", "open", "unmarked"} {
		t.Run(kind, func(t *testing.T) {
			dir := t.TempDir()
			if log := writeLog(t, dir, 6, 4); kind != "open" {
				check(t, log.Close())
			}
			if kind == "unmarked" {
				unmark(t, dir)
			}
			paths, err := filepath.Glob(filepath.Join(dir, "*.log"))
			check(t, err)
			for _, path := range paths {
				data, err := os.ReadFile(path)
				check(t, err)
				f, err := os.OpenFile(path, os.O_WRONLY, 0)
				check(t, err)
				for i, original := range bytes.TrimRight(data, "\x00") {
					for _, bit := range []byte{0x02, 0x40} {
						_, err = f.WriteAt([]byte{original ^ bit}, int64(i))
						check(t, err)
						if wrong := judgeFlip(t, dir, kind != "unmarked"); wrong != "" {
							t.Errorf("%s byte %d ^ %#x: %s", filepath.Base(path), i, bit, wrong)
						}
					}
					_, err = f.WriteAt([]byte{original}, int64(i))
					check(t, err)
				}
				check(t, f.Close())
			}
		})
	}
}

func judgeFlip(t *testing.T, dir string, marked bool) string {
	log := open(t, dir)
	report, got := reportOn(log), read(log.NewReader(Everything()), math.MaxInt)
	want, wantErr := partitionReads(dir)
	switch {
	case len(report.Errors) > 0:
		return report.Errors[0].Error()
	case marked && len(report.Faults) == 0:
		return "verify finds nothing"
	case marked && got.wrong:
		return "a record was returned under a wrong offset"
	case wantErr != nil && (got.err == nil || len(report.Faults) == 0):
		return "sound, but partition says " + wantErr.Error()
	case wantErr == nil && got.err != nil:
		return "partition reads it, but " + got.err.Error()
	case wantErr == nil && len(got.offsets) != want:
		return "partition reads another number of records"
	}
	return ""
}

func TestSeekReadsLittle(t *testing.T) {
	dir := t.TempDir()
	check(t, writeLog(t, dir, 10_000, 0).Close())
	cost := func(bounds Bounds) int64 {
		var bytes int64
		log := open(t, dir)
		log.OnRead = func(n int64) { bytes += n }
		if got := read(log.NewReader(bounds), 1); got.err != nil || len(got.offsets) == 0 || got.offsets[0] != 19_000 {
			t.Fatalf("read %+v", got)
		}
		return bytes
	}
	byOffset, byTime := cost(From(19_000)), cost(Bounds{To: math.MaxInt64, Since: 1000 + 19_000})
	unmark(t, dir)
	if byHint := cost(From(19_000)); max(byOffset, byTime, byHint) > 64<<10 {
		t.Errorf("read %d bytes by offset, %d by time and %d by an index without a sum", byOffset, byTime, byHint)
	}
}

func TestWrongIndexChangesNoAnswer(t *testing.T) {
	dir := t.TempDir()
	check(t, writeLog(t, dir, 400, 0).Close())
	path := file(dir, 0, segment.IndexExt)
	sound, err := os.ReadFile(path)
	check(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 200 {
		if round == 100 {
			unmark(t, dir)
		}
		// Each entry keeps its offset, and takes another's position.
		wrong := append([]byte{}, sound...)
		shift := 8 * random.IntN(4)
		for i := 4; i+shift < len(wrong); i += 8 {
			binary.BigEndian.PutUint32(wrong[i:], binary.BigEndian.Uint32(sound[i+shift:])+uint32(round%2))
		}
		check(t, os.WriteFile(path, wrong, 0o666))
		offset := random.Int64N(800)
		if got := read(open(t, dir).NewReader(From(offset)), 1); got.err != nil || got.wrong || got.offsets[0] != offset {
			t.Fatalf("from %d: %+v", offset, got)
		}
	}
}

func TestBesideLiveWriter(t *testing.T) {
	dir := t.TempDir()
	writer := writeLog(t, dir, 1, 40)
	var stop atomic.Bool
	var writing sync.WaitGroup
	writing.Go(func() {
		for i := 1; !stop.Load(); i++ {
			end := writer.EndOffset()
			_, err := writer.Append(numbered(end), numbered(end+1), numbered(end+2))
			if i%30 == 0 {
				err = errors.Join(err, writer.TruncateFrom(end+1))
			}
			if i%50 == 0 {
				err = errors.Join(err, writer.TruncateBefore(end-100))
			}
			if err != nil {
				t.Error(err)
				return
			}
		}
	})
	defer writing.Wait()
	defer stop.Store(true)
	for writer.EndOffset() < 2000 && !t.Failed() {
		if report := reportOn(open(t, dir)); len(report.Faults)+len(report.Errors) > 0 {
			t.Fatal(report.Faults, report.Errors)
		}
		if got := read(open(t, dir).NewReader(Everything()), math.MaxInt); got.wrong || errors.Is(got.err, record.ErrCorrupt) {
			t.Fatalf("%+v", got)
		}
	}
}

func TestRefreshGoesOnAndNoticesTruncation(t *testing.T) {
	dir := t.TempDir()
	writer := writeLog(t, dir, 0, 6)
	reader := open(t, dir).NewReader(Everything())
	for offset := range int64(40) {
		_, err := writer.Append(numbered(offset))
		check(t, err)
		if offset%3 == 0 {
			check(t, writer.Sync())
		}
		check(t, reader.Refresh())
		if got := read(reader, math.MaxInt); got.err != nil || len(got.offsets) != 1 || got.offsets[0] != offset {
			t.Fatalf("at %d: %+v", offset, got)
		}
	}
	check(t, writer.TruncateFrom(35))
	if err := reader.Refresh(); err == nil || !strings.Contains(err.Error(), "truncated") {
		t.Errorf("after a truncation: %v", err)
	}
}

func FuzzSegment(f *testing.F) {
	dir := f.TempDir()
	check(f, writeLog(f, dir, 3, 0).Close())
	seed, err := os.ReadFile(file(dir, 0, segment.LogExt))
	check(f, err)
	f.Add(append(seed, record.EncodeMarker(6, record.Producer{ID: 1}, record.Marker{}, numbered(6).Timestamp)...), []byte{0, 0, 0, 3, 0, 0, 0, 89})
	f.Fuzz(func(t *testing.T, batches, entries []byte) {
		dir := t.TempDir()
		check(t, os.WriteFile(file(dir, 0, segment.LogExt), batches, 0o666))
		for _, ext := range indexExts {
			check(t, os.WriteFile(file(dir, 0, ext), entries, 0o666))
		}
		log := open(t, dir)
		report := reportOn(log)
		if got := read(log.NewReader(From(3)), math.MaxInt); got.err != nil && len(report.Faults)+len(report.Errors) == 0 {
			t.Errorf("verify finds nothing, but reading fails: %v", got.err)
		}
		_, _ = log.End()
	})
}
