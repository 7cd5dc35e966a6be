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
func (f *serveFlags) gatherSettings(cmd *cobra.Command) error {
	typed, err := parseSet(cmd, f.set)
	if err != nil {
		return err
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
	// These flags go in as settings: Config has no field for them, or one that cannot tell 0 or
	// false from a flag that was not given.
	flagged := settings.Values{}
	for _, name := range []string{"node-id", "no-sync", "metrics", "pprof"} {
		if flag := cmd.Flag(name); flag.Changed {
			flagged[flagSettings[name][0]] = flag.Value.String()
		}
	}
	f.NodeID = 0
	f.Settings, err = settings.Merge(
		settings.Source{Name: "a flag", Values: flagged},
		settings.Source{Name: "--set", Values: typed},
		settings.Source{Name: "a KAURI_ variable", Values: f.environment.own},
		settings.Source{Name: "a KAFKA_ variable", Values: f.environment.kafka},
		settings.Source{Name: f.file, Values: inFile},
	)
	if err != nil {
		return err
	}
	f.addFallbacks()
	f.Sources = []broker.Source{
		{Settings: typed},
		{Name: "KAURI_", Settings: f.environment.own},
		{Name: "KAFKA_", Settings: f.environment.kafka},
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

// addFallbacks supplies the KAURI_FALLBACK_ settings that no other source has given.
func (f *serveFlags) addFallbacks() {
	if _, given := f.Settings[settings.Listeners]; !given {
		if strings.Contains(f.Listen, "://") && f.environment.fallbacks[settings.Listeners] != "" {
			f.Settings[settings.Listeners] = f.Listen // so --listen may name a listener that the fallback lacks
		} else if advertised := f.environment.kafka[settings.AdvertisedListeners]; advertised != "" {
			f.Settings[settings.Listeners] = settings.OnEveryInterface(advertised) // as Kafka's image does
		}
	}
	settings.AddFallbacks(f.Settings, f.environment.fallbacks)
}

func dataDirIn(values settings.Values) string { return cmp.Or(values["log.dirs"], values["log.dir"]) }

// checkNothingLeftBehind refuses a log.dirs from Kafka's settings if the deployment's fallback
// directory holds a node already. The start would otherwise make an empty node elsewhere.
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

// warnOfVariables names the variables that are ignored.
func (f *serveFlags) warnOfVariables() {
	if unknown := f.environment.unknown; unknown != nil {
		f.Logger.Warn("variables are ignored: kauri has no such setting", "variables", strings.Join(unknown, " "))
	}
	if unread := f.environment.unread; unread != nil {
		f.Logger.Warn("Kafka's variables are ignored without --kafka-env", "variables", strings.Join(unread, " "))
	}
}
