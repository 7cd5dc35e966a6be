package statemachine

import (
	"time"

	"github.com/google/btree"
)

// Timers holds one deadline for each key. Equal deadlines come back in the order of
// their keys, so that a test replays exactly. The times must be all monotonic, or all
// from the wall clock. The zero value is ready for use.
type Timers struct {
	byKey  map[string]time.Time
	byTime *btree.BTreeG[timer]
}

type timer struct {
	at  time.Time
	key string
}

// Set replaces a key's deadline. The zero time removes it.
func (t *Timers) Set(key string, at time.Time) {
	if t.byKey == nil {
		const degree = 8
		t.byKey = map[string]time.Time{}
		t.byTime = btree.NewG(degree, func(a, b timer) bool { return a.at.Before(b.at) || a.at.Equal(b.at) && a.key < b.key })
	}
	if old, ok := t.byKey[key]; ok {
		t.byTime.Delete(timer{old, key})
		delete(t.byKey, key)
	}
	if !at.IsZero() {
		t.byKey[key] = at
		t.byTime.ReplaceOrInsert(timer{at, key})
	}
}

// By brings a key's deadline forward to at, if it is later or unset.
func (t *Timers) By(key string, at time.Time) {
	if old, ok := t.byKey[key]; !at.IsZero() && (!ok || at.Before(old)) {
		t.Set(key, at)
	}
}

// Next returns the earliest deadline, or the zero time.
func (t *Timers) Next() time.Time {
	if len(t.byKey) == 0 {
		return time.Time{}
	}
	first, _ := t.byTime.Min()
	return first.at
}

// Due removes and returns the keys whose time has come.
func (t *Timers) Due(now time.Time) (keys []string) {
	for len(t.byKey) > 0 && !t.Next().After(now) {
		first, _ := t.byTime.DeleteMin()
		delete(t.byKey, first.key)
		keys = append(keys, first.key)
	}
	return keys
}
