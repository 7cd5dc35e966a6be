package repair_test

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/repair"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantSame[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

var segmentPerRecord = partition.Options{SegmentBytes: 100}

func appendRecords(t *testing.T, l *partition.Log, count int) {
	t.Helper()
	for range count {
		_, err := l.Append(record.Record{Value: []byte("value")})
		noError(t, err)
	}
}

// writeLog leaves a closed log with the offsets 0 to 4, each in a segment of its own.
func writeLog(t *testing.T, fsys vfs.FS, dir string) {
	t.Helper()
	opts := segmentPerRecord
	opts.FS = fsys
	l, err := partition.Open(dir, opts)
	noError(t, err)
	appendRecords(t, l, 5)
	noError(t, l.Close())
}

func cutShort(t *testing.T, fsys vfs.FS, dir string, base int64) {
	t.Helper()
	file, err := fsys.Edit(filepath.Join(dir, segment.Name(base, segment.LogExt)))
	noError(t, err)
	noError(t, errors.Join(file.Truncate(30), file.Sync(), file.Close()))
}

func offsetsIn(t *testing.T, fsys vfs.FS, dir string) (offsets []int64) {
	t.Helper()
	l, err := partition.Open(dir, partition.Options{FS: fsys})
	noError(t, err)
	defer l.Close()
	for r, err := range l.Scan(partition.Oldest) {
		noError(t, err)
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

func mend(t *testing.T, dir string, opts repair.Options) repair.Report {
	t.Helper()
	report, err := repair.Log(dir, opts)
	noError(t, err)
	return report
}

// tempDir returns a path without links, as a report gives them.
func tempDir(t *testing.T) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	noError(t, err)
	return dir
}

func TestASoundLogIsLeftAsItIs(t *testing.T) {
	disk := vfs.NewMemory()
	writeLog(t, disk, "/log")
	disk.Intercept(func(op vfs.Op) error {
		if op.Kind.Mutates() {
			t.Errorf("the disk was changed by %v", op)
		}
		return nil
	})
	report := mend(t, "/log", repair.Options{FS: disk})
	wantSame(t, "the report", report, repair.Report{Sound: true, Notes: []string{}, End: 5})
}

func TestEachRepairSavesItsOwnOriginals(t *testing.T) {
	dir := filepath.Join(tempDir(t), "log")
	writeLog(t, vfs.OS(), dir)
	for i, name := range []string{"log.1", "log.2"} {
		base := int64(1 + 2*i)
		cutShort(t, vfs.OS(), dir, base)
		report := mend(t, dir, repair.Options{})
		wantSame(t, "the loss", report.Lost, []repair.Range{{First: base, Last: base}})
		wantSame(t, "the backup", report.Backup, filepath.Join(dir+".before-repair", name))
		wantSame(t, "the file", report.Findings[0].File, segment.Name(base, segment.LogExt))
		original, err := os.ReadFile(filepath.Join(report.Backup, "originals", report.Findings[0].File))
		noError(t, err)
		wantSame(t, "the original's size", len(original), 30)
		wantSame(t, "whether it is sound now", mend(t, dir, repair.Options{}).Sound, true)
	}
	wantSame(t, "the offsets", offsetsIn(t, nil, dir), []int64{0, 2, 4})
}

func TestTruncateEndsTheLogAtTheFirstLoss(t *testing.T) {
	disk := vfs.NewMemory()
	writeLog(t, disk, "/log")
	cutShort(t, disk, "/log", 2)
	report := mend(t, "/log", repair.Options{Truncate: true, Backup: "/saved", FS: disk})
	report.Findings, report.Notes = nil, nil
	wantSame(t, "the report", report, repair.Report{Lost: []repair.Range{{First: 2, Last: 4}}, End: 2, Truncated: true, Backup: filepath.FromSlash("/saved")})
	wantSame(t, "the offsets", offsetsIn(t, disk.Crash(0), "/log"), []int64{0, 1})
}

func TestTheReportTellsOfTransactions(t *testing.T) {
	disk, producer := vfs.NewMemory(), record.Producer{ID: 7}
	l, err := partition.Open("/log", partition.Options{FS: disk, SegmentBytes: 100})
	noError(t, err)
	data, err := record.Encode(0, record.Options{Producer: &producer, Transactional: true}, record.Record{})
	noError(t, err)
	for _, batch := range []record.Batch{data, record.EncodeMarker(0, producer, record.Marker{}, time.Now())} {
		_, err := l.EnqueueBatch(batch)
		noError(t, errors.Join(err, l.Sync()))
	}
	appendRecords(t, l, 1)
	noError(t, l.Close())
	cutShort(t, disk, "/log", 1)
	wantSame(t, "the transactions", mend(t, "/log", repair.Options{FS: disk}).Transactions,
		[]repair.Transaction{{ProducerID: 7, FirstOffset: 0, EndedAt: 1, Outcome: repair.Aborted}})
}

func TestSlipsAreRefusedWithTheirCause(t *testing.T) {
	top := tempDir(t)
	in := func(names ...string) string { return filepath.Join(top, filepath.Join(names...)) }
	refused := func(dir string, opts repair.Options, is error, text string) {
		t.Helper()
		report, err := repair.Log(dir, opts)
		if err == nil || is != nil && !errors.Is(err, is) || !strings.Contains(err.Error(), text) || report.Backup != "" {
			t.Errorf("%q gave %v with the backup %q; want %v saying %q", dir, err, report.Backup, is, text)
		}
	}
	open, err := partition.Open(in("open"), partition.Options{})
	noError(t, err)
	defer open.Close()
	set, err := partition.OpenSet(in("set"), partition.SetOptions{})
	noError(t, err)
	l, err := set.Open("a", segmentPerRecord)
	noError(t, err)
	appendRecords(t, l, 3)
	noError(t, l.Close())
	cutShort(t, vfs.OS(), in("set", "a"), 1)

	refused("", repair.Options{}, nil, "name is empty")
	refused(in("missing"), repair.Options{}, fs.ErrNotExist, "missing")
	refused(in("open", "kauri.mark"), repair.Options{}, nil, "is a file")
	refused(in("open"), repair.Options{}, partition.ErrLocked, "stop the program")
	refused(in("set", "a"), repair.Options{}, partition.ErrLocked, "a Set holds")
	noError(t, set.Close())
	refused(in("set"), repair.Options{}, nil, "give one partition's directory")
	refused(in("set", "a"), repair.Options{Backup: in("set", "saved")}, nil, "inside the data directory")
	refused(in("set", "a"), repair.Options{Backup: in("open")}, nil, "is not empty")

	names, err := vfs.OS().List(top)
	noError(t, err)
	wantSame(t, "the directories", names, []string{"open", "set"})
	wantSame(t, "the backup of a log in a Set", mend(t, in("set", "a"), repair.Options{}).Backup, in("set.before-repair", "a.1"))
}

func TestALogInASetGetsItsRecordsFromTheJournal(t *testing.T) {
	disk := vfs.NewMemory()
	set, err := partition.OpenSet("/data", partition.SetOptions{FS: disk, EagerJournal: true, JournalBytes: 1 << 20})
	noError(t, err)
	defer set.Close()
	l, err := set.Open("a", segmentPerRecord)
	noError(t, err)
	appendRecords(t, l, 3)
	crashed := disk.Crash(0)
	cutShort(t, crashed, "/data/a", 0)

	mend(t, "/data/a", repair.Options{FS: crashed})
	again, err := partition.OpenSet("/data", partition.SetOptions{FS: crashed})
	noError(t, err)
	_, err = again.Open("a", partition.Options{})
	noError(t, errors.Join(err, again.Close()))
	wantSame(t, "the offsets", offsetsIn(t, crashed, "/data/a"), []int64{1, 2})
}

func TestTheNextCallFinishesAnInterruptedRepair(t *testing.T) {
	damaged := vfs.NewMemory()
	writeLog(t, damaged, "/log")
	cutShort(t, damaged, "/log", 2)
	for failAt, finished := 1, false; !finished; failAt++ {
		disk, calls := damaged.Clone(), 0
		disk.Intercept(func(op vfs.Op) error {
			if op.Kind.Mutates() {
				calls++
			}
			if calls >= failAt {
				return syscall.EIO
			}
			return nil
		})
		first, err := repair.Log("/log", repair.Options{FS: disk})
		finished, disk = err == nil, disk.Clone()
		second := mend(t, "/log", repair.Options{FS: disk})
		if !second.Sound {
			wantSame(t, "the loss", second.Lost, []repair.Range{{First: 2, Last: 2}})
		}
		if !second.Sound && first.Backup != "" {
			wantSame(t, "the backup", second.Backup, first.Backup)
		}
		wantSame(t, "the offsets", offsetsIn(t, disk, "/log"), []int64{0, 1, 3, 4})
	}
}

func TestItLinksNoServerAndNoCommand(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	noError(t, err)
	for linked := range strings.FieldsSeq(string(out)) {
		banned := slices.ContainsFunc([]string{"broker", "raft", "cobra", "pflag", "terminal"}, func(word string) bool { return strings.Contains(linked, word) })
		if banned || linked == "net" || linked == "flag" {
			t.Errorf("a program that imports repair links %s", linked)
		}
	}
}
