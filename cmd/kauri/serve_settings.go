package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/settings"
)

// gatherSettings fills the broker's Config from the flags, the variables and the file.
func (f *serveFlags) gatherSettings(cmd *cobra.Command) (err error) {
	typed := settings.Values{}
	for _, pair := range f.set {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return usageError(cmd, fmt.Errorf("--set needs name=value, not %q", pair))
		}
		typed[strings.ToLower(strings.TrimSpace(name))] = value
	}
	if f.environment, err = readEnvironment(os.Environ(), cmd.Flags(), typed); err != nil {
		return usageError(cmd, err)
	}
	var inFile settings.Values
	if f.file != "" {
		if inFile, err = settings.ReadFile(f.file); err != nil {
			return err
		}
	}
	// Config has no field for these, or none where 0 or false is a value like any other.
	flagged := settings.Values{}
	for _, name := range []string{"node-id", "no-sync", "metrics", "pprof"} {
		if flag := cmd.Flag(name); flag.Changed {
			flagged[standsFor[name][0]] = flag.Value.String()
		}
	}
	f.NodeID = 0
	f.Settings, err = settings.Merge(
		settings.Source{Name: "a flag", Values: flagged},
		settings.Source{Name: "--set", Values: typed},
		settings.Source{Name: "a KAURI_ variable", Values: f.environment.own},
		settings.Source{Name: "a KAFKA_ variable", Values: f.environment.kafkas},
		settings.Source{Name: f.file, Values: inFile},
	)
	if err != nil {
		return err
	}
	f.addFallbacks()
	f.Sources = []broker.Source{
		{Settings: typed},
		{Name: "KAURI_", Settings: f.environment.own},
		{Name: "KAFKA_", Settings: f.environment.kafkas},
		{Name: "--config", Settings: inFile},
	}
	if f.DataDir == "" && dataDirIn(f.Settings) == "" {
		f.DataDir = defaultDataDir
	}
	if f.DataDir != "" || dataDirIn(typed) != "" || dataDirIn(f.environment.own) != "" {
		return nil
	}
	return checkNothingLeftBehind(dataDirIn(f.environment.fallbacks), dataDirIn(f.Settings))
}

// addFallbacks supplies what no source has given.
func (f *serveFlags) addFallbacks() {
	if _, given := f.Settings[settings.Listeners]; !given {
		if strings.Contains(f.Listen, "://") && f.environment.fallbacks[settings.Listeners] != "" {
			f.Settings[settings.Listeners] = f.Listen // which then need not be among the fallback's
		} else if advertised := f.environment.kafkas[settings.AdvertisedListeners]; advertised != "" {
			f.Settings[settings.Listeners] = settings.OnEveryInterface(advertised) // as Kafka's image does
		}
	}
	settings.AddFallbacks(f.Settings, f.environment.fallbacks)
}

func dataDirIn(values settings.Values) string { return cmp.Or(values["log.dirs"], values["log.dir"]) }

// checkNothingLeftBehind keeps settings that were written for Kafka from starting an
// empty node beside the one that a deployment has been running.
func checkNothingLeftBehind(fallback, chosen string) error {
	metadata, err := os.Stat(filepath.Join(fallback, quorum.DirName))
	if inUse := fallback != "" && err == nil; !inUse {
		return nil
	}
	if same, err := os.Stat(filepath.Join(chosen, quorum.DirName)); err == nil && os.SameFile(metadata, same) {
		return nil
	}
	return fmt.Errorf("%s holds a node's data, but log.dirs is %s. Remove that setting, or choose with --data-dir or KAURI_DATA_DIR", fallback, chosen)
}

// warnOfVariables names those that do not act.
func (f *serveFlags) warnOfVariables() {
	if unknown := f.environment.unknown; unknown != nil {
		f.Logger.Warn("variables are ignored: kauri has no such setting", "variables", strings.Join(unknown, " "))
	}
	if unread := f.environment.unread; unread != nil {
		f.Logger.Warn("Kafka's variables are ignored without --kafka-env", "variables", strings.Join(unread, " "))
	}
}
