package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/internal/tool/terminal"
	"github.com/kauri/kauri/record"
)

func summaryCommand() *cobra.Command {
	return &cobra.Command{
		Use: "logdump PATH...",
		Long: `Inspect logs that kauri or Kafka wrote. With no command, summarise them.

PATH is a data directory, a partition directory or one segment file. Only
'repair --apply' writes, and the rest is safe beside a running kauri or Kafka.

Exit status is 0 for sound, 1 for damaged or different, 2 for could not run.`,
		Example: `  logdump data
  logdump records data/orders-0 --last 10
  logdump verify data`,
		Args:                       somePaths,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			summarise := func(out *output, args []string) error { return checkAll(out, args, inspect.Describe, printSummary) }
			err := withOutput(summarise)(cmd, args)
			if near := cmd.SuggestionsFor(args[0]); errors.Is(err, fs.ErrNotExist) && len(near) > 0 && args[0] != "" {
				return fmt.Errorf("%w; did you mean the command %q?", err, near[0])
			}
			return err
		},
	}
}

type summary struct {
	verified
	FirstOffset      *int64            `json:"first_offset"`
	LastOffset       *int64            `json:"last_offset"`
	MinTimestamp     *int64            `json:"min_timestamp"`
	MaxTimestamp     *int64            `json:"max_timestamp"`
	Tombstones       int64             `json:"tombstones"`
	ControlRecords   int64             `json:"control_records"`
	Commits          int64             `json:"commits"`
	Aborts           int64             `json:"aborts"`
	OpenTransactions int               `json:"open_transactions"`
	Open             []openTransaction `json:"open,omitempty"`
	Codecs           map[string]int64  `json:"codecs"`
	Formats          map[string]int64  `json:"formats"`
	Gaps             int64             `json:"gaps"`
	MissingOffsets   int64             `json:"missing_offsets"`
}

type openTransaction struct {
	ProducerID  int64 `json:"producer_id"`
	FirstOffset int64 `json:"first_offset"`
}

