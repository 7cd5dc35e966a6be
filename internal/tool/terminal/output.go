package terminal

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"
)

// Output is a command's standard output and error, for one goroutine.
//
// A failed write is remembered: long loops check Err, and the rest need not.
type Output struct {
	JSON   bool               // --json was given
	Stderr io.Writer          // for what draws on the terminal, such as a progress bar
	Around func(write func()) // wraps each write, so that a progress bar can be cleared and drawn again

	program string
	stdout  *bufio.Writer
	err     error
}

// NewOutput returns a program's Output. It also catches SIGPIPE, so that a closed pipe does not
// kill a process that is in the middle of a repair, or is a member of a group.
func NewOutput(program string, stdout, stderr io.Writer) *Output {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return &Output{
		Stderr: stderr, Around: func(write func()) { write() },
		program: program, stdout: bufio.NewWriterSize(stdout, 64<<10),
	}
}

// Line prints a line of the command's result.
func (o *Output) Line(text string) { o.Raw([]byte(Escape(text) + "\n")) }

// Object prints value as one line of JSON.
func (o *Output) Object(value any) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	o.remember(encoder.Encode(value))
	o.Raw(escapeJSON(encoded.Bytes()))
}

// Table prints rows in aligned columns. Cells are escaped, so a tab or a newline in one cannot
// break the table.
func (o *Output) Table(rows [][]string) {
	var table strings.Builder
	columns := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(columns, Escape(cell), "\t")
		}
		fmt.Fprintln(columns)
	}
	o.remember(columns.Flush())
	for line := range strings.Lines(table.String()) {
		o.Raw([]byte(strings.TrimRight(line, " \n") + "\n"))
	}
}

// Warn prints a line to standard error, after all that was printed before.
func (o *Output) Warn(text string) {
	o.Flush()
	o.Around(func() { _, _ = fmt.Fprintln(o.Stderr, o.program+":", Escape(text)) })
}

// Raw prints bytes that are escaped already, or are not bound for a terminal.
func (o *Output) Raw(data []byte) {
	if len(data) > o.stdout.Available() {
		o.Around(func() { o.remember(o.stdout.Flush()) })
	}
	_, err := o.stdout.Write(data)
	o.remember(err)
}

// Flush writes out what is buffered.
func (o *Output) Flush() {
	if o.stdout.Buffered() > 0 {
		o.Around(func() { o.remember(o.stdout.Flush()) })
	}
}

// Err returns the first failure to print.
func (o *Output) Err() error { return o.err }

// Finish flushes, and returns the outcome of a command that ended with err. A failure to print
// wins over err, unless it is only a broken pipe.
func (o *Output) Finish(err error) error {
	o.Flush()
	if o.err != nil && (err == nil || !IsBrokenPipe(o.err)) {
		return o.err
	}
	return err
}

func (o *Output) remember(err error) {
	if o.err == nil {
		o.err = err
	}
}

// IsBrokenPipe reports whether a write failed because its reader has gone.
func IsBrokenPipe(err error) bool {
	const windowsBrokenPipe, windowsNoData = syscall.Errno(109), syscall.Errno(232)
	return errors.Is(err, syscall.EPIPE) ||
		runtime.GOOS == "windows" && (errors.Is(err, windowsBrokenPipe) || errors.Is(err, windowsNoData))
}

// Is reports whether w is a terminal.
func Is(w io.Writer) bool {
	file, ok := w.(interface{ Fd() uintptr })
	return ok && term.IsTerminal(int(file.Fd()))
}

// Count returns "1 batch" or "1,024 batches".
func Count(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return humanize.Comma(n) + " " + many
}
