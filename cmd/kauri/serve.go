package main

import (
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/settings"
)

const defaultDataDir = "kauri-data"

type serveFlags struct {
	broker.Config
	file string
	set  []string
}

func serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a broker",
		Long: `Run a broker until it gets SIGTERM or an interrupt.

Settings have Kafka's names. A flag wins over --set, and --set over --config.`,
		Example: `  kauri serve
  kauri serve --data-dir /var/lib/kauri --listen :9092 --advertise kafka.example.com:9092
  kauri serve --config server.properties --set log.retention.hours=24`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.gatherSettings(cmd); err != nil {
				return err
			}
			f.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			return serve(cmd, f.Config)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.DataDir, "data-dir", "", "keep the data in `DIR` (default "+defaultDataDir+")")
	flags.StringVar(&f.Listen, "listen", "", "listen on `HOST:PORT` (default 127.0.0.1:9092)")
	flags.StringVar(&f.Advertise, "advertise", "", "tell clients to connect to `HOST:PORT` (default as --listen)")
	flags.IntVar(&f.NodeID, "node-id", 1, "this node's `number` in its cluster")
	flags.BoolVar(&f.NoSync, "no-sync", false, "acknowledge before the sync, as Kafka does; a power cut may lose records")
	flags.StringVar(&f.file, "config", "", "read settings from a server.properties `FILE`")
	flags.StringArrayVar(&f.set, "set", nil, "set `name=value`; may be repeated")
	return cmd
}

func (f *serveFlags) gatherSettings(cmd *cobra.Command) (err error) {
	f.Settings = settings.Values{}
	if f.file != "" {
		if f.Settings, err = settings.ReadFile(f.file); err != nil {
			return err
		}
	}
	for _, pair := range f.set {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return usageError(cmd, fmt.Errorf("--set needs name=value, not %q", pair))
		}
		f.Settings[strings.ToLower(strings.TrimSpace(name))] = value
	}
	if cmd.Flags().Changed("node-id") {
		f.Settings["node.id"] = strconv.Itoa(f.NodeID) // where 0 is a number like any other
	}
	f.NodeID = 0
	if f.DataDir == "" && f.Settings["log.dirs"] == "" && f.Settings["log.dir"] == "" {
		f.DataDir = defaultDataDir
	}
	fitPartitions(f.Settings, maxOpenFiles())
	return nil
}

// fitPartitions lowers the default of max.partitions to what can be open. With
// more, the broker could not even accept the connection that would delete them.
func fitPartitions(values settings.Values, openFiles int) {
	const filesPerPartition = 4
	defaults, _, _ := settings.ResolveBroker(nil) // they are sound
	if _, set := values["max.partitions"]; !set && openFiles/filesPerPartition < defaults.MaxPartitions {
		values["max.partitions"] = strconv.Itoa(openFiles / filesPerPartition)
	}
}

func serve(cmd *cobra.Command, config broker.Config) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b, err := broker.Start(config)
	if err != nil {
		return err
	}
	config.Logger.Info("serving", "address", b.Addr(), "data", b.Dir())
	select {
	case <-ctx.Done():
	case <-b.Failed():
	}
	stop() // a second signal ends the process at once
	if err := b.Close(); err != nil {
		return err
	}
	config.Logger.Info("stopped")
	return nil
}
