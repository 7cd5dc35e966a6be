// Peers runs the same work on kauri and on other Go logs, and prints their rates
// and ratios as Markdown:
//
//	go run .
//	go run . -rows single,get -sizes 100 -stores kauri -cpuprofile cpu.prof
//
// The stores take turns, in an order that rotates from round to round, and the
// file system is flushed before each turn. How each is set up, and why, is in
// the file of its name. The reopen row needs 12 GiB of disk; the rest, 4 GiB.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kauri/kauri/bench/internal/rig"
)

func main() {
	// An interrupted run still removes its files.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	switch {
	case errors.Is(err, errUsage):
		os.Exit(2)
	case err != nil && !errors.Is(err, flag.ErrHelp):
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	c, err := parseFlags(args, stderr)
	if err != nil {
		return err
	}
	if c.dir, err = os.MkdirTemp(c.dir, "kauri-peers"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(c.dir)) }()
	if c.cpuProfile != "" {
		file, failure := os.Create(c.cpuProfile)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	// What was measured before a failure is still printed.
	var report strings.Builder
	err = c.runAll(ctx, &report)
	_, failure := io.WriteString(stdout, report.String())
	return errors.Join(err, failure)
}

type config struct {
	rows, stores []string
	sizes        []int
	rounds       int
	duration     time.Duration
	dir          string
	cpuProfile   string
	json         string

	logMiB, cacheMiB, reopenMiB int64

	stderr io.Writer
}

// errUsage means that the flag package has already explained the mistake.
var errUsage = errors.New("bad usage")

func parseFlags(args []string, stderr io.Writer) (*config, error) {
	c := &config{sizes: []int{100, 1 << 10}, stderr: stderr}
	for _, t := range tables {
		for _, r := range t.rows {
			c.rows = append(c.rows, r.id)
		}
		for _, column := range t.columns {
			if !slices.Contains(c.stores, column.name) {
				c.stores = append(c.stores, column.name)
			}
		}
	}
	c.rows = append(c.rows, reopenRow)

	flags := flag.NewFlagSet("peers", flag.ContinueOnError)
	flags.SetOutput(stderr)
	subsetFlag(flags, "rows", &c.rows)
	subsetFlag(flags, "stores", &c.stores)
	flags.Func("sizes", "record sizes in bytes, a `list` (default 100,1024)", c.setSizes)
	flags.IntVar(&c.rounds, "rounds", 5, "turns that each store gets at each row")
	flags.DurationVar(&c.duration, "duration", 300*time.Millisecond, "length of a turn")
	flags.StringVar(&c.dir, "dir", os.TempDir(), "a `directory` on the disk to measure")
	flags.StringVar(&c.cpuProfile, "cpuprofile", "", "write a CPU profile to `file`; timed work has the tags store and row")
	flags.StringVar(&c.json, "json", "", "also append the rates to `file`, as JSON lines")
	flags.Int64Var(&c.logMiB, "log-mib", 128, "size of the logs that are read")
	flags.Int64Var(&c.cacheMiB, "cache-mib", 40, "read cache of the peers that have one; tidwall's is at least 40")
	flags.Int64Var(&c.reopenMiB, "reopen-mib", 10<<10, "size of the log that is reopened")
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return nil, err
	case err != nil:
		return nil, errUsage
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case min(int64(c.rounds), int64(c.duration), c.logMiB, c.cacheMiB, c.reopenMiB) <= 0:
		return nil, errors.New("rounds, duration and sizes must be positive")
	}
	return c, nil
}

// subsetFlag defines a flag that narrows a list of names.
func subsetFlag(flags *flag.FlagSet, name string, list *[]string) {
	all := *list
	flags.Func(name, "a `list` from "+strings.Join(all, ",")+" (default all)", func(value string) error {
		*list = strings.Split(value, ",")
		for _, picked := range *list {
			if !slices.Contains(all, picked) {
				return fmt.Errorf("there is no %q", picked)
			}
		}
		return nil
	})
}

func (c *config) setSizes(list string) error {
	c.sizes = nil
	for field := range strings.SplitSeq(list, ",") {
		size, err := strconv.Atoi(field)
		if err != nil || size < 1 || size > rig.MaxPayloadBytes {
			return fmt.Errorf("%q is not a number from 1 to %d", field, rig.MaxPayloadBytes)
		}
		c.sizes = append(c.sizes, size)
	}
	return nil
}

func (c *config) progress(row string, size int) {
	_, _ = fmt.Fprintf(c.stderr, "%s, %s\n", row, byteSize(int64(size))) // the results matter, and this does not
}
