package journal

// The keeper does all of the journal's work but appends, one round at a time. A round
//
//  1. ends the run, if that has failed, is quiet, or was left by a crash;
//  2. begins a run, if there is none and the logs compete for the disk;
//  3. makes the ring's next file before the run gets there;
//  4. makes the logs that would gain from the journal depend on it;
//  5. takes a checkpoint, if half of the ring is in use or the last one is long ago.
//
// No append waits for a round. Whatever the keeper has yet to do only makes some logs sync in
// place. Between rounds there is no goroutine, and without a run there is no timer.
//
// This file decides what is due, and checkpoint.go has the steps that release entries.

import (
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

const (
	tick = time.Second
	// quietTime without an entry ends a run, after which every log's directory is whole by itself.
	quietTime = 5 * time.Second
	// maxEntryAge bounds how long a slow run leaves records only in the journal.
	maxEntryAge = 30 * time.Second
	// retryPause follows a failed round or run.
	retryPause = 5 * time.Second
	warnPause  = 10 * time.Minute

	// missesToBegin is how many groups within one tick must have met a crowd before a ring is worth making.
	missesToBegin = 100
	// missesToDepend spares a log that is written only once the syncs that a dependence costs.
	missesToDepend = 2
)

type keeper struct {
	journal  *Journal
	round    iolock.Mutex   // held for a round, and so whenever the table is written
	running  sync.WaitGroup // of the goroutine that runs rounds
	warnedAt time.Time      // guarded by round
	unsure   bool           // the last commit failed, so either table may be on disk; guarded by round

	// The journal's mutex guards the rest.
	awake, again, closed bool
	timer                *time.Timer
	pausedUntil          time.Time

	misses      int // since missesSince
	missesSince time.Time
	applicants  map[*Member]struct{} // to depend on the journal

	lastCheckpoint time.Time
	unrecovered    int // how many logs needed the run of a crash at countedAt
	countedAt      time.Time
}

// noteMiss hears of a group that met a crowd and is synced in place. It needs the mutex.
func (k *keeper) noteMiss(m *Member) {
	j := k.journal
	if now := time.Now(); now.Sub(k.missesSince) > tick {
		k.misses, k.missesSince = 0, now
	}
	k.misses++
	if !j.config.Eager && (m.missed < missesToDepend || j.run == nil && k.misses < missesToBegin) {
		return
	}
	if _, applied := k.applicants[m]; !applied {
		if k.applicants == nil {
			k.applicants = map[*Member]struct{}{}
		}
		k.applicants[m] = struct{}{}
		k.wakeUnlessEager()
	}
}

// noteFrame hears that a frame has been stored or has failed. It needs the mutex.
func (k *keeper) noteFrame() {
	if k.journal.run.err != nil || k.needsFile() || k.ringInUse() >= 0.5 {
		k.wakeUnlessEager()
	}
}

func (k *keeper) wakeUnlessEager() {
	if !k.journal.config.Eager {
		k.wake()
	}
}

// wake has a round begin soon. It needs the mutex.
func (k *keeper) wake() {
	j := k.journal
	k.again = true
	if k.awake || k.closed || time.Now().Before(k.pausedUntil) {
		return
	}
	k.awake = true
	k.running.Go(func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		for k.again && !k.closed {
			k.again = false
			j.mu.Unlock()
			k.work()
			j.mu.Lock()
		}
		k.awake = false
	})
}

// locked runs f under the journal's mutex.
func (k *keeper) locked(f func()) {
	k.journal.mu.Lock()
	defer k.journal.mu.Unlock()
	f()
}

// is answers a question under the journal's mutex.
func (k *keeper) is(question func() bool) (answer bool) {
	k.locked(func() { answer = question() })
	return answer
}

