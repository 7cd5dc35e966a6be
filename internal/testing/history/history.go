// Package history holds what a cluster's clients were told, and checks that against what the
// cluster has in the end. The chaos test and the simulator share it. See docs/testing.md.
package history

import "sync"

// The topics of a history. Idempotent producers write to the first, and transactions to the second.
const (
	PlainTopic, AtomicTopic = "plain", "atomic"
	// Partitions is how many each of them has.
	Partitions = 3
)

// A Place is a partition of a topic.
type Place struct {
	Topic     string
	Partition int32
}

// A Stamp is a record's value. Each writer counts up, and a transaction writes one stamp to every partition.
type Stamp struct {
	Writer string
	Number int64
}

// An Entry is a stamp at an offset.
type Entry struct {
	Offset int64
	Stamp
}

// A Stretch is what one consumer read of a partition in one go.
type Stretch struct {
	Place
	Entries []Entry
}

// A Gauge names an offset that may never go back: a partition's end, or a group's commit.
type Gauge struct {
	What string
	Place
}

// A Sighting is a gauge's offset as a broker once gave it, with that broker's leader epoch.
type Sighting struct {
	Epoch  int32
	Offset int64
}

// A History is what the clients were told. While they run, it is changed only inside [History.Note].
type History struct {
	mu           sync.Mutex
	Acknowledged map[Place][]Entry
	Outcomes     map[Stamp]bool // whether a transaction committed, if its producer was told
	Stretches    []*Stretch
	Sightings    map[Gauge][]Sighting
	Final        map[Place][]Entry // what a reader of committed records finds at the end
}

// New returns an empty history.
func New() *History {
	return &History{Acknowledged: map[Place][]Entry{}, Outcomes: map[Stamp]bool{}, Sightings: map[Gauge][]Sighting{}, Final: map[Place][]Entry{}}
}

// Note makes a change under the history's lock.
func (h *History) Note(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

// SightAtLeast notes an acknowledged commit. The coordinator may already have shown a
// later one, whose answer never reached the member, so this is only a lower bound.
func (h *History) SightAtLeast(g Gauge, offset int64) {
	for _, earlier := range h.Sightings[g] {
		offset = max(offset, earlier.Offset)
	}
	h.Sightings[g] = append(h.Sightings[g], Sighting{Offset: offset})
}

// Counts say how much a history holds.
type Counts struct {
	Acknowledged, Read int // records
	Committed, Aborted int // transactions
}

// Count must not run beside the clients.
func (h *History) Count() (c Counts) {
	for _, entries := range h.Acknowledged {
		c.Acknowledged += len(entries)
	}
	for _, s := range h.Stretches {
		c.Read += len(s.Entries)
	}
	for _, committed := range h.Outcomes {
		if committed {
			c.Committed++
		} else {
			c.Aborted++
		}
	}
	return c
}
