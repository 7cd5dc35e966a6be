package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/repair"
	"github.com/kauri/kauri/internal/tool/terminal"
	"github.com/kauri/kauri/vfs"
)

const replicaAdvice = "If a replica or a backup has these offsets, copy the partition from there instead: a repair cannot bring them back."

type repairFlags struct {
	repair.Options
	apply  bool
	backup string
}

func repairCommand() *cobra.Command {
	var flags repairFlags
	cmd := &cobra.Command{
		Use:   "repair DIR",
		Short: "Plan the repair of a damaged partition, and carry it out",
		Long: `Repair reads all of one partition's directory and prints what is wrong, which
offsets are lost and which files it would change. It writes nothing without
--apply, and refuses a directory that kauri or Kafka has open.

By default every sound batch stays at its offset, and lost offsets become gaps.
Those behind a bad batch that a crash left above kauri's mark move to a file.
With --truncate the log ends at the first lost offset, as a write-ahead log must.
A transaction's lost marker is written again. If nothing shows whether it was a
commit or an abort, the transaction counts as aborted, and the plan says so.

A log that depends on the kauri.journal* files beside it gets its records from
them first. If those are missing or damaged, or the directory is an older copy,
the plan says from which offset on acknowledged records may be lost.

Exit status: 0 sound or repaired, 1 there is something to repair, 2 could not run.`,
		Example: `  logdump repair data/orders-0
  logdump repair data/orders-0 --apply
  logdump repair data/orders-0 --apply --backup /var/tmp/orders-0.before`,
		Args: paths(1, 1, "one partition's directory"),
	}
	cmd.RunE = withOutput(func(out *output, args []string) error {
		if cmd.Flags().Changed("backup") && (!flags.apply || flags.backup == "") {
			return usageError(cmd, errors.New("--backup needs a directory, and --apply"))
		}
		return runRepair(out, args[0], flags)
	})
	cmd.Flags().BoolVar(&flags.Truncate, "truncate", false, "end the log at the first lost offset")
	cmd.Flags().BoolVar(&flags.apply, "apply", false, "carry out the plan, after saving the originals")
	cmd.Flags().StringVar(&flags.backup, "backup", "", "save the originals in `DIR`, a new directory outside the data directory (default: beside it, in *.before-repair)")
	return cmd
}

// repairJSON is the one object that --json prints.
type repairJSON struct {
	Dir   string `json:"dir"`
	Sound bool   `json:"sound"`
	repair.Report
	Advice  string `json:"advice,omitempty"`
	Applied bool   `json:"applied"`
	Backup  string `json:"backup,omitempty"`
	Undo    string `json:"undo,omitempty"`
}

func runRepair(out *output, dir string, flags repairFlags) error {
	plan, err := repair.Prepare(manifest.Dir{FS: vfs.OS(), Path: dir}, flags.Options)
	if err != nil {
		return err
	}
	defer plan.Close()
	if !out.JSON {
		printRepairPlan(out, dir, plan)
		out.Flush()
	}
	applying := flags.apply && !plan.Sound()
	if applying {
		if out.Err() != nil {
			return errors.New("the plan could not be printed, so nothing was changed")
		}
		err = plan.Apply(flags.backup)
	}

	switch {
	case out.JSON:
		printRepairJSON(out, dir, plan, applying && err == nil)
	case applying && err == nil:
		out.Line("")
		out.Line("Repaired. The originals are in " + plan.Backup)
		out.Line("To undo, before anything is appended: " + plan.UndoCommand())
	case !applying && !plan.Sound():
		printRepairNextStep(out, dir, plan, flags)
	}
	out.unsound = !applying && !plan.Sound()
	return err
}

func printRepairJSON(out *output, dir string, plan *repair.Plan, applied bool) {
	result := repairJSON{Dir: dir, Sound: plan.Sound(), Report: plan.Report, Applied: applied, Backup: plan.Backup}
	if len(plan.Lost) > 0 || plan.MayBeLostFrom != nil {
		result.Advice = replicaAdvice
	}
	if plan.Backup != "" {
		result.Undo = plan.UndoCommand()
	}
	out.Object(result)
}

func printRepairPlan(out *output, dir string, plan *repair.Plan) {
	if plan.Sound() {
		out.Line(dir + " is sound; there is nothing to repair.")
	} else {
		out.linef("%s has %s:", dir, terminal.Count(int64(len(plan.Findings)), "problem", "problems"))
		for _, f := range plan.Findings {
			out.Line("  " + f.String())
		}
		printRepairLosses(out, &plan.Report)
		printRepairSetAside(out, dir, &plan.Report)
		printRepairTransactions(out, &plan.Report)
		printRepairChanges(out, &plan.Report)
	}
	for _, note := range plan.Notes {
		out.Line(note)
	}
}

