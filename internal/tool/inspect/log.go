package inspect

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// A Log is what a survey found at a [Place]. It never changes, and keeps no file open.
type Log struct {
	Place
	// OnRead, if set, is told the size of each read from a segment, on any goroutine.
	OnRead func(bytes int64)

	journals *journal.Finder
	dir      manifest.Dir
	marked   bool
	mark     manifest.Mark
	start    int64
	segments []*segmentFile
	damage   []Fault // what the names, the sizes, the mark and the segment list show
	notes    []string
}

// A segmentFile is one segment as the survey found it. The mark or the segment list covers
// its first stored.Size bytes.
type segmentFile struct {
	path   string
	info   os.FileInfo // nil if the file is missing
	named  bool        // the file's name gives base
	base   int64
	until  int64 // the next segment's base, or MaxInt64
	size   int64 // bytes to read
	stored manifest.Segment
	summed bool              // stored holds the checksums of the indexes
	beyond manifest.TailRule // for the bytes past stored.Size
	kept   record.Batch      // follows the file's batches during a cut

	owed    journal.Owed // has the bytes that only the Set's journal holds; size counts them
	durable int64        // the log's Set has seen this many bytes durable
}

// maxRelooks bounds how often a fault in a changing file is put down to a live writer.
const maxRelooks = 5

func (l *Log) reopen() (*Log, error) {
	fresh, err := Open(l.Place, l.journals)
	if err == nil {
		fresh.OnRead = l.OnRead
	}
	return fresh, err
}

// Size returns the bytes in the log's segments.
func (l *Log) Size() (bytes int64) {
	for _, p := range l.segments {
		bytes += p.size
	}
	return bytes
}

// Start returns the lowest offset that the log may hold.
func (l *Log) Start() int64 { return l.start }

// Dir returns the partition directory, or "" for a file that is part of none.
func (l *Log) Dir() string { return l.dir.Path }

// Open surveys a place. Its error means that it could not look; damage shows when the log is read.
// Logs that share a Finder share the reading of their Set's journal.
func Open(place Place, journals *journal.Finder) (*Log, error) {
	if err := RefuseSetsOwn(place.Path); err != nil {
		return nil, err
	}
	if !place.IsFile {
		return surveyDir(place, place.Path, journals)
	}
	dir := filepath.Dir(place.Path)
	if _, ext, _ := segment.ParseName(filepath.Base(place.Path)); ext == segment.LogExt && !isRemoved(dir) {
		// The directory's mark applies to the file, but the file can be read without it.
		l, err := surveyDir(place, dir, journals)
		if _, mayBeShort := errors.AsType[journalError](err); mayBeShort || errors.Is(err, manifest.ErrVersion) {
			return nil, err
		}
		if err == nil && l.keepOnly(place.Path) {
			return l, l.checkIsLog()
		}
	}
	return surveyFile(place)
}

