package crash

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// The two seeds of [vfs.Memory.Crash] that leave nothing to chance.
const (
	loseAll = 0
	keepAll = 1
)

// A machine is a memory disk with one log, or with a Set of logs. It lives in a
// synctest bubble, so its clock and goroutines repeat exactly.
type machine struct {
	disk    *vfs.Memory
	logOpts partition.Options     // with which each log starts
	setOpts *partition.SetOptions // nil if the log is alone
	set     *partition.Set        // nil while closed

	sharedDisk  bool   // readers hold handles of their own
	racing      bool   // each log takes its steps on a goroutine of its own, and syncs take time, so that they meet
	undisturbed bool   // only the scenario's own steps make anything go wrong
	stranded    []byte // sound batches behind a bad one, which some file must always hold
	exact       bool   // no call has failed or been cut short, so the files are just as the logs say

	racingSyncs atomic.Int64

	mu      sync.Mutex // guards the rest, and each world's model, against other goroutines
	worlds  map[string]*world
	serial  int                // makes each value unique
	hook    func(vfs.Op) error // runs with mu held
	gate    *gate
	excuses []error // errors that were injected and not yet returned
	starved bool    // an open has found no descriptor, and no append has succeeded since
	full    bool    // the disk has been filled
}

// A gate stops some calls until it opens.
type gate struct {
	stops func(vfs.Op) bool // runs with the machine's mutex held
	open  chan struct{}
}

// newMachine returns the world of the machine's first log.
func newMachine(disk *vfs.Memory, promised models, sc *scenario) *world {
	m := &machine{logOpts: sc.opts, setOpts: sc.set, exact: true, worlds: map[string]*world{}}
	m.resume(disk, promised)
	return m.world(firstLog)
}

// all returns the worlds in the order of their names.
func (m *machine) all() (worlds []*world) {
	for _, name := range slices.Sorted(maps.Keys(m.worlds)) {
		worlds = append(worlds, m.worlds[name])
	}
	return worlds
}

// resume abandons what is open, and goes on with another disk.
func (m *machine) resume(disk *vfs.Memory, promised models) {
	m.abandon()
	for _, w := range m.worlds {
		w.promised = noLog
	}
	for name, allowed := range promised {
		m.world(name).promised = allowed
	}
	m.disk, m.sharedDisk = disk, false
	disk.Intercept(m.intercept)
}

// abandon closes everything. Nobody looks at this disk again, so no error matters.
func (m *machine) abandon() {
	for _, w := range m.worlds {
		if w.log != nil {
			m.disk.Intercept(nil)
			_ = w.log.Close()
			w.log = nil
		}
	}
	if m.set != nil {
		m.disk.Intercept(nil)
		_ = m.set.Close()
		m.set = nil
	}
}

func (m *machine) models() models {
	promised := models{}
	for name, w := range m.worlds {
		promised[name] = w.promised
	}
	return promised
}

func (m *machine) intercept(op vfs.Op) error {
	if m.racing && op.Kind == vfs.OpSync {
		time.Sleep(time.Duration(1+m.racingSyncs.Add(1)%3) * time.Millisecond)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if g := m.gate; g != nil && g.stops(op) {
		m.mu.Unlock()
		<-g.open
		m.mu.Lock()
	}
	if m.hook == nil {
		return nil
	}
	err := m.hook(op)
	if err != nil && !errors.Is(err, vfs.ErrSkip) {
		m.excuses, m.exact = append(m.excuses, err), false
	}
	return err
}

// hold stops the matching calls until they are released.
func (m *machine) hold(stops func(vfs.Op) bool) (release func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.gate = &gate{stops, make(chan struct{})}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		close(m.gate.open)
		m.gate = nil
	}
}

// settle lets the background finish.
func (m *machine) settle() {
	if !m.racing {
		synctest.Wait()
	}
}

// idle lets time pass, in which timers may start work that calls the hook.
func (m *machine) idle(d time.Duration) {
	m.mu.Lock()
	m.mu.Unlock() //nolint:staticcheck,gocritic // a sleep alone would not order the step's writes before the hook's reads
	time.Sleep(d)
	m.settle()
}

// fill leaves no free space. It is called from a hook, or between steps.
func (m *machine) fill() {
	m.disk.SetCapacity(max(m.disk.Used(), 1))
	m.full, m.exact = true, false
}

func (m *machine) isFull() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.full
}

// injected reports whether the test itself caused err.
func (m *machine) injected(err error) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, excuse := range m.excuses {
		if errors.Is(err, excuse) && !errors.Is(err, partition.ErrCorrupt) {
			return true
		}
	}
	return false
}

// excuse passes over an injected error, and a full disk if the call needs room.
func (m *machine) excuse(err error, needsRoom bool) error {
	if m.injected(err) || needsRoom && errors.Is(err, syscall.ENOSPC) && m.isFull() {
		return nil
	}
	return err
}

// checkHandles follows a call that may have closed the last thing that was open.
func (m *machine) checkHandles(call string) error {
	if n := m.disk.OpenHandles(); n > 0 && !m.sharedDisk && m.set == nil {
		return fmt.Errorf("%s left %d handles open", call, n)
	}
	return nil
}

// tryTwice opens something again after an injected error.
func tryTwice[T any](m *machine, open func() (T, error)) (T, error) {
	opened, err := open()
	if !m.injected(err) {
		return opened, err
	}
	if err := m.checkHandles("a failed Open"); err != nil {
		return opened, err
	}
	return open()
}

// openSet opens the Set, if the machine has one that is closed.
func (m *machine) openSet() (err error) {
	if m.setOpts == nil || m.set != nil {
		return nil
	}
	opts := *m.setOpts
	opts.FS = m.disk
	m.set, err = tryTwice(m, func() (*partition.Set, error) { return partition.OpenSet(dataDir, opts) })
	return err
}

// closeSet closes the Set, if one is open, and with it the logs.
func (m *machine) closeSet() error {
	if m.set == nil {
		return nil
	}
	failed := slices.ContainsFunc(m.all(), (*world).failedForGood)
	err := m.set.Close()
	m.set = nil
	for _, w := range m.all() {
		w.noteClosed(err)
	}
	return m.checkClose(err, failed)
}

func (m *machine) checkClose(err error, hadFailed bool) error {
	if err == nil && hadFailed {
		return errors.New("Close hid the failure that ended writing")
	}
	return errors.Join(m.checkHandles("Close"), m.excuse(err, hadFailed))
}
