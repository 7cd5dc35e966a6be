package journal

// Entries are released in two ways. An open log syncs its segment. For a log that is not open,
// or whose sync has failed, the entries are copied to a saved file: a second sync could
// report success for bytes that the kernel has dropped, and only recovery writes them again.
// Either way the table is committed next, and only then may their space be used again.

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
)

// maxAtOnce is how many logs the keeper works on when it is in a hurry. A Set's file system bounds
// the threads that they take, and may let them share a sync of the volume. Each such sync writes
// the tails of all busy logs, so fewer at once would write each tail in more and smaller pieces.
const maxAtOnce = 4096

// leisurePerLog is the time between checkpoints, for each log, below which they are not paced. Single
// syncs would then keep the disk busy for much of the time, and shared ones cost far less.
const leisurePerLog = 4 * time.Millisecond

func byName(a, b *Member) int { return strings.Compare(a.account.name, b.account.name) }

func (m *Member) token() uint64 {
	m.journal.mu.Lock()
	defer m.journal.mu.Unlock()
	return m.account.Token
}

// each calls do with 0 to count-1, on as many goroutines at once as width says at the time.
func (k *keeper) each(count int, width func() int, do func(i int)) {
	ended := make(chan struct{}, count)
	running := 0
	for i := range count {
		for ; running >= width(); running-- {
			<-ended
		}
		running++
		go func() {
			do(i)
			ended <- struct{}{}
		}()
	}
	for range running {
		<-ended
	}
}

func (k *keeper) widest() int {
	if k.journal.config.Eager {
		return 1 // so that a test sees the same calls each time
	}
	return maxAtOnce
}

// paced syncs one segment at a time while the ring has room to spare, so that the journal's own
// syncs find the disk nearly idle. It hurries more as the ring fills.
func (k *keeper) paced() (width int) {
	k.locked(func() {
		switch inUse := k.ringInUse(); {
		case inUse < 0.6:
			width = 1
		case inUse < 0.7:
			width = min(8, k.widest())
		default:
			width = k.widest()
		}
	})
	return width
}

// needingRing returns the accounts that the run's end would leave without entries, or without
// the knowledge that some are lost. It needs the mutex.
func (k *keeper) needingRing() (needing []*account) {
	for _, a := range k.journal.books.accounts {
		if len(a.entries) > 0 || a.Lost && !a.Saved {
			needing = append(needing, a)
		}
	}
	slices.SortFunc(needing, func(a, b *account) int { return strings.Compare(a.name, b.name) })
	return needing
}

// checkpoint releases the entries that the ring holds when it begins.
func (k *keeper) checkpoint() error {
	j := k.journal
	var members []*Member
	var period time.Duration
	k.locked(func() {
		period, k.lastCheckpoint = time.Since(k.lastCheckpoint), time.Now()
		for _, a := range k.needingRing() {
			if m := j.members[a.name]; m != nil {
				members = append(members, m)
			}
		}
	})
	width := k.paced
	if period < time.Duration(len(members))*leisurePerLog {
		width = k.widest
	}
	k.each(len(members), width, func(i int) {
		if m := members[i]; m.log.SyncSegment() != nil {
			k.locked(m.stopEntries)
		}
	})
	err := k.saveEntries()
	if err := errors.Join(err, k.commit(func(*head) {})); err != nil {
		return err
	}
	k.locked(func() { j.stats.Checkpoints++ })
	return nil
}

func (m *Member) stopEntries() {
	if m.phase == dependent {
		m.phase = leaving
	}
}

// saveEntries saves the entries of the logs that can get no more, and will not sync them.
func (k *keeper) saveEntries() error {
	j := k.journal
	var accounts []*account
	var copies []account
	k.locked(func() {
		for _, a := range k.needingRing() {
			if m := j.members[a.name]; m == nil || m.phase == leaving && !m.inFlight {
				accounts, copies = append(accounts, a), append(copies, *a)
			}
		}
	})
	if len(accounts) == 0 {
		return nil
	}
	dir, errs := j.config.Dir, make([]error, len(accounts))
	k.each(len(accounts), k.widest, func(i int) {
		var patches []patch
		if patches, errs[i] = copies[i].patches(dir, j.books.head); errs[i] == nil {
			errs[i] = writeSaved(dir, copies[i].Token, patches)
		}
	})
	if err := dir.Sync(); err != nil {
		return err
	}
	var failure error
	for i, a := range accounts {
		if errs[i] != nil {
			failure = fmt.Errorf("saving the entries of %s: %w", a.name, errs[i])
			continue
		}
		needed := k.is(func() bool {
			// The log may have been recovered or removed meanwhile.
			a.Saved = j.books.accounts[a.name] == a && a.Token == copies[i].Token
			if a.Saved {
				a.reach(a.end())
			}
			return a.Saved
		})
		if !needed {
			_ = dir.Remove(savedName(copies[i].Token)) // the next Open removes it otherwise
		}
	}
	return failure
}

// endRun ends the dependence of every open log, and saves the entries of the others.
// Unless it keeps the ring's files, the next run makes them anew.
func (k *keeper) endRun(keepFiles bool) error {
	j, r := k.journal, k.journal.run
	var members []*Member
	k.locked(func() {
		for _, m := range j.members {
			if m.phase != independent {
				m.stopEntries()
				members = append(members, m)
			}
		}
		if r != nil {
			r.awaitIdle()
		}
	})
	slices.SortFunc(members, byName)
	k.each(len(members), k.widest, func(i int) {
		m := members[i]
		if m.log.SyncSegment() == nil && m.log.Depend(manifest.Dependence{}) == nil {
			k.locked(m.becomeIndependent)
		}
	})
	if err := k.saveEntries(); err != nil {
		return err
	}
	err := k.commit(func(h *head) {
		h.Salt, h.Start = 0, 0
		if !keepFiles {
			h.Files = 0
		}
	})
	if err != nil || r == nil {
		return err
	}
	k.locked(func() { j.run = nil })
	r.close()
	return nil
}

// removeRing leaves only the table and the saved files, so that a closed
// Set takes no space for its journal, and keeps no copy of deleted records.
func (k *keeper) removeRing() error {
	j := k.journal
	if h := j.books.head; h.Salt != 0 || h.Files > 0 || j.changed {
		if err := k.endRun(false); err != nil {
			return err
		}
	}
	names, err := j.config.Dir.FS.List(j.config.Dir.Path)
	for _, name := range names {
		if OwnsName(name) && name != TableName && !strings.HasSuffix(name, savedExt) {
			err = errors.Join(err, j.config.Dir.Remove(name))
		}
	}
	return err
}
