package repair

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// Options choose between the two kinds of repair.
type Options struct {
	// Truncate ends the log at the first lost offset. The default keeps every
	// sound batch and leaves gaps.
	Truncate bool
	// Only, if set, names the one file that is known to be damaged. Other segments that are as the
	// segment list says are not read, so time and space go by the damage and not by the log's size.
	// It is for a log without transactions, whose fate a later segment might tell.
	Only string
}

// A Plan is a repair that has been worked out. It holds the directory's lock
// until Close.
type Plan struct {
	Report
	// Backup is where the originals are. It is set by Apply, or by Prepare if it
	// found an interrupted repair, which Apply then finishes.
	Backup string

	dir       manifest.Dir
	lock      io.Closer
	names     []string          // the directory's listing, sorted
	logs      map[string]int64  // the size of each .log file
	outputs   []*output         // the segments of the repaired log
	sideFiles map[string][]byte // the contents of each new file that is no segment and no index

	set      setEvidence
	replayed *input   // the segment that the journal has bytes for, or nil
	stranded stranded // the bytes for SetAside
}

// Prepare locks a directory, reads all of it and writes nothing.
func Prepare(dir manifest.Dir, opts Options) (*Plan, error) {
	lock, err := lockDir(dir)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Report: emptyReport(), dir: dir, lock: lock, sideFiles: map[string][]byte{}}
	if err := plan.prepare(opts); err != nil {
		_ = lock.Close()
		return nil, err
	}
	return plan, nil
}

func lockDir(dir manifest.Dir) (io.Closer, error) {
	if dir.Path == "" {
		return nil, errors.New("the directory's name is empty")
	}
	info, err := dir.FS.Stat(dir.Path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir {
		return nil, fmt.Errorf("%s is a file; give the partition's directory", dir.Path)
	}
	lock, err := dir.FS.Lock(dir.Path)
	if errors.Is(err, vfs.ErrLocked) {
		err = fmt.Errorf("%w; stop the program that has the log open", err)
	}
	return lock, err
}

func (p *Plan) prepare(opts Options) error {
	layout, err := p.dir.Survey()
	if err != nil {
		return err
	}
	for _, found := range layout.Damage {
		if _, isCopy := errors.AsType[manifest.BadCopy](found); isCopy {
			return found
		}
	}
	if err := layout.CheckIsNoQueue(); err != nil {
		return err
	}
	p.names = layout.Names
	if p.logs, err = logSizes(p.dir, p.names); err != nil {
		return err
	}
	if resumed, err := p.resume(); resumed || err != nil {
		return err
	}
	if p.set, err = readSetEvidence(layout); err != nil {
		return err
	}
	notes := p.Notes // of a repair that cannot be resumed
	planner, err := p.pass(layout, opts, &restoration{})
	if err != nil {
		return err
	}
	// Only the whole log shows how a transaction ended, so new markers take a second pass.
	restored := planner.planRestoration()
	if len(restored.markers) > 0 {
		if planner, err = p.pass(layout, opts, restored); err != nil {
			return err
		}
	}
	p.Notes, p.Transactions = append(notes, p.Notes...), restored.transactions
	return planner.listChanges()
}

// pass reads every segment, and plans the repaired ones with the given new markers.
func (p *Plan) pass(layout *manifest.Layout, opts Options, restored *restoration) (*planner, error) {
	p.Report, p.outputs = emptyReport(), nil
	planner := &planner{
		Plan: p, opts: opts, snapshot: -1, first: -1, open: segment.Transactions{},
		tracker: newTracker(), restored: restored, newMarkers: restored.markers,
	}
	if err := planner.gather(layout); err != nil {
		return nil, err
	}
	for _, in := range planner.inputs {
		if err := planner.examine(in); err != nil {
			return nil, err
		}
	}
	planner.checkEnd()
	return planner, planner.conclude()
}

// Close unlocks the directory.
func (p *Plan) Close() error { return p.lock.Close() }

// has reports whether the directory's listing has a name.
func (p *Plan) has(name string) bool {
	_, found := slices.BinarySearch(p.names, name)
	return found
}

// stranded is the [manifest.Stranded] end of a segment. A repair treats it as Open does,
// and does not keep its sound batches in the log: if they were never acknowledged, that
// would show later appends without an earlier one.
type stranded struct {
	from     *input
	position int64
}

func (s stranded) size() int64 { return s.from.size - s.position }

// createsAside reports whether the repair writes a set-aside file. An interrupted Open may
// have written it already.
func (p *Plan) createsAside() bool { return p.SetAside != "" && !p.has(p.SetAside) }
