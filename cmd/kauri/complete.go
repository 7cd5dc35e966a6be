package main

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/tool/terminal"
)

// A lister returns the names of one kind, such as those of the topics.
type lister func(context.Context, *cluster) ([]string, error)

// listers are keyed by the word that stands for their kind in a usage line.
var listers = map[string]lister{
	"TOPIC": func(ctx context.Context, c *cluster) ([]string, error) {
		topics, err := c.Kadm.ListTopics(ctx)
		return topics.Names(), err
	},
	"GROUP": func(ctx context.Context, c *cluster) ([]string, error) {
		groups, err := c.Kadm.ListGroups(ctx)
		return groups.Groups(), err
	},
}

// addCompletions completes names for a client command and those under it, wherever
// a usage line has TOPIC or GROUP, and for the flags --topic and --group.
func addCompletions(cmd *cobra.Command) {
	for _, member := range cmd.Commands() {
		addCompletions(member)
	}
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	_, first, _ := strings.Cut(cmd.Use, " ")
	first, _, _ = strings.Cut(first, " ")
	for kind, list := range listers {
		if strings.Trim(first, "[.]") == kind && cmd.Name() != "create" {
			cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
				if len(args) > 0 && !strings.Contains(first, "...") {
					return nil, cobra.ShellCompDirectiveNoFileComp
				}
				return list.complete(cmd, args, prefix)
			}
		}
		_ = cmd.RegisterFlagCompletionFunc(strings.ToLower(kind), list.complete) // most have no such flag
	}
}

// Any client can name a group, so only names that mean nothing to a shell are offered.
var plainName = regexp.MustCompile(`^[\pL\pN_.-]+$`)

func (list lister) complete(cmd *cobra.Command, given []string, prefix string) (found []string, _ cobra.ShellCompDirective) {
	const patience = time.Second
	ctx, cancel := context.WithTimeout(cmd.Context(), patience)
	defer cancel()
	cmd.SetContext(ctx)
	_ = withCluster(func(ctx context.Context, c *cluster, _ *terminal.Output, _ []string) (err error) {
		found, err = list(ctx, c)
		return err
	})(cmd, nil) // a prompt has no room for an error
	return slices.DeleteFunc(found, func(name string) bool {
		return !strings.HasPrefix(name, prefix) || slices.Contains(given, name) || !plainName.MatchString(name)
	}), cobra.ShellCompDirectiveNoFileComp
}