func printRepairLosses(out *output, plan *repair.Report) {
	if len(plan.Lost) == 0 && plan.MayBeLostFrom == nil {
		if plan.SetAside == "" {
			out.Line("")
			out.Line("This repair drops no record.")
		}
		return
	}
	out.Line("")
	if len(plan.Lost) > 0 {
		printLostOffsets(out, plan)
	}
	if from := plan.MayBeLostFrom; from != nil {
		out.linef("May be lost: acknowledged records from offset %d on. Nothing tells how many, so their offsets will be given out again.", *from)
	}
	out.Line(replicaAdvice)
}

func printLostOffsets(out *output, plan *repair.Report) {
	var total int64
	for _, lost := range plan.Lost {
		total += lost.Last - lost.First + 1
	}
	out.Line("Lost: " + terminal.Count(total, "offset", "offsets"))
	for _, lost := range plan.Lost {
		out.Line("  " + lost.String())
	}
	for _, m := range plan.Markers {
		out.linef("  the %s marker of producer %d, at offset %d", m.Kind, m.ProducerID, m.Offset)
	}
	if more := plan.MarkerCount - int64(len(plan.Markers)); more > 0 {
		out.Line("  and " + terminal.Count(more, "more marker", "more markers"))
	}
}

func printRepairSetAside(out *output, dir string, plan *repair.Report) {
	if plan.SetAside == "" {
		return
	}
	out.Line("")
	out.Line("The batches that are set aside leave the log, and their offsets will be given out again.")
	out.Line("If a replica has them, copy the partition from there instead. To read them after the repair:")
	out.Line("  logdump records --skip-damaged " + repair.Quote(notAFlag(filepath.Join(dir, plan.SetAside))))
}

// notAFlag spells a path so that a command cannot take it for a flag.
func notAFlag(path string) string {
	if strings.HasPrefix(path, "-") {
		return "./" + path
	}
	return path
}

var outcomeTexts = map[repair.Outcome]string{
	repair.Committed:      "was committed, and stays so without any records that are lost",
	repair.Aborted:        "was aborted, and stays so",
	repair.AssumedAborted: "counts as aborted, though it may have been committed: read_committed consumers will not get its records",
	repair.Open:           "is still open, and its coordinator will end it",
}

func printRepairTransactions(out *output, plan *repair.Report) {
	if len(plan.Transactions) == 0 {
		return
	}
	out.Line("")
	out.Line("Transactions that were open where offsets are lost:")
	for _, t := range plan.Transactions {
		// The plan of an interrupted repair may be from a release that decided no outcomes.
		outcome := cmp.Or(outcomeTexts[t.Outcome], "is decided by its producer's next marker")
		out.linef("  that of producer %d, from offset %d, %s", t.ProducerID, t.FirstOffset, outcome)
	}
	if len(plan.Written) > 0 {
		out.Line("Markers to write:")
	}
	for _, m := range plan.Written {
		out.linef("  %s for producer %d, at offset %d", m.Kind, m.ProducerID, m.Offset)
	}
}

func printRepairChanges(out *output, plan *repair.Report) {
	out.Line("")
	out.Line("Plan:")
	for _, c := range plan.Changes {
		out.linef("  %-7s %s", c.Action, c.File)
	}
	ending := fmt.Sprintf("The log will start at offset %d, and the next record will get offset %d.", plan.Start, plan.End)
	if plan.Cut {
		ending += " The lost offsets will be given out again."
	}
	out.Line(ending)
}

func printRepairNextStep(out *output, dir string, plan *repair.Plan, flags repairFlags) {
	command := "  logdump repair " + repair.Quote(notAFlag(dir))
	if flags.Truncate {
		command += " --truncate"
	}
	out.Line("")
	if plan.Backup != "" {
		out.Line("To undo it: " + plan.UndoCommand())
		out.Line("To finish it:")
		out.Line(command + " --apply --backup " + repair.Quote(plan.Backup))
		return
	}
	inBackup, inDir := plan.Space()
	out.linef("Nothing was changed. To repair, with %s free here and %s for the originals:", byteSize(inDir), byteSize(inBackup))
	out.Line(command + " --apply")
	if backup, err := plan.DefaultBackup(); err == nil { // otherwise --apply tells the cause
		out.Line("The originals go to " + backup + ", unless you add --backup NEW-DIRECTORY.")
	}
	if len(plan.Lost) > 0 && !flags.Truncate {
		out.Line("For a write-ahead log, which must have no gaps, add --truncate.")
	}
}
