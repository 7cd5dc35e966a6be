package history

import (
	"fmt"
	"slices"
)

// An Anomaly is a way in which a cluster can break its promises.
type Anomaly string

// The anomalies that [History.Check] looks for.
const (
	Lost       Anomaly = "lost"
	Duplicated Anomaly = "duplicated"
	Reordered  Anomaly = "reordered"
	Skipped    Anomaly = "skipped"
	Aborted    Anomaly = "aborted read"
	Torn       Anomaly = "torn transaction"
	WentBack   Anomaly = "offset went back"
)

// Findings has the first example of each kind.
type Findings map[Anomaly]string

// Add keeps an example, unless there is one of its kind.
func (f Findings) Add(kind Anomaly, format string, args ...any) {
	if f[kind] == "" {
		f[kind] = fmt.Sprintf(format, args...)
	}
}

// Check holds all that the clients were told against [History.Final].
func (h *History) Check() Findings {
	f := Findings{}
	h.checkFinal(f)
	for p, entries := range h.Acknowledged {
		for _, e := range entries {
			if _, found := h.find(p, e); !found {
				f.Add(Lost, "%v was acknowledged in %v", e, p)
			}
		}
	}
	for _, s := range h.Stretches {
		h.checkStretch(f, s)
	}
	for m, sightings := range h.Sightings {
		// A leader that has been replaced, and does not know, may give an old answer under its old epoch.
		for i, highest := 0, (Sighting{}); i < len(sightings); i++ {
			if s := sightings[i]; s.Offset >= highest.Offset {
				highest = s
			} else if s.Epoch >= highest.Epoch {
				f.Add(WentBack, "%v was %v, and then %v", m, highest, s)
			}
		}
	}
	return f
}

func (h *History) find(p Place, e Entry) (int, bool) {
	i, found := slices.BinarySearchFunc(h.Final[p], e.Offset, func(e Entry, offset int64) int { return int(e.Offset - offset) })
	return i, found && h.Final[p][i] == e
}

func (h *History) checkFinal(f Findings) {
	copies := map[Stamp]int{}
	for p, entries := range h.Final {
		seen, latest := map[Stamp]bool{}, map[string]int64{}
		for _, e := range entries {
			if seen[e.Stamp] {
				f.Add(Duplicated, "%v is twice in %v", e, p)
			} else if e.Number < latest[e.Writer] {
				f.Add(Reordered, "%v follows number %d in %v", e, latest[e.Writer], p)
			}
			seen[e.Stamp], latest[e.Writer] = true, e.Number
			if p.Topic == AtomicTopic {
				copies[e.Stamp]++
			}
		}
	}
	for s, count := range copies {
		if count < Partitions {
			f.Add(Torn, "%v is in %d partitions", s, count)
		}
	}
	for s, committed := range h.Outcomes {
		if committed && copies[s] == 0 {
			f.Add(Lost, "the transaction %v was committed", s)
		} else if !committed && copies[s] > 0 {
			f.Add(Aborted, "%v is there at the end", s)
		}
	}
}

func (h *History) checkStretch(f Findings, s *Stretch) {
	last := -1
	for _, e := range s.Entries {
		i, found := h.find(s.Place, e)
		switch committed, known := h.Outcomes[e.Stamp]; {
		case known && !committed:
			f.Add(Aborted, "%v was read from %v", e, s.Place)
		case !found:
			f.Add(Lost, "%v was read from %v", e, s.Place)
		case i == last:
			f.Add(Duplicated, "%v was read twice from %v", e, s.Place)
		case i < last:
			f.Add(Reordered, "%v was read from %v after %v", e, s.Place, h.Final[s.Place][last])
		case last >= 0 && i > last+1:
			f.Add(Skipped, "%v was read from %v right after %v", e, s.Place, h.Final[s.Place][last])
		}
		if found {
			last = i
		}
	}
}
