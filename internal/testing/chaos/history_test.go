package chaos

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
)

type place struct {
	topic     string
	partition int32
}

// A stamp is a record's value. Each writer counts up, and a transaction writes one stamp to every partition.
type stamp struct {
	writer string
	number int64
}

type entry struct {
	offset int64
	stamp
}

// A stretch is what one consumer read of a partition in one go.
type stretch struct {
	place
	entries []entry
}

// A mark is an offset that may never go back: a partition's end, or a group's commit.
type mark struct {
	what string
	place
}

type sighting struct {
	epoch  int32
	offset int64
}

// A history is what the clients were told.
type history struct {
	mu           sync.Mutex
	acknowledged map[place][]entry
	outcomes     map[stamp]bool // whether a transaction committed, if its producer was told
	stretches    []*stretch
	sightings    map[mark][]sighting
	final        map[place][]entry // what a reader of committed records finds at the end
}

func newHistory() *history {
	return &history{acknowledged: map[place][]entry{}, outcomes: map[stamp]bool{}, sightings: map[mark][]sighting{}, final: map[place][]entry{}}
}

func (h *history) note(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

// sightAtLeast notes an acknowledged commit. The coordinator may already have shown a
// later one, whose answer never reached the member, so this is only a lower bound.
func (h *history) sightAtLeast(m mark, offset int64) {
	for _, earlier := range h.sightings[m] {
		offset = max(offset, earlier.offset)
	}
	h.sightings[m] = append(h.sightings[m], sighting{offset: offset})
}

type anomaly string

const (
	lost       anomaly = "lost"
	duplicated anomaly = "duplicated"
	reordered  anomaly = "reordered"
	skipped    anomaly = "skipped"
	aborted    anomaly = "aborted read"
	torn       anomaly = "torn transaction"
	wentBack   anomaly = "offset went back"
)

// findings has the first example of each kind.
type findings map[anomaly]string

func (f findings) add(kind anomaly, format string, args ...any) {
	if f[kind] == "" {
		f[kind] = fmt.Sprintf(format, args...)
	}
}

func (h *history) check() findings {
	f := findings{}
	h.checkFinal(f)
	for p, entries := range h.acknowledged {
		for _, e := range entries {
			if _, found := h.find(p, e); !found {
				f.add(lost, "%v was acknowledged in %v", e, p)
			}
		}
	}
	for _, s := range h.stretches {
		h.checkStretch(f, s)
	}
	for m, sightings := range h.sightings {
		// A leader that has been replaced, and does not know, may give an old answer under its old epoch.
		for i, highest := 0, (sighting{}); i < len(sightings); i++ {
			if s := sightings[i]; s.offset >= highest.offset {
				highest = s
			} else if s.epoch >= highest.epoch {
				f.add(wentBack, "%v was %v, and then %v", m, highest, s)
			}
		}
	}
	return f
}

func (h *history) find(p place, e entry) (int, bool) {
	i, found := slices.BinarySearchFunc(h.final[p], e.offset, func(e entry, offset int64) int { return int(e.offset - offset) })
	return i, found && h.final[p][i] == e
}

func (h *history) checkFinal(f findings) {
	copies := map[stamp]int{}
	for p, entries := range h.final {
		seen, latest := map[stamp]bool{}, map[string]int64{}
		for _, e := range entries {
			if seen[e.stamp] {
				f.add(duplicated, "%v is twice in %v", e, p)
			} else if e.number < latest[e.writer] {
				f.add(reordered, "%v follows number %d in %v", e, latest[e.writer], p)
			}
			seen[e.stamp], latest[e.writer] = true, e.number
			if p.topic == atomicTopic {
				copies[e.stamp]++
			}
		}
	}
	for s, count := range copies {
		if count < partitions {
			f.add(torn, "%v is in %d partitions", s, count)
		}
	}
	for s, committed := range h.outcomes {
		if committed && copies[s] == 0 {
			f.add(lost, "the transaction %v was committed", s)
		} else if !committed && copies[s] > 0 {
			f.add(aborted, "%v is there at the end", s)
		}
	}
}

func (h *history) checkStretch(f findings, s *stretch) {
	last := -1
	for _, e := range s.entries {
		i, found := h.find(s.place, e)
		switch committed, known := h.outcomes[e.stamp]; {
		case known && !committed:
			f.add(aborted, "%v was read from %v", e, s.place)
		case !found:
			f.add(lost, "%v was read from %v", e, s.place)
		case i == last:
			f.add(duplicated, "%v was read twice from %v", e, s.place)
		case i < last:
			f.add(reordered, "%v was read from %v after %v", e, s.place, h.final[s.place][last])
		case last >= 0 && i > last+1:
			f.add(skipped, "%v was read from %v right after %v", e, s.place, h.final[s.place][last])
		}
		if found {
			last = i
		}
	}
}

func TestTheCheckerNamesEachAnomaly(t *testing.T) {
	p, a, b, c := place{plainTopic, 0}, entry{0, stamp{"w", 1}}, entry{1, stamp{"w", 2}}, entry{2, stamp{"w", 3}}
	committed, end, group := entry{0, stamp{"x", 1}}, mark{"end", p}, mark{"classic", p}
	for _, test := range []struct {
		want  anomaly
		spoil func(h *history)
	}{
		{"", func(h *history) { h.sightings[end] = append(h.sightings[end], sighting{0, 1}) }},
		{lost, func(h *history) { h.acknowledged[p] = append(h.acknowledged[p], entry{3, stamp{"w", 4}}) }},
		{lost, func(h *history) { h.stretches[0].entries[2].number++ }},
		{lost, func(h *history) { h.outcomes[stamp{"x", 2}] = true }},
		{duplicated, func(h *history) { h.final[p] = append(h.final[p], entry{3, c.stamp}) }},
		{duplicated, func(h *history) { h.stretches[0].entries = []entry{a, a} }},
		{reordered, func(h *history) { h.final[p] = append(h.final[p], entry{3, stamp{"w", 0}}) }},
		{reordered, func(h *history) { h.stretches[0].entries = []entry{b, a} }},
		{skipped, func(h *history) { h.stretches[0].entries = []entry{a, c} }},
		{aborted, func(h *history) { h.outcomes[committed.stamp] = false }},
		{torn, func(h *history) { delete(h.final, place{atomicTopic, 1}) }},
		{wentBack, func(h *history) { h.sightings[end] = append(h.sightings[end], sighting{1, 2}) }},
		{"", func(h *history) { h.sightings[group] = []sighting{{0, 3}}; h.sightAtLeast(group, 2) }},
		{wentBack, func(h *history) {
			h.sightAtLeast(group, 3)
			h.sightings[group] = append(h.sightings[group], sighting{0, 2})
		}},
	} {
		h := newHistory()
		h.acknowledged[p], h.final[p], h.stretches = []entry{a, b, c}, []entry{a, b, c}, []*stretch{{p, []entry{a, b, c}}}
		h.outcomes[committed.stamp], h.sightings[end] = true, []sighting{{0, 1}, {1, 3}}
		for i := range int32(partitions) {
			h.final[place{atomicTopic, i}] = []entry{committed}
		}
		test.spoil(h)
		if got := slices.Collect(maps.Keys(h.check())); len(got) > 1 || append(got, "")[0] != test.want {
			t.Errorf("got %v, want %q", h.check(), test.want)
		}
	}
}
