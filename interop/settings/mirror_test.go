package settings_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/security/auth/authtest"
	"github.com/kauri/kauri/interop/kafka"
)

const mirroredRecords = 100

var must = kafka.Check

func TestMirrorMakerCopiesACompactedTopicWithItsSettings(t *testing.T) {
	for _, c := range []struct {
		source, mirrorMaker string
		ofRelease           kafka.Settings
	}{
		{"3.9.1", "3.9.1", kafka.Settings{"segment.bytes": "50000", "message.format.version": "2.8-IV1", "message.downconversion.enable": "false"}},
		{"4.4.0", "4.3.0", kafka.Settings{"max.decompressed.message.bytes": "1000000", "remote.copy.lag.ms": "5", "errors.deadletterqueue.group.enable": "true"}},
	} {
		t.Run("from "+c.source, func(t *testing.T) {
			jars := kafka.FetchRelease(t, c.mirrorMaker, "mirror")
			theirs := connect(t, kafka.FetchRelease(t, c.source).StartCluster(t, kafka.Layout{Nodes: 1, Voters: 1})[0].Addr)
			ours := connect(t, brokertest.Start(t, brokertest.Setting("log.retention.check.interval.ms", "100")).Addr())

			wanted := kafka.Settings{
				"cleanup.policy": "compact", "retention.ms": "-1", "segment.jitter.ms": "60000", "segment.index.bytes": "1048576",
				"flush.messages": "9223372036854775807", "compression.zstd.level": "9", "file.delete.delay.ms": "1000",
				"min.insync.replicas": "1", "leader.replication.throttled.replicas": "0:1", "remote.storage.enable": "false",
			}
			maps.Copy(wanted, c.ofRelease)
			written := theirs.fill(t, "prices", wanted)
			wantedBack := kafka.Settings{"cleanup.policy": "compact", "segment.jitter.ms": "5"}
			writtenBack := ours.fill(t, "stock", wantedBack)
			startMirrorMaker(t, jars, theirs.address, ours.address)

			ours.wantCopy(t, "kafka.prices", written, wanted)
			theirs.wantCopy(t, "kauri.stock", writtenBack, wantedBack)

			// MirrorMaker sends later changes together with a deletion of each setting that is at its default.
			theirs.set(t, "prices", "segment.jitter.ms", "7")
			ours.set(t, "stock", "segment.jitter.ms", "8")
			kafka.Await(t, "the changed settings", func() bool {
				return ours.ownSettings(t, "kafka.prices")["segment.jitter.ms"] == "7" && theirs.ownSettings(t, "kauri.stock")["segment.jitter.ms"] == "8"
			})
		})
	}
}

// startMirrorMaker copies prices to kauri and stock to Kafka. It leaves out none of
// their settings, not even those that it would by default. It syncs the settings only of copies that
// it has listed, and its first listing may come before Kafka shows a new one, so it lists every second.
func startMirrorMaker(t *testing.T, r kafka.Release, kafkaAddress, kauriAddress string) {
	kafka.StartProcess(t, "MirrorMaker", r.Java("org.apache.kafka.connect.mirror.MirrorMaker", authtest.Write(t, fmt.Sprintf(`clusters=kafka,kauri
kafka.bootstrap.servers=%s
kauri.bootstrap.servers=%s
kafka->kauri.enabled=true
kafka->kauri.topics=prices
kauri->kafka.enabled=true
kauri->kafka.topics=stock
config.properties.exclude=none
sync.topic.configs.interval.seconds=1
refresh.topics.interval.seconds=1
sync.topic.acls.enabled=false
replication.factor=1
checkpoints.topic.replication.factor=1
heartbeats.topic.replication.factor=1
offset-syncs.topic.replication.factor=1
offset.storage.replication.factor=1
offset.storage.partitions=1
status.storage.replication.factor=1
status.storage.partitions=1
config.storage.replication.factor=1
`, kafkaAddress, kauriAddress)))...)
}

// A side is one of the two brokers.
type side struct {
	address string
	client  *kgo.Client
	admin   *kadm.Client
}

func connect(t *testing.T, address string) side {
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.MetadataMinAge(100*time.Millisecond))
	must(t, err)
	t.Cleanup(client.Close)
	kafka.Await(t, "a broker at "+address, func() bool { return client.Ping(t.Context()) == nil })
	return side{address, client, kadm.NewClient(client)}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func summary(r *kgo.Record) string {
	return fmt.Sprintf("%d: %s=%s at %d", r.Offset, r.Key, r.Value, r.Timestamp.UnixMilli())
}

// fill creates a topic with records so old that the default retention would delete them.
func (s side) fill(t *testing.T, topic string, settings kafka.Settings) (written []string) {
	t.Helper()
	configs := map[string]*string{}
	for name, value := range settings {
		configs[name] = &value
	}
	_, err := s.admin.CreateTopic(bounded(t), 1, 1, configs, topic)
	must(t, err)
	var records []*kgo.Record
	for i := range mirroredRecords {
		records = append(records, &kgo.Record{Topic: topic, Key: fmt.Append(nil, "key", i), Value: fmt.Append(nil, i), Timestamp: time.Now().AddDate(0, 0, -30)})
	}
	must(t, s.client.ProduceSync(bounded(t), records...).FirstErr())
	for _, r := range records {
		written = append(written, summary(r))
	}
	return written
}

func (s side) set(t *testing.T, topic, name, value string) {
	t.Helper()
	altered, err := s.admin.AlterTopicConfigs(bounded(t), []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
	must(t, err)
	must(t, altered[0].Err)
}

func (s side) ownSettings(t *testing.T, topic string) kafka.Settings {
	t.Helper()
	described, err := s.admin.DescribeTopicConfigs(t.Context(), topic)
	must(t, err)
	own := kafka.Settings{}
	for _, setting := range described[0].Configs {
		if setting.Source == kmsg.ConfigSourceDynamicTopicConfig {
			own[setting.Key] = setting.MaybeValue()
		}
	}
	return own
}

func (s side) wantCopy(t *testing.T, topic string, written []string, settings kafka.Settings) {
	t.Helper()
	kafka.Await(t, "all records of "+topic, func() bool {
		ends, _ := s.admin.ListEndOffsets(t.Context(), topic) // the topic may not be there yet
		end, _ := ends.Lookup(topic, 0)
		return end.Offset >= mirroredRecords
	})
	if got := s.ownSettings(t, topic); !maps.Equal(got, settings) {
		t.Fatalf("%s has the settings\n%v, and its source\n%v", topic, got, settings)
	}
	s.client.AddConsumeTopics(topic)
	var read []string
	for ctx := bounded(t); len(read) < len(written); {
		fetches := s.client.PollFetches(ctx)
		must(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { read = append(read, summary(r)) })
	}
	if !slices.Equal(read, written) {
		t.Errorf("%s has\n%s\nand its source\n%s", topic, strings.Join(read, "\n"), strings.Join(written, "\n"))
	}
}
