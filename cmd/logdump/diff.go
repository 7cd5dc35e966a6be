package main

import (
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/internal/tool/terminal"
	"github.com/kauri/kauri/record"
)

func diffCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "diff DIR DIR",
		Short: "Find the first offset at which two copies of a partition differ",
		Long: `Find the first offset at which two copies of a partition differ.

Records are compared, so segments, batches and codecs need not match. The copies
may start at different offsets, and one may lack a record that compaction could
have dropped. A copy that is only behind is reported as such, with exit status 1.`,
		Example: "  logdump diff broker1/orders-0 broker2/orders-0",
		Args:    paths(2, 2, "two partition directories"),
		RunE:    withOutput(runDiff),
	}
}

func runDiff(out *output, args []string) error {
	var logs [2]*inspect.Log
	for i, path := range args {
		places, err := inspect.Find(path)
		if err != nil {
			return err
		}
		if len(places) > 1 {
			return fmt.Errorf("%s holds %d partitions; give one, such as %s", path, len(places), places[0].Path)
		}
		if logs[i], err = inspect.Open(places[0], new(journal.Finder)); err != nil {
			return err
		}
	}
	out.startProgress("comparing", logs[:])
	c, err := inspect.Diff(logs[0], logs[1])
	if errors.Is(err, record.ErrCorrupt) {
		return fmt.Errorf("%w; damage ends the comparison", err)
	}
	if err != nil {
		return err
	}

	result := compared{Paths: [2]string{logs[0].Path, logs[1].Path}, Starts: c.Starts}
	result.fill(c)
	if out.JSON {
		out.Object(result)
	} else {
		result.print(out)
		if c.Difference != nil {
			printBothSides(out, logs, c.Difference.Offset)
		}
	}
	out.unsound = result.Result != "same"
	return nil
}

// compared is a comparison as JSON.
type compared struct {
	Result    string    `json:"result"` // same, behind or different
	Offset    *int64    `json:"offset,omitempty"`
	Cause     string    `json:"cause,omitempty"`
	Paths     [2]string `json:"paths"`
	Starts    [2]int64  `json:"start_offsets"`
	Ends      *[2]int64 `json:"end_offsets,omitempty"`
	Same      *int64    `json:"same_records,omitempty"`
	Compacted *[2]int64 `json:"compacted_records,omitempty"`
}

func (r *compared) fill(c inspect.Comparison) {
	if d := c.Difference; d != nil {
		r.Result, r.Offset, r.Cause = "different", &d.Offset, "the records differ in their "+d.Field
		if d.Field == "" {
			r.Cause = fmt.Sprintf("%s lacks the record, and compaction does not explain that: %s", r.Paths[d.Lacking], d.Reason)
		}
		return
	}
	r.Result, r.Ends, r.Same, r.Compacted = "same", &c.Ends, &c.Same, &c.Compacted
	for i, end := range c.Ends {
		if lead := c.Ends[1-i] - end; lead > 0 {
			r.Result, r.Offset = "behind", &end
			r.Cause = fmt.Sprintf("%s ends there, %s before %s", r.Paths[i], terminal.Count(lead, "offset", "offsets"), r.Paths[1-i])
		}
	}
}

func (r *compared) print(out *output) {
	if r.Offset == nil {
		out.Line(r.Result)
	} else {
		out.linef("%s at offset %d: %s", r.Result, *r.Offset, r.Cause)
	}
	if r.Ends == nil {
		return
	}
	if from, to := max(r.Starts[0], r.Starts[1]), min(r.Ends[0], r.Ends[1]); from < to {
		out.linef("  offsets %d to %d agree, with %s in both", from, to-1, terminal.Count(*r.Same, "record", "records"))
	} else {
		out.Line("  the copies have no offset in common, so no record was compared")
	}
	for i, path := range r.Paths {
		if r.Starts[i] > r.Starts[1-i] {
			out.linef("  %s starts later, at offset %d against %d", path, r.Starts[i], r.Starts[1-i])
		}
		if r.Compacted[i] > 0 {
			out.linef("  %s lacks %s that compaction could have dropped", path, terminal.Count(r.Compacted[i], "record", "records"))
		}
	}
}

// printBothSides prints each copy's record at an offset. The difference has been reported
// already, so a record that cannot be read is left out.
func printBothSides(out *output, logs [2]*inspect.Log, offset int64) {
	bounds := inspect.Bounds{From: offset, To: offset + 1, Since: math.MinInt64}
	printer := terminal.RecordPrinter{Out: out.Output}
	for _, log := range logs {
		l := newListing(log, logs[:], bounds)
		l.source.Label = "  " + l.source.Label
		if batch, err := l.reader.Next(); err == nil {
			for r, err := range batch.Records(0) {
				if err == nil && r.Offset == offset && batch.Control() {
					out.linef("%s%d  control=%s producer_id=%d", l.source.Label, offset, controlType(&r), batch.Producer().ID)
				} else if err == nil && r.Offset == offset {
					printer.Print(l.source, &r)
				}
			}
		}
		l.reader.Close()
	}
}
