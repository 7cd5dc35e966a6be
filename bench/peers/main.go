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
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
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
		stop, failure := startProfile(c.cpuProfile)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, stop()) }()
	}
	// What was measured before a failure is still printed.
	var report strings.Builder
	err = c.runAll(ctx, &report)
	_, failure := io.WriteString(stdout, report.String())
	return errors.Join(err, failure)
}

func startProfile(path string) (stop func() error, err error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}

func (c *config) runAll(ctx context.Context, report *strings.Builder) error {
	fmt.Fprintf(report, "Records a second: medians of %d rounds of %v, with %s on %s/%s and %d CPUs.\n"+
		"Logs that are read hold %d MiB; peers' caches, %d MiB. Spread is the lowest and highest ratio of a round.\n",
		c.rounds, c.duration, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), c.logMiB, c.cacheMiB)
	for _, t := range tables {
		if err := c.runTable(ctx, &t, report); err != nil {
			return err
		}
	}
	if !slices.Contains(c.rows, reopenRow) || !slices.Contains(c.stores, kauri.name) {
		return nil
	}
	text, err := c.reopenTable()
	report.WriteString(text)
	return err
}

func (c *config) runTable(ctx context.Context, t *table, report *strings.Builder) error {
	heading := t.heading()
	for _, r := range t.rows {
		entrants := slices.DeleteFunc(slices.Clone(t.columns), func(who *contestant) bool {
			return !slices.Contains(c.stores, who.name) || slices.Contains(r.absent, who)
		})
		if !slices.Contains(c.rows, r.id) || len(entrants) == 0 {
			continue
		}
		sizes := c.sizes
		if r.size != 0 {
			sizes = []int{r.size}
		}
		for _, size := range sizes {
			got, err := c.runRow(ctx, &r, size, entrants)
			if err == nil && c.json != "" {
				err = got.save(c.json, fmt.Sprint(r.id, " ", size))
			}
			if err != nil {
				return err
			}
			report.WriteString(heading + t.lines(&r, size, got))
			heading = ""
		}
	}
	return nil
}

func (c *config) runRow(ctx context.Context, r *row, size int, entrants []*contestant) (results, error) {
	c.progress(fmt.Sprintf("%s, %s", r.id, byteSize(int64(size))))
	got := results{}
	for round := range c.rounds {
		for turn := range entrants {
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			who := entrants[(round+turn)%len(entrants)]
			rate, err := r.work.try(trial{config: c, who: who, row: r.id, size: size, round: round})
			if err != nil {
				return nil, fmt.Errorf("%s: %s: %w", r.id, who.name, err)
			}
			got[who] = append(got[who], rate)
		}
	}
	return got, nil
}
