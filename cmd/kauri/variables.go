package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kauri/kauri/internal/settings"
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

var (
	// Kubernetes sets these for each service whose name begins with kauri.
	serviceVariable = regexp.MustCompile(`(^|_)(SERVICE_(HOST|PORT(_.+)?)|PORT(_\d+_(TCP|UDP|SCTP)(_.+)?)?)$`)

	// settingSpelling is that of Kafka's Docker image.
	settingSpelling = strings.NewReplacer("___", "-", "__", "_", "_", ".")
)

// standsFor has the settings that a flag of serve overrides.
var standsFor = map[string][]string{
	"data-dir":    {"log.dirs", "log.dir"},
	"listen":      {"listeners"},
	"advertise":   {"advertised.listeners"},
	"node-id":     {"node.id", "broker.id"},
	"controllers": {"controller.quorum.voters"},
	"no-sync":     {settings.NoSync},
	"join":        {settings.Join},
	"metrics":     {metricsSetting},
	"pprof":       {pprofSetting},
}

// readVariables sets the flags of serve that have a variable, unless the flag or
// its setting was typed. It returns the other variables as settings.
func readVariables(environ []string, flags *pflag.FlagSet, typed settings.Values) (settings.Values, error) {
	values := settings.Values{}
	isTyped := func(setting string) bool { _, ok := typed[setting]; return ok }
	for _, entry := range environ {
		variable, value, _ := strings.Cut(entry, "=")
		name, ours := strings.CutPrefix(variable, variablePrefix)
		if value = strings.TrimSpace(value); !ours || value == "" || serviceVariable.MatchString(name) || slices.Contains(clientVariables, name) {
			continue
		}
		name = strings.ToLower(name)
		flag, uses := strings.ReplaceAll(name, "_", "-"), []string{value}
		if flag == "topics" || flag == "topic" {
			flag, uses = "topic", strings.Fields(value)
		}
		if flags.Lookup(flag) == nil || flag == "set" || flag == "help" {
			values[settingSpelling.Replace(name)] = value
		} else if !flags.Changed(flag) && !slices.ContainsFunc(standsFor[flag], isTyped) {
			for _, use := range uses {
				if err := flags.Set(flag, use); err != nil {
					return nil, fmt.Errorf("%s: %w", variable, err)
				}
			}
		}
	}
	return values, nil
}
