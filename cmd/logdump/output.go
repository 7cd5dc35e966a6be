package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/tool/terminal"
	"github.com/kauri/kauri/record"
)

// output is a command's output, which shares the terminal with a progress bar. It also
// gathers the failures that set the exit status, so that one bad log does not stop the
// others.
type output struct {
	*terminal.Output
	progress progress

	unsound    bool // something is damaged or different
	incomplete bool // something could not be read
}

// fail prints a failure after which the command goes on.
func (o *output) fail(err error) {
	o.Warn(err.Error())
	if errors.Is(err, record.ErrCorrupt) {
		o.unsound = true
	} else {
		o.incomplete = true
	}
}

// status puts damage first: that is certain, whatever else could not be read.
func (o *output) status() error {
	switch {
	case o.unsound:
		return errUnsound
	case o.incomplete:
		return errIncomplete
	}
	return nil
}

func (o *output) linef(format string, args ...any) { o.Line(fmt.Sprintf(format, args...)) }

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
		out.Around = out.progress.hide

		err = run(out, args)
		out.progress.stop()
		return out.Finish(cmp.Or(err, out.status()))
	}
}

func byteSize(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
