package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kauri/kauri/bench/internal/rig"
)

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

func (c *config) progress(what string) {
	_, _ = fmt.Fprintln(c.stderr, what) // the results matter, and this does not
}
