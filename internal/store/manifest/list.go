package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
)

const (
	listMagic     = "kauriseg"
	listHeadSize  = headSize + 8 + sumSize
	listEntrySize = 8 + segmentSize + sumSize
)

// A List appends to a directory's segment list.
//
// The file is a head and then numbered entries, each a [Segment]. A roll appends the
// segment that it seals, and a compaction appends its output. Nothing is deleted from the
// file. Instead:
//
//   - Only the entries numbered below [Mark.Listed] count. A later one was never committed,
//     and is overwritten by the next Append.
//   - Of several entries with one base offset, the latest wins.
//   - The log is the chain that starts at [Mark.First] and follows each entry's Until to
//     the mark's Tail. Entries off that chain are dead, and [List.Rewrite] drops them.
type List struct {
	dir   Dir
	first int64 // the number of the file's first entry, which a Rewrite raises
}

// ReadList returns the sealed segments of the log that mark describes. If their chain is
// broken, it returns those before the break along with the error.
func (d Dir) ReadList(mark Mark) (List, []Segment, error) {
	list := List{dir: d}
	latest, err := list.readEntries(mark.Listed)
	if err != nil {
		return list, nil, err
	}
	var sealed []Segment
	for base := mark.First; base != mark.Tail.Base; {
		entry, ok := latest[base]
		if !ok || entry.Until <= base || entry.Until > mark.Tail.Base {
			return list, sealed, d.corrupt(ListName, 0, base, errors.New("the segment list has no entry for this offset"))
		}
		sealed, base = append(sealed, entry), entry.Until
	}
	return list, sealed, nil
}

// readEntries sets l.first, and returns the latest committed entry for each base offset.
func (l *List) readEntries(listed int64) (map[int64]Segment, error) {
	if listed == 0 {
		return nil, nil
	}
	data, err := l.dir.Read(ListName, math.MaxInt64)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, l.dir.corrupt(ListName, 0, -1, errors.New("the segment list is missing"))
	}
	if err != nil {
		return nil, err
	}
	head, err := l.dir.Unseal(ListName, listMagic, data[:min(len(data), listHeadSize)])
	if err != nil {
		return nil, err
	}
	if len(head) < 8 {
		return nil, l.dir.corrupt(ListName, 0, -1, errCutShort)
	}
	readInts(head, &l.first)
	if l.first < 0 || l.first > listed {
		return nil, l.dir.corrupt(ListName, 0, -1, errors.New("the segment list does not belong to the mark"))
	}

	latest := map[int64]Segment{}
	for number := l.first; number < listed; number++ {
		position := l.position(number)
		entry, err := decodeEntry(data[position:], number)
		if err != nil {
			return nil, l.dir.corrupt(ListName, position, -1, err)
		}
		latest[entry.Base] = entry
	}
	return latest, nil
}

func decodeEntry(data []byte, number int64) (entry Segment, err error) {
	if len(data) < listEntrySize {
		return entry, errCutShort
	}
	body, err := stripSum(data[:listEntrySize])
	if err != nil {
		return entry, err
	}
	var found int64
	entry.readFrom(readInts(body, &found))
	if found != number {
		return entry, fmt.Errorf("entry %d stands in place of entry %d", found, number)
	}
	return entry, nil
}

func (l *List) position(number int64) int64 { return listHeadSize + (number-l.first)*listEntrySize }

func appendEntries(dst []byte, number int64, entries []Segment) []byte {
	for i := range entries {
		from := len(dst)
		dst = appendSum(entries[i].appendTo(appendInts(dst, number+int64(i))), from)
	}
	return dst
}

// Append durably writes entries after the first listed ones. They take effect when a mark
// counts them too; sync the directory before committing that mark. Writing the same entries
// again needs no more space, so recovery can do it on a full disk.
func (l *List) Append(listed int64, entries ...Segment) error {
	data, position := appendEntries(nil, listed, entries), l.position(listed)
	file, err := l.dir.FS.Edit(l.dir.File(ListName))
	if listed == 0 { // nobody reads the file yet
		data, position = EncodeList(int64(len(entries)), entries), 0
		if errors.Is(err, fs.ErrNotExist) {
			file, err = l.dir.Create(ListName, MarkName)
		}
	}
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(data, position); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// EncodeList returns a list file that holds only the live entries, for a mark that counts
// listed of them.
func EncodeList(listed int64, live []Segment) []byte {
	first := listed - int64(len(live))
	return appendEntries(Seal(listMagic, appendInts(nil, first)), first, live)
}

// Bloated reports whether more than half of the entries are dead. The cost of a Rewrite is
// then constant for each entry appended since the last one.
func (l *List) Bloated(listed int64, live int) bool { return listed-l.first > 2*int64(live)+32 }

// Rewrite replaces the file by one that holds only the live entries. The old file and the
// new both fit the current mark, so a crash may leave either.
func (l *List) Rewrite(listed int64, live []Segment) error {
	if err := l.dir.Replace(ListName, EncodeList(listed, live)); err != nil {
		return err
	}
	l.first = listed - int64(len(live))
	return nil
}
