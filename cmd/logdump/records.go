package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/internal/tool/terminal"
	"github.com/kauri/kauri/record"
)

const followInterval = 100 * time.Millisecond

type recordsOptions struct {
	*filter
	limit, last         int64
	hasLast             bool
	follow, skipDamaged bool
}

func recordsCommand() *cobra.Command {
	opts := recordsOptions{filter: newFilter()}
	cmd := &cobra.Command{
		Use:   "records PATH...",
		Short: "Print records",
		Long: `Print records, one a line: offset, time, key, value and headers.

Control records are left out. Those of __consumer_offsets and __transaction_state
are decoded. A TIME is 2026-03-04, 2026-03-04T15:04:05 (UTC unless it has a zone),
or an age such as 90m, 1h or 2d. A plain number is an offset.`,
		Example: `  logdump records data/orders-0 --last 10
  logdump records data --from 1h --key customer-7
  logdump records data/orders-0 --last 0 --follow --json`,
		Args: somePaths,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			opts.hasLast = cmd.Flags().Changed("last")
			if !cmd.Flags().Changed("limit") {
				opts.limit = math.MaxInt64
			}
			if opts.limit < 0 || opts.last < 0 {
				return errors.New("--limit and --last cannot be negative")
			}
			return opts.validate()
		},
		RunE: withOutput(opts.run),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	opts.addRangeFlags(flags)
	opts.addContentFlags(flags)
	flags.BoolVar(&opts.committed, "committed", false, "leave out aborted transactions, and stop or wait at an open one")
	flags.Int64Var(&opts.limit, "limit", 0, "stop after `N` records in all")
	flags.Int64Var(&opts.last, "last", 0, "only the last `N` matching records of each log")
	flags.BoolVarP(&opts.follow, "follow", "f", false, "wait at the end for more")
	flags.BoolVar(&opts.skipDamaged, "skip-damaged", false, "report damage and go on at the next sound batch")
	return cmd
}

func (o *recordsOptions) run(out *output, args []string) error {
	logs, err := openLogs(out, "reading", args)
	if err != nil {
		return err
	}
	printer := terminal.RecordPrinter{Out: out.Output}
	wanted := func() bool { return o.limit > 0 && out.Err() == nil }
	drain := func(l *listing) bool {
		show := func(r *record.Record) bool {
			printer.Print(l.source, r)
			o.limit--
			return wanted()
		}
		return l.drain(out, o.skipDamaged, wanted, func(batch inspect.Batch) error {
			return o.each(batch, l.outcomes, l.reader.Floor(), l.to, show)
		})
	}

	var followed []*listing
	for _, log := range logs {
		if !wanted() {
			break
		}
		bounds := o.bounds
		if o.hasLast {
			if bounds, err = o.boundsOfLast(log, o.last); err != nil {
				out.fail(err)
				continue
			}
		}
		l := newListing(log, logs, bounds)
		if drain(l) && o.follow {
			followed = append(followed, l)
		} else if open := l.undecided; open != nil {
			out.Warn(fmt.Sprintf("%s: stopped at offset %d, where producer %d has a transaction open", log.Path, open.BaseOffset(), open.Producer().ID))
		}
	}
	out.progress.stop()
	out.Flush()
	for len(followed) > 0 && wanted() {
		time.Sleep(followInterval)
		followed = slices.DeleteFunc(followed, func(l *listing) bool {
			if err := l.reader.Refresh(); err != nil {
				out.fail(err)
				return true
			}
			return !drain(l)
		})
		out.Flush()
	}
	return nil
}
