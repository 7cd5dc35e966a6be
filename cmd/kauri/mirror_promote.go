package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/mirror"
	"github.com/kauri/kauri/internal/tool/terminal"
)

type mirrorPromoteFlags struct {
	mirror.Promote
	timeout time.Duration
}

func mirrorPromoteCommand() *cobra.Command {
	var f mirrorPromoteFlags
	cmd := &cobra.Command{
		Use:   "promote",
		Short: "End the mirror, and make its topics writable",
		Long: `End the mirror, and make its topics writable. This cannot be undone.

Stop the source's producers first: a client cannot fence them. The command waits until the
source's ends and committed offsets keep still, no transaction is open, and all is copied.

--force is for a source that is lost. It waits for nothing, aborts the transactions that are
open in the copies, and names those that it may have split.`,
		Args: noArguments,
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.Force, "force", false, "take over with what has been copied, without asking the source")
	flags.DurationVar(&f.Steady, "steady", 5*time.Second, "for how long, as a `DURATION`, the source must keep still")
	flags.DurationVar(&f.timeout, "timeout", 10*time.Minute, "give up, with nothing changed, after this `DURATION`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if f.Steady < 0 || f.Steady > mirror.MaxSteady {
			return usageError(cmd, fmt.Errorf("--steady must be from 0s to %v", mirror.MaxSteady))
		}
		if !f.Force && f.timeout <= f.Steady {
			return usageError(cmd, errors.New("--timeout must be longer than --steady"))
		}
		return withMirror(f.run)(cmd, args)
	}
	return cmd
}

func (f *mirrorPromoteFlags) run(ctx context.Context, ask func(mirror.Request) (*mirror.Response, error), _ *cluster, out *terminal.Output) error {
	var waiting []string
	tell := teller(out)
	for deadline := time.Now().Add(f.timeout); ; {
		f.Timeout = max(time.Until(deadline), time.Millisecond)
		response, err := ask(mirror.Request{Promote: &f.Promote})
		if err != nil {
			return err
		}
		if response.Promotion.Waiting == nil {
			return showPromotion(out, response.Promotion)
		}
		late := time.Now().After(deadline)
		if !late || waiting == nil { // an attempt that was cut short says less than the one before
			waiting = response.Promotion.Waiting
		}
		if late {
			return fmt.Errorf("nothing was promoted in %v: %s", f.timeout, strings.ReplaceAll(strings.Join(waiting, "; "), "\n", `\n`))
		}
		tell(waiting)
		if !retry.Sleep(ctx, mirrorPollInterval) {
			return ctx.Err()
		}
	}
}

// teller returns what says why a command is waiting, when that has changed and no more often than can be read.
func teller(out *terminal.Output) func(reasons []string) {
	var told []string
	seldom := rate.Sometimes{Interval: 2 * time.Second}
	return func(reasons []string) {
		if len(reasons) > 0 && !slices.Equal(reasons, told) {
			seldom.Do(func() {
				out.Warn("waiting: " + strings.Join(reasons, "; "))
				told = reasons
			})
		}
	}
}

func showPromotion(out *terminal.Output, p *mirror.Promotion) error {
	report(out, p, "%s now writable", terminal.Count(int64(len(p.Topics)), "topic is", "topics are"))
	if !out.JSON {
		if p.Lag != nil && p.Lag.WasComplete {
			out.Line(fmt.Sprintf("The copies have all that the source had %s ago, and may lack what it took since.", lagTime(*p.Lag)))
		}
		if len(p.Behind) > 0 {
			const mostShown = 20
			out.Line("")
			out.Line(fmt.Sprintf("The source had, or may have had, more records than %s:", terminal.Count(int64(len(p.Behind)), "copy", "copies")))
			printList(out, p.Behind[:min(len(p.Behind), mostShown)], "PARTITION END SOURCE-END LAG-TIME", func(p mirror.Partition) []any { return []any{p, p.End, p.SourceEnd, lagTime(p.Lag)} })
		}
		if len(p.Split) > 0 {
			out.Line("")
			out.Line("The source may have committed more of these producers' last transactions than is committed here:")
			printList(out, p.Split, "TRANSACTIONAL-ID PRODUCER ABORTED-IN ENDED-IN", func(t mirror.Transaction) []any {
				return []any{t.TransactionalID, t.ProducerID, strings.Join(t.Aborted, ","), strings.Join(t.Ended, ",")}
			})
		}
		printFindings(out, p.Findings)
	}
	if len(p.Problems) > 0 {
		return errMirrorNeedsAttention
	}
	return nil
}
