package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/settings"
)

const (
	defaultDataDir = "kauri-data"
	metricsSetting = "metrics.listener"
	pprofSetting   = "metrics.pprof.enable"
)

type serveFlags struct {
	broker.Config
	file  string
	set   []string
	local int
	log   logFlags

	environment *environment
}

func serveCommand() *cobra.Command { return new(serveFlags).command() }

func (f *serveFlags) command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a broker",
		Long: `Run a broker until it gets SIGTERM or an interrupt. SIGHUP reloads its TLS files.

Settings have Kafka's names. Flags and settings can also be variables, such as
KAURI_DATA_DIR and KAURI_LOG_RETENTION_HOURS; KAURI_TOPICS has spaces between its
topics. A flag wins over --set, that over a variable, and that over --config.
With --kafka-env, the variables of Kafka's images act too, such as
KAFKA_LOG_RETENTION_MS. They rank between ours and --config.`,
		Example: `  kauri serve
  kauri serve --data-dir /var/lib/kauri --listen :9092 --advertise kafka.example.com:9092
  kauri serve --config server.properties --set log.retention.hours=24
  kauri serve --topic orders:6 --topic prices:1:cleanup.policy=compact`,
		Args: cobra.NoArgs,
		// Cobra checks for mutually exclusive flags after PreRunE, so flags set by variables count
		// too.
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			// Neither a hangup nor a log whose reader has gone is a reason to stop serving.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
			return f.gatherSettings(cmd)
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			f.Logger = f.log.logger(cmd.ErrOrStderr())
			f.warnOfVariables()
			configs, isLocal := []broker.Config{f.Config}, cmd.Flags().Changed("local-cluster")
			if isLocal {
				var err error
				if configs, err = localCluster(f.Config, f.local); err != nil {
					return usageError(cmd, err)
				}
			}
			if err := checkDataDirKind(cmp.Or(f.DataDir, dataDirIn(f.Settings)), isLocal); err != nil {
				return err
			}
			return serve(cmd, configs)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.DataDir, "data-dir", "", "keep the data in `DIR` (default "+defaultDataDir+")")
	flags.StringVar(&f.Listen, "listen", "", "listen on `HOST:PORT`, with the protocol that the settings give (default 127.0.0.1:9092)")
	flags.StringVar(&f.Advertise, "advertise", "", "tell clients to connect to `HOST:PORT` (default as --listen)")
	flags.IntVar(&f.NodeID, "node-id", 1, "this node's `number` in its cluster")
	flags.StringVar(&f.Controllers, "controllers", "", "start a cluster of the voters `ID@HOST:PORT,...`, which talk to each other there")
	flags.StringVar(&f.Join, "join", "", "join the cluster that has a controller address `HOST:PORT`")
	flags.IntVar(&f.local, "local-cluster", 0, "run `N` nodes in this process, to try replication")
	flags.BoolVar(&f.NoSync, "no-sync", false, "acknowledge before the sync, as Kafka does; a power cut may lose records")
	flags.Func("config", "read settings from a server.properties `FILE`", func(path string) error {
		if f.file != "" && f.file != path {
			return errors.New("only one file can be read; put the settings of both in it")
		}
		f.file = path
		return nil
	})
	flags.Bool("kafka-env", false, "read settings from KAFKA_ and KAFKA_CFG_ variables too")
	flags.StringArrayVar(&f.set, "set", nil, "set `name=value`; may be repeated")
	flags.Func("topic", "create the topic `NAME[:PARTITIONS[:name=value]...]` unless it exists; may be repeated", func(text string) error {
		topic, err := parseTopic(text)
		f.Topics = append(f.Topics, topic)
		return err
	})
	flags.String("metrics", "", "serve /metrics, /healthz and /readyz over HTTP on `HOST:PORT`")
	flags.Bool("pprof", false, "also serve Go's profiles at the address of --metrics")
	f.log.addTo(flags)
	for _, other := range []string{"controllers", "join", "node-id", "advertise"} {
		cmd.MarkFlagsMutuallyExclusive("local-cluster", other)
	}
	return cmd
}

// localCluster makes a Config for each node, with node N in DIR/nodeN. The clients' ports count up
// from that of --listen, the controllers' from a hundred higher, and the metrics ports from that
// of --metrics.
func localCluster(base broker.Config, nodes int) (configs []broker.Config, _ error) {
	const most, peerOffset = 9, 100
	host, portText, err := net.SplitHostPort(cmp.Or(base.Listen, "127.0.0.1:9092"))
	port, _ := strconv.Atoi(portText)
	if err != nil || port == 0 || nodes < 1 || nodes > most {
		return nil, fmt.Errorf("--local-cluster needs from 1 to %d nodes, and --listen with the first one's port", most)
	}
	if base.Settings[settings.AdvertisedListeners] != "" {
		return nil, errors.New("--local-cluster cannot go with advertised.listeners, which would give every node one address")
	}
	var voters []string
	for i := range nodes {
		voters = append(voters, fmt.Sprintf("%d@127.0.0.1:%d", i+1, port+peerOffset+i))
	}
	for i := range nodes {
		c := base
		c.NodeID, c.Controllers, c.Listen = i+1, strings.Join(voters, ","), net.JoinHostPort(host, strconv.Itoa(port+i))
		c.DataDir = filepath.Join(cmp.Or(base.DataDir, dataDirIn(base.Settings)), localNodeDir(i+1))
		c.Logger = base.Logger.With("node", i+1)
		c.Settings = maps.Clone(base.Settings)
		settings.DropControllerListeners(c.Settings) // the nodes cannot share that port
		if first := base.Settings[metricsSetting]; first != "" {
			c.Settings[metricsSetting] = laterPort(first, i)
		}
		configs = append(configs, c)
	}
	return configs, nil
}

