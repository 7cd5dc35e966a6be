package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Broker is the settings that a broker starts with. The tables give each field's name in Kafka and its meaning.
type Broker struct {
	NodeID  int
	Rack    string
	DataDir string

	Listeners, Advertised []Listener
	listeners             listenerSettings

	DefaultPartitions int
	DefaultReplicas   int
	AutoCreateTopics  bool

	MaxConnections   int
	IdleTime         time.Duration
	MaxRequestBytes  int
	MaxBytesInFlight int64
	MaxFetchBytes    int
	MaxFetchSessions int
	MaxPartitions    int

	RetentionCheck time.Duration
	CleanerBackoff time.Duration
	KeyMapBytes    int64

	Expiry              Expiry
	ProducerExpiryCheck time.Duration

	MetricsAddress string
	Profiling      bool

	Security     Security
	Cluster      Cluster
	Groups       Groups
	Transactions Transactions
}

func brokerSetting(name, fallback, doc string, f field[Broker], synonyms ...string) definition[Broker] {
	return definition[Broker]{name, fallback, doc, f, append(names(name), synonyms...)}
}

var brokerTable = slices.Concat(serverTable, clusterTable, coordinatorTable, protectionTable, securityTable)

var serverTable = []definition[Broker]{
	brokerSetting("node.id", "1", "This node's number in its cluster.",
		integer(0, func(b *Broker) *int { return &b.NodeID }), "broker.id"),
	brokerSetting("broker.rack", "", "Where this node stands, as clients are told.",
		text(func(b *Broker) *string { return &b.Rack })),
	brokerSetting("log.dirs", "", "The one data directory.",
		field[Broker]{kmsg.ConfigTypeString, setDataDir}, "log.dir"),
	brokerSetting("listeners", "PLAINTEXT://127.0.0.1:9092", "Where to listen, as NAME://HOST:PORT,...",
		text(func(b *Broker) *string { return &b.listeners.bound })),
	brokerSetting("advertised.listeners", "", "Where clients are told to connect, if not there.",
		text(func(b *Broker) *string { return &b.listeners.advertised })),
	brokerSetting("listener.security.protocol.map", "", "The protocol of each listener's name: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL.",
		text(func(b *Broker) *string { return &b.listeners.protocols })),
	brokerSetting("controller.listener.names", "", "The listener for other nodes, if it is not to bind the address that they are given.",
		text(func(b *Broker) *string { return &b.listeners.controllers })),

	brokerSetting("num.partitions", "1", "The partitions of a topic that names no count.",
		integer(1, func(b *Broker) *int { return &b.DefaultPartitions })),
	brokerSetting("default.replication.factor", "3", "The replicas of a topic that names no factor; the default is at most the voters.",
		integer(1, func(b *Broker) *int { return &b.DefaultReplicas })),
	brokerSetting("auto.create.topics.enable", "true", "Creates a topic when a client first asks for it.",
		boolean(func(b *Broker) *bool { return &b.AutoCreateTopics })),
	brokerSetting("delete.topic.enable", "true", "Allows topics to be deleted.",
		boolean(func(b *Broker) *bool { return &b.Expiry.DeleteTopics })),

	brokerSetting("max.connections", "10000", "More connections than this, or than a third of ulimit -n, are closed at once.",
		integer(1, func(b *Broker) *int { return &b.MaxConnections })),
	brokerSetting("connections.max.idle.ms", "600000", "A connection on which nothing moves for this long is closed.",
		millis(-1, func(b *Broker) *time.Duration { return &b.IdleTime })),
	brokerSetting("socket.request.max.bytes", "104857600", "A larger request closes its connection.",
		integer(1, func(b *Broker) *int { return &b.MaxRequestBytes })),
	brokerSetting("queued.max.request.bytes", "134217728", "The memory that large requests in flight share; -1 is no limit.",
		long(-1, func(b *Broker) *int64 { return &b.MaxBytesInFlight })),
	brokerSetting("fetch.max.bytes", "57671680", "The most that one Fetch returns, but for a larger first batch.",
		integer(1024, func(b *Broker) *int { return &b.MaxFetchBytes })),
	brokerSetting("max.incremental.fetch.session.cache.slots", "1000", "How many fetch sessions are kept.",
		integer(0, func(b *Broker) *int { return &b.MaxFetchSessions })),
	brokerSetting("max.partitions", "100000", "The most partitions in the cluster. Kafka has no such setting.",
		integer(1, func(b *Broker) *int { return &b.MaxPartitions })),

	brokerSetting("log.retention.check.interval.ms", "300000", "How often retention is applied, besides at each new segment.",
		millis(1, func(b *Broker) *time.Duration { return &b.RetentionCheck })),
	brokerSetting("log.cleaner.backoff.ms", "15000", "How often a compacted partition is looked at.",
		millis(0, func(b *Broker) *time.Duration { return &b.CleanerBackoff })),
	brokerSetting("log.cleaner.dedupe.buffer.size", "41943040", "The memory for keys while one partition is compacted.",
		long(1<<20, func(b *Broker) *int64 { return &b.KeyMapBytes })),

	brokerSetting("metrics.listener", "", "The HOST:PORT of metrics and probes over HTTP. Kafka has no such setting.",
		text(func(b *Broker) *string { return &b.MetricsAddress })),
	brokerSetting("metrics.pprof.enable", "false", "Serves Go's profiles there too. Kafka has no such setting.",
		boolean(func(b *Broker) *bool { return &b.Profiling })),

	brokerSetting("producer.id.expiration.ms", "86400000", "How long a partition remembers a silent producer.",
		millis(1, func(b *Broker) *time.Duration { return &b.Expiry.Producers })),
	brokerSetting("producer.id.expiration.check.interval.ms", "600000", "How often it looks for those.",
		millis(1, func(b *Broker) *time.Duration { return &b.ProducerExpiryCheck })),
}

