package journal

// A Finder serves whoever looks at a log from outside its Set, and has only the log's path.
//
// It reads each journal once, and keeps its books. Books that are older than a log's layout demand
// too little of the log at worst, but may not know its dependence, or may point at space that has been
// used again. So whenever they give an error or leave a hole, they are read anew if the table has changed.
//
// The ring is large, and only its owner may read it. A reader does without it while the run's
// writer is alive, which a lock on the journal's mark shows. There has then been no power cut since
// any entry of the run was written, so the segments show all their bytes. What an earlier run
// left is in saved files by then, and those are always read.

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// A Finder finds what journals owe to logs on one file system. It takes no lock on a file and
// changes none. Its zero value is for readers, and it is safe for concurrent use.
type Finder struct {
	// ForWriting gives all of a log's entries, and not only those that its segment does not show.
	// A writer needs that, since what it reads may be only in the page cache.
	ForWriting bool

	lock iolock.Mutex
	sets map[string]*setFiles // by directory
}

// setFiles is what has been read of one journal.
type setFiles struct {
	sum   [8]byte // the table's checksum, from before it was read
	table *Books  // without the ring's entries
	whole *Books  // nil until a log needs the ring
	live  bool    // the writer of the table's run was alive
}

// Owed is [Books.Owed] for a log wherever its Set is. It also takes a layout that shows damage.
func (f *Finder) Owed(layout *manifest.Layout) (Owed, error) {
	marked, err := withMark(layout)
	if err != nil || marked.Marked && marked.Slots.Mark.LogID == 0 && !marked.Slots.Mark.DependsOnJournal() {
		return Owed{}, err
	}
	f.lock.Lock()
	defer f.lock.Unlock()
	owed, err := f.find(marked, false)
	if errors.Is(err, record.ErrCorrupt) || errors.Is(err, fs.ErrPermission) || err == nil && owed.leavesHole(marked) {
		owed, err = f.find(marked, true)
	}
	// Callers count cuts by the layout that they gave.
	owed.reach.Cuts -= marked.Slots.Mark.Cuts - layout.Slots.Mark.Cuts
	switch {
	case errors.Is(err, fs.ErrPermission) && !marked.Slots.Mark.DependsOnJournal():
		return Owed{}, nil // the log is whole by itself, and only an older copy goes unnoticed
	case errors.Is(err, fs.ErrPermission):
		return Owed{}, fmt.Errorf("the newest records of %s may be only in its Set's journal, which only its owner may read, since it has those of every log. "+
			"Use that account, or have the Set's program open the log: %w", layout.Dir.Path, err)
	case f.ForWriting || err != nil:
		return owed, err
	}
	return owed.Missing(layout)
}

// withMark gives a layout back the sound mark that damage to another file has taken from it.
func withMark(layout *manifest.Layout) (*manifest.Layout, error) {
	if layout.Marked || len(layout.Damage) == 0 {
		return layout, nil
	}
	slots, err := layout.Dir.ReadMark()
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, record.ErrCorrupt) {
		return layout, nil
	}
	marked := *layout
	marked.Marked, marked.Slots = true, slots
	marked.Tails = slices.DeleteFunc(slices.Clone(layout.Tails), func(base int64) bool { return base < slots.Mark.Tail.Base })
	return &marked, err
}

func (f *Finder) find(layout *manifest.Layout, refresh bool) (Owed, error) {
	set, name, err := f.setOf(layout, refresh)
	if err != nil {
		return Owed{}, err
	}
	books := set.table
	if f.needsRing(set, name, layout.Slots.Mark) {
		if set.whole == nil {
			whole, err := Read(books.dir)
			if err != nil {
				return Owed{}, err
			}
			set.whole = whole
		}
		books = set.whole
	}
	c, err := books.claimAs(name, layout)
	switch a := books.accounts[name]; {
	case !layout.Marked && a != nil && a.Token != 0 && (err != nil || len(layout.Damage) > 0):
		owed, readErr := (&claim{*a, books.dir, books.head}).salvage(layout)
		if readErr != nil {
			return Owed{}, readErr
		}
		return owed, markError(layout, errors.New("the log depended on its Set's journal, and only its mark could tell which records there are its own"))
	case err != nil:
		return Owed{}, err
	}
	return c.collect(layout)
}

