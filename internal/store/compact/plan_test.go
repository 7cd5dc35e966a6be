package compact

import (
	"slices"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

func sized(base, next, size int64) Segment {
	s := Segment{Summary: manifest.Empty(base).Summary, Until: next}
	s.Size = size
	if size > 0 {
		s.Next = next
	}
	return s
}

func TestGroups(t *testing.T) {
	const span = segment.MaxSpan
	dated := func(s Segment, hour int64) Segment {
		s.Oldest, s.Newest = time.Unix(3600*hour, 0), time.Unix(3600*hour, 0)
		return s
	}
	for name, c := range map[string]struct {
		sealed []Segment
		end    int64
		want   []int
	}{
		"up to the size":       {[]Segment{sized(0, 1, 60), sized(1, 2, 40), sized(2, 3, 1)}, 3, []int{2, 1}},
		"one over the size":    {[]Segment{sized(0, 1, 500), sized(1, 2, 1)}, 2, []int{1, 1}},
		"empty ones join":      {[]Segment{sized(0, 1, 0), sized(1, 2, 500), sized(2, 3, 0)}, 3, []int{3}},
		"none from the end on": {[]Segment{sized(0, 5, 1), sized(5, 9, 1), sized(9, 10, 1)}, 6, []int{2}},
		"up to the span":       {[]Segment{sized(0, 1, 0), sized(1, span+1, 1), sized(span+1, span+2, 1)}, 2 * span, []int{2, 1}},
		"up to MaxAge":         {[]Segment{dated(sized(0, 1, 1), 1), dated(sized(1, 2, 1), 2), dated(sized(2, 3, 1), 3)}, 3, []int{2, 1}},
	} {
		l := Log{Sealed: c.sealed}
		l.Policy.MaxAge = time.Hour
		var got []int
		for _, group := range l.Groups(c.end, 100) {
			got = append(got, len(group))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: groups of %v, want %v", name, got, c.want)
		}
	}
}

func TestDirtyRatioCountsOnlyWhatCanBeCleaned(t *testing.T) {
	l := Log{Sealed: []Segment{sized(0, 100, 1000), sized(100, 200, 1000)}, Dirty: 60}
	l.Policy.DirtyRatio = 0.5
	for limit, want := range map[int64]bool{50: false, 60: false, 119: false, 121: true, 200: true} {
		if got := l.DirtyDue(limit); got != want {
			t.Errorf("DirtyDue(%d) = %v", limit, got)
		}
	}
}
