package repair

import "fmt"

// Report says what is wrong and what a repair does about it.
type Report struct {
	Findings []Finding `json:"findings"` // none if the directory is sound
	Notes    []string  `json:"notes"`

	Lost         []Range       `json:"lost"`
	Markers      []Marker      `json:"lost_markers"` // the first maxMarkers
	MarkerCount  int64         `json:"lost_marker_count"`
	Transactions []Transaction `json:"open_transactions"`
	Written      []Marker      `json:"written_markers"`

	// MayBeLostFrom is set if the log may have been longer, by a number of records that nothing
	// tells. It is the first of their offsets, which will be given out again.
	MayBeLostFrom *int64 `json:"may_be_lost_from,omitempty"`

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

func (f Finding) String() string {
	if f.Position == wholeFile {
		return f.File + ": " + f.Problem
	}
	return fmt.Sprintf("%s: byte %d: %s", f.File, f.Position, f.Problem)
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

// Transaction is one that was open where offsets are lost, so that its marker may be among them.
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
	// AssumedAborted is for a transaction that may have been committed. Either nothing
	// shows how it ended, or a truncation takes some of its records.
	AssumedAborted Outcome = "assumed_aborted"
	// Open is for a transaction that had not ended. Its coordinator will end it.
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

// emptyReport has empty slices rather than nil ones, so that the JSON has no nulls.
func emptyReport() Report {
	return Report{
		Findings: []Finding{}, Notes: []string{}, Lost: []Range{},
		Markers: []Marker{}, Transactions: []Transaction{}, Written: []Marker{}, Changes: []Change{},
	}
}

// Sound reports whether there is nothing to repair.
func (r Report) Sound() bool { return len(r.Findings) == 0 }

// wholeFile is the position of a finding that is about no byte in particular.
const wholeFile = -1

func (r *Report) find(file string, position int64, problem string) {
	r.Findings = append(r.Findings, Finding{File: file, Position: position, Problem: problem})
}

// Space returns the bytes that Apply needs in the backup and, until the old files are
// removed, in the log's directory.
func (r *Report) Space() (inBackup, inDir int64) {
	for _, c := range r.Changes {
		inBackup, inDir = inBackup+c.OldBytes, inDir+c.NewBytes
	}
	return inBackup, inDir
}