// openOf lists the open transactions, the oldest first.
func openOf(r *inspect.Report) (open []openTransaction) {
	for id, first := range r.Open {
		open = append(open, openTransaction{id, first})
	}
	slices.SortFunc(open, func(a, b openTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return open
}

func summaryOf(r *inspect.Report) summary {
	s := summary{
		verified: verifiedOf(r), Tombstones: r.Tombstones, ControlRecords: r.ControlRecords,
		Commits: r.Commits, Aborts: r.Aborts, OpenTransactions: len(r.Open), Open: openOf(r),
		Codecs: byName(r.Codecs[:], codecName), Formats: byName(r.Formats[:], formatName),
	}
	s.Gaps, s.MissingOffsets = gapsOf(r)
	if r.Records+r.ControlRecords > 0 {
		s.FirstOffset, s.LastOffset = &r.First, &r.Last
	}
	if r.Timed {
		s.MinTimestamp, s.MaxTimestamp = &r.Earliest, &r.Latest
	}
	return s
}

// startOf returns the log start offset. A lone file has none, and starts where its records do.
func startOf(r *inspect.Report) int64 {
	if r.Log.Dir() == "" && r.Records+r.ControlRecords > 0 {
		return r.First
	}
	return r.Log.Start()
}

// gapsOf counts the runs of offsets without a record, and the offsets in them.
func gapsOf(r *inspect.Report) (gaps, offsets int64) {
	held := r.Records + r.ControlRecords
	offsets = r.End - startOf(r) - held
	if held == 0 {
		return min(offsets, 1), offsets
	}
	return r.Gaps + min(r.First-startOf(r), 1) + min(r.End-1-r.Last, 1), offsets
}

func codecName(i int) string  { return record.Codec(i).String() }
func formatName(i int) string { return fmt.Sprintf("v%d", i) }

func byName(batches []int64, name func(int) string) map[string]int64 {
	named := map[string]int64{}
	for i, n := range batches {
		if n > 0 {
			named[name(i)] = n
		}
	}
	return named
}

// shares names the codecs or formats in use, each with its count of batches if there are several.
func shares(batches []int64, total int64, name func(int) string) string {
	var kinds []string
	for i, n := range batches {
		if n == total {
			return name(i)
		}
		if n > 0 {
			kinds = append(kinds, fmt.Sprintf("%s (%s)", name(i), terminal.Count(n, "batch", "batches")))
		}
	}
	return strings.Join(kinds, ", ")
}

// summaryFaults is how many faults or open transactions the summary shows.
const summaryFaults = 3

func printSummary(out *output, r *inspect.Report) {
	if out.JSON {
		out.Object(summaryOf(r))
		return
	}
	row := func(name, value string) { out.linef("  %-13s %s", name, value) }
	out.Line(r.Log.Path)
	if start := startOf(r); r.End > start {
		row("offsets", fmt.Sprintf("%d to %d; the next is %d", start, r.End-1, r.End))
	} else {
		row("offsets", fmt.Sprintf("none; the next is %d", r.End))
	}
	if r.Timed {
		row("time", fmt.Sprintf("%s to %s (%s)", terminal.FormatTime(r.Earliest), terminal.FormatTime(r.Latest), span(r.Earliest, r.Latest)))
	}
	row("records", describeRecords(r))
	row("size", byteSize(r.Log.Size())+" in "+terminal.Count(int64(r.Segments), "segment", "segments"))
	if r.Batches > 0 {
		row("codecs", shares(r.Codecs[:], r.Batches, codecName))
		row("formats", shares(r.Formats[:], r.Batches, formatName))
	}
	if r.Commits+r.Aborts+int64(len(r.Open)) > 0 {
		row("transactions", fmt.Sprintf("%d committed, %d aborted, %d open", r.Commits, r.Aborts, len(r.Open)))
	}
	for _, open := range openOf(r)[:min(len(r.Open), summaryFaults)] {
		row("", fmt.Sprintf("producer %d has had one open since offset %d", open.ProducerID, open.FirstOffset))
	}
	if gaps, offsets := gapsOf(r); gaps > 0 {
		row("gaps", fmt.Sprintf("%s, with %s in all", terminal.Count(gaps, "gap", "gaps"), terminal.Count(offsets, "offset", "offsets")))
	} else {
		row("gaps", "none")
	}
	switch {
	case r.Closed:
		row("writer", "kauri, closed cleanly")
	case r.Marked:
		row("writer", "kauri, open now or not closed cleanly")
	}
	if r.Log.DependsOnJournal() {
		row("journal", "needed: "+journalNote)
	}
	_, health := healthOf(r)
	row("health", health)
	for _, fault := range r.Faults[:min(len(r.Faults), summaryFaults)] {
		row("", fault.Error())
	}
	if len(r.Faults) > summaryFaults {
		row("", fmt.Sprintf("for the rest run: logdump verify %q", r.Log.Path))
	}
	if len(r.Faults) > 0 {
		row("", adviceFor(r))
	}
	for _, note := range r.Notes {
		row("note", note)
	}
}

func describeRecords(r *inspect.Report) string {
	text := terminal.Count(r.Records, "record", "records") + " in " + terminal.Count(r.Batches, "batch", "batches")
	if r.Tombstones > 0 {
		text += ", with " + terminal.Count(r.Tombstones, "tombstone", "tombstones")
	}
	if r.ControlRecords > 0 {
		text += ", plus " + terminal.Count(r.ControlRecords, "control record", "control records")
	}
	return text
}

func span(earliest, latest int64) string {
	const day = 24 * time.Hour
	length := time.UnixMilli(latest).Sub(time.UnixMilli(earliest))
	switch {
	case length >= 2*day:
		return terminal.Count(latest/day.Milliseconds()-earliest/day.Milliseconds(), "day", "days")
	case length >= time.Minute:
		return length.Round(time.Second).String()
	default:
		return length.String()
	}
}
