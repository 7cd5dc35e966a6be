package main

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/tool/terminal"
)

const defaultBrokers = "127.0.0.1:9092"

func addClientFlags(flags *pflag.FlagSet) {
	flags.String("brokers", defaultBrokers, "`HOST:PORT` of a broker, or of several with commas between")
	addLoginFlags(flags)
	if flags.Lookup("json") == nil {
		flags.Bool("json", false, "print one JSON object a line")
	}
}

func parseAddresses(flag, text string) ([]string, error) {
	var addresses []string
	for address := range strings.SplitSeq(text, ",") {
		address = strings.TrimSpace(address)
		host, port, err := net.SplitHostPort(address)
		if err == nil {
			_, err = strconv.ParseUint(port, 10, 16)
		}
		if strings.Contains(address, "@") { // which is not repeated, since it may have a password
			return nil, fmt.Errorf("%s takes HOST:PORT, and no user or password", flag)
		}
		if err != nil || host == "" {
			return nil, fmt.Errorf("%s: %q is not HOST:PORT, such as %s", flag, address, defaultBrokers)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

// numberFlag reads a decimal number from least to most. pflag's own number flags would read 010 as
// eight.
func numberFlag[N int16 | int32 | int64](flags *pflag.FlagSet, target *N, name string, least, most N, usage string) {
	flags.Func(name, usage, func(text string) error {
		n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		if err != nil || n < int64(least) || n > int64(most) {
			return fmt.Errorf("give a whole number from %d to %d", least, most)
		}
		*target = N(n)
		return nil
	})
}

// anyPartition stands for a --partition that was not given.
const anyPartition int32 = -1

func partitionFlag(flags *pflag.FlagSet, target *int32, usage string) {
	*target = anyPartition
	numberFlag(flags, target, "partition", 0, math.MaxInt32, usage)
}

// boundFlag reads an offset or a time. start and end become the lowest and the highest possible
// offset, which [cluster.locate] brings into each partition's range.
func boundFlag(flags *pflag.FlagSet, target *terminal.Bound, name, usage string) {
	flags.Func(name, usage, func(text string) (err error) {
		switch strings.ToLower(strings.TrimSpace(text)) {
		case "start", "earliest":
			*target = terminal.Bound{}
		case "end", "latest":
			*target = boundAtEnd
		default:
			*target, err = terminal.ParseBound(text, time.Now())
		}
		if errors.Is(err, terminal.ErrNoBound) {
			return fmt.Errorf("%w; or start, or end", err)
		}
		return err
	})
}

var boundAtEnd = terminal.Bound{Value: math.MaxInt64}

// pairFlag reads NAME=VALUE, as often as it is given.
func pairFlag(flags *pflag.FlagSet, name, usage string, add func(name, value string)) {
	flags.Func(name, usage, func(text string) error {
		name, value, ok := strings.Cut(text, "=")
		if !ok || name == "" {
			return errors.New("give a name and a value with = between")
		}
		add(name, value)
		return nil
	})
}

const variablePrefix = "KAURI_"

// clientVariables, after KAURI_, supply the client flags that are not given.
var clientVariables = []string{"BROKERS", "TLS", "TLS_CA", "TLS_CERT", "TLS_KEY", "SASL_USER", "SASL_PASSWORD_FILE", "SASL_MECHANISM"}

func readClientVariables(cmd *cobra.Command) error {
	for _, name := range clientVariables {
		flag, value := cmd.Flag(strings.ToLower(strings.ReplaceAll(name, "_", "-"))), strings.TrimSpace(os.Getenv(variablePrefix+name))
		if flag != nil && !flag.Changed && value != "" {
			if err := flag.Value.Set(value); err != nil {
				return fmt.Errorf("%s%s: %w", variablePrefix, name, err)
			}
		}
	}
	return nil
}

// parseSet reads the values of the --set flag of serve and import.
func parseSet(cmd *cobra.Command, pairs []string) (settings.Values, error) {
	values := settings.Values{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, usageError(cmd, fmt.Errorf("--set needs name=value, not %q", pair))
		}
		values[strings.ToLower(strings.TrimSpace(name))] = strings.TrimSpace(value)
	}
	return values, nil
}