func setDataDir(b *Broker, text string) error {
	dirs := SplitList(text)
	if len(dirs) > 1 {
		return fmt.Errorf("kauri keeps its data in one directory, not %d", len(dirs))
	}
	b.DataDir = strings.Join(dirs, "") // the one, or none
	return nil
}

// ResolveBroker checks and reads the settings that a broker starts with, whose names
// are as [Tidy] leaves them. Each warning names settings that are ignored.
func ResolveBroker(static Values) (b Broker, warnings []string, err error) {
	if warnings, err = checkBrokerNames(static); err != nil {
		return b, nil, err
	}
	layers := Layers{{kmsg.ConfigSourceStaticBrokerConfig, static}}
	if err := checkTopicDefaults(layers); err != nil {
		return b, nil, err
	}
	if b, err = resolve(brokerTable, nil, layers); err != nil {
		return b, nil, err
	}
	if b.Listeners, b.Advertised, err = b.listeners.resolve(); err == nil {
		err = b.resolveSecurity(static)
	}
	b.Cluster.Bound = b.listeners.controller()
	foundingWarnings, foundingErr := b.checkFounding(static)
	return b, append(warnings, foundingWarnings...), errors.Join(err, foundingErr, b.Groups.check(), b.Cluster.check(static))
}

// checkBrokerNames checks the names in static, and the values of the inert settings.
// It reports several faults at once, so that a file need not be mended one start at a time.
func checkBrokerNames(static Values) (warnings []string, err error) {
	const mostFaults = 10
	var faults []error
	var vendors []string
	for _, name := range slices.Sorted(maps.Keys(static)) {
		found, known := lookUpBroker(name)
		if found.vendors {
			vendors = append(vendors, printable(name))
		}
		if !known && !hasChosenPluginPrefix(name, static) {
			faults = append(faults, unknownToBrokers(name))
		} else if err := found.check(name, static[name]); err != nil {
			faults = append(faults, err)
		}
		if len(faults) == mostFaults {
			break
		}
	}
	if vendors != nil {
		warnings = append(warnings, strings.Join(vendors, ", ")+": a vendor's settings have no effect here")
	}
	return warnings, errors.Join(faults...)
}

// hasChosenPluginPrefix reports whether name is for a plug-in of Kafka's tiered storage,
// under a prefix that another of the settings has chosen.
func hasChosenPluginPrefix(name string, static Values) bool {
	for _, chooser := range []string{"remote.log.storage.manager.impl.prefix", "remote.log.metadata.manager.impl.prefix"} {
		if prefix := static[chooser]; prefix != "" && strings.HasPrefix(name, strings.ToLower(prefix)) {
			return true
		}
	}
	return false
}

// checkTopicDefaults checks a broker's defaults for topics. Like Kafka, it also refuses a retention
// of 0: that is a common guess at "no limit", and would delete the records of every topic at once.
func checkTopicDefaults(layers Layers) error {
	defaults, err := ResolveTopic(nil, layers)
	if err == nil && defaults.RetentionAge == 0 {
		return errors.New("log.retention.ms, log.retention.minutes or log.retention.hours cannot be 0, which would delete every record; -1 keeps them all")
	}
	return err
}

// CheckDynamic checks settings that are to change while brokers run.
func CheckDynamic(values Values) error {
	if len(prefixedNames(Layers{{Values: values}})) > maxForeignSettings {
		return errManyForeignSettings
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		found, known := lookUpBroker(name)
		if !known {
			return unknownToBrokers(name)
		}
		if err := found.check(name, values[name]); err != nil {
			return err
		}
		if !found.dynamic {
			return fmt.Errorf("%q cannot change while the broker runs: give it at a start", name)
		}
	}
	if _, err := ResolveExpiry(Layers{{Values: values}}); err != nil {
		return err
	}
	if age, set := values["log.retention.ms"]; set {
		return checkTopicDefaults(Layers{{Values: Values{"log.retention.ms": age}}})
	}
	return nil
}

// CheckForEveryBroker refuses the dynamic settings that Kafka takes only for one broker.
func CheckForEveryBroker(values Values) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if found, _ := lookUpBroker(name); found.inert != nil && isOfSecurity(found.inert.name) {
			return fmt.Errorf("%q can be set only for one broker", name)
		}
	}
	return nil
}