func localNodeDir(id int) string { return fmt.Sprint("node", id) }

// checkDataDirKind refuses a --local-cluster that was added or forgotten by mistake. The start
// would otherwise found an empty, unsecured cluster beside one that has records and users.
func checkDataDirKind(dataDir string, localCluster bool) error {
	switch lone, local := holdsNode(dataDir), holdsNode(filepath.Join(dataDir, localNodeDir(1))); {
	case localCluster && lone && !local:
		return fmt.Errorf("%s holds one node's data, which --local-cluster would not serve; leave that flag out, or give another --data-dir", dataDir)
	case !localCluster && local && !lone:
		return fmt.Errorf("%s holds the nodes of a --local-cluster; give that flag, or another --data-dir", dataDir)
	}
	return nil
}

func holdsNode(dataDir string) bool {
	_, err := os.Stat(filepath.Join(dataDir, quorum.DirName))
	return err == nil
}

// laterPort adds to an address's port. It leaves alone port 0, and a bad address, which the broker
// refuses.
func laterPort(address string, by int) string {
	host, portText, _ := net.SplitHostPort(address)
	if port, _ := strconv.Atoi(portText); port > 0 {
		return net.JoinHostPort(host, strconv.Itoa(port+by))
	}
	return address
}

// tuneGC keeps the heap close to the live data. Under load that is mostly byte buffers, which have
// no pointers to scan, so collecting often is cheap. The ballast keeps a small heap from being
// collected more often than by default; it is never touched, so it is not resident.
func tuneGC() (ballast []byte) {
	if os.Getenv("GOGC") != "" {
		return nil
	}
	debug.SetGCPercent(25)
	return make([]byte, 24<<20)
}

// serve runs brokers until a signal to stop comes, or one of them fails.
func serve(cmd *cobra.Command, configs []broker.Config) error {
	defer runtime.KeepAlive(tuneGC())
	signalled, stop := interruptible(cmd.Context())
	defer stop()
	nodes, ctx := errgroup.WithContext(signalled)
	for _, config := range configs {
		nodes.Go(func() error {
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			stopped := logStopping(signalled, config.Logger)
			defer stopped()
			b, err := broker.StartContext(ctx, config)
			if err != nil && signalled.Err() != nil {
				return nil // told to stop while starting
			} else if err != nil {
				return err
			}
			config.Logger.Info("serving", "address", b.Addr(), "data", b.Dir())
			reloadOnHangup(ctx, b, hangups, config.Logger)
			err = b.Close()
			stopped()
			if err == nil {
				config.Logger.Info("stopped")
			}
			return err
		})
	}
	return nodes.Wait()
}

// logStopping logs the signal to stop, and then warns at intervals until stopped is called. A stop
// waits for the disk, and so may never end.
func logStopping(signalled context.Context, logger *slog.Logger) (stopped func()) {
	const interval = 10 * time.Second
	ended, silent := make(chan struct{}), make(chan struct{})
	neverBegins := context.AfterFunc(signalled, func() {
		defer close(silent)
		logger.Info("stopping, as a signal asks")
		for waited := interval; ; waited += interval {
			select {
			case <-ended:
				return
			case <-time.After(interval):
				logger.Warn("still stopping, perhaps because the disk hangs. A second signal ends the process as a crash would", "for", waited)
			}
		}
	})
	return sync.OnceFunc(func() {
		close(ended)
		// The signal's line must come before the last one, even if its goroutine has yet to start.
		if signalled.Err() != nil || !neverBegins() {
			<-silent
		}
	})
}

// reloadOnHangup reloads the TLS files at each hangup, until ctx ends or the broker fails.
func reloadOnHangup(ctx context.Context, b *broker.Broker, hangups <-chan os.Signal, logger *slog.Logger) {
	for {
		select {
		case <-hangups:
			logger.Info("got SIGHUP, which reloads TLS files and no other setting")
			if err := b.ReloadTLS(); err != nil {
				logger.Warn("cannot load changed TLS files, so the old ones stay in use", "error", err)
			}
		case <-ctx.Done():
			return
		case <-b.Failed():
			return
		}
	}
}

type logFlags struct {
	json  bool
	level slog.Level
}

func (f *logFlags) addTo(flags *pflag.FlagSet) {
	flags.Func("log-format", "write the log as `text|json` (default text)", func(text string) error {
		if f.json = strings.EqualFold(text, "json"); !f.json && !strings.EqualFold(text, "text") {
			return errors.New("give text or json")
		}
		return nil
	})
	flags.Func("log-level", "log from the level `debug|info|warn|error` up (default info)", func(text string) error {
		if f.level.UnmarshalText([]byte(text)) != nil {
			return errors.New("give debug, info, warn or error")
		}
		return nil
	})
}

func (f *logFlags) logger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: f.level}
	if f.json {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// parseTopic reads NAME[:PARTITIONS[:setting=value]...]. The broker checks the
// settings, since it has the defaults that they must agree with.
func parseTopic(text string) (broker.Topic, error) {
	parts := strings.Split(text, ":")
	t := broker.Topic{Name: parts[0], Settings: map[string]string{}}
	if err := metadata.CheckTopicName(t.Name); err != nil || len(parts) == 1 {
		return t, err
	}
	if parts[1] != "" {
		n, err := strconv.ParseInt(parts[1], 10, 32)
		if err != nil || n < 1 {
			return t, errors.New("give the number of partitions after the name, as in orders:6")
		}
		t.Partitions = int32(n)
	}
	for _, pair := range parts[2:] {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return t, errors.New("give each setting as name=value, as in orders:6:retention.ms=-1")
		}
		t.Settings[name] = value
	}
	return t, nil
}
