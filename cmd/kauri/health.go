package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/tool/terminal"
)

func healthCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "health",
		Short: "Check that a broker serves, for a container's health check",
		Long: `Exit with 0 if the broker answers and counts itself among those that serve,
and with 1 otherwise. Only the given address is dialled, not the advertised one.`,
		Args: noArguments,
		RunE: withCluster(health),
	}
}

func health(ctx context.Context, c *cluster, out *terminal.Output, _ []string) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	noTopics := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	answer, err := noTopics.RequestWith(ctx, c.Kgo.SeedBrokers()[0])
	if err != nil {
		return admin.Cannot(err, "ask %s for its brokers", c.address)
	}
	// A kauri node gives its own id as the controller's, and leaves itself out of the brokers
	// while it is fenced.
	if !slices.ContainsFunc(answer.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == answer.ControllerID }) {
		return fmt.Errorf("%s answers, but does not serve; see 'kauri cluster status'", c.address)
	}
	report(out, map[string]string{"address": c.address}, "%s is healthy", c.address)
	return nil
}
