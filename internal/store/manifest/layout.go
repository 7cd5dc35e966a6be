package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sort"
	"strings"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// Layout is what a directory's names, file sizes, mark and segment list say of its log. It
// describes the log as the mark has committed it, even if the files lag behind.
type Layout struct {
	Dir    Dir
	Names  []string
	Marked bool  // a mark was read; otherwise Slots.Mark is [Unmarked]
	Slots  Slots // the mark
	List   List

	Sealed []Segment    // from the list, oldest first
	Tails  []int64      // base offsets: that of the mark's Tail, then those of later segments, which no mark knows
	Kept   record.Batch // the batch in the cut file, during a Cut that splits one

	// Leftovers are no part of the log: unfinished output, and files whose
	// removal was committed.
	Leftovers []string

	// Damage holds a *segment.CorruptError for each fault found. If the mark, the list or
	// the cut file is damaged, the other fields are filled in as if there were no mark.
	Damage []error
}

// Survey reads a directory's layout, and no segment's contents. It changes
// nothing. Its error means that it could not look, not that it found damage.
func (d Dir) Survey() (*Layout, error) {
	l := &Layout{Dir: d, List: List{dir: d}}
	// The mark is read before the names: a live writer makes each file before its mark names it.
	err := l.readSideFiles()
	if errors.Is(err, record.ErrCorrupt) {
		*l = Layout{Dir: d, List: List{dir: d}, Damage: []error{err}}
	} else if err != nil {
		return nil, err
	}
	if l.Names, err = d.FS.List(d.Path); err != nil {
		return nil, err
	}
	bases, err := l.segmentBases()
	if err != nil {
		return nil, err
	}
	if !l.Marked {
		l.assumeForeign(bases)
	} else if err := l.compareWithFiles(bases); err != nil {
		return nil, err
	}
	l.findLeftovers()
	return l, nil
}

func (l *Layout) readSideFiles() (err error) {
	l.Slots, err = l.Dir.ReadMark()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	l.Marked = true
	if l.List, l.Sealed, err = l.Dir.ReadList(l.Slots.Mark); err != nil {
		return err
	}
	l.Kept, err = l.Dir.ReadCut(l.Slots.Mark)
	return err
}

func (l *Layout) segmentBases() ([]int64, error) {
	var bases []int64
	for _, name := range l.Names {
		base, ext, _ := segment.ParseName(name)
		switch ext {
		case segment.LogExt:
			bases = append(bases, base)
		case segment.LogExt + ".swap":
			return nil, fmt.Errorf("%s: Kafka is or was in the middle of a compaction; let it finish, or start and stop it once", l.Dir.File(name))
		}
	}
	return bases, nil
}

// assumeForeign describes a directory without a mark, in which every segment must be scanned.
func (l *Layout) assumeForeign(bases []int64) {
	l.Slots.Mark, l.Tails = Unmarked(0), bases
	if len(bases) > 0 {
		l.Slots.Mark = Unmarked(bases[0])
	}
	if l.IsUnfinishedBackup() {
		l.Damage = append(l.Damage, l.Dir.corrupt(BackupName, 0, -1, BadCopy{"the first backup into this directory did not finish", "run it again"}))
	}
	if len(l.Damage) == 0 && l.Has(ListName) {
		l.Damage = append(l.Damage, l.Dir.corrupt(MarkName, 0, -1, errors.New("the mark is missing, though a segment list is there")))
	}
}

// CheckIsNoQueue refuses a queue's directory, which would pass for a log that is new.
func (l *Layout) CheckIsNoQueue() error {
	if len(l.Tails) == 0 && l.Has(QueueReadersName) {
		return fmt.Errorf("%s is a queue's directory, and its log is %s", l.Dir.Path, l.Dir.File(QueueRecordsName))
	}
	return nil
}

// StartAt raises the log start offset of an unmarked log. The segments wholly below it
// become leftovers.
func (l *Layout) StartAt(start int64) {
	if start <= l.Slots.Mark.Start {
		return
	}
	l.Tails = l.Tails[sort.Search(len(l.Tails), func(i int) bool { return l.Tails[i] > start })-1:]
	l.Slots.Mark = Unmarked(l.Tails[0])
	l.Slots.Mark.Start = start
	l.findLeftovers()
}

// Segments returns the sealed segments, and then as much of the tail as the mark vouches for.
func (l *Layout) Segments() []Segment { return append(slices.Clip(l.Sealed), l.Slots.Mark.Tail) }

