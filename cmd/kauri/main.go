// Kauri is a Kafka-compatible broker, and a client for it or any other Kafka.
// Run "kauri --help", or see docs/cli.md.
//
// Each family of subcommands has the files of its name. serve, import, backup, restore and cluster recover
// work on a data directory. All others are clients: withCluster connects them, package admin works out what
// they describe, and they print through a terminal.Output, which escapes every name and value
// that came from a user or a broker.
package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/tool/terminal"
)

func main() {
	root := rootCommand()
	root.SetOut(&standardStream{file: os.Stdout})
	root.SetErr(&standardStream{file: os.Stderr})
	if err := root.Execute(); err != nil && !terminal.IsBrokenPipe(err) {
		printError(root, err)
		if errors.Is(err, errNeedsAttention) {
			os.Exit(2)
		}
		os.Exit(1)
	}
}

func printError(root *cobra.Command, err error) {
	for line := range strings.SplitSeq(err.Error(), "\n") {
		root.PrintErrln("kauri:", terminal.Escape(line))
	}
}

func rootCommand() *cobra.Command {
	root := family("kauri", "Run a Kafka-compatible broker, or talk to it or any other Kafka")
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = terminal.Version()
	root.Flags().Bool("version", false, "print the version") // cobra's own would take -v too
	root.SetFlagErrorFunc(usageError)
	// The root knows the client flags so that they may come before the subcommand. They are not
	// persistent there, because serve and import would accept and ignore them.
	addClientFlags(root.Flags())
	for _, client := range []*cobra.Command{topicCommand(), produceCommand(), consumeCommand(), groupCommand(), txnCommand(), clusterCommand(), mirrorCommand(), userCommand(), aclCommand(), healthCommand()} {
		addClientFlags(client.PersistentFlags())
		addCompletions(client)
		root.AddCommand(client)
	}
	root.AddCommand(serveCommand(), importCommand(), backupCommand(), restoreCommand())
	return root
}

// family makes a command that only holds others. Left to itself, cobra answers
// a mistyped one with help and success.
func family(name, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:                        name,
		Short:                      short,
		Args:                       cobra.ArbitraryArgs,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("unknown command %q; did you mean %q?", args[0], near[0])
			}
			return usageError(cmd, fmt.Errorf("unknown command %q", args[0]))
		},
	}
	cmd.AddCommand(members...)
	return cmd
}

// arguments accepts from least to most arguments, none of them empty. what describes them for the
// error.
func arguments(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if slices.Contains(args, "") {
			return usageError(cmd, fmt.Errorf("an argument is empty; give %s", what))
		}
		if len(args) < least || len(args) > most {
			return usageError(cmd, fmt.Errorf("give %s", what))
		}
		return nil
	}
}

var noArguments = arguments(0, 0, "no arguments")

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
}

// each tries every name, so that one failure does not hide the others.
func each(arguments []string, do func(name string) error) error {
	var failures []error
	for _, name := range arguments {
		failures = append(failures, do(name))
	}
	return errors.Join(failures...)
}
