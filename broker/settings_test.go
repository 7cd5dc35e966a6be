package broker_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

func describeAllSettings(c client, kind kmsg.ConfigResourceType, name string) []kmsg.DescribeConfigsResponseResourceConfig {
	c.t.Helper()
	request := &kmsg.DescribeConfigsRequest{Version: 4, IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name}}}
	answer := ask[*kmsg.DescribeConfigsResponse](c, request).Resources[0]
	wantCode(c.t, "describe", answer.ErrorCode, nil)
	return answer.Configs
}

// describedSettings returns the values that a resource is described with, and "(secret)" for each that is withheld.
func describedSettings(c client, kind kmsg.ConfigResourceType, name string) map[string]string {
	c.t.Helper()
	values := map[string]string{}
	for _, described := range describeAllSettings(c, kind, name) {
		switch {
		case described.Value != nil:
			values[described.Name] = *described.Value
		case described.IsSensitive:
			values[described.Name] = "(secret)"
		}
	}
	return values
}

func wantSettings(t *testing.T, got map[string]string, want ...string) {
	t.Helper()
	for _, setting := range want {
		name, value, _ := strings.Cut(setting, "=")
		same(t, name, got[name], value)
	}
}

func TestATopicKeepsWhatAMirrorCopiesFromKafka(t *testing.T) {
	copied := []string{
		"cleanup.policy=compact", "retention.ms=-1", "segment.jitter.ms=60000",
		"segment.bytes=1024", "segment.index.bytes=52428800", "internal.segment.bytes=100", "preallocate=true",
		"message.format.version=2.8-IV1", "message.downconversion.enable=false", "message.timestamp.difference.max.ms=86400000",
		"leader.replication.throttled.replicas=0:1,1:2", "follower.replication.throttled.replicas=*",
		"min.insync.replicas=3", "remote.storage.enable=false", "local.retention.ms=1000", "compression.zstd.level=9",
	}
	r := startRig(t)
	r.create("t", 1, copied...)
	r.restart()
	wantSettings(t, describedSettings(r.client, topicKind, "t"), copied...)
}

func TestATopicRefusesWhatIsWrongOrWouldNotHold(t *testing.T) {
	r := startRig(t)
	for setting, why := range map[string]string{
		"segment.jitter.ms=-1":       "from 0",
		"compression.gzip.level=0":   "from 1 to 9",
		"remote.storage.enable=true": "tiered storage",
		"retension.ms=-1":            "retention.ms",
		"log.cleanup.policy=compact": "a topic's is cleanup.policy",
	} {
		answer := r.tryCreate("t", 1, setting)
		wantCode(t, setting, answer.ErrorCode, kerr.InvalidConfig)
		if !strings.Contains(*answer.ErrorMessage, why) {
			t.Errorf("%s: got %q, want it to say %q", setting, *answer.ErrorMessage, why)
		}
	}
}

// A tool that copies every described setting to Kafka would fail on a name that Kafka lacks.
func TestATopicIsDescribedWithKaurisOwnSettingOnlyIfItHasIt(t *testing.T) {
	r := startRig(t, "log.no.sync=true")
	r.create("plain", 1)
	r.create("own", 1, "no.sync=false")
	wantSettings(t, describedSettings(r.client, topicKind, "plain"), "no.sync=", "message.format.version=", "segment.jitter.ms=0")
	wantSettings(t, describedSettings(r.client, topicKind, "own"), "no.sync=false")
	wantCode(t, "ending every topic's syncs by a request", r.tryAlter(brokerKind, "", kmsg.IncrementalAlterConfigOpSet, "log.no.sync=true"), kerr.InvalidRequest)
}

func TestABrokerKeepsHarmlessSettingsAndShowsNoSecret(t *testing.T) {
	const secret = "open-sesame"
	r := startRig(t, "num.network.threads=5", "log.roll.jitter.hours=1", "ssl.keystore.password="+secret, "rsm.config.key="+secret,
		"listener.name.plaintext.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required password="+secret+";")
	r.create("t", 1)
	r.set("", "num.io.threads=16", "log.index.interval.bytes=8192")
	set := func(broker, setting string) int16 {
		return r.tryAlter(brokerKind, broker, kmsg.IncrementalAlterConfigOpSet, setting)
	}
	wantCode(t, "a listener's secret", set("1", "listener.name.plaintext.ssl.truststore.password="+secret), nil)
	wantCode(t, "a listener's secret for every broker", set("", "listener.name.plaintext.ssl.truststore.password="+secret), kerr.InvalidRequest)
	wantCode(t, "a value that Kafka refuses", set("", "num.io.threads=0"), kerr.InvalidRequest)
	wantCode(t, "a setting that Kafka reads only at a start", set("", "queued.max.requests=5"), kerr.InvalidRequest)
	wantCode(t, "a throttle", set("1", "leader.replication.throttled.rate=1000"), kerr.InvalidRequest)
	r.restart()

	wantSettings(t, describedSettings(r.client, brokerKind, "1"), "num.network.threads=5", "num.io.threads=16", "background.threads=10",
		"ssl.keystore.password=(secret)", "rsm.config.key=(secret)", "listener.name.plaintext.ssl.truststore.password=(secret)")
	wantSettings(t, describedSettings(r.client, topicKind, "t"), "index.interval.bytes=8192", "segment.jitter.ms=3600000")
	for _, described := range describeAllSettings(r.client, brokerKind, "1") {
		if onWire := fmt.Sprint(described.Name, synonymValues(described)); strings.Contains(onWire, secret) {
			t.Errorf("a secret is described: %s", onWire)
		}
	}
	same(t, "the log", strings.Contains(r.log.String(), secret) || strings.Contains(r.log.String(), "ignored"), false)
}

