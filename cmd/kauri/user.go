package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/term"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/tool/terminal"
)

func userCommand() *cobra.Command {
	return family("user", "Set, list and delete the users who log in with SASL",
		userSetCommand(),
		&cobra.Command{Use: "list", Short: "List users", Args: noArguments, RunE: withCluster(listUsers)},
		&cobra.Command{
			Use:   "delete NAME...",
			Short: "Delete users",
			Long:  "Delete users. Their open connections and their ACLs stay: see 'kauri acl delete --principal'.",
			Args:  arguments(1, math.MaxInt, "one or more users"),
			RunE:  withCluster(deleteUsers),
		},
	)
}

func userSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "set NAME",
		Short:   "Create a user, or change a password",
		Long:    "Create a user, or change a password, for every mechanism. The password is read from standard input.",
		Example: "  kauri user set alice\n  kauri user set alice < alice.password",
		Args:    arguments(1, 1, "one user, and the password on standard input"),
	}
	cmd.RunE = withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
		password, err := askPassword(cmd)
		if err != nil {
			return err
		}
		for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha512, kadm.ScramSha256} { // one request may name a user only once
			set := kadm.UpsertSCRAM{User: args[0], Mechanism: mechanism, Iterations: auth.MinIterations, Password: password}
			if err := c.alterUser(ctx, args[0], nil, []kadm.UpsertSCRAM{set}); err != nil {
				return admin.Cannot(err, "set the %s password of %q", mechanism, args[0])
			}
		}
		report(out, map[string]string{"user": args[0]}, "set the password of %s", args[0])
		return nil
	})
	return cmd
}

// askPassword reads standard input. At a terminal it asks twice, since the typing is not echoed.
func askPassword(cmd *cobra.Command) (string, error) {
	input := int(os.Stdin.Fd())
	if !term.IsTerminal(input) {
		return auth.ReadPassword(cmd.InOrStdin())
	}
	var typed [2]string
	for i, prompt := range []string{"Password: ", "Again: "} {
		cmd.PrintErr(prompt)
		line, err := term.ReadPassword(input)
		cmd.PrintErrln()
		if err != nil {
			return "", err
		}
		typed[i] = string(line)
	}
	if typed[0] != typed[1] {
		return "", errors.New("the two passwords differ")
	}
	return auth.ReadPassword(strings.NewReader(typed[0]))
}

func (c *cluster) alterUser(ctx context.Context, name string, remove []kadm.DeleteSCRAM, set []kadm.UpsertSCRAM) error {
	results, err := c.Kadm.AlterUserSCRAMs(ctx, remove, set)
	result, answered := results[name]
	if !answered {
		return cmp.Or(err, admin.ErrUnanswered)
	}
	return admin.WithMessage(result.Err, result.ErrMessage)
}

func listUsers(ctx context.Context, c *cluster, out *terminal.Output, _ []string) error {
	described, err := c.Kadm.DescribeUserSCRAMs(ctx)
	if err != nil {
		return admin.Cannot(err, "list users")
	}
	type user struct {
		User       string   `json:"user"`
		Mechanisms []string `json:"mechanisms"`
	}
	var users []user
	for _, d := range described.Sorted() {
		u := user{User: d.User}
		for _, credential := range d.CredInfos {
			u.Mechanisms = append(u.Mechanisms, credential.Mechanism.String())
		}
		users = append(users, u)
	}
	printList(out, users, "USER MECHANISMS", func(u user) []any { return []any{u.User, strings.Join(u.Mechanisms, ",")} })
	return nil
}

func deleteUsers(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
	described, err := c.Kadm.DescribeUserSCRAMs(ctx)
	if err != nil {
		return admin.Cannot(err, "list users")
	}
	return each(args, func(name string) error {
		if len(described[name].CredInfos) == 0 {
			return fmt.Errorf("there is no user %q; see 'kauri user list'", name)
		}
		for _, credential := range described[name].CredInfos {
			if err := c.alterUser(ctx, name, []kadm.DeleteSCRAM{{User: name, Mechanism: credential.Mechanism}}, nil); err != nil {
				return admin.Cannot(err, "delete user %q", name)
			}
		}
		report(out, map[string]string{"user": name}, "deleted user %s", name)
		return nil
	})
}
