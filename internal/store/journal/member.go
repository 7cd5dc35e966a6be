package journal

import (
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/internal/store/manifest"
)

// SmallBytes is the size from which a group is synced in place. Writing it twice would cost more than a sync.
const SmallBytes = 128 << 10

// A Log is what the keeper needs of an open log. Both methods run beside the log's appends,
// and both end in a call of [Member.NoteMark] if they change anything.
type Log interface {
	// SyncSegment makes durable in place all that was passed to [Member.MakeDurable] before.
	// Its error is final.
	SyncSegment() error
	// Depend commits a dependence in the log's mark. The zero Dependence ends one.
	Depend(on manifest.Dependence) error
}

// A Member is an open log's use of the journal. The journal's mutex guards its fields.
type Member struct {
	journal *Journal
	log     Log
	account *account

	phase    phase
	inFlight bool // it has an entry in a frame that is not yet durable
	missed   int  // how many of its groups the journal would have taken, had the log depended on it
}

// A phase is how far a log is through the steps of a dependence.
type phase int

const (
	independent phase = iota
	announced         // the account has a token, and the log's mark may not
	dependent         // the log may write entries
	leaving           // the log's mark has the token, but it may write no more entries
)

// Join opens an account for a log that has been recovered, and drops all that was held under its
// name. mark is durable and depends on no journal. logID is the one that the mark has, or will have
// before the first append.
func (j *Journal) Join(name string, log Log, mark manifest.Mark, logID uint64) *Member {
	a := &account{row: row{name, standing{LogID: logID, Reached: PlaceOf(mark, mark.Tail.Summary)}}}
	m := &Member{journal: j, log: log, account: a}
	j.replaceAccount(name, m)
	return m
}

// Leave ends the membership. If the log's mark still depends on the journal, its entries are kept.
func (m *Member) Leave() {
	j := m.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.members, m.account.name)
	delete(j.keeper.applicants, m)
}

// NoteMark must be told of each mark that the log has written, in order.
func (m *Member) NoteMark(mark manifest.Mark) {
	j, a := m.journal, m.account
	j.mu.Lock()
	defer j.mu.Unlock()
	j.changed = true
	a.reach(PlaceOf(mark, mark.Tail.Summary))
	switch {
	case m.phase == announced && mark.Journal.Token == a.Token:
		m.phase = dependent
	case m.phase >= dependent && !mark.DependsOnJournal():
		m.becomeIndependent()
	}
}

func (m *Member) becomeIndependent() { m.phase, m.missed, m.account.Token = independent, 0, 0 }

// MakeDurable makes a group durable whose bytes have just been written at a position of the log's last
// segment, and all before which is durable. It does so through the journal, or else by calling inPlace,
// whose error it returns. inPlace is told whether other logs are competing for the disk. Pass no bytes
// for a group that must be synced in place.
func (m *Member) MakeDurable(position int64, bytes []byte, inPlace func(crowded bool) error) error {
	j := m.journal
	crowded := j.crowd.enter()
	defer j.crowd.leave()
	if len(bytes) == 0 || len(bytes) >= SmallBytes || !crowded && !j.config.Eager {
		return inPlace(crowded)
	}
	e := entry{from: Place{Size: position}, bytes: bytes, sum: xxhash.Sum64(bytes)}
	if m.write(&e) {
		return nil
	}
	if j.config.Eager {
		j.keeper.work()
		if m.write(&e) {
			return nil
		}
	}
	return inPlace(crowded)
}

// write reports whether it has made an entry durable.
func (m *Member) write(e *entry) bool {
	f := m.enqueue(e)
	if f == nil {
		return false
	}
	<-f.done
	return f.durable
}

// enqueue returns the frame that the entry has joined, or nil if the journal cannot take it now.
func (m *Member) enqueue(e *entry) *frame {
	j, a := m.journal, m.account
	j.mu.Lock()
	defer j.mu.Unlock()
	for m.phase == dependent && j.run.mustWait(e) {
		j.run.frameTaken.Wait()
	}
	if m.phase != dependent {
		m.missed++
		j.keeper.noteMiss(m)
		return nil
	}
	e.token, e.from.Cuts, e.from.Base = a.Token, a.Reached.Cuts, a.Reached.Base
	return j.run.add(m, e)
}

// A crowd tells whether the logs are competing for the disk. A log that is
// alone in being busy gains nothing from the journal, and would write its bytes twice.
type crowd struct {
	syncing atomic.Int32 // logs that are making a group durable, in either way
	lingers atomic.Int32 // how many more groups count as crowded, if none meets another
}

func (c *crowd) enter() (crowded bool) {
	const lingeringGroups = 16
	if c.syncing.Add(1) > 1 {
		c.lingers.Store(lingeringGroups)
		return true
	}
	return c.lingers.Load() > 0 && c.lingers.Add(-1) >= 0
}

func (c *crowd) leave() { c.syncing.Add(-1) }
