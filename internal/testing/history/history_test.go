package history

import (
	"maps"
	"slices"
	"testing"
)

func TestTheCheckerNamesEachAnomaly(t *testing.T) {
	p, a, b, c := Place{PlainTopic, 0}, Entry{0, Stamp{"w", 1}}, Entry{1, Stamp{"w", 2}}, Entry{2, Stamp{"w", 3}}
	committed, end, group := Entry{0, Stamp{"x", 1}}, Gauge{"end", p}, Gauge{"classic", p}
	for _, test := range []struct {
		want  Anomaly
		spoil func(h *History)
	}{
		{"", func(h *History) { h.Sightings[end] = append(h.Sightings[end], Sighting{0, 1}) }},
		{Lost, func(h *History) { h.Acknowledged[p] = append(h.Acknowledged[p], Entry{3, Stamp{"w", 4}}) }},
		{Lost, func(h *History) { h.Stretches[0].Entries[2].Number++ }},
		{Lost, func(h *History) { h.Outcomes[Stamp{"x", 2}] = true }},
		{Duplicated, func(h *History) { h.Final[p] = append(h.Final[p], Entry{3, c.Stamp}) }},
		{Duplicated, func(h *History) { h.Stretches[0].Entries = []Entry{a, a} }},
		{Reordered, func(h *History) { h.Final[p] = append(h.Final[p], Entry{3, Stamp{"w", 0}}) }},
		{Reordered, func(h *History) { h.Stretches[0].Entries = []Entry{b, a} }},
		{Skipped, func(h *History) { h.Stretches[0].Entries = []Entry{a, c} }},
		{Aborted, func(h *History) { h.Outcomes[committed.Stamp] = false }},
		{Torn, func(h *History) { delete(h.Final, Place{AtomicTopic, 1}) }},
		{WentBack, func(h *History) { h.Sightings[end] = append(h.Sightings[end], Sighting{1, 2}) }},
		{"", func(h *History) { h.Sightings[group] = []Sighting{{0, 3}}; h.SightAtLeast(group, 2) }},
		{WentBack, func(h *History) {
			h.SightAtLeast(group, 3)
			h.Sightings[group] = append(h.Sightings[group], Sighting{0, 2})
		}},
	} {
		h := New()
		h.Acknowledged[p], h.Final[p], h.Stretches = []Entry{a, b, c}, []Entry{a, b, c}, []*Stretch{{p, []Entry{a, b, c}}}
		h.Outcomes[committed.Stamp], h.Sightings[end] = true, []Sighting{{0, 1}, {1, 3}}
		for i := range int32(Partitions) {
			h.Final[Place{AtomicTopic, i}] = []Entry{committed}
		}
		test.spoil(h)
		if got := slices.Collect(maps.Keys(h.Check())); len(got) > 1 || append(got, "")[0] != test.want {
			t.Errorf("got %v, want %q", h.Check(), test.want)
		}
	}
}
