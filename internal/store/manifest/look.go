package manifest

import (
	"slices"

	"github.com/kauri/kauri/segment"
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

// withoutAppends clears the fields that [MarkWriter.Advance] changes.
func (m Mark) withoutAppends() Mark {
	if !m.AtRest {
		m.Tail = Segment{Summary: segment.Empty(m.Tail.Base)}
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
