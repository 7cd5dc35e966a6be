// Logdump inspects, verifies, compares and repairs logs that kauri or Kafka wrote. Run
// "logdump --help", or see docs/logdump.md.
//
// This package holds the flags and the printing, in one file for each command. The work is
// done by internal/tool/inspect and internal/tool/repair.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/tool/terminal"
	"github.com/kauri/kauri/record"
)

const (
	exitSound     = 0
	exitUnsound   = 1 // damaged or different
	exitCannotRun = 2
)

// These errors only set the exit status, since the command has already printed what is
// wrong. main prints any other error.
var (
	errUnsound    = errors.New("damaged or different")
	errIncomplete = errors.New("not everything could be read")
)

func main() {
	err := rootCommand().Execute()
	if err != nil && !errors.Is(err, errUnsound) && !errors.Is(err, errIncomplete) && !terminal.IsBrokenPipe(err) {
		fmt.Fprintln(os.Stderr, "logdump:", terminal.Escape(err.Error()))
	}
	os.Exit(exitStatus(err))
}

func exitStatus(err error) int {
	switch {
	case errors.Is(err, errUnsound), errors.Is(err, record.ErrCorrupt):
		return exitUnsound
	case err == nil, terminal.IsBrokenPipe(err):
		return exitSound
	}
	return exitCannotRun
}

func rootCommand() *cobra.Command {
	root := summaryCommand()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = terminal.Version()
	root.Flags().Bool("version", false, "print the version")                              // cobra's own would take -v too
	root.ValidArgsFunction = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault) // paths, besides commands
	root.SetFlagErrorFunc(usageError)
	root.PersistentFlags().Bool("json", false, "print one JSON object a line")
	root.AddCommand(recordsCommand(), batchesCommand(), indexCommand(), verifyCommand(), repairCommand(), diffCommand())
	return root
}

// paths accepts from least to most arguments, which what describes.
func paths(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return usageError(cmd, fmt.Errorf("give %s", what))
		}
		return nil
	}
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
}
