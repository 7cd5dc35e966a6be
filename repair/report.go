package repair

import "github.com/kauri/kauri/internal/tool/repair"

// A Report says what was wrong with a log, and what the repair has cost.
type Report struct {
	// Sound reports that the log was read, and there was nothing to repair.
	Sound bool
	// Findings are its faults.
	Findings []Finding
	// Notes are further remarks for a person.
	Notes []string

	// Lost has the offsets whose records are gone, in order. In a compacted
	// log a range can include offsets that compaction had already removed.
	Lost []Range
	// MayBeLostFrom is nil unless the log may have been longer, by a number of records that
	// nothing tells. It is the first of their offsets, which will be given out again.
	MayBeLostFrom *int64
	// SetAside names the file in the log's directory that now holds a bad batch which a crash left, and the
	// sound ones behind it. Those may have been acknowledged. It is empty if there were none.
	SetAside string
	// Transactions are those that were open where offsets are lost.
	Transactions []Transaction

	// Start and End are the repaired log's start offset and end offset.
	Start, End int64
	// Truncated reports that lost offsets will be given out again.
	Truncated bool
	// Backup is the directory that holds the originals and undo.sh. It is empty if nothing was changed.
	Backup string
}

// A Finding is one fault.
type Finding struct {
	File     string // a name in the log's directory
	Position int64  // the byte, or -1 if the finding is about the whole file
	Problem  string
}

// String returns the file, the byte and the problem.
func (f Finding) String() string { return repair.Finding(f).String() }

// A Range is the offsets from First to Last, both included.
type Range struct{ First, Last int64 }

// String returns a text such as "offsets 3 to 5".
func (r Range) String() string { return repair.Range(r).String() }

// A Transaction may have lost records, or its marker.
type Transaction struct {
	ProducerID  int64
	FirstOffset int64
	EndedAt     int64 // the offset of its marker in the repaired log, or -1
	Outcome     Outcome
}

// An Outcome is how a [Transaction] ends in the repaired log.
type Outcome string

const (
	// Committed is for a transaction that stays committed, without any records that are lost.
	Committed = Outcome(repair.Committed)
	// Aborted is for one that was aborted.
	Aborted = Outcome(repair.Aborted)
	// AssumedAborted is for one that now counts as aborted, though it may have been committed.
	AssumedAborted = Outcome(repair.AssumedAborted)
	// Open is for one that had not ended.
	Open = Outcome(repair.Open)
)

func reportOf(plan *repair.Plan) Report {
	report := Report{
		Sound: plan.Sound(), Notes: plan.Notes, MayBeLostFrom: plan.MayBeLostFrom, SetAside: plan.SetAside,
		Start: plan.Start, End: plan.End, Truncated: plan.Cut, Backup: plan.Backup,
	}
	for _, finding := range plan.Findings {
		report.Findings = append(report.Findings, Finding(finding))
	}
	for _, lost := range plan.Lost {
		report.Lost = append(report.Lost, Range(lost))
	}
	for _, t := range plan.Transactions {
		report.Transactions = append(report.Transactions, Transaction{t.ProducerID, t.FirstOffset, t.EndedAt, Outcome(t.Outcome)})
	}
	return report
}
