package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/tool/terminal"
)

const (
	connectTimeout = 3 * time.Second  // for each broker's first answer
	stallTimeout   = 30 * time.Second // for a cluster that has stopped answering; outlasts a failover
)

// A cluster is the brokers that a command talks to.
type cluster struct {
	admin.Client
	address string    // the address in --brokers that answered first
	login   []kgo.Opt // TLS and SASL
}

// An action is the work of a command that has reached its cluster.
type action func(ctx context.Context, c *cluster, out *terminal.Output, args []string) error

// withCluster makes a command's RunE, which connects as the client flags say and then calls run.
func withCluster(run action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := readClientVariables(cmd); err != nil {
			return err
		}
		addresses, err := parseBrokers(cmd.Flag("brokers").Value.String())
		if err != nil {
			return err
		}
		out := terminal.NewOutput("kauri", cmd.OutOrStdout(), cmd.ErrOrStderr())
		if out.JSON, err = cmd.Flags().GetBool("json"); err != nil {
			return err
		}
		login, err := loginOptions(cmd)
		if err != nil {
			return err
		}
		c, err := connect(cmd.Context(), addresses, login)
		if err != nil {
			return err
		}
		defer c.Kgo.Close()
		return out.Finish(run(cmd.Context(), c, out, args))
	}
}

// forEachName makes a command's RunE, which calls run for each argument.
func forEachName(run func(ctx context.Context, c *cluster, out *terminal.Output, name string) error) func(*cobra.Command, []string) error {
	return withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
		return each(args, func(name string) error { return run(ctx, c, out, name) })
	})
}

// connect tries all addresses at once, so that dead ones delay nothing, and keeps the first that
// answers. The client learns the other brokers from that one.
func connect(ctx context.Context, addresses []string, login []kgo.Opt) (*cluster, error) {
	type answer struct {
		client  *kgo.Client
		address string
		err     error
	}
	var first *kgo.Client
	answers := make(chan answer, len(addresses))
	for _, address := range addresses {
		client, err := kgo.NewClient(append(clientOptions(address), login...)...)
		if err != nil {
			return nil, err
		}
		defer func() {
			if client != first {
				client.Close()
			}
		}()
		go func() { answers <- answer{client, address, client.Ping(ctx)} }()
	}

	var cause error
	timeout := time.After(connectTimeout)
	for range addresses {
		select {
		case a := <-answers:
			if cause = a.err; cause == nil {
				first = a.client
				return &cluster{address: a.address, login: login, Client: admin.Client{Kgo: first, Kadm: kadm.NewClient(first)}}, nil
			} else if refusal := refusedLogin(cause); refusal != nil {
				return nil, refusal
			}
		case <-timeout:
			return nil, noBroker(addresses, fmt.Errorf("no answer in %v", connectTimeout))
		}
	}
	if dial := admin.FailedDial(cause); dial != nil {
		return nil, noBroker(addresses, dial.Err)
	}
	return nil, fmt.Errorf("what listens at %s needs other --tls and --sasl flags, or does not speak Kafka's protocol", strings.Join(addresses, ", "))
}

func noBroker(addresses []string, cause error) error {
	return fmt.Errorf("no broker at %s (%s); start one with 'kauri serve', or give another address with --brokers",
		strings.Join(addresses, ", "), cause.Error())
}

func clientOptions(address string) []kgo.Opt {
	return []kgo.Opt{
		kgo.SeedBrokers(address),
		kgo.ClientID("kauri"),
		kgo.DisableClientMetrics(),
		kgo.DialTimeout(connectTimeout),
		kgo.RetryTimeout(10 * time.Second),
		kgo.RetryBackoffFn(backoffAfter),
		kgo.MetadataMinAge(50 * time.Millisecond), // also how long kadm remembers an answer
	}
}

// newClient makes a producer or a consumer. Its options depend on the topic's metadata, which the
// first client has to fetch, so that client cannot be reused.
func (c *cluster) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat(clientOptions(c.address), c.login, options)...)
}

// backoffAfter stays near a second. kgo's default grows to five, at which the tries of a record
// would outlast stallTimeout.
func backoffAfter(failures int) (pause time.Duration) {
	pauses := retry.Doubling(100*time.Millisecond, time.Second)
	for range min(max(failures, 1), 5) {
		pause = pauses.NextBackOff()
	}
	return pause
}
