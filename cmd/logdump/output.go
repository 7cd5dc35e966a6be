package main

import (
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/tool/terminal"
)

// output is a command's output, which shares the terminal with a progress bar.
type output struct {
	*terminal.Output
	bar *progress
}

// withOutput makes a command's RunE, and flushes whatever run printed before
// its error is shown.
func withOutput(run func(out *output, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		asJSON, err := cmd.Flags().GetBool("json")
		if err != nil {
			return err
		}
		out := &output{Output: terminal.NewOutput("logdump", cmd.OutOrStdout(), cmd.ErrOrStderr())}
		out.JSON = asJSON
		out.Around = func(write func()) { out.bar.hide(write) }

		err = run(out, args)
		out.stopProgress()
		return out.Finish(err)
	}
}

func byteSize(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
