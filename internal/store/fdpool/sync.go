package fdpool

import (
	"cmp"
	"io/fs"
	"time"

	"github.com/kauri/kauri/internal/store/diskgate"
	"github.com/kauri/kauri/vfs"
)

// SyncDir implements [vfs.FS].
func (s *FS) SyncDir(dir string) error {
	route := s.routeTo(dir)
	identify := func() identity {
		defer route.read().Leave()
		return identifyDir(dir)
	}
	return s.sync(route, identify, func() error {
		defer s.otherCalls.begin().end()
		return s.withDescriptor(briefPatience, func() error { return s.FS.SyncDir(dir) })
	})
}

// sync calls own, unless a sync of the whole volume does its work.
func (s *FS) sync(route route, identify func() identity, own func() error) error {
	if s.group != nil && !route.favored && identify().isOn(s.volume) {
		return s.group.Sync(route.dir, own)
	}
	defer route.sync().Leave()
	return own()
}

func (f *file) Sync() error {
	if onSync := f.fs.OnSync; onSync != nil {
		defer func(began time.Time) { onSync(time.Since(began)) }(time.Now())
	}
	f.mu.Lock()
	changeCount, unusable := f.changeCount, f.unusable
	f.mu.Unlock()
	if unusable != nil {
		return unusable
	}
	err := f.fs.sync(f.route, f.identify, func() error { return f.syncAlone(false) })

	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil && f.changeCount == changeCount {
		f.unsynced = unsynced{} // a sync of the volume hears of every failed write, so nothing need be read back
	}
	return cmp.Or(f.lostWrite, err)
}

// identify returns the zero identity for a file that cannot be used.
func (f *file) identify() identity {
	f.mu.Lock()
	evicted := f.under == nil && !f.switching && f.unusable == nil
	f.mu.Unlock()
	if evicted {
		return f.identity
	}
	id, _ := reading(f, func(under vfs.File) (identity, error) { // the sync reports the error
		f.identifyOnce(under)
		return f.identity, nil
	})
	return id
}

// syncAlone syncs just this file. The caller has passed the gate. If nobody asked for
// the sync, its failure is kept for those who will.
func (f *file) syncAlone(unasked bool) error {
	f.syncing.Lock()
	defer f.syncing.Unlock()
	under, err := f.acquire(f.patience())
	if err == nil {
		defer f.release()
		defer f.changeCalls().begin().end()
		f.writing.Lock()
		f.readBack(under)
		f.mu.Lock()
		f.unsynced = unsynced{}
		f.mu.Unlock()
		f.writing.Unlock()
		err = under.Sync()
	}
	if unasked {
		f.noteLost(err)
	}
	return err
}

// syncUnasked is a sync that no caller waits for. The caller has entered a gate, and it leaves that gate.
func (f *file) syncUnasked(pass diskgate.Pass) {
	defer pass.Leave()
	_ = f.syncAlone(true) // the next Sync reports it
}

// stopReadingBack is for a file that is opened for writing twice. Each writer could change
// what the other reads back, or hear of the other's failed write in its place.
func (f *file) stopReadingBack() {
	f.mu.Lock()
	f.readsBack = false
	hasRun := f.unsynced.from < f.unsynced.until
	f.mu.Unlock()
	if hasRun {
		f.syncUnasked(f.sync())
	}
}

func (f *file) unsyncedNow() unsynced {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.unsynced
}

// noteChange records a change of the file, after which the unsynced bytes are next if they
// still fit a run. It needs the writing lock.
func (f *file) noteChange(next unsynced, fits bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !fits || !f.readsBack {
		next = unsynced{unknown: true}
	}
	f.unsynced = next
	f.changeCount++
}

// readBack checks a run that has been unwatched. The caller has the writing lock, and sees to it that
// the file keeps its descriptor from here until a sync.
func (f *file) readBack(under vfs.File) {
	run := f.unsyncedNow()
	if !run.unwatched {
		return
	}
	if err := run.readBack(under); err != nil {
		f.noteLost(&fs.PathError{Op: "sync", Path: f.path, Err: err})
	}
}

func (f *file) noteLost(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lostWrite = cmp.Or(f.lostWrite, err)
}
