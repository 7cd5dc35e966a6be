package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/health"
	"github.com/kauri/kauri/internal/tool/terminal"
)

func healthCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Check one broker, and print its problems",
		Long: `Exit with 0 if the broker is ready for clients, as /readyz says, and with 1 otherwise.
Only the given address is dialled, not the advertised one.

A stuck partition is printed, and fails only --strict. Every node knows of it, so a
container's health check would take them all out of service.`,
		Args: noArguments,
	}
	strict := cmd.Flags().Bool("strict", false, "fail for any problem, also a stuck partition or a disk that is running low")
	cmd.RunE = mindingWithdrawal(withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, _ []string) error {
		return checkHealth(ctx, c, out, *strict)
	}))
	return cmd
}

// mindingWithdrawal is for the commands that are run when a node is ill, since its port may be closed for that very reason.
func mindingWithdrawal(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if errors.Is(err, errNoBroker) {
			return fmt.Errorf("%w\nif a node runs there, it may be starting, or have withdrawn because of its disk; "+
				"see its log or its /readyz, or ask another node with 'kauri cluster status'", err)
		}
		return err
	}
}

// A checkup is what health prints for --json.
type checkup struct {
	Address  string           `json:"address"`
	Problems []health.Problem `json:"problems,omitempty"`
}

func checkHealth(ctx context.Context, c *cluster, out *terminal.Output, strict bool) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	found, err := c.Health(ctx)
	if err != nil {
		return admin.Cannot(err, "ask %s for its health", c.address)
	}
	if found == nil {
		if err := c.checkServes(ctx); err != nil {
			return err
		}
		found = new(health.Report)
	}
	result := checkup{c.address, found.Problems}
	if len(found.Problems) == 0 {
		report(out, result, "%s is healthy", c.address)
		return nil
	}
	if out.JSON {
		out.Object(result)
	} else {
		for _, p := range found.Problems {
			out.Line(p.String())
		}
	}
	switch {
	case !found.Ready():
		return fmt.Errorf("%s is not ready for clients; see 'kauri cluster status'", c.address)
	case strict:
		return fmt.Errorf("%s serves, but is not healthy; see 'kauri cluster status'", c.address)
	}
	return nil
}

// checkServes is for a broker that sends no report of its health.
func (c *cluster) checkServes(ctx context.Context) error {
	noTopics := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	answer, err := noTopics.RequestWith(ctx, c.Kgo.SeedBrokers()[0])
	if err != nil {
		return admin.Cannot(err, "ask %s for its brokers", c.address)
	}
	// A node of the first release gives its own id as the controller's, and leaves itself out of
	// the brokers while it is fenced.
	if !slices.ContainsFunc(answer.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == answer.ControllerID }) {
		return fmt.Errorf("%s answers, but does not serve; see 'kauri cluster status'", c.address)
	}
	return nil
}