func surveyDir(place Place, path string, journals *journal.Finder) (*Log, error) {
	dir := manifest.Dir{FS: vfs.OS(), Path: path}
	for _, name := range [...]string{manifest.MarkName, manifest.ListName, manifest.CutName, filepath.Join("..", kafkadir.LogStartName)} {
		if _, err := statRegular(dir.File(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	var l *Log
	var failure error
	err := dir.Look(func(layout *manifest.Layout) error {
		l, failure = newLog(place, layout, journals)
		if failure == nil && len(l.damage) > 0 {
			return l.damage[0]
		}
		return failure
	})
	if failure == nil && err != nil && !errors.Is(err, record.ErrCorrupt) {
		return nil, plain(err)
	}
	return l, failure
}

func newLog(place Place, layout *manifest.Layout, journals *journal.Finder) (*Log, error) {
	kafkasStart, err := kafkadir.LogStart(layout)
	if err != nil {
		return nil, err
	}
	mark := layout.Slots.Mark
	l := &Log{
		Place: place, journals: journals, dir: layout.Dir, marked: layout.Marked, mark: mark,
		start: max(mark.Start, kafkasStart), notes: notesOn(layout),
	}
	for _, damage := range layout.Damage {
		fault, _ := asFault(damage)
		l.damage = append(l.damage, fault)
	}
	// The sizes are taken after the journal is read, so a live log is never shorter than that says.
	owed, err := journals.Owed(layout)
	if fault, damaged := asFault(err); damaged {
		l.damage = append(l.damage, fault)
	} else if err != nil {
		return nil, journalError{err}
	}
	if mark.Intent == manifest.Reset {
		l.start = mark.Target
		l.checkReach(layout, owed, mark.Tail.Summary)
		return l, nil
	}
	for _, sealed := range layout.Sealed {
		l.segments = append(l.segments, &segmentFile{base: sealed.Base, until: sealed.Until, stored: sealed, summed: true})
	}
	for i := range layout.Tails {
		l.segments = append(l.segments, tailOf(layout, i))
	}
	for i, p := range l.segments {
		p.path, p.named = l.dir.File(layout.LogName(p.base)), true
		p.info, err = statRegular(p.path)
		if errors.Is(err, fs.ErrNotExist) && l.damageIn(p) != nil {
			continue
		}
		if err != nil {
			return nil, err
		}
		p.size = p.info.Size()
		if i < len(layout.Sealed) || mark.Intent == manifest.Cut {
			p.size = min(p.size, p.stored.Size)
		}
	}
	l.takeOwed(layout, owed)
	return l, nil
}

// tailOf describes one of the segments that the list does not hold.
func tailOf(layout *manifest.Layout, i int) *segmentFile {
	mark, base, last := layout.Slots.Mark, layout.Tails[i], i == len(layout.Tails)-1
	p := &segmentFile{base: base, until: math.MaxInt64, stored: manifest.Empty(base), beyond: mark.RuleFor(base, last)}
	if layout.Marked && i == 0 {
		p.stored, p.summed, p.kept = mark.Tail, mark.AtRest, layout.Kept
	}
	if !last {
		p.until = layout.Tails[i+1]
	}
	return p
}

func notesOn(layout *manifest.Layout) (notes []string) {
	if layout.Slots.Degraded {
		notes = append(notes, "one of the mark's two slots is unsound, as a crash may leave it; the other is used")
	}
	if intent := layout.Slots.Mark.Intent; intent != manifest.None {
		change := map[manifest.Intent]string{manifest.Cut: "truncation", manifest.Reset: "reset", manifest.Swap: "compaction", manifest.Install: "backup"}[intent]
		notes = append(notes, "a "+change+" is committed but unfinished; the log is shown as it will be")
	}
	if len(layout.Leftovers) > 0 {
		notes = append(notes, "no part of the log, and removed when it is next opened: "+listSome(layout.Leftovers))
	}
	aside := slices.DeleteFunc(slices.Clone(layout.Names), func(name string) bool { return !manifest.IsAside(name) })
	if len(aside) > 0 {
		notes = append(notes, "a recovery cut sound batches from the log, which may have been acknowledged, and kept them in "+listSome(aside)+
			"; to read one, run: logdump records --skip-damaged FILE")
	}
	return notes
}

// keepOnly narrows the log to the segment at path. It reports false if that is not one of
// the log's.
func (l *Log) keepOnly(path string) bool {
	i := slices.IndexFunc(l.segments, func(p *segmentFile) bool { return p.path == path })
	if i < 0 {
		return false
	}
	p := l.segments[i]
	l.segments, l.start, l.notes = []*segmentFile{p}, min(max(l.start, p.base), p.until), nil
	l.damage = slices.DeleteFunc(l.damage, func(f Fault) bool {
		_, _, inSegment := segment.ParseName(filepath.Base(f.File))
		return inSegment && f.File != path
	})
	return true
}

func surveyFile(place Place) (*Log, error) {
	info, err := statRegular(place.Path)
	if err != nil {
		return nil, err
	}
	p := &segmentFile{path: place.Path, info: info, until: math.MaxInt64, size: info.Size(), beyond: manifest.Foreign}
	if base, ext, ok := segment.ParseName(filepath.Base(place.Path)); ok && strings.HasPrefix(ext, segment.LogExt) {
		p.base, p.named = base, true
	}
	offset, aside := manifest.AsideOffset(filepath.Base(place.Path))
	if aside {
		p.base, p.named = offset, true
	}
	p.stored = manifest.Empty(p.base)
	l := &Log{Place: place, journals: new(journal.Finder), start: p.base, segments: []*segmentFile{p}}
	if aside {
		return l, nil // a set-aside file starts with a bad batch
	}
	return l, l.checkIsLog()
}

// checkIsLog refuses a lone file that is no segment at all. Any file would otherwise pass
// for an empty log with a torn tail.
func (l *Log) checkIsLog() error {
	p := l.segments[0]
	if l.marked || p.named && p.size == 0 {
		return nil
	}
	b, err := l.openSegment(p)
	if err != nil {
		return err
	}
	defer b.close()
	if !p.named {
		// Only a segment's name is worth a search of the whole file.
		_, err = b.reader.Peek()
	} else if _, err = b.next(); errors.Is(err, record.ErrCorrupt) || errors.Is(err, io.EOF) && b.torn == 0 {
		return nil
	}
	if errors.Is(err, io.EOF) || errors.Is(err, record.ErrCorrupt) {
		return fmt.Errorf("%s is no log: it does not start with a record batch", p.path)
	}
	return err
}

// damageIn returns what the survey found wrong with a segment's file.
func (l *Log) damageIn(p *segmentFile) *Fault {
	if i := slices.IndexFunc(l.damage, func(f Fault) bool { return f.File == p.path }); i >= 0 {
		return &l.damage[i]
	}
	return nil
}

// changed reports whether a writer has touched the mark or p since the survey.
func (l *Log) changed(p *segmentFile) bool {
	if l.dir.Path != "" {
		slots, err := l.dir.ReadMark()
		if err == nil && (l.marked && slots.Mark != l.mark || !l.marked && len(l.damage) == 0) {
			return true
		}
	}
	now, err := os.Stat(p.path)
	if err != nil || p.info == nil {
		return (err == nil) != (p.info != nil)
	}
	return !os.SameFile(now, p.info) || now.Size() != p.info.Size() || !now.ModTime().Equal(p.info.ModTime())
}
