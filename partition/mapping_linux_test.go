package partition_test

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// readCountingFS is the disk, and counts the reads of .log files that are system calls.
type readCountingFS struct {
	vfs.FS
	reads int
}

type readCountingFile struct {
	vfs.File
	fs *readCountingFS
}

func (s *readCountingFS) Open(path string) (vfs.File, error) {
	file, err := s.FS.Open(path)
	if err != nil || !strings.HasSuffix(path, ".log") {
		return file, err
	}
	return readCountingFile{file, s}, nil
}

func (f readCountingFile) ReadAt(p []byte, position int64) (int, error) {
	f.fs.reads++
	return f.File.ReadAt(p, position)
}

// mappedLog returns a log of 1000 records, whose tail Get has come to read through a mapping.
func mappedLog(t *testing.T) (l *partition.Log, fsys *readCountingFS, path string) {
	t.Helper()
	if strconv.IntSize < 64 {
		t.Skip("segments are mapped only in a 64-bit process")
	}
	dir, fsys := t.TempDir(), &readCountingFS{FS: vfs.OS()}
	l = openLog(t, dir, partition.Options{FS: fsys, NoSync: true})
	fill(t, l, 100, 10)
	wantFilled(t, l, 0, 1000)
	wantMappedGet(t, l, fsys, 500)
	return l, fsys, filesWith(t, dir, ".log")[0]
}

func wantMappedGet(t *testing.T, l *partition.Log, fsys *readCountingFS, offset int64) {
	t.Helper()
	before := fsys.reads
	r, err := l.Get(offset)
	noError(t, err)
	wantEqual(t, "the value", string(r.Value), valueAt(offset))
	wantEqual(t, "reads of the file", fsys.reads-before, 0)
}

func TestAMappingFollowsTheTailAndEndsWithTheLog(t *testing.T) {
	l, fsys, path := mappedLog(t)
	fill(t, l, 100, 10)
	wantMappedGet(t, l, fsys, 1999)
	noError(t, l.TruncateFrom(305))
	fill(t, l, 100, 7)
	wantFilled(t, l, 0, 1005)
	wantMappedGet(t, l, fsys, 1004)
	noError(t, l.Close())
	mappings, err := os.ReadFile("/proc/self/maps")
	noError(t, err)
	wantEqual(t, "mappings left", strings.Count(string(mappings), path), 0)
}

func TestATailThatOutgrowsItsMappingIsMappedAgain(t *testing.T) {
	slow.Test(t)
	l, fsys, _ := mappedLog(t)
	large := record.Record{Value: make([]byte, 1<<20)}
	for range 65 {
		noError(t, errOf(l.Append(large)))
	}
	fill(t, l, 1, 1)
	for range 5000 { // more than one for each 16 KiB
		noError(t, errOf(l.Get(1065)))
	}
	wantMappedGet(t, l, fsys, 1065)
}

func TestDamageUnderAMappingIsAnError(t *testing.T) {
	for name, damage := range map[string]func(file *os.File, size int64) error{
		"cut to nothing":    func(file *os.File, _ int64) error { return file.Truncate(0) },
		"cut within a page": func(file *os.File, size int64) error { return file.Truncate(size - 5) },
		"a changed byte":    func(file *os.File, size int64) error { return errOf(file.WriteAt([]byte("!"), size-5)) },
	} {
		t.Run(name, func(t *testing.T) {
			l, _, path := mappedLog(t)
			file, err := os.OpenFile(path, os.O_WRONLY, 0)
			noError(t, err)
			info, err := file.Stat()
			noError(t, err)
			noError(t, errors.Join(damage(file, info.Size()), file.Close()))
			for range 10 {
				if _, ok := errors.AsType[*partition.CorruptError](errOf(l.Get(999))); !ok {
					t.Fatalf("got %v", errOf(l.Get(999)))
				}
			}
		})
	}
}

func TestAMappedIndexThatIsCutShortIsRebuilt(t *testing.T) {
	const batches = 1100 // each gets an index entry, which makes the index too large to copy
	for name, read := range map[string]func(*partition.Log) error{
		"Get":      func(l *partition.Log) error { return errOf(l.Get(700)) },
		"Scan":     func(l *partition.Log) error { return errOf(scanAll(l, batches-1)) },
		"OffsetAt": func(l *partition.Log) error { return errOf(l.OffsetAt(time.Unix(1, 0))) },
		"ReadBatches": func(l *partition.Log) error {
			found, _, err := l.ReadBatches(700, batches, 1<<20)
			if err != nil {
				return err
			}
			return found.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			slow.Test(t)
			dir := t.TempDir()
			l := openLog(t, dir, partition.Options{NoSync: true})
			for range batches {
				noError(t, errOf(l.Append(record.Record{Value: make([]byte, 4100)})))
			}
			noError(t, l.Close())
			l = openLog(t, dir, partition.Options{})
			noError(t, read(l))
			noError(t, os.Truncate(filesWith(t, dir, ".index")[0], 0))
			noError(t, read(l))
			wantEqual(t, "index rebuilds", l.Stats().IndexRebuilds, 1)
		})
	}
}

func TestLocatingTheNewestBatchesTakesOneRead(t *testing.T) {
	fsys := &readCountingFS{FS: vfs.OS()}
	l := openLog(t, t.TempDir(), partition.Options{FS: fsys, NoSync: true})
	for range 50 {
		from := l.EndOffset()
		fill(t, l, 2, 5)
		fsys.reads = 0
		found, span, err := l.ReadCheckedBatches(from, from+10, 1<<20, partition.Checks{Skip: func(partition.Span) bool { return true }})
		noError(t, err)
		noError(t, found.Close())
		wantEqual(t, "the span", [2]int64{span.First, span.Next}, [2]int64{from, from + 10})
		wantEqual(t, "reads of the file", fsys.reads, 1)
	}
}
