package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/tool/backup"
	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/internal/tool/terminal"
)

func verifyCommand() *cobra.Command {
	var quick bool
	cmd := &cobra.Command{
		Use:   "verify PATH...",
		Short: "Check every byte, and report each fault",
		Long: `Check CRCs, that records decode, the order of offsets, kauri's mark and segment
list, the three indexes, and what the journal beside a log says of it. Segments
are read in parallel, and each fault is reported with its file, byte and offset.
A missing index is no damage, nor is a torn tail with no sound batch in it. It
is safe beside a running kauri or Kafka. Of a node's backup, it also checks the
catalog, and that each copy is the one that it lists.`,
		Example: "  logdump verify /var/lib/kafka/data",
		Args:    somePaths,
		RunE: withOutput(func(out *output, args []string) error {
			depth := inspect.Decode
			if quick {
				depth = inspect.Checksums
			}
			checkBackups(out, args)
			return checkAll(out, args, depth, printVerified)
		}),
	}
	cmd.Flags().BoolVar(&quick, "quick", false, "trust records whose CRC holds, without inflating or decoding them")
	return cmd
}

// checkBackups finds what no single log shows, such as one that is missing from a node's backup.
func checkBackups(out *output, paths []string) {
	for _, path := range paths {
		faults, err := backup.Check(context.Background(), path)
		if err != nil {
			out.fail(err)
		}
		for _, fault := range faults {
			out.unsound = true
			out.Warn(fault.Error())
		}
	}
}

// checkAll reads every log in full, and shows each report in turn.
func checkAll(out *output, args []string, depth inspect.Depth, show func(*output, *inspect.Report)) error {
	logs, err := openLogs(out, "checking", args)
	if err != nil {
		return err
	}
	var records, bytes, damaged int64
	for report := range inspect.Verify(logs, depth) {
		show(out, report)
		for _, err := range report.Errors {
			out.fail(err)
		}
		if len(report.Faults) > 0 {
			out.unsound = true
			damaged++
		}
		records, bytes = records+report.Records, bytes+report.Log.Size()
		out.Flush()
		if out.Err() != nil {
			break
		}
	}
	if len(logs) > 1 && !out.JSON {
		outcome := "all sound"
		switch {
		case damaged > 0:
			outcome = fmt.Sprintf("%d DAMAGED", damaged)
		case out.unsound:
			outcome = "each is sound, but the backup is DAMAGED"
		case out.incomplete:
			outcome = "not all could be read"
		}
		out.linef("%s, %s, %s: %s", terminal.Count(int64(len(logs)), "log", "logs"), terminal.Count(records, "record", "records"), byteSize(bytes), outcome)
	}
	return nil
}

// verified is a report as JSON.
type verified struct {
	Path string `json:"path"`
	origin
	Health      string          `json:"health"`
	StartOffset int64           `json:"start_offset"`
	EndOffset   int64           `json:"end_offset"`
	Records     int64           `json:"records"`
	Batches     int64           `json:"batches"`
	Segments    int             `json:"segments"`
	Bytes       int64           `json:"bytes"`
	TornBytes   int64           `json:"torn_bytes"`
	Dependent   bool            `json:"depends_on_journal,omitempty"`
	Faults      []inspect.Fault `json:"faults"`
	Notes       []string        `json:"notes"`
}

func verifiedOf(r *inspect.Report) verified {
	health, _ := healthOf(r)
	return verified{
		Path: r.Log.Path, origin: originOf(r.Log), Health: health, StartOffset: r.Log.Start(), EndOffset: r.End,
		Records: r.Records, Batches: r.Batches, Segments: r.Segments, Bytes: r.Log.Size(), TornBytes: r.Torn,
		Dependent: r.Log.DependsOnJournal(), Faults: append([]inspect.Fault{}, r.Faults...), Notes: append([]string{}, r.Notes...),
	}
}

// healthOf returns a log's health as a word for JSON, and as text.
func healthOf(r *inspect.Report) (word, text string) {
	switch {
	case len(r.Faults) > 0:
		return "damaged", "DAMAGED, " + terminal.Count(int64(len(r.Faults)), "fault", "faults")
	case len(r.Errors) > 0:
		return "unknown", "unknown, as not all could be read"
	}
	return "sound", "sound"
}

const journalNote = "the newest records may be only in the Set's kauri.journal* files, so the directory is not whole without them"

func printVerified(out *output, r *inspect.Report) {
	if out.JSON {
		out.Object(verifiedOf(r))
		return
	}
	_, health := healthOf(r)
	out.linef("%s: %s (%s in %s, %s)", r.Log.Path, health,
		terminal.Count(r.Records, "record", "records"), terminal.Count(int64(r.Segments), "segment", "segments"), byteSize(r.Log.Size()))
	for _, fault := range r.Faults {
		out.Line("  " + fault.Error())
	}
	if r.Log.DependsOnJournal() {
		out.Line("  note: " + journalNote)
	}
	for _, note := range r.Notes {
		out.Line("  note: " + note)
	}
	if len(r.Faults) > 0 {
		out.Line("  " + adviceFor(r))
	}
}

func adviceFor(r *inspect.Report) string {
	if slices.ContainsFunc(r.Faults, func(f inspect.Fault) bool { return !f.InIndex }) {
		return repairAdvice(r.Log)
	}
	return "no record is harmed; " + indexAdvice
}