// work is one round.
func (k *keeper) work() {
	j := k.journal
	k.round.Lock()
	defer k.round.Unlock()
	if k.is(func() bool { return k.closed || time.Now().Before(k.pausedUntil) }) {
		return
	}
	err := k.doWhatIsDue()
	if err != nil && time.Since(k.warnedAt) >= warnPause {
		k.warnedAt = time.Now()
		j.config.Logger.Warn("the journal is held up, so logs may have to sync by themselves", "error", err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		k.pausedUntil, k.applicants = time.Now().Add(retryPause), nil
	}
	if k.timer != nil {
		k.timer.Stop()
	}
	if (j.books.head.Salt != 0 || err != nil) && !k.closed {
		k.timer = time.AfterFunc(max(tick, time.Until(k.pausedUntil)), func() { k.locked(k.wake) })
	}
}

func (k *keeper) doWhatIsDue() error {
	j := k.journal
	if k.is(k.runIsOver) {
		// A run that has failed, or was left by a crash, may have left its files damaged.
		ended := j.run
		if err := k.endRun(k.is(func() bool { return ended != nil && ended.err == nil })); err != nil {
			return err
		}
		if ended != nil && ended.err != nil {
			return ended.err
		}
	}
	if k.is(func() bool { return j.books.head.Salt == 0 && len(k.applicants) > 0 }) {
		if err := k.beginRun(); err != nil {
			return err
		}
	}
	if k.is(func() bool { return j.run == nil }) {
		return nil
	}
	// A checkpoint must not depend on free space for another file.
	err := k.growRing()
	if j.books.head.Files > 0 {
		err = errors.Join(err, k.admitApplicants())
	}
	if k.is(k.checkpointDue) {
		err = errors.Join(err, k.checkpoint())
	}
	return err
}

// runIsOver needs the mutex.
func (k *keeper) runIsOver() bool {
	j := k.journal
	if r := j.run; r != nil {
		return r.err != nil || !r.flushing && len(k.applicants) == 0 && time.Since(r.lastWrite) >= quietTime
	}
	if j.books.head.Salt == 0 || time.Since(k.countedAt) < tick {
		return false
	}
	// The run was left by a crash. Each log that is opened takes its entries, so saving
	// the rest is put off for as long as that goes on.
	before := k.unrecovered
	k.unrecovered, k.countedAt = len(k.needingRing()), time.Now()
	return k.unrecovered == 0 || k.unrecovered == before || j.config.Eager
}

// ringInUse returns the share of the ring that cannot be written. It needs the mutex, and a run.
func (k *keeper) ringInUse() float64 {
	j := k.journal
	return float64(j.run.next-j.books.head.Start) / float64(ringFiles*j.books.head.FileBytes)
}

// needsFile needs the mutex, and a run. All files are made before the first checkpoint that
// space calls for, since none can be made during it.
func (k *keeper) needsFile() bool {
	j, h := k.journal, k.journal.books.head
	return h.Files < ringFiles && (h.limit()-j.run.next < max(h.FileBytes/2, j.run.frameBytes) || k.ringInUse() >= 0.5)
}

// checkpointDue needs the mutex, and a run.
func (k *keeper) checkpointDue() bool {
	inUse := k.ringInUse()
	return inUse >= 0.5 || inUse > 0 && time.Since(k.lastCheckpoint) >= maxEntryAge
}

func (k *keeper) beginRun() error {
	j := k.journal
	if j.config.BeforeRun != nil {
		if err := j.config.BeforeRun(); err != nil {
			return err
		}
	}
	r, err := newRun(j)
	if err != nil {
		return err
	}
	err = k.commit(func(h *head) {
		if h.FileBytes != j.fileBytes() {
			h.FileBytes, h.Files = j.fileBytes(), 0
		}
		h.Salt, h.Start = uint64(r.salt), 0
	})
	if err != nil {
		r.close()
		return err
	}
	k.locked(func() { j.run, k.lastCheckpoint = r, time.Now() })
	return nil
}

func (k *keeper) growRing() error {
	j := k.journal
	dir := manifest.Dir{FS: j.config.RingFS, Path: j.config.Dir.Path}
	for k.is(k.needsFile) {
		// A commit that failed may have counted the next file, and making that anew would then look like damage.
		if k.unsure {
			if err := k.commit(func(*head) {}); err != nil {
				return err
			}
		}
		h := j.books.head // only a round changes it
		if err := checkSpace(dir, h.FileBytes); err != nil {
			return err
		}
		if err := makeRingFile(dir, h.Files, h.FileBytes); err != nil {
			return err
		}
		if err := k.commit(func(h *head) { h.Files++ }); err != nil {
			return err
		}
	}
	return nil
}

var errLittleSpace = errors.New("the disk has too little free space to spare some for the journal")

// checkSpace keeps the ring from taking the last of the disk, which records need more.
func checkSpace(dir manifest.Dir, fileBytes int64) error {
	if space, err := dir.FS.Space(dir.Path); err == nil && space.Free < 2*ringFiles*fileBytes {
		return errLittleSpace
	}
	return nil // a disk that cannot tell will refuse the file itself
}

// admitApplicants takes the first two steps of a dependence, for many logs at once.
func (k *keeper) admitApplicants() error {
	j := k.journal
	var admitted []*Member
	k.locked(func() {
		for _, m := range slices.SortedFunc(maps.Keys(k.applicants), byName) {
			// An announced log keeps its token, which its mark may already have.
			if m.phase == independent {
				m.phase, m.account.Token = announced, NewID()
			}
			if m.phase == announced {
				admitted = append(admitted, m)
			}
		}
	})
	var err error
	if len(admitted) > 0 {
		err = k.commit(func(*head) {})
	}
	if err == nil {
		k.each(len(admitted), k.widest, func(i int) {
			m := admitted[i]
			// A log that refuses has come to rest or failed, and has reported any failure itself.
			_ = m.log.Depend(manifest.Dependence{Set: j.books.head.Set, Token: m.token()})
		})
	}
	k.locked(func() {
		maps.DeleteFunc(k.applicants, func(m *Member, _ struct{}) bool { return m.phase != independent })
		if len(admitted) > 0 {
			j.run.lastWrite = time.Now()
		}
	})
	return err
}

// commit writes the table, with the accounts as they are now and the head as edit leaves it.
// It moves the start up to the oldest entry that some log needs.
func (k *keeper) commit(edit func(*head)) error {
	j := k.journal
	var t table
	awaited := map[string]bool{}
	k.locked(func() {
		t = table{j.books.head, make([]row, 0, len(j.books.accounts))}
		if j.run != nil {
			t.Start = j.run.durable
		}
		for _, a := range j.books.accounts {
			switch {
			case len(a.entries) > 0:
				a.Since = a.entries[0].frameAt
				t.Start = min(t.Start, a.Since)
			case a.Lost && !a.Saved: // the next scan must doubt it again
			case j.members[a.name] == nil:
				a.Since = math.MaxInt64
			case j.run != nil:
				a.Since = j.run.durable
			}
			t.rows = append(t.rows, a.row)
			if a.awaitsLog() {
				awaited[a.name], j.awaited[a.name] = true, true
			}
		}
		j.changed = false
	})
	edit(&t.head)
	err := writeTable(j.config.Dir, &t)
	k.unsure = err != nil
	k.locked(func() {
		if err == nil {
			j.books.head, j.awaited = t.head, awaited
		}
		j.changed = j.changed || err != nil
	})
	return err
}

func (k *keeper) close() error {
	j := k.journal
	k.locked(func() {
		k.closed = true
		if k.timer != nil {
			k.timer.Stop()
		}
	})
	k.running.Wait()
	k.round.Lock()
	defer k.round.Unlock()
	err := k.removeRing()
	if j.run != nil {
		j.run.close()
	}
	if vfs.IsFull(err) {
		return nil // every record is durable, and the next Open finds the ring
	}
	return err
}
