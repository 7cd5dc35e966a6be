// Package repair mends a partition directory that will not open or read.
//
// [Prepare] reads the directory and decides everything. [Plan.Apply] then saves
// the originals, writes each new file beside the old one, and only then puts a
// journal in the mark's place. From there until the last rename the log does
// not open, and another repair finishes the same changes.
//
// A batch is kept only if its CRC holds, its records decode, and nothing
// contradicts its offsets. A transaction whose marker is lost gets a new one, so that
// no aborted record becomes visible. Memory grows with the largest batch and the largest
// index, not with the log.
package repair

import (
	"fmt"
	"io"

	"github.com/kauri/kauri/internal/store/manifest"
)

// Options choose between two repairs.
type Options struct {
	// Truncate ends the log at the first lost offset. The default keeps every
	// sound batch and leaves gaps.
	Truncate bool
}

// Report says what is wrong and what a repair does about it.
type Report struct {
	Findings []Finding `json:"findings"` // none if the directory is sound
	Notes    []string  `json:"notes"`

	Lost         []Range       `json:"lost"`
	Markers      []Marker      `json:"lost_markers"` // the first maxMarkers
	MarkerCount  int64         `json:"lost_marker_count"`
	Transactions []Transaction `json:"open_transactions"`
	Written      []Marker      `json:"written_markers"`

	// SetAside names the file that gets a bad batch above the mark and the sound ones after it.
	SetAside string `json:"set_aside,omitempty"`

	Start   int64    `json:"start_offset"` // of the repaired log
	End     int64    `json:"end_offset"`
	Cut     bool     `json:"truncated"` // the offsets from End on will be given out again
	Changes []Change `json:"changes"`
}

const maxMarkers = 1000

// Finding is one fault.
type Finding struct {
	File     string `json:"file"`
	Position int64  `json:"position"` // -1 if it is about the whole file
	Problem  string `json:"problem"`
}

// Range is the offsets from First to Last, both included.
type Range struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

func (r Range) String() string {
	if r.First == r.Last {
		return fmt.Sprintf("offset %d", r.First)
	}
	return fmt.Sprintf("offsets %d to %d", r.First, r.Last)
}

// Marker is the end of a transaction.
type Marker struct {
	Offset     int64  `json:"offset"`
	ProducerID int64  `json:"producer_id"`
	Kind       string `json:"kind"` // "commit", "abort" or "unreadable"
}

// Transaction was open where offsets are lost, so its marker may be among them.
type Transaction struct {
	ProducerID  int64   `json:"producer_id"`
	FirstOffset int64   `json:"first_offset"`
	EndedAt     int64   `json:"ended_at"` // the offset of its marker in the repaired log, or -1
	Outcome     Outcome `json:"outcome"`
}

// Outcome is how a transaction ends in the repaired log.
type Outcome string

// The outcomes of a [Transaction].
const (
	Committed Outcome = "committed"
	Aborted   Outcome = "aborted"
	// AssumedAborted is for one that may have been committed. Either nothing shows
	// how it ended, or a truncation takes some of its records.
	AssumedAborted Outcome = "assumed_aborted"
	// Open is for one that had not ended. Its coordinator will end it.
	Open Outcome = "open"
)

// Action is what happens to a file.
type Action string

// The actions of a [Change].
const (
	Create  Action = "create"
	Replace Action = "replace"
	Remove  Action = "remove"
)

// Change is one file's part in a repair.
type Change struct {
	File     string `json:"file"`
	Action   Action `json:"action"`
	OldBytes int64  `json:"old_bytes"`
	NewBytes int64  `json:"new_bytes"`
}

// A Plan is a repair that has been worked out. It holds the directory's lock
// until Close.
type Plan struct {
	Report
	// Backup is where the originals are. It is set by Apply, or by Prepare if it
	// found an interrupted repair, which Apply then finishes.
	Backup string

	dir     manifest.Dir
	lock    io.Closer
	names   []string
	logs    map[string]int64 // the size of each .log file
	outputs []*output
	small   map[string][]byte // the new side files

	stranded stranded // the bytes for SetAside
}

// Prepare locks a directory, reads all of it and writes nothing.
func Prepare(dir manifest.Dir, opts Options) (*Plan, error) {
	lock, err := dir.FS.Lock(dir.Path)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Report: emptyReport(), dir: dir, lock: lock, small: map[string][]byte{}}
	if err := plan.prepare(opts); err != nil {
		_ = lock.Close()
		return nil, err
	}
	return plan, nil
}

func (p *Plan) prepare(opts Options) error {
	layout, err := p.dir.Survey()
	if err != nil {
		return err
	}
	p.names = layout.Names
	if p.logs, err = logSizes(p.dir, p.names); err != nil {
		return err
	}
	if resumed, err := p.resume(); resumed || err != nil {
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
	planner := newPlanner(p, opts, restored)
	if err := planner.gather(layout); err != nil {
		return nil, err
	}
	for _, in := range planner.inputs {
		if err := planner.examine(in); err != nil {
			return nil, err
		}
	}
	return planner, planner.conclude()
}

// emptyReport has empty slices rather than nil ones, so that the JSON has no nulls.
func emptyReport() Report {
	return Report{
		Findings: []Finding{}, Notes: []string{}, Lost: []Range{},
		Markers: []Marker{}, Transactions: []Transaction{}, Written: []Marker{}, Changes: []Change{},
	}
}

// Sound reports whether there is nothing to repair.
func (r Report) Sound() bool { return len(r.Findings) == 0 }

// Close lets go of the directory.
func (p *Plan) Close() error { return p.lock.Close() }

const wholeFile = -1

func (r *Report) find(file string, position int64, problem string) {
	r.Findings = append(r.Findings, Finding{File: file, Position: position, Problem: problem})
}
