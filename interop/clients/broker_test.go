package clients_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/record"
)

// brokerSettings only shorten waits, and turn a misspelt topic into an error.
var brokerSettings = kafka.Settings{
	"auto.create.topics.enable":                "false",
	"log.cleaner.backoff.ms":                   "50",
	"group.consumer.heartbeat.interval.ms":     "100",
	"group.consumer.min.heartbeat.interval.ms": "100",

	"transaction.abort.timed.out.transaction.cleanup.interval.ms": "500",
}

// A broker is the one under test, with the means to set it up and look inside.
type broker struct {
	addr, dir string
	admin     *kadm.Client
}

func startBroker(t *testing.T) *broker {
	t.Helper()
	b := new(broker)
	switch *brokerName {
	case "kauri":
		started := brokertest.Start(t, kauriOptions()...)
		b.addr, b.dir = started.Addr(), started.Dir()
	case "kafka":
		started := jvm(t).StartBroker(t, brokerSettings)
		b.addr, b.dir = started.Addr, started.LogDir
	default:
		t.Fatalf("-broker is %q; it must be kauri or kafka", *brokerName)
	}
	b.admin = kadm.NewClient(connectFranz(t, b.addr))
	return b
}

func kauriOptions() (options []brokertest.Option) {
	for name, value := range brokerSettings {
		options = append(options, brokertest.Setting(name, value))
	}
	return options
}

// startCluster starts three nodes, and returns the first as the broker to talk to.
func startCluster(t *testing.T, more ...brokertest.Option) (*brokertest.Cluster, *broker) {
	t.Helper()
	if *brokerName != "kauri" {
		t.Skip("Kafka is started with one node only")
	}
	c := brokertest.StartCluster(t, 3, append(kauriOptions(), more...)...)
	first := c.Nodes[0]
	return c, &broker{first.Addr(), first.Dir(), kadm.NewClient(connectFranz(t, first.Addr(), kgo.SeedBrokers(c.Addrs()...)))}
}

var notInNames = regexp.MustCompile(`[^a-zA-Z0-9]+`)

// nameFor returns a name for a topic, a group or a producer that no other test has.
func nameFor(t testing.TB, role string) string {
	return notInNames.ReplaceAllString(t.Name(), "-") + "-" + role
}

func (b *broker) createTopic(t testing.TB, role string, partitions int32) string {
	t.Helper()
	return b.createTopicWith(t, role, partitions, nil)
}

func (b *broker) createTopicWith(t testing.TB, role string, partitions int32, settings map[string]*string) string {
	t.Helper()
	topic := nameFor(t, role)
	_, err := b.admin.CreateTopic(bounded(t), partitions, 1, settings, topic)
	check(t, err)
	b.awaitTopic(t, topic, int(partitions))
	return topic
}

// awaitTopic is for Kafka, which answers before it leads the new partitions.
func (b *broker) awaitTopic(t testing.TB, topic string, partitions int) {
	t.Helper()
	ctx := bounded(t)
	await(t, func() error {
		ends, err := b.admin.ListEndOffsets(ctx, topic)
		if err = errors.Join(err, ends.Error()); err == nil && len(ends[topic]) != partitions {
			err = fmt.Errorf("%s has %d partitions, want %d", topic, len(ends[topic]), partitions)
		}
		return err
	})
}

// configure changes a topic's settings. Kafka applies them soon after.
func (b *broker) configure(t testing.TB, topic string, settings kafka.Settings) {
	t.Helper()
	var changes []kadm.AlterConfig
	for name, value := range settings {
		changes = append(changes, kadm.AlterConfig{Name: name, Value: &value})
	}
	altered, err := b.admin.AlterTopicConfigs(bounded(t), changes, topic)
	check(t, err)
	check(t, altered[0].Err)
}

// fill writes records to a partition as one batch, without a producer id.
func (b *broker) fill(t testing.TB, topic string, partition int32, records ...record.Record) {
	t.Helper()
	sendFranz(t, b.addr, topic, partition, records, kgo.DisableIdempotentWrite())
}

// committed returns a group's offsets for a topic, by partition.
func (b *broker) committed(t testing.TB, group, topic string) map[int32]int64 {
	t.Helper()
	fetched, err := b.admin.FetchOffsets(kadm.RequireStable(bounded(t)), group)
	check(t, errors.Join(err, fetched.Error()))
	offsets := make(map[int32]int64)
	for partition, o := range fetched[topic] {
		offsets[partition] = o.At
	}
	return offsets
}

// segments returns the batches in each .log file of a topic's partition 0.
func (b *broker) segments(t testing.TB, topic string) (segments [][]record.Batch) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(b.dir, topic+"-0", "*.log"))
	check(t, err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // compaction is replacing it
		}
		check(t, err)
		var batches []record.Batch
		// What follows the last batch is preallocated space.
		for size, err := record.SizeOf(data); err == nil && size <= len(data); size, err = record.SizeOf(data) {
			batches, data = append(batches, data[:size]), data[size:]
		}
		segments = append(segments, batches)
	}
	return segments
}
