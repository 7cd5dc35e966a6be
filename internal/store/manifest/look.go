package manifest

import (
	"errors"
	"io/fs"
	"slices"
)

// maxLooks keeps a busy writer from hiding real damage for ever.
const maxLooks = 100

// Look surveys a directory that another process may be writing, and calls read with the
// layout. It takes no lock, and returns the error of the last call.
//
// A kauri writer's files agree with each other at every instant, or a crash could break the
// log. But a reader sees them at different instants: it may read the mark, and then miss a
// segment that retention has deleted meanwhile. Such a fault goes away, and real damage
// stays. So a reader beside a writer keeps to three rules:
//
//  1. A failure counts only if it recurs in a fresh layout, and the directory did not
//     change during that try. Look sees to this.
//  2. Appends are no such change. They only add bytes above the mark, where [TailRule]
//     takes a half-written batch for the end of the log.
//  3. Only a truncation changes bytes that were already read, and the mark counts it first.
//     [Mark.CutSince] tells which offsets can no longer be believed.
func (d Dir) Look(read func(*Layout) error) error {
	for looks := 1; ; looks++ {
		layout, err := d.Survey()
		if err != nil {
			return err
		}
		found := *layout // read may change layout
		err = read(layout)
		if err == nil || looks == maxLooks || looks > 1 && found.isCurrent() {
			return err
		}
	}
}

// isCurrent reports whether a new survey finds the same, appends aside.
func (l *Layout) isCurrent() bool {
	now, err := l.Dir.Survey()
	return err == nil && now.Slots.Mark.withoutAppends() == l.Slots.Mark.withoutAppends() &&
		slices.Equal(now.Names, l.Names) && len(now.Damage) == len(l.Damage)
}

// CatchUp is the cheap alternative to a new survey. It reports whether at most the last
// segment has grown since l was surveyed, and if so brings l's mark up to date.
func (l *Layout) CatchUp() bool {
	slots, err := l.Dir.ReadMark()
	if !l.Marked {
		return errors.Is(err, fs.ErrNotExist) && l.hasSameNames()
	}
	if err != nil || slots.Mark.withoutAppends() != l.Slots.Mark.withoutAppends() {
		return false
	}
	l.Slots = slots
	// kauri announces a new segment in the mark. Kafka does not, so list its directory.
	return !slots.Mark.AtRest && len(l.Tails) == 1 || l.hasSameNames()
}

func (l *Layout) hasSameNames() bool {
	names, err := l.Dir.FS.List(l.Dir.Path)
	return err == nil && slices.Equal(names, l.Names)
}

// withoutAppends clears the fields that [MarkWriter.Advance] changes.
func (m Mark) withoutAppends() Mark {
	if !m.AtRest {
		m.Tail = Empty(m.Tail.Base)
	}
	return m
}

// CutSince reports whether the log's end was truncated after an earlier mark was read, and
// the lowest offset that may have been removed. The mark records only where the latest cut
// was, so after several any offset may have been.
func (m Mark) CutSince(earlier Mark) (lowest int64, cut bool) {
	if m.Cuts == earlier.Cuts+1 {
		return m.LastCut, true
	}
	return 0, m.Cuts != earlier.Cuts
}
