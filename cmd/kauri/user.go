package main

import "github.com/spf13/cobra"

func userCommand() *cobra.Command { return family("user", "") }
