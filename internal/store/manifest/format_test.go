package manifest

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sample has a different value in every field.
func sample(base, until int64) Segment {
	return Segment{
		Summary: segment.Summary{
			Base: base, Next: until - 1, Size: 3, FirstTimestamp: 4, MaxTimestamp: 5, MaxTimestampOffset: 6,
			DeleteHorizon: 7, Aborts: 8, OpenSince: 9, HeaderSum: 1<<32 - 1,
		},
		Until: until, IndexSum: 1<<64 - 1, TimeIndexSum: 11,
	}
}

var sampleMark = Mark{
	Start: 12, First: 10, Listed: 3, Tail: sample(30, 40), AtRest: true,
	Cleaned: 13, Cuts: 14, LastCut: 15, Intent: Swap, Target: 16, KeptSum: 1 << 63,
}

// sampleDir holds sampleMark, and a list in which a later entry replaces two.
func sampleDir(t testing.TB) Dir {
	d := Dir{FS: vfs.NewMemory(), Path: "/"}
	list := List{dir: d}
	noError(t, list.Append(0, sample(10, 20), sample(20, 30)))
	noError(t, list.Append(2, sample(10, 30)))
	_, err := d.CreateMark(sampleMark)
	noError(t, err)
	return d
}

func readAll(t testing.TB, d Dir, name string) []byte {
	data, err := d.Read(name, 1<<20)
	noError(t, err)
	return data
}

func TestTheMarkCountsTheListsEntriesAndTheLatestWins(t *testing.T) {
	d := sampleDir(t)
	slots, err := d.ReadMark()
	if err != nil || slots.Mark != sampleMark {
		t.Fatalf("read %+v: %v", slots.Mark, err)
	}
	for listed, want := range map[int64][]Segment{2: {sample(10, 20), sample(20, 30)}, 3: {sample(10, 30)}} {
		slots.Mark.Listed = listed
		if _, sealed, err := d.ReadList(slots.Mark); err != nil || !slices.Equal(sealed, want) {
			t.Errorf("%d entries gave %+v: %v", listed, sealed, err)
		}
	}
	slots.Mark.Listed = 4
	if _, _, err := d.ReadList(slots.Mark); !errors.Is(err, record.ErrCorrupt) {
		t.Errorf("a list that is too short gave %v", err)
	}
}

func TestANewerFormatIsRefusedButIsNoDamage(t *testing.T) {
	for name, blockSize := range map[string]int{MarkName: slotSize, ListName: listHeadSize} {
		d := sampleDir(t)
		data := readAll(t, d, name)
		binary.BigEndian.PutUint64(data[magicSize:], installVersion+1)
		appendSum(data[:blockSize-sumSize], 0)
		noError(t, d.Replace(name, data))
		if _, err := d.Survey(); !errors.Is(err, ErrVersion) || errors.Is(err, record.ErrCorrupt) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// resum mends a block's checksum, so that fuzzing reaches the fields.
func resum(data []byte, from, size int) {
	if from+size <= len(data) {
		appendSum(data[:from+size-sumSize], from)
	}
}

func FuzzSurvey(f *testing.F) {
	d := sampleDir(f)
	f.Add(readAll(f, d, MarkName)[:slotSize], readAll(f, d, ListName), Seal(cutMagic, nil))
	f.Fuzz(func(t *testing.T, mark, list, cut []byte) {
		mark, list, cut = slices.Clone(mark), slices.Clone(list), slices.Clone(cut)
		resum(mark, 0, slotSize)
		resum(list, 0, listHeadSize)
		for from := listHeadSize; from < len(list); from += listEntrySize {
			resum(list, from, listEntrySize)
		}
		resum(cut, 0, max(len(cut), sumSize))
		d := Dir{FS: vfs.NewMemory(), Path: "/"}
		noError(t, errors.Join(d.Replace(MarkName, mark), d.Replace(ListName, list), d.Replace(CutName, cut)))
		for _, base := range []int64{0, 10, 20, 30, 50} {
			noError(t, d.Replace(segment.Name(base, segment.LogExt), []byte("abc")))
		}
		layout, err := d.Survey()
		if err != nil {
			if !errors.Is(err, ErrVersion) {
				t.Fatal(err)
			}
			return
		}
		next := layout.Slots.Mark.First
		for _, sealed := range layout.Sealed {
			if sealed.Base != next {
				t.Fatalf("segment %d follows one that runs until %d", sealed.Base, next)
			}
			next = sealed.Until
		}
		if next != layout.Tails[0] {
			t.Fatalf("the list ends at %d and the tail starts at %d", next, layout.Tails[0])
		}
	})
}

func FuzzReadBackup(f *testing.F) {
	f.Add(Backup{Family: 1 << 63, LogID: 2, Path: "/log", Earlier: NoEnd, Latest: LogEnd{3, 4}}.Encode())
	f.Add(Seal(backupMagic, nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		data = slices.Clone(data)
		resum(data, 0, max(len(data), sumSize))
		d := Dir{FS: vfs.NewMemory(), Path: "/"}
		noError(t, d.Replace(BackupName, data))
		backup, err := d.ReadBackup()
		if err == nil && !slices.Equal(backup.Encode(), data) {
			t.Fatalf("%x was read as %+v", data, backup)
		}
		if err != nil && !errors.Is(err, record.ErrCorrupt) && !errors.Is(err, ErrVersion) {
			t.Fatal(err)
		}
	})
}
