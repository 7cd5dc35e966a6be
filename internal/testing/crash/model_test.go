package crash

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kauri/kauri/record"
)

// An entry is a record that == can compare.
type entry struct {
	offset, millis int64
	key, value     string
	tombstone      bool
}

func entryOf(r record.Record) entry {
	return entry{r.Offset, r.Timestamp.UnixMilli(), string(r.Key), string(r.Value), r.Value == nil}
}

func (e entry) record() record.Record {
	r := record.Record{Timestamp: time.UnixMilli(e.millis), Key: []byte(e.key)}
	if !e.tombstone {
		r.Value = []byte(e.value)
	}
	return r
}

// A state is all that a log shows. Its records are never changed in place.
type state struct {
	start, end int64
	records    []entry

	compacting bool // any record that compaction may take can be missing
	outrun     bool // later records were written, so only a power cut leads back here
	undone     bool // a refused roll led here, and its removal is durable only once the log is written again
}

func (s state) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "[%d, %d)", s.start, s.end)
	for _, e := range s.records {
		fmt.Fprintf(&b, " %d:%s=%.6s", e.offset, e.key, e.value)
	}
	return b.String()
}

func (s state) keeping(keep func(entry) bool) state {
	s.records = slices.DeleteFunc(slices.Clone(s.records), func(e entry) bool { return !keep(e) })
	return s
}

// plus returns s with entries at the offsets from first on.
func (s state) plus(first int64, entries []entry) state {
	s.records = slices.Clip(s.records)
	for i, e := range entries {
		e.offset = first + int64(i)
		s.records = append(s.records, e)
	}
	s.end = first + int64(len(entries))
	return s
}

// An edit is a change to a state. It reports false for a state too short for
// it, which the change must therefore have left behind for good.
type edit func(state) (state, bool)

func startAt(offset int64) edit {
	return func(s state) (state, bool) {
		s.start = max(s.start, offset)
		return s.keeping(func(e entry) bool { return e.offset >= offset }), offset <= s.end
	}
}

func endAt(offset int64) edit {
	return func(s state) (state, bool) {
		reaches := offset <= s.end
		s.end = offset
		return s.keeping(func(e entry) bool { return e.offset < offset }), reaches
	}
}

func emptyAt(offset int64) edit {
	return func(s state) (state, bool) { return state{start: offset, end: offset, outrun: s.outrun}, true }
}

func (s state) matches(seen state) bool {
	switch {
	case s.start != seen.start || s.end != seen.end:
		return false
	case s.compacting:
		return compactsTo(s.records, seen.records)
	}
	return slices.Equal(s.records, seen.records)
}

// compactsTo reports whether kept is a part of all that gives each key the same value.
func compactsTo(all, kept []entry) bool {
	newest, newestKept := map[string]entry{}, map[string]entry{}
	for _, e := range all {
		newest[e.key] = e
		if len(kept) > 0 && kept[0] == e {
			newestKept[e.key], kept = e, kept[1:]
		}
	}
	for key, want := range newest {
		if got, found := newestKept[key]; got != want && (found || !want.tombstone) {
			return false
		}
	}
	return len(kept) == 0
}

// A model is every state that the next Open may find. It is never changed in
// place, so a copy keeps what was promised at one moment.
type model []state

// noLog is the model of a log that is empty or was never created.
var noLog = model{{}}

// models has the model of each log on a disk, by name.
type models map[string]model

func (all models) unpowered() models {
	next := models{}
	for name, m := range all {
		next[name] = m.unpowered()
	}
	return next
}

func (m model) with(more ...state) model { return slices.Concat(m, more) }

func (m model) edited(change edit) model {
	var next model
	for _, s := range m {
		if s, ok := change(s); ok {
			next = append(next, s)
		}
	}
	return next
}

// acknowledged is m once the offsets below end are promised.
func (m model) acknowledged(end int64, synced bool) model {
	return m.edited(func(s state) (state, bool) {
		s.outrun = s.outrun || s.end < end
		return s, !s.undone && (s.end >= end || !synced)
	})
}

// refused is m once the offsets from end on are known not to be stored.
func (m model) refused(end int64) model {
	return m.edited(func(s state) (state, bool) { return s, s.end <= end })
}

// powered is m while the power stays on.
func (m model) powered() model {
	return m.edited(func(s state) (state, bool) { return s, !s.outrun })
}

// unpowered is m once the power has been cut.
func (m model) unpowered() model {
	return m.edited(func(s state) (state, bool) { s.outrun = false; return s, true })
}

func (m model) lowestEnd() int64 {
	end := m[0].end
	for _, s := range m {
		end = min(end, s.end)
	}
	return end
}

func (m model) admit(seen state) error {
	if slices.ContainsFunc(m, func(s state) bool { return s.matches(seen) }) {
		return nil
	}
	var b strings.Builder
	for _, s := range m {
		fmt.Fprintf(&b, "\n\t%v", s)
	}
	return fmt.Errorf("the log holds\n\t%v\nand must hold one of%s", seen, b.String())
}
