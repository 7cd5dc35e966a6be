package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/mirror"
	"github.com/kauri/kauri/internal/tool/terminal"
)

const mirrorPollInterval = 250 * time.Millisecond

var errMirrorNeedsAttention = fmt.Errorf("the mirror %w", errNeedsAttention)

func mirrorStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show how far behind the copies are",
		Long: `Show how far behind each topic's copy is, and what cannot be copied.

The lag in time is how long ago the source last had nothing that the copy lacks.
Exit with 2 if the mirror has a problem, and with 1 if the cluster could not be asked.`,
		Args: noArguments,
	}
	wait := cmd.Flags().Bool("wait", false, "first wait until all is copied that the source has now")
	cmd.RunE = withMirror(func(ctx context.Context, ask func(mirror.Request) (*mirror.Response, error), _ *cluster, out *terminal.Output) error {
		var response *mirror.Response
		var err error
		if *wait {
			response, err = awaitCopies(ctx, ask, out)
		} else {
			response, err = ask(mirror.Request{})
		}
		if err != nil {
			return err
		}
		if err := showMirror(out, response.Status); err != nil || !*wait || response.Status.State == metadata.MirrorFollowing {
			return err
		}
		return errors.New("nothing is being copied, so there is nothing to wait for")
	})
	return cmd
}

// awaitCopies returns the status once the copies have all that the source had at the call. It
// gives up at a halted partition, and at a problem that outlasts a failover.
func awaitCopies(ctx context.Context, ask func(mirror.Request) (*mirror.Response, error), out *terminal.Output) (*mirror.Response, error) {
	bar := progressbar.NewOptions64(1, progressbar.OptionSetWriter(out.Stderr), progressbar.OptionSetVisibility(terminal.Is(out.Stderr)),
		progressbar.OptionSetDescription("copying"), progressbar.OptionSetWidth(20), progressbar.OptionShowCount())
	defer func() { _ = bar.Clear() }()
	began, tell := time.Now(), teller(out)
	// Only a refreshed status is sure to have every topic, so the first is one, and so is the one that counts.
	for lastWell, refresh := began, true; ; {
		asked := time.Now()
		response, err := ask(mirror.Request{Refresh: refresh})
		if err != nil {
			return nil, err
		}
		s := response.Status
		if len(s.Problems) == 0 {
			lastWell = asked
		}
		complete := s.WasComplete && s.Seconds <= asked.Sub(began).Seconds()
		if complete && refresh || s.State != metadata.MirrorFollowing || hasHalted(s.Partitions) || time.Since(lastWell) > stallTimeout {
			return response, nil
		}
		refresh = complete
		_ = bar.Clear()
		tell(s.Problems)
		copied, all := copiedOffsets(s.Partitions)
		bar.ChangeMax64(all + 1) // a full bar would end
		_ = bar.Set64(copied)
		if !complete && !retry.Sleep(ctx, mirrorPollInterval) {
			return nil, ctx.Err()
		}
	}
}

func hasHalted(partitions []mirror.Partition) bool {
	return slices.ContainsFunc(partitions, func(p mirror.Partition) bool { return p.Halted })
}

// copiedOffsets counts the offsets that are here, and with those the ones that are known to be missing.
func copiedOffsets(partitions []mirror.Partition) (copied, all int64) {
	for _, p := range partitions {
		copied += p.End - p.Start
		all += p.End - p.Start + *cmp.Or(p.Records, new(int64))
	}
	return copied, all
}

func showMirror(out *terminal.Output, s *mirror.Status) error {
	switch {
	case out.JSON:
		out.Object(s)
	case s.State == mirror.None:
		out.Line("this cluster has no mirror")
	default:
		printMirror(out, s)
	}
	if len(s.Problems) > 0 {
		return errMirrorNeedsAttention
	}
	return nil
}

func printMirror(out *terminal.Output, s *mirror.Status) {
	out.Line("mirror of " + strings.Join(s.Source, ","))
	printFact(out, "cluster", s.SourceCluster)
	printFact(out, "topics", cmp.Or(s.Topics, "all"))
	printFact(out, "state", s.State)
	if s.Records == nil {
		printFact(out, "lag", "not known yet")
	} else {
		printFact(out, "lag", terminal.Count(*s.Records, "record", "records")+", "+lagTime(s.Lag))
	}
	columns, bars := "TOPIC PARTITIONS COPIED LAG LAG-TIME", terminal.Is(out.Stderr)
	if bars {
		columns += " PROGRESS"
	}
	printSection(out, mirror.ByTopic(s.Partitions), columns, func(partitions []mirror.Partition) []any {
		lag := mirror.TotalLag(partitions)
		copied, all := copiedOffsets(partitions)
		row := []any{partitions[0].Topic, len(partitions), copied, lag.Records, lagTime(lag)}
		if bars && lag.Records == nil {
			row = append(row, "")
		} else if bars {
			row = append(row, progressCell(copied, all))
		}
		return row
	})
	printFindings(out, s.Findings)
}

func lagTime(lag mirror.Lag) string {
	if lag.Records == nil && !lag.WasComplete {
		return blank
	}
	if lag.Seconds < 1 {
		return "<1s"
	}
	return (time.Duration(lag.Seconds) * time.Second).String()
}

func progressCell(copied, all int64) string {
	const width = 20
	share := 1.0
	if all > 0 {
		share = float64(copied) / float64(all)
	}
	filled := int(share * width)
	return fmt.Sprintf("%s%s %d%%", strings.Repeat("█", filled), strings.Repeat("░", width-filled), int(share*100))
}

func printFindings(out *terminal.Output, found mirror.Findings) {
	if len(found.Problems)+len(found.Notes) > 0 {
		out.Line("")
	}
	for _, problem := range found.Problems {
		out.Line("problem: " + problem)
	}
	for _, note := range found.Notes {
		out.Line("note: " + note)
	}
}