// needsRing reports whether the ring may tell more of a log than its segment and the table do.
func (f *Finder) needsRing(set *setFiles, name string, mark manifest.Mark) bool {
	a := set.table.accounts[name]
	if mark.DependsOnJournal() {
		a = set.table.byToken(mark.Journal.Token, a)
	}
	if a == nil || a.Token == 0 || a.Saved || set.table.head.Salt == 0 {
		return false
	}
	// Under another name it is a copy, to which the live writer has not been writing.
	return f.ForWriting || !set.live || a.name != name
}

// setOf returns the journal that knows a log, or else the one beside it, and the log's name there.
func (f *Finder) setOf(layout *manifest.Layout, refresh bool) (set *setFiles, name string, _ error) {
	mark := layout.Slots.Mark
	for _, path := range spellings(layout.Dir) {
		found, err := f.read(manifest.Dir{FS: layout.Dir.FS, Path: filepath.Dir(path)}, refresh)
		if err != nil {
			return nil, "", err
		}
		a := found.table.accounts[filepath.Base(path)]
		if a != nil && (a.LogID == mark.LogID || !layout.Marked) {
			return found, a.name, nil
		}
		if set == nil || mark.DependsOnJournal() && mark.Journal.Set == found.table.head.Set {
			set, name = found, filepath.Base(path)
		}
	}
	return set, name, nil
}

// spellings returns the paths under which a Set may know a directory. A link may lead
// from a Set to a log on another disk, or from elsewhere to a log in a Set.
func spellings(dir manifest.Dir) []string {
	if !vfs.IsOS(dir.FS) {
		return []string{filepath.Clean(dir.Path)}
	}
	given, err := filepath.Abs(dir.Path)
	if err != nil {
		return []string{dir.Path}
	}
	if !sameFile(given, dir.Path) { // ".." has left a working directory that was entered through a link
		working, _ := os.Getwd()
		working, _ = filepath.EvalSymlinks(working)
		given = filepath.Join(working, dir.Path)
	}
	if resolved, err := filepath.EvalSymlinks(given); err == nil && resolved != given {
		return []string{given, resolved}
	}
	return []string{given}
}

func sameFile(a, b string) bool {
	aInfo, aErr := os.Stat(a)
	bInfo, bErr := os.Stat(b)
	return aErr == nil && bErr == nil && os.SameFile(aInfo, bInfo)
}

// read returns what is known of the journal in dir. With refresh, that is of the table as it is now.
func (f *Finder) read(dir manifest.Dir, refresh bool) (*setFiles, error) {
	known := f.sets[dir.Path]
	if known != nil && !refresh {
		return known, nil
	}
	sum, err := tableSum(dir)
	if err != nil || known != nil && known.sum == sum {
		return known, err
	}
	table, err := readRows(dir)
	if err != nil {
		return nil, err
	}
	if f.sets == nil {
		f.sets = map[string]*setFiles{}
	}
	f.sets[dir.Path] = &setFiles{sum: sum, table: table, live: !f.ForWriting && runIsLive(dir, table.head)}
	return f.sets[dir.Path], nil
}

// tableSum returns the checksum with which the table ends, or zeros.
func tableSum(dir manifest.Dir) (sum [8]byte, _ error) {
	file, err := dir.FS.Open(dir.File(TableName))
	if errors.Is(err, fs.ErrNotExist) {
		return sum, nil
	}
	if err != nil {
		return sum, err
	}
	defer file.Close()
	size, err := file.Size()
	if err == nil && size >= int64(len(sum)) {
		_, err = io.ReadFull(io.NewSectionReader(file, size-int64(len(sum)), size), sum[:])
	}
	return sum, err
}

func runIsLive(dir manifest.Dir, h head) bool {
	if h.Salt == 0 {
		return false
	}
	mark, err := dir.FS.Open(dir.File(markName))
	if err != nil {
		return false
	}
	defer mark.Close()
	return isLive(mark, salt(h.Salt))
}
