package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
)

// The segment list is a journal. Entries are numbered, and the mark says how
// many count, so one past those is ignored and later overwritten. The latest
// entry for a base wins. The log is the chain that runs from the mark's First,
// through each entry's Until, to the mark's Tail.
const (
	listMagic     = "kauriseg"
	listHeadSize  = headSize + 8 + sumSize
	listEntrySize = 8 + segmentSize + sumSize
)

// List is the place to add to a directory's segment list.
type List struct {
	dir   Dir
	first int64 // the number of the file's first entry
}

// ReadList returns the sealed segments of the log that mark describes. With an
// error it returns those before the damage.
func (d Dir) ReadList(mark Mark) (List, []Segment, error) {
	list := List{dir: d}
	var data []byte
	if mark.Listed > 0 {
		var err error
		if data, err = d.Read(ListName, math.MaxInt64); errors.Is(err, fs.ErrNotExist) {
			return list, nil, d.corrupt(ListName, 0, -1, errors.New("the segment list is missing"))
		} else if err != nil {
			return list, nil, err
		}
	}
	sealed, err := list.decode(data, mark)
	return list, sealed, err
}

func (l *List) decode(data []byte, mark Mark) ([]Segment, error) {
	if mark.Listed > 0 {
		head, err := openBlock(data[:min(len(data), listHeadSize)], listMagic)
		if err == nil && len(head) < 8 {
			err = errors.New("the file is cut short")
		}
		if err != nil {
			return nil, l.dir.blockError(ListName, err)
		}
		if readInts(head, &l.first); l.first < 0 || l.first > mark.Listed {
			return nil, l.dir.corrupt(ListName, 0, -1, errors.New("the segment list does not belong to the mark"))
		}
	}

	latest := map[int64]Segment{}
	for number := l.first; number < mark.Listed; number++ {
		position := l.position(number)
		entry, err := decodeEntry(data[position:], number)
		if err != nil {
			return nil, l.dir.corrupt(ListName, position, -1, err)
		}
		latest[entry.Base] = entry
	}

	var sealed []Segment
	for base := mark.First; base != mark.Tail.Base; {
		entry, ok := latest[base]
		if !ok || entry.Until <= base || entry.Until > mark.Tail.Base {
			return sealed, l.dir.corrupt(ListName, 0, base, errors.New("the segment list has no entry for this offset"))
		}
		sealed, base = append(sealed, entry), entry.Until
	}
	return sealed, nil
}

func decodeEntry(data []byte, number int64) (entry Segment, err error) {
	if len(data) < listEntrySize {
		return entry, errors.New("the file is cut short")
	}
	body, err := checkSum(data[:listEntrySize])
	if err != nil {
		return entry, err
	}
	var found int64
	if entry.readFrom(readInts(body, &found)); found != number {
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

// Append durably writes entries after the listed ones that the mark counts.
// They take effect when a mark counts them too; sync the directory before that.
// Writing them again needs no more space, so recovery can do it on a full disk.
func (l *List) Append(listed int64, entries ...Segment) error {
	data, position := appendEntries(nil, listed, entries), l.position(listed)
	file, err := l.dir.FS.Edit(l.dir.File(ListName))
	if listed == 0 { // nobody reads the file yet
		data, position = encodeList(0, entries), 0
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

func encodeList(first int64, entries []Segment) []byte {
	return appendEntries(appendSum(appendInts(appendHead(nil, listMagic), first), 0), first, entries)
}

// Bloated reports whether so many entries are dead that a Rewrite is worth its
// cost, which each roll since the last one then shares.
func (l *List) Bloated(listed int64, live int) bool { return listed-l.first > 2*int64(live)+32 }

// Rewrite replaces the file by one that holds only the live entries. It fits
// the same mark, and so does the old file until the directory is synced.
func (l *List) Rewrite(listed int64, live []Segment) error {
	first := listed - int64(len(live))
	if err := l.dir.Replace(ListName, encodeList(first, live)); err != nil {
		return err
	}
	l.first = first
	return nil
}
