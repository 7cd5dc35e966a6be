package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/tool/terminal"
)

func groupCommand() *cobra.Command {
	return family("group", "List, describe, reset and delete consumer groups",
		groupListCommand(), groupDescribeCommand(), groupResetCommand(), groupDeleteCommand())
}

var someGroups = names(1, math.MaxInt, "one or more groups")

// A noGroupError names a group that does not exist.
type noGroupError string

func (name noGroupError) Error() string {
	return fmt.Sprintf("there is no group %q; see 'kauri group list'", string(name))
}

type groupHeading struct {
	Group       string `json:"group"`
	Protocol    string `json:"protocol"` // as in the client setting group.protocol
	State       string `json:"state"`
	Coordinator int32  `json:"coordinator"`
}

func groupListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List groups",
		Args:  names(0, 0, "no arguments"),
		RunE: withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, _ []string) error {
			var listed kadm.ListedGroups
			err := settle(ctx, func() (err error) {
				listed, err = c.admin.ListGroups(ctx)
				return err
			})
			var groups []groupHeading
			for _, g := range listed.Sorted() {
				// Brokers that do not tell the protocol have only one.
				groups = append(groups, groupHeading{g.Group, strings.ToLower(cmp.Or(g.GroupType, "classic")), g.State, g.Coordinator})
			}
			if err == nil || len(groups) > 0 {
				printList(out, groups, "GROUP PROTOCOL STATE", func(g groupHeading) []any { return []any{g.Group, g.Protocol, g.State} })
			}
			return cannot(err, "list every group")
		}),
	}
}

func groupDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "delete GROUP...",
		Short: "Delete groups that have no members, with their offsets",
		Args:  someGroups,
		RunE: withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
			return each(args, func(name string) error {
				deleted, err := c.admin.DeleteGroup(ctx, name)
				switch err = cmp.Or(err, deleted.Err); {
				case errors.Is(err, kerr.GroupIDNotFound):
					return noGroupError(name)
				case errors.Is(err, kerr.NonEmptyGroup):
					return hasMembers(name)
				case err != nil:
					return cannot(withMessage(err, deleted.ErrMessage), "delete group %q", name)
				}
				report(out, map[string]string{"group": name}, "deleted group %s", name)
				return nil
			})
		}),
	}
}

func hasMembers(group string) error {
	return fmt.Errorf("group %q has members, which must stop first; 'kauri group describe' lists them", group)
}
