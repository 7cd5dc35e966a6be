package crash

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// A moment is the disk just before a call, and what had been promised by then.
type moment struct {
	disk     *vfs.Memory
	promised models
	op       vfs.Op // zero between steps
	inSet    bool
	exact    bool
	skipped  bool // op is a sync that was left out
	stranded []byte
	lacking  bool // space or a descriptor, so a new file may have had to wait
}

// moment is called from a hook, or between steps.
func (m *machine) moment(op vfs.Op) *moment {
	disk := m.disk.Clone()
	disk.SetCapacity(0)
	lacking := m.full || slices.Contains(m.excuses, error(syscall.ENOSPC)) || m.starved
	return &moment{disk: disk, promised: m.models(), op: op, inSet: m.setOpts != nil, exact: m.exact, stranded: m.stranded, lacking: lacking}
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
	kafkaEnd  int64
	dependent bool // on its Set's journal, which Kafka cannot read
}

// A judge checks what power cuts leave. Many leave the same bytes, so it opens
// each directory once, and holds the outcome against each moment's model.
type judge struct {
	test     string // for which it counts
	verdicts map[uint64]verdict
	sets     map[uint64]setVerdict
	draws    uint64

	journaled bool // it has seen a log whose segments lacked some of its records
}

func newJudge(test string) *judge {
	return &judge{test: test, verdicts: map[uint64]verdict{}, sets: map[uint64]setVerdict{}, draws: *seed << 32}
}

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
		disk := m.disk.Crash(seed)
		left := readTree(disk)
		if err := j.check(m, disk, left, seed); err != nil {
			return fmt.Errorf("power cut %v, seed %d, leaving%v: %w", m, seed, left, err)
		}
	}
	return nil
}

func (j *judge) check(m *moment, disk *vfs.Memory, left tree, seed uint64) error {
	if err := left.dirs[firstLog].keeps(m.stranded); err != nil {
		return err
	}
	found, err := j.admit(m, disk, left)
	if err != nil {
		return err
	}
	for name := range m.promised {
		if err := j.checkFiles(m, name, found[name], left.dirs[name], seed); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// admit returns what each log holds, if its model allows that. It changes the disk.
func (j *judge) admit(m *moment, disk *vfs.Memory, left tree) (found map[string]verdict, err error) {
	if m.inSet {
		found, err = j.verdictsInSet(m, disk, left)
	} else {
		found, err = j.verdictsAlone(disk, left.dirs[firstLog])
	}
	if err != nil {
		return nil, err
	}
	for name, promised := range m.promised {
		if err := promised.admit(found[name].state); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return found, nil
}

// checkFiles checks what a log's files show to those who do not open it as kauri does.
func (j *judge) checkFiles(m *moment, name string, v verdict, f files, seed uint64) error {
	// A full disk has no room for a new name before the old ones go. Without a
	// descriptor, a reset that returned an error is committed but not carried out.
	if end := m.promised[name].lowestEnd(); !f.splitting() && !m.lacking && !v.dependent && v.kafkaEnd < end {
		return fmt.Errorf("Kafka would go on at offset %d, below %d", v.kafkaEnd, end)
	}
	if !m.quiet() || !m.exact {
		return nil
	}
	before, _ := readDir(m.disk, path.Join(dataDir, name))
	if got, want := f.kafkaNames(), before.kafkaNames(); got != want {
		return fmt.Errorf("the call had returned, yet Kafka would find %s and not %s", got, want)
	}
	if size := len(f[markName]); seed == loseAll && size > 0 {
		return j.checkSlots(m, path.Join(dataDir, name, markName), size)
	}
	return nil
}

// checkSlots shows that a finished change does not hang on one slot of the mark.
func (j *judge) checkSlots(m *moment, mark string, size int) error {
	for _, position := range []int{0, size - 1} {
		rotten := flipped(m.disk.Crash(loseAll), mark, position, 1)
		if _, err := j.admit(m, rotten, readTree(rotten)); err != nil {
			return fmt.Errorf("with byte %d of the mark flipped: %w", position, err)
		}
	}
	return nil
}

func (j *judge) verdictsAlone(disk *vfs.Memory, f files) (map[string]verdict, error) {
	_, known := j.verdicts[f.sum()]
	tried.crash(j.test, false, !known)
	v, err := j.verdict(f, func() *vfs.Memory { return disk })
	return map[string]verdict{firstLog: v}, err
}

// verdict judges a log by itself. disk has its files in logDir.
func (j *judge) verdict(f files, disk func() *vfs.Memory) (v verdict, err error) {
	sum := f.sum()
	if v, known := j.verdicts[sum]; known {
		return v, nil
	}
	if v.state, err = examine(disk(), logDir); err != nil {
		return v, err
	}
	if v.kafkaEnd, err = f.kafkaEnd(v.records); err == nil {
		j.verdicts[sum] = v
	}
	return v, err
}

// examine returns what a directory holds. A reader and a writer must agree on it,
// and the log must then work and clean up after itself.
func examine(disk *vfs.Memory, dir string) (state, error) {
	seen, setAside, err := readOnly(disk, dir)
	if err != nil {
		return seen, fmt.Errorf("read-only: %w", err)
	}
	l, err := partition.Open(dir, partition.Options{FS: disk})
	if err != nil {
		return seen, err
	}
	if got := l.Stats().SetAsideBytes; got != setAside {
		return seen, errors.Join(fmt.Errorf("a writer has %d bytes set aside, and a reader %d", got, setAside), l.Close())
	}
	if err := useAndClose(l, seen, disk, dir); err != nil {
		return seen, err
	}
	return seen, noHandles(disk)
}

// useAndClose checks that a log holds what a reader has seen, takes an append, and leaves no stray file.
func useAndClose(l *partition.Log, seen state, disk *vfs.Memory, dir string) error {
	next := seen.plus(seen.end, []entry{{key: "z", value: "last", millis: 1}})
	err := l.AppendAt(seen.end, next.records[len(seen.records)].record())
	if err == nil {
		err = shows(l, next)
	}
	segments := l.Stats().Segments
	if err := errors.Join(err, l.Close()); err != nil {
		return fmt.Errorf("after a read-only log showed %v: %w", seen, err)
	}
	f, _ := readDir(disk, dir)
	return f.tidy(segments)
}

func noHandles(disk *vfs.Memory) error {
	if n := disk.OpenHandles(); n > 0 {
		return fmt.Errorf("%d handles are left open", n)
	}
	return nil
}

// readOnly reads a log through a ReadOnly one, which must change nothing. No
// log at all counts as an empty one.
func readOnly(disk *vfs.Memory, dir string) (seen state, setAsideBytes int64, err error) {
	changed := watchChanges(disk)
	defer disk.Intercept(nil)
	l, err := partition.Open(dir, partition.Options{FS: disk, ReadOnly: true})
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
