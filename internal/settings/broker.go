package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/store/journal"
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
	JournalBytes   int64

	DiskStallTime time.Duration
	DiskHeadroom  int64 // bytes; -1 chooses by the disk's size

	Expiry              Expiry
	ProducerExpiryCheck time.Duration

	MetricsAddress string
	Profiling      bool

	Security     Security
	Cluster      Cluster
	Groups       Groups
	Transactions Transactions
}

func setting(name, fallback string, f field, doc string, synonyms ...string) definition {
	return definition{name, fallback, f, doc, append([]string{name}, synonyms...), atStart}
}

// table returns the broker's settings that act, with fields that read into b. Those of
// a listener's protection are only checked here, and protectionOf reads them.
func (b *Broker) table() []definition {
	return slices.Concat(b.serverTable(), b.Cluster.table(), b.coordinatorTable(), new(Protection).table(), b.Security.table())
}

func (b *Broker) serverTable() []definition {
	return []definition{
		setting("node.id", "1", integer(&b.NodeID, 0), "This node's number in its cluster.", "broker.id"),
		setting("broker.rack", "", text(&b.Rack), "Where this node stands, as clients are told."),
		setting("log.dirs", "", text(&b.DataDir), "The one data directory.", "log.dir"),
		setting("listeners", "PLAINTEXT://127.0.0.1:9092", text(&b.listeners.bound), "Where to listen, as NAME://HOST:PORT,..."),
		setting("advertised.listeners", "", text(&b.listeners.advertised), "Where clients are told to connect, if not there."),
		setting("listener.security.protocol.map", "", text(&b.listeners.protocols),
			"The protocol of each listener's name: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL."),
		setting("controller.listener.names", "", text(&b.listeners.controllers),
			"The listener for other nodes, if it is not to bind the address that they are given."),

		setting("num.partitions", "1", integer(&b.DefaultPartitions, 1), "The partitions of a topic that names no count."),
		setting("default.replication.factor", "3", integer(&b.DefaultReplicas, 1),
			"The replicas of a topic that names no factor; the default is at most the voters."),
		setting("auto.create.topics.enable", "true", boolean(&b.AutoCreateTopics), "Creates a topic when a client first asks for it."),
		setting("delete.topic.enable", "true", boolean(&b.Expiry.DeleteTopics), "Allows topics to be deleted."),

		setting("max.connections", "10000", integer(&b.MaxConnections, 1), "More connections than this, or than a third of ulimit -n, are closed at once."),
		setting("connections.max.idle.ms", "600000", millis(&b.IdleTime, -1), "A connection on which nothing moves for this long is closed."),
		setting("socket.request.max.bytes", "104857600", integer(&b.MaxRequestBytes, 1), "A larger request closes its connection."),
		setting("queued.max.request.bytes", "134217728", long(&b.MaxBytesInFlight, -1), "The memory that large requests in flight share; -1 is no limit."),
		setting("fetch.max.bytes", "57671680", integer(&b.MaxFetchBytes, 1024), "The most that one Fetch returns, but for a larger first batch."),
		setting("max.incremental.fetch.session.cache.slots", "1000", integer(&b.MaxFetchSessions, 0), "How many fetch sessions are kept."),
		setting("max.partitions", "100000", integer(&b.MaxPartitions, 1), "The most partitions in the cluster. Kafka has no such setting."),

		setting("log.retention.check.interval.ms", "300000", millis(&b.RetentionCheck, 1), "How often retention is applied, besides at each new segment."),
		setting("log.cleaner.backoff.ms", "15000", millis(&b.CleanerBackoff, 0), "How often a compacted partition is looked at."),
		setting("log.cleaner.dedupe.buffer.size", "41943040", long(&b.KeyMapBytes, 1<<20), "The memory for keys while one partition is compacted."),
		setting(CleaningPaused, "false", boolean(&b.Expiry.Paused),
			"Stops retention, compaction and expiry. A recovery from a lost majority sets it. Kafka has no such setting."),
		setting("journal.bytes", "268435456", longWithin(&b.JournalBytes, journal.MinBytes, journal.MaxBytes),
			"The disk space of the journal, through which busy partitions share their syncs. Kafka has no such setting."),

		setting("disk.stall.timeout.ms", "5000", millis(&b.DiskStallTime, 100),
			"A disk that takes this long over a small sync counts as stalled. Kafka has no such setting."),
		setting("disk.headroom.bytes", "-1", long(&b.DiskHeadroom, -1),
			"The free space that producers cannot use; -1 is a twentieth of the disk, up to 512 MiB. Kafka has no such setting."),

		setting("metrics.listener", "", text(&b.MetricsAddress), "The HOST:PORT of metrics and probes over HTTP. Kafka has no such setting."),
		setting("metrics.pprof.enable", "false", boolean(&b.Profiling), "Serves Go's profiles there too. Kafka has no such setting."),

		setting("producer.id.expiration.ms", "86400000", millis(&b.Expiry.Producers, 1), "How long a partition remembers a silent producer."),
		setting("producer.id.expiration.check.interval.ms", "600000", millis(&b.ProducerExpiryCheck, 1), "How often it looks for those."),
	}
}

// parseDataDir is not the setting's own parser. A directory that is given apart from the
// settings is described under that name too, and may have a comma in it.
func parseDataDir(text string) (string, error) {
	dirs := SplitList(text)
	if len(dirs) > 1 {
		return "", fmt.Errorf("log.dirs=%q: kauri keeps its data in one directory, not %d", text, len(dirs))
	}
	return strings.Join(dirs, ""), nil // the one, or none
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
	if err := resolve(b.table(), nil, layers); err != nil {
		return b, nil, err
	}
	if b.DataDir, err = parseDataDir(b.DataDir); err != nil {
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
	var ofVendors []string
	for _, name := range slices.Sorted(maps.Keys(static)) {
		found, known := lookUpBroker(name)
		if found.is(vendors) {
			ofVendors = append(ofVendors, printable(name))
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
	if ofVendors != nil {
		warnings = append(warnings, strings.Join(ofVendors, ", ")+": a vendor's settings have no effect here")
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
		if !found.isDynamic(name) {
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
		if found, _ := lookUpBroker(name); found.is(inert) && isOfSecurity(found.name) {
			return fmt.Errorf("%q can be set only for one broker", name)
		}
	}
	return nil
}
