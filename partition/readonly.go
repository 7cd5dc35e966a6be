package partition

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// maxLooks bounds how often a ReadOnly log looks again at a directory that
// changed while it looked.
const maxLooks = 100

// watcher keeps a ReadOnly log's view in step with another process's writes.
type watcher struct {
	mu   sync.Mutex
	seen *finding
}

// refresh brings the view up to date.
func (l *Log) refresh() error { return l.look(false) }

// recheck follows a read, whose bytes a truncation may have changed. After a
// failed one it looks at every file anew, since one may have been replaced.
func (l *Log) recheck(readErr error) {
	expected := readErr == nil || errors.Is(readErr, ErrOutOfRange) || errors.Is(readErr, ErrNotFound)
	_ = l.look(!expected) // the read's own outcome stands unless the view moves
}

func (l *Log) look(anew bool) error {
	w := &l.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.closed.Load() {
		return ErrClosed
	}
	if w.seen != nil && !anew && l.unchanged(w.seen.layout) {
		if f, err := l.inspect(w.seen.layout, w.seen.reusable()); err == nil {
			l.show(f)
			return nil
		}
	}
	for looks := 1; ; looks++ {
		layout, err := l.readLayout()
		if err != nil {
			return err
		}
		var f *finding
		switch {
		case len(layout.Damage) > 0:
			err = layout.Damage[0]
		case len(layout.Tails) == 0:
			return fmt.Errorf("%s holds no log: %w", l.dir.Path, fs.ErrNotExist)
		case looks == 1 && w.seen != nil && w.seen.mark().Cuts == layout.Slots.Mark.Cuts:
			f, err = l.inspect(layout, w.seen.reusable())
		default:
			f, err = l.inspect(layout, nil)
		}
		if err == nil {
			l.show(f)
			return nil
		}
		// A live writer's files can disagree for a moment. Damage stays put.
		if looks == maxLooks || looks > 1 && l.stillStands(layout) {
			return err
		}
	}
}

// reusable returns f if its tail holds only what is in the file.
func (f *finding) reusable() *finding {
	if f.mark().Intent == manifest.Cut {
		return nil
	}
	return f
}

// unchanged reports whether at most the last segment has grown, and if so moves
// the layout's mark along.
func (l *Log) unchanged(layout *manifest.Layout) bool {
	slots, err := l.dir.ReadMark()
	if !layout.Marked {
		return errors.Is(err, fs.ErrNotExist) && l.sameNames(layout)
	}
	if err != nil || shape(slots.Mark) != shape(layout.Slots.Mark) {
		return false
	}
	layout.Slots = slots
	// Our writer announces a new file in the mark. Kafka does not.
	return !slots.Mark.AtRest && len(layout.Tails) == 1 || l.sameNames(layout)
}

// stillStands is unchanged for a layout that shows damage, perhaps in the mark.
func (l *Log) stillStands(layout *manifest.Layout) bool {
	again, err := l.readLayout()
	return err == nil && shape(again.Slots.Mark) == shape(layout.Slots.Mark) && slices.Equal(again.Names, layout.Names) &&
		len(again.Damage) == len(layout.Damage)
}

// shape is a mark less what appends change.
func shape(mark manifest.Mark) manifest.Mark {
	if !mark.AtRest {
		mark.Tail = manifest.Segment{Summary: segment.Empty(mark.Tail.Base)}
	}
	return mark
}

func (l *Log) sameNames(layout *manifest.Layout) bool {
	names, err := l.dir.FS.List(l.dir.Path)
	return err == nil && slices.Equal(names, layout.Names)
}

// show publishes a finding. Parts that still stand keep their open files.
func (l *Log) show(f *finding) {
	seen, old := l.watcher.seen, l.views.load()
	l.watcher.seen = f
	tail, summary, indexes := f.tailPart()
	cutAt := int64(noOffset)
	if seen != nil {
		cutAt = f.cutSince(seen, old.summary.Next, summary.Next)
	}
	keep := func(p *part) *part {
		if seen != nil && cutAt == noOffset {
			if known := old.partAt(p.Base); known.standsFor(p) {
				return known
			}
		}
		return p
	}

	next := view{start: f.mark().Start, sealed: old.sealed, tail: keep(tail)}
	same := next.start == old.start && next.tail == old.tail
	if !same || seen.layout != f.layout {
		next.sealed = newSealedSet()
		for _, entry := range f.sealed() {
			fresh := &part{Segment: entry, name: f.layout.LogName(entry.Base)}
			p := keep(fresh)
			same = same && p != fresh
			next.sealed.ReplaceOrInsert(placed{p.Base, p})
		}
	}
	if same && next.sealed.Len() == old.sealed.Len() {
		if summary != old.summary {
			l.views.grow(&summary, indexes)
		}
		return
	}
	l.views.change(func(v *view) {
		if cutAt != noOffset {
			v.addCut(cutAt)
		}
		v.start, v.sealed, v.tail, v.summary, v.indexes = next.start, next.sealed, next.tail, summary, indexes
	})
	for p := range old.parts(0) {
		if next.partAt(p.Base) != p {
			l.retire(p)
		}
	}
}

func (p *part) standsFor(other *part) bool {
	return p.live == other.live && p.Segment == other.Segment && p.name == other.name && bytes.Equal(p.kept, other.kept)
}

func (f *finding) tailPart() (*part, segment.Summary, segment.Indexes) {
	mark := f.mark()
	if f.tail == nil {
		return &part{Segment: mark.Tail}, mark.Tail.Summary, segment.Indexes{}
	}
	summary := f.tail.Summary()
	if mark.Intent != manifest.Cut {
		return &part{Segment: manifest.Segment{Summary: segment.Empty(summary.Base)}, live: true}, summary, f.tail.Indexes()
	}
	summary.Next = mark.Target
	return &part{Segment: manifest.Describe(f.tail, mark.Target), kept: f.layout.Kept}, summary, segment.Indexes{}
}

// cutSince returns the lowest offset that may have been taken from the end
// since seen, or noOffset.
func (f *finding) cutSince(seen *finding, oldEnd, end int64) int64 {
	mark := f.mark()
	switch cuts := mark.Cuts - seen.mark().Cuts; {
	case cuts == 1:
		return mark.LastCut
	case cuts != 0:
		return mark.Start // only the latest is known, so assume the worst
	case end < oldEnd:
		return end
	}
	return noOffset
}

// overlaid is a file as an unfinished cut will leave it.
type overlaid struct {
	vfs.File
	position int64
	kept     []byte
}

func (overlaid) OSFile() *os.File { return nil }

func (o overlaid) ReadAt(p []byte, position int64) (n int, err error) {
	if below := int(min(int64(len(p)), o.position-position)); below > 0 {
		if n, err = o.File.ReadAt(p[:below], position); err != nil || n == len(p) {
			return n, err
		}
	}
	more, err := bytes.NewReader(o.kept).ReadAt(p[n:], position+int64(n)-o.position)
	return n + more, err
}
