package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/security/auth"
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
		addresses, err := parseAddresses("--brokers", cmd.Flag("brokers").Value.String())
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
		*cluster
		err error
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
		c := &cluster{address: address, login: login, Client: admin.Client{Kgo: client, Kadm: kadm.NewClient(client)}}
		c.Dial = func(address string) (*kgo.Client, error) { return c.newClient(kgo.SeedBrokers(address)) }
		go func() { answers <- answer{c, client.Ping(ctx)} }()
	}

	var cause error
	timeout := time.After(connectTimeout)
	for range addresses {
		select {
		case a := <-answers:
			if cause = a.err; cause == nil {
				first = a.Kgo
				return a.cluster, nil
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

var errNoBroker = errors.New("no broker")

func noBroker(addresses []string, cause error) error {
	return fmt.Errorf("%w at %s (%s); start one with 'kauri serve', or give another address with --brokers",
		errNoBroker, strings.Join(addresses, ", "), cause.Error())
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

func addLoginFlags(flags *pflag.FlagSet) {
	flags.Bool("tls", false, "connect with TLS; the other --tls flags imply it")
	flags.String("tls-ca", "", "trust the authorities in a PEM `FILE`, not the system's")
	flags.String("tls-cert", "", "show the certificate in a PEM `FILE`")
	flags.String("tls-key", "", "the PEM `FILE` with its key, if that is apart")
	flags.String("sasl-user", "", "log in as `NAME`")
	flags.String("sasl-password-file", "", "the `FILE` with that user's password")
	flags.String("sasl-mechanism", auth.SHA512.String(), "log in by `NAME`: "+strings.Join(auth.Mechanisms, ", "))
}

// loginOptions turns the TLS and SASL flags into a client's options.
func loginOptions(cmd *cobra.Command) (options []kgo.Opt, err error) {
	flag := func(name string) string { return cmd.Flag(name).Value.String() }
	files := auth.Files{Chain: flag("tls-cert"), Key: flag("tls-key"), Trust: flag("tls-ca")}
	user, passwordFile := flag("sasl-user"), flag("sasl-password-file")
	switch {
	case files.Key != "" && files.Chain == "":
		return nil, usageError(cmd, errors.New("--tls-key needs --tls-cert"))
	case (user == "") != (passwordFile == ""), user == "" && cmd.Flag("sasl-mechanism").Changed:
		return nil, usageError(cmd, errors.New("to log in, give both --sasl-user and --sasl-password-file"))
	case usesTLS(cmd):
		config, err := files.Load()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.DialTLSConfig(config))
	}
	if user == "" {
		return options, nil
	}
	password, err := auth.ReadPasswordFile(passwordFile)
	if err != nil {
		return nil, fmt.Errorf("--sasl-password-file: %w", err)
	}
	mechanism, _ := auth.Login{Mechanism: strings.ToUpper(flag("sasl-mechanism")), User: user, Password: password}.SASL()
	if mechanism == nil {
		return nil, fmt.Errorf("--sasl-mechanism must be one of %s", strings.Join(auth.Mechanisms, ", "))
	}
	return append(options, kgo.SASL(mechanism)), nil
}

func usesTLS(cmd *cobra.Command) bool {
	flag := func(name string) string { return cmd.Flag(name).Value.String() }
	return flag("tls") == "true" || flag("tls-ca")+flag("tls-cert") != ""
}

// refusedLogin words a failure of TLS or SASL, and is nil for any other.
func refusedLogin(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	alert, _ := errors.AsType[*net.OpError](err)
	switch {
	case untrusted:
		return fmt.Errorf("cannot trust the broker (%s); give its authority with --tls-ca", err.Error())
	case alert != nil && alert.Op == "remote error":
		return fmt.Errorf("the broker refused the connection (%s); see --tls-cert", alert.Err.Error())
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return errors.New("cannot log in: the user name or the password is wrong")
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return errors.New("cannot log in: the listener lacks this mechanism; see --sasl-mechanism")
	case errors.Is(err, kerr.IllegalSaslState):
		return errors.New("cannot log in: the listener has no SASL; leave out --sasl-user")
	}
	return nil
}
