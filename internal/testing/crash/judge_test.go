package crash

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// A moment is the disk just before a call, and what had been promised by then.
type moment struct {
	disk     *vfs.Memory
	promised model
	op       vfs.Op // zero between steps
	exact    bool
	stranded []byte
	lacking  bool // space or a descriptor, so a new file may have had to wait
}

// moment is called from a hook, or between steps.
func (w *world) moment(op vfs.Op) *moment {
	disk := w.disk.Clone()
	disk.SetCapacity(0)
	lacking := w.full || slices.Contains(w.excuses, error(syscall.ENOSPC)) || w.starved
	return &moment{disk: disk, promised: w.promised, op: op, exact: w.exact, stranded: w.stranded, lacking: lacking}
}

func (m *moment) quiet() bool { return m.op == vfs.Op{} }

func (m *moment) String() string {
	if m.quiet() {
		return "between steps"
	}
	return fmt.Sprintf("before %s %s", m.op.Kind, m.op.Path)
}

// A verdict is what one directory turned out to hold.
type verdict struct {
	state
	kafkaEnd int64
}

// A judge checks what power cuts leave. Many leave the same bytes, so it opens
// each directory once, and holds the outcome against each moment's model.
type judge struct {
	verdicts map[uint64]verdict
	draws    uint64
}

func newJudge() *judge { return &judge{verdicts: map[uint64]verdict{}, draws: *seed << 32} }

// seeds returns the seed that loses everything, and n fresh ones.
func (j *judge) seeds(n int) []uint64 {
	seeds := []uint64{loseAll}
	for range n {
		j.draws++
		seeds = append(seeds, keepAll+j.draws)
	}
	return seeds
}

// cutPower checks a moment under each seed.
func (j *judge) cutPower(m *moment, seeds []uint64) error {
	for _, seed := range seeds {
		tried.crashes.Add(1)
		disk := m.disk.Crash(seed)
		f := readFiles(disk)
		if err := j.check(m, disk, f, seed); err != nil {
			return fmt.Errorf("power cut %v, seed %d, leaving%v: %w", m, seed, f, err)
		}
	}
	return nil
}

func (j *judge) check(m *moment, disk *vfs.Memory, f files, seed uint64) error {
	if err := f.keeps(m.stranded); err != nil {
		return err
	}
	v, err := j.verdict(disk, f)
	if err != nil {
		return err
	}
	if err := m.promised.admit(v.state); err != nil {
		return err
	}
	// A full disk has no room for a new name before the old ones go. Without a
	// descriptor, a reset that returned an error is committed but not carried out.
	if !f.splitting() && !m.lacking && v.kafkaEnd < m.promised.lowestEnd() {
		return fmt.Errorf("Kafka would go on at offset %d, below %d", v.kafkaEnd, m.promised.lowestEnd())
	}
	if !m.quiet() || !m.exact {
		return nil
	}
	if got, want := f.kafkaNames(), readFiles(m.disk).kafkaNames(); got != want {
		return fmt.Errorf("the call had returned, yet Kafka would find %s and not %s", got, want)
	}
	if seed == loseAll && len(f[markName]) > 0 {
		return j.checkSlots(m, f)
	}
	return nil
}

// checkSlots shows that a finished change does not hang on one slot of the mark.
func (j *judge) checkSlots(m *moment, f files) error {
	for _, position := range []int{0, len(f[markName]) - 1} {
		rotten := f.flipped(markName, position, 1)
		v, err := j.verdict(rotten.disk(), rotten)
		if err == nil {
			err = m.promised.admit(v.state)
		}
		if err != nil {
			return fmt.Errorf("with byte %d of the mark flipped: %w", position, err)
		}
	}
	return nil
}

func (j *judge) verdict(disk *vfs.Memory, f files) (v verdict, err error) {
	sum := f.sum()
	if v, known := j.verdicts[sum]; known {
		return v, nil
	}
	tried.distinct.Add(1)
	if v.state, err = examine(disk); err != nil {
		return v, err
	}
	if v.kafkaEnd, err = f.kafkaEnd(v.records); err == nil {
		j.verdicts[sum] = v
	}
	return v, err
}

// examine returns what a disk holds. A reader and a writer must agree on it,
// and the log must then work and clean up after itself.
func examine(disk *vfs.Memory) (state, error) {
	seen, setAside, err := readOnly(disk)
	if err != nil {
		return seen, fmt.Errorf("read-only: %w", err)
	}
	l, err := partition.Open(logDir, partition.Options{FS: disk})
	if err != nil {
		return seen, err
	}
	if got := l.Stats().SetAsideBytes; got != setAside {
		return seen, errors.Join(fmt.Errorf("a writer has %d bytes set aside, and a reader %d", got, setAside), l.Close())
	}
	next := seen.plus(seen.end, []entry{{key: "z", value: "last", millis: 1}})
	err = l.AppendAt(seen.end, next.records[len(seen.records)].record())
	if err == nil {
		err = shows(l, next)
	}
	segments := l.Stats().Segments
	if err := errors.Join(err, l.Close()); err != nil {
		return seen, fmt.Errorf("after a read-only log showed %v: %w", seen, err)
	}
	if n := disk.OpenHandles(); n > 0 {
		return seen, fmt.Errorf("%d handles are left open", n)
	}
	return seen, readFiles(disk).tidy(segments)
}

// readOnly reads a log through a ReadOnly one, which must change nothing. No
// log at all counts as an empty one.
func readOnly(disk *vfs.Memory) (seen state, setAsideBytes int64, err error) {
	changed := watchChanges(disk)
	defer disk.Intercept(nil)
	l, err := partition.Open(logDir, partition.Options{FS: disk, ReadOnly: true})
	if errors.Is(err, fs.ErrNotExist) {
		return state{}, 0, changed()
	}
	if err != nil {
		return state{}, 0, err
	}
	seen, err = observe(l)
	setAsideBytes = l.Stats().SetAsideBytes
	return seen, setAsideBytes, errors.Join(err, l.Close(), changed())
}

// watchChanges returns a check that nothing has been written to disk since.
func watchChanges(disk *vfs.Memory) func() error {
	var change atomic.Pointer[vfs.Op]
	disk.Intercept(func(op vfs.Op) error {
		if op.Kind.Mutates() {
			change.Store(&op)
		}
		return nil
	})
	return func() error {
		if op := change.Load(); op != nil {
			return fmt.Errorf("the disk was changed by %v", *op)
		}
		return nil
	}
}