// Has reports whether the directory holds a file of that name.
func (l *Layout) Has(name string) bool {
	_, found := slices.BinarySearch(l.Names, name)
	return found
}

// LogName returns the file that holds a segment's batches: during a Swap or an Install
// that can be its .cleaned file.
func (l *Layout) LogName(base int64) string {
	if l.Slots.Mark.Stages(base) && l.Has(segment.Name(base, CleanedExt)) {
		return segment.Name(base, CleanedExt)
	}
	return LogName(base)
}

// compareWithFiles checks the segments that the mark and the list name against the .log
// files at bases, and fills in Tails.
func (l *Layout) compareWithFiles(bases []int64) error {
	mark := l.Slots.Mark
	l.Tails = []int64{mark.Tail.Base}
	if mark.Intent == Reset {
		return nil
	}
	for _, sealed := range l.Sealed {
		if err := l.compareSize(sealed, false); err != nil {
			return err
		}
	}
	if err := l.compareSize(mark.Tail, true); err != nil {
		return err
	}
	for _, base := range bases {
		switch {
		case l.dropped(base) || base == mark.Tail.Base:
		case base > mark.Tail.Base:
			l.Tails = append(l.Tails, base)
		case l.sealedAt(base).Base != base:
			l.Damage = append(l.Damage, l.Dir.corrupt(LogName(base), 0, base,
				errors.New("the segment list does not know this segment")))
		}
	}
	l.noteRestoreOverLog()
	return nil
}

func (l *Layout) compareSize(want Segment, mayGrow bool) error {
	name := l.LogName(want.Base)
	info, err := l.Dir.FS.Stat(l.Dir.File(name))
	var cause error
	switch {
	case errors.Is(err, fs.ErrNotExist) && want.Next > want.Base:
		cause = fmt.Errorf("the segment is missing, with offsets %d to %d", want.Base, want.Next-1)
	case errors.Is(err, fs.ErrNotExist):
		cause = errors.New("the segment is missing")
	case err != nil:
		return err
	case info.IsDir:
		return fmt.Errorf("%s is a directory, not a segment", l.Dir.File(name))
	case info.Size < want.Size || info.Size > want.Size && !mayGrow:
		cause = fmt.Errorf("the file has %d bytes, but %d were stored, for offsets %d to %d", info.Size, want.Size, want.Base, want.Next-1)
	default:
		return nil
	}
	l.Damage = append(l.Damage, l.Dir.corrupt(name, min(info.Size, want.Size), want.Base, cause))
	return nil
}

// sealedAt returns the listed segment whose range holds offset, which must lie between the
// mark's First and its Tail.
func (l *Layout) sealedAt(offset int64) Segment {
	i := sort.Search(len(l.Sealed), func(i int) bool { return l.Sealed[i].Until > offset })
	return l.Sealed[i]
}

// dropped reports whether the mark has committed the removal of a segment.
func (l *Layout) dropped(base int64) bool {
	mark := &l.Slots.Mark
	if mark.Drops(base) {
		return true
	}
	if base >= mark.Tail.Base || len(l.Sealed) == 0 {
		return false
	}
	covering := l.sealedAt(base).Base
	return covering != base && mark.Stages(covering)
}

func (l *Layout) findLeftovers() {
	l.Leftovers = slices.DeleteFunc(slices.Clone(l.Names), func(name string) bool { return !l.isLeftover(name) })
}

func (l *Layout) isLeftover(name string) bool {
	switch name {
	case MarkName + TempExt, ListName + TempExt, CutName + TempExt, EpochsName + TempExt, BackupName + TempExt:
		return true
	case CutName:
		return l.Kept == nil
	}
	if finished, isTemp := strings.CutSuffix(name, TempExt); isTemp && IsAside(finished) {
		return true
	}
	base, ext, _ := segment.ParseName(name)
	switch ext {
	case CleanedExt:
		return name != l.LogName(base) || l.dropped(base)
	case SpareExt:
		return true
	case segment.LogExt:
		return l.dropped(base)
	}
	ext, temporary := strings.CutSuffix(ext, TempExt)
	unfinished := temporary && l.Slots.Mark.Intent != Install
	switch ext {
	case segment.IndexExt, segment.TimeIndexExt, segment.TxnIndexExt:
		return unfinished || l.dropped(base) || !l.Has(l.LogName(base))
	}
	return false
}