func synonymValues(described kmsg.DescribeConfigsResponseResourceConfig) (values []string) {
	for _, synonym := range described.ConfigSynonyms {
		if synonym.Value != nil {
			values = append(values, *synonym.Value)
		}
	}
	return values
}

func TestAVendorsSettingGetsOneWarning(t *testing.T) {
	const secret = "open-sesame"
	r := startRig(t, "confluent.metrics.reporter.sasl.jaas.config="+secret, "confluent.license.topic.replication.factor=1")
	r.create("t", 1, "confluent.value.schema.validation=false")
	r.set("t", "redpanda.remote.read=false")
	r.set("t", "retention.ms=5")
	for _, name := range []string{"confluent.metrics.reporter", "confluent.license", "confluent.value.schema.validation", "redpanda.remote.read"} {
		same(t, "warnings of "+name, strings.Count(r.log.String(), name), 1)
	}
	same(t, "the secret in the log", strings.Contains(r.log.String(), secret), false)
	wantSettings(t, describedSettings(r.client, topicKind, "t"), "confluent.value.schema.validation=(secret)")
}

func TestAnyListSettingCanBeAppendedTo(t *testing.T) {
	const name = "leader.replication.throttled.replicas"
	r := startRig(t)
	r.create("t", 1, name+"=0:1")
	wantCode(t, "append", r.tryAlter(topicKind, "t", kmsg.IncrementalAlterConfigOpAppend, name+"=0:2,0:1,0:3,0:4,0:2"), nil)
	wantCode(t, "subtract", r.tryAlter(topicKind, "t", kmsg.IncrementalAlterConfigOpSubtract, name+"=0:3"), nil)
	wantSettings(t, describedSettings(r.client, topicKind, "t"), name+"=0:1,0:2,0:4")
}

func TestOneDecompressedRecordIsBounded(t *testing.T) {
	r := startRig(t)
	r.create("t", 1, "max.decompressed.message.bytes=108")
	compressed := func(valueBytes int) record.Batch {
		return encode(record.Options{Codec: record.Gzip}, recordsOf("a", strings.Repeat("x", valueBytes), "b")...)
	}
	r.produce("t", compressed(50))
	wantCode(t, "a large record", r.tryProduce("t", 0, compressed(200)).ErrorCode, kerr.InvalidRecord)
	r.produce("t", batchOf(strings.Repeat("x", 200))) // as in Kafka, only max.message.bytes bounds what is not compressed
}

func TestTheTransactionLogIsMadeWithItsOwnMinimumOfReplicas(t *testing.T) {
	r := startRig(t, "transaction.state.log.min.isr=3", "transaction.state.log.num.partitions=1")
	r.create("__transaction_state", 1)
	wantSettings(t, describedSettings(r.client, topicKind, "__transaction_state"), "min.insync.replicas=3")
}

// startWithSettings returns the error of a start without a logger, and stops a broker that did start.
func startWithSettings(t *testing.T, lines string) error {
	t.Helper()
	settings := settingsOf(strings.Split(lines, "\n")...)
	return tryStart(t, broker.Config{DataDir: "/data", Listen: "127.0.0.1:0", FS: vfs.NewMemory(), Settings: settings})
}

func TestASlipInANameStopsTheStart(t *testing.T) {
	for given, meant := range map[string]string{
		"retention.ms=-1":                                  "log.retention.ms",
		"cleanup.policy=compact":                           "log.cleanup.policy",
		"segment.jitter.ms=1":                              "log.roll.jitter.ms",
		"log.retension.ms=-1":                              "log.retention.ms",
		"LOG_RETENTION_HOURS=-1":                           "log.retention.hours",
		"authorizer.class=StandardAuthorizer":              "authorizer.class.name",
		"listener.name.plaintext.ssl.client.aut=required":  "listener.name.plaintext.ssl.client.auth",
		"listeners.name.plaintext.ssl.client.auth=require": "listener.name.plaintext.ssl.client.auth",
	} {
		wantErrorSaying(t, given, startWithSettings(t, given), meant)
	}
}

func TestSettingsActWhateverTheirCaseAndBlanks(t *testing.T) {
	r := startRigWithTopic(t, " Log.Retention.MS\t= -1 ")
	same(t, "retention.ms", describedSettings(r.client, topicKind, "t")["retention.ms"], "-1")

	err := startWithSettings(t, "log.retention.ms=-1\nLOG.RETENTION.MS=5")
	wantErrorSaying(t, "two values for one setting", err, "two spellings")
}

