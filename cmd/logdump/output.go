package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
)

// output is a command's standard output and error. All text that goes through
// it is escaped, so no path, key or message can command a terminal.
//
// A failed write is remembered: long loops check err, and the rest need not.
type output struct {
	asJSON  bool          // --json was given
	objects *json.Encoder // writes one object a line to standard output

	stdout *bufio.Writer
	stderr io.Writer
	bar    *progress
	err    error
}

// withOutput makes a command's RunE, and flushes whatever run printed before
// its error is shown.
func withOutput(run func(out *output, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		asJSON, err := cmd.Flags().GetBool("json")
		if err != nil {
			return err
		}
		// Otherwise a closed pipe kills the process, perhaps in mid-repair.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		out := &output{asJSON: asJSON, stdout: bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10), stderr: cmd.ErrOrStderr()}
		out.objects = json.NewEncoder(jsonWriter{out})
		out.objects.SetEscapeHTML(false)

		err = run(out, args)
		out.stopProgress()
		out.flush()
		if out.err != nil && (err == nil || !isBrokenPipe(out.err)) {
			return out.err
		}
		return err
	}
}

// line prints a line of the command's result.
func (o *output) line(text string) { o.write([]byte(escape(text) + "\n")) }

// warn prints a line to standard error, after all that was printed before.
func (o *output) warn(text string) {
	o.flush()
	o.bar.hide(func() { _, _ = fmt.Fprintln(o.stderr, "logdump:", escape(text)) })
}

// write prints bytes that are escaped already.
func (o *output) write(escaped []byte) {
	if len(escaped) > o.stdout.Available() {
		o.bar.hide(func() { o.remember(o.stdout.Flush()) })
	}
	_, err := o.stdout.Write(escaped)
	o.remember(err)
}

func (o *output) flush() {
	if o.stdout.Buffered() > 0 {
		o.bar.hide(func() { o.remember(o.stdout.Flush()) })
	}
}

func (o *output) remember(err error) {
	if o.err == nil {
		o.err = err
	}
}

type jsonWriter struct{ out *output }

func (w jsonWriter) Write(encoded []byte) (int, error) {
	w.out.write(escapeJSON(encoded))
	return len(encoded), w.out.err
}

func isBrokenPipe(err error) bool {
	const windowsBrokenPipe, windowsNoData = syscall.Errno(109), syscall.Errno(232)
	return errors.Is(err, syscall.EPIPE) ||
		runtime.GOOS == "windows" && (errors.Is(err, windowsBrokenPipe) || errors.Is(err, windowsNoData))
}

func byteSize(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// count returns "1 batch" or "1,024 batches".
func count(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return humanize.Comma(n) + " " + many
}
