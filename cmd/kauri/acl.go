package main

import "github.com/spf13/cobra"

func aclCommand() *cobra.Command { return family("acl", "") }