func TestANodeOfAnotherClusterFoundsNoneOfItsOwn(t *testing.T) {
	for _, file := range []string{
		"process.roles=broker\nnode.id=2\ncontroller.quorum.bootstrap.servers=localhost:9093",
		"process.roles=broker\nnode.id=1",
		"process.roles=broker,controller\nnode.id=2\ncontroller.quorum.bootstrap.servers=kafka-1.invalid:9093",
		"zookeeper.connect=localhost:2181\nbroker.id=2",
		"zookeeper.connect=localhost:2181\nbroker.id=1",
		"zookeeper.connect=localhost:2181",
	} {
		wantErrorSaying(t, file, startWithSettings(t, file), "a cluster of its own")
	}
}

func TestWhatWouldNotHoldStopsTheStart(t *testing.T) {
	for _, setting := range []string{
		"log.cleaner.threads=0",    // Kafka then compacts nothing
		"max.connections.per.ip=0", // with overrides, this is how Kafka admits only some addresses
		"client.quota.callback.class=Any",
		"config.providers=file",
		"log.retention.hours=0", // Kafka refuses it, and here it would delete everything
		"num.io.threads=many",
	} {
		name, _, _ := strings.Cut(setting, "=")
		wantErrorSaying(t, setting, startWithSettings(t, setting), name)
	}
}

// Kafka never syncs unasked, so its flush settings only ever add syncs. Here
// every append is synced already, and they must take none away.
func TestOnlyNoSyncEndsSyncing(t *testing.T) {
	for name, given := range map[string]struct {
		ofBroker, ofTopic []string
		kept              int
	}{
		"not a count copied by MirrorMaker": {nil, []string{"flush.messages=9223372036854775807"}, 3},
		"not a count and a time":            {nil, []string{"flush.messages=1000", "flush.ms=60000"}, 3},
		"not a count in server.properties":  {[]string{"log.flush.interval.messages=10000", "log.flush.interval.ms=60000"}, nil, 3},
		"for a topic":                       {ofTopic: []string{"no.sync=true"}},
		"for a broker":                      {ofBroker: []string{"log.no.sync=true"}},
		"but not for this topic":            {[]string{"log.no.sync=true"}, []string{"no.sync=false"}, 3},
		"bounded by Kafka's count":          {[]string{"log.no.sync=true", "log.flush.interval.messages=2"}, nil, 2},
		"undone by a count of one":          {[]string{"log.no.sync=true"}, []string{"flush.messages=1"}, 3},
		"undone by a time of no ms":         {[]string{"log.no.sync=true"}, []string{"flush.ms=0"}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			r := startRig(t, given.ofBroker...)
			r.create("t", 1, given.ofTopic...)
			for _, value := range []string{"a", "b", "c"} {
				r.produce("t", batchOf(value))
			}
			r.cutPower()
			want := []string{"0=a", "1=b", "2=c"}[:given.kept]
			same(t, "the records that a power cut spares", fmt.Sprint(r.values("t")), fmt.Sprint(want))
		})
	}
}

func TestFlushSettingsDecideWhatAPowerCutSpares(t *testing.T) {
	r := startRig(t)
	r.create("t", 1, "no.sync=true", "flush.messages=3")
	for _, value := range strings.Split("abcde", "") {
		r.produce("t", batchOf(value))
	}
	r.cutPower()
	same(t, "by count", r.values("t"), []string{"0=a", "1=b", "2=c"})

	r.set("t", "flush.messages=1000", "flush.ms=5")
	r.produce("t", batchOf("d")) // which also opens the file
	var marks atomic.Int32
	r.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpWrite && op.Path == "/data/t-0/kauri.mark" { // it follows each sync
			marks.Add(1)
		}
		return nil
	})
	eventually(t, "a sync comes unasked", func() bool { r.produce("t", batchOf("e")); return marks.Load() > 0 })
	r.cutPower()
	same(t, "by time", r.values("t")[3], "3=d")

	r.set("t", "flush.ms=100000000")
	r.produce("t", batchOf("f"))
	r.set("t", "flush.messages=1")
	last := r.produce("t", batchOf("g"))
	r.cutPower()
	same(t, "after each", r.offset("t", -1), last+1)
}

func TestACommaInTheDataDirectoryChangesNothing(t *testing.T) {
	disk := vfs.NewMemory()
	for range 2 { // the second start inherits the stored setting
		config := broker.Config{DataDir: "/a,b", FS: disk, Listen: "127.0.0.1:0", Settings: settingsOf("log.retention.ms=-1")}
		b, err := broker.StartContext(patient(t), config)
		must(t, err)
		c := dial(t, b.Addr())
		c.create("t", 1)
		wantCode(t, "deleting a topic", c.deleteTopic("t"), nil)
		must(t, b.Close())
	}
}
