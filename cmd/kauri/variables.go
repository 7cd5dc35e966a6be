package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

const variablePrefix = "KAURI_"

// clientVariables have the values of the client's flags that are not given.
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
