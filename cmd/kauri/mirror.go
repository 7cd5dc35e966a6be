package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/mirror"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/tool/clientconfig"
	"github.com/kauri/kauri/internal/tool/terminal"
)

// mirrorPatience is for a node's answer. It may have thousands of topics to create, or a source to watch.
const mirrorPatience = mirror.MaxSteady + 5*time.Minute

func mirrorCommand() *cobra.Command {
	cmd := family("mirror", "Follow another cluster at the same offsets, and take over from it",
		mirrorStartCommand(), mirrorStatusCommand(), mirrorPromoteCommand(), mirrorStopCommand())
	cmd.Long = `Follow another Kafka or kauri at the same offsets, and take over from it.

--brokers names the kauri that is to have the copies. Its nodes do the copying, so it goes
on when these commands have ended, and through restarts.`
	return cmd
}

// A mirrorAction is the work of a mirror command. ask sends a request to the node that has answered first.
type mirrorAction func(ctx context.Context, ask func(mirror.Request) (*mirror.Response, error), c *cluster, out *terminal.Output) error

func withMirror(run mirrorAction) func(*cobra.Command, []string) error {
	return withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, _ []string) error {
		patient, err := c.newClient(kgo.RequestTimeoutOverhead(mirrorPatience))
		if err != nil {
			return err
		}
		defer patient.Close()
		return run(ctx, func(request mirror.Request) (*mirror.Response, error) {
			response, err := mirror.Call(ctx, patient.SeedBrokers()[0], request)
			if _, refused := errors.AsType[mirror.Refusal](err); refused {
				return nil, errors.New(strings.ReplaceAll(err.Error(), "\n", `\n`))
			}
			return response, admin.Cannot(err, "ask %s", c.address)
		}, c, out)
	})
}

type mirrorStartFlags struct {
	source, config string
	topics         []string
	allowOpen      bool
}

func mirrorStartCommand() *cobra.Command {
	var f mirrorStartFlags
	cmd := &cobra.Command{
		Use:   "start --source HOST:PORT",
		Short: "Begin to copy a cluster's topics, groups and ACLs",
		Long: `Begin to copy a cluster's topics, committed offsets and ACLs, and keep up with it.

The source is only read. The copies can be read at once, and refuse producers until
'kauri mirror promote'. A topic that exists here is never overwritten.
Run it again to go on after 'stop', or to change the addresses, the login or the pattern.
The pattern stays unless --topic gives another, such as '.*' for all.`,
		Example: "  kauri mirror start --source kafka1:9093 --source-config client.properties --topic 'orders.*'",
		Args:    noArguments,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.source, "source", "", "`HOST:PORT` of one of its brokers, or of several with commas between")
	flags.StringVar(&f.config, "source-config", "", "a Kafka client's properties `FILE`, for TLS and SASL")
	flags.StringArrayVar(&f.topics, "topic", nil, "copy only topics whose whole name matches a regular expression `PATTERN`; may be repeated")
	flags.BoolVar(&f.allowOpen, "allow-open", false, "copy a secured source although this cluster checks less")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		start, warnings, err := f.read(cmd)
		if err != nil {
			return err
		}
		return withMirror(func(_ context.Context, ask func(mirror.Request) (*mirror.Response, error), c *cluster, out *terminal.Output) error {
			for _, warning := range warnings {
				out.Warn(warning)
			}
			if start.Login.HasSecret() {
				if !usesTLS(cmd) && !isLoopback(c.address) {
					return fmt.Errorf("the source's login would cross the network to %s unencrypted; give --tls, or run this on that machine with --brokers localhost:PORT", c.address)
				}
				if _, err := ask(mirror.Request{}); err != nil { // so that only a kauri is ever sent the login
					return err
				}
			}
			response, err := ask(mirror.Request{Start: &start})
			if err != nil {
				return err
			}
			return showMirror(out, response.Status)
		})(cmd, args)
	}
	return cmd
}

func (f *mirrorStartFlags) read(cmd *cobra.Command) (start mirror.Start, warnings []string, err error) {
	if f.source == "" {
		return start, nil, usageError(cmd, errors.New("give --source, the address of the cluster to copy"))
	}
	if start.Source, err = parseAddresses("--source", f.source); err != nil {
		return start, nil, err
	}
	if cmd.Flag("source-config").Changed {
		if start.Login, warnings, err = clientconfig.Read(f.config); err != nil {
			return start, nil, fmt.Errorf("--source-config: %w", err)
		}
	}
	for i, pattern := range f.topics {
		// No topic's name has a comma or a space, so outside a count such as {1,3} those mean a list.
		if f.topics[i] = strings.TrimSpace(pattern); f.topics[i] == "" {
			return start, nil, usageError(cmd, errors.New("--topic is empty; leave it out to copy all topics"))
		} else if !strings.Contains(pattern, "{") {
			f.topics[i] = strings.Join(strings.Fields(strings.ReplaceAll(pattern, ",", " ")), "|")
		}
	}
	start.Topics, start.AllowOpen = strings.Join(f.topics, "|"), f.allowOpen
	return start, warnings, nil
}

func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address) // it has been checked
	return settings.IsLoopback(host)
}

func mirrorStopCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "stop",
		Short: "Stop copying, and forget the source's login",
		Long: `Stop copying, and forget the source's login.

The copies stay as they are, and stay read-only. 'start' goes on from there,
'promote --force' makes them writable, and 'kauri topic delete' removes them.`,
		Args: noArguments,
		RunE: withMirror(func(_ context.Context, ask func(mirror.Request) (*mirror.Response, error), _ *cluster, out *terminal.Output) error {
			response, err := ask(mirror.Request{Stop: true})
			if err != nil {
				return err
			}
			if topics := len(mirror.ByTopic(response.Status.Partitions)); topics > 0 {
				report(out, response.Status, "stopped the mirror; %s read-only until 'kauri mirror start' or 'kauri mirror promote --force'",
					terminal.Count(int64(topics), "topic stays", "topics stay"))
			} else {
				report(out, response.Status, "stopped the mirror")
			}
			return nil
		}),
	}
}
