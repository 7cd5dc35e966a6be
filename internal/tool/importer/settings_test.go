package importer_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/tool/importer"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
	"github.com/kauri/kauri/record"
)

// turnOnEligibleLeaders writes what Kafka 4.1 does at its first start.
func (k *kafka) turnOnEligibleLeaders() {
	k.record(12, append(compact("eligible.leader.replicas.version"), 0, 1))
	k.set(kraft.OfBroker, "", "min.insync.replicas", "1")
}

func TestTheSettingsThatActAfterAnImport(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*kafka)
		serve   []string
		want    string
	}{
		"the retention of offsets": {func(k *kafka) { k.configure("offsets.retention.minutes=525600") }, nil, "offsets.retention.minutes=525600"},
		"what clients feel":        {func(k *kafka) { k.configure("auto.create.topics.enable=false") }, nil, "auto.create.topics.enable=false"},
		"a start's own of those":   {func(k *kafka) { k.configure("num.partitions=6") }, []string{"num.partitions=2"}, "num.partitions=2"},
		"one controller's refusal": {func(k *kafka) { k.file(2)["delete.topic.enable"] = "false" }, nil, "delete.topic.enable=false"},
		"the node's number":        {func(k *kafka) { k.NodeID = 7 }, nil, "node.id=7"},

		"a start that keeps more": {func(k *kafka) { k.configure("log.retention.hours=168") }, []string{"log.retention.ms=-1"}, "log.retention.ms=-1"},
		"one that keeps less":     {func(*kafka) {}, []string{"log.retention.hours=168"}, "log.retention.ms=-1"},
		"less than Kafka's default": {func(k *kafka) {
			delete(k.file(1), "log.retention.hours")
			delete(k.file(2), "log.retention.hours")
		}, []string{"log.retention.hours=1"}, "log.retention.ms=604800000"},
		"--set in another unit": {func(k *kafka) {
			k.configure("log.retention.ms=1000")
			k.Set = settings.Values{"log.retention.hours": "-1"}
		}, nil, "log.retention.ms=-1"},
		"a default of Kafka 3": {func(k *kafka) { k.register(2, kafka39, "PLAINTEXT") }, nil, "log.message.timestamp.difference.max.ms=9223372036854775807"},

		"Kafka's own minimum of replicas": {(*kafka).turnOnEligibleLeaders, nil, "min.insync.replicas=2"},
		"one from the file":               {func(k *kafka) { k.turnOnEligibleLeaders(); k.configure("min.insync.replicas=1") }, nil, "min.insync.replicas=1"},
		"one set while Kafka ran":         {func(k *kafka) { k.set(kraft.OfBroker, "", "min.insync.replicas", "1") }, nil, "min.insync.replicas=1"},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKafka(t)
			c.prepare(k)
			k.mustRun()
			b, err := k.start("PLAINTEXT", c.serve...)
			k.check(err)
			configs := wiretest.Ask[*kmsg.DescribeConfigsResponse](wiretest.Dial(t, b.Addr()), &kmsg.DescribeConfigsRequest{
				Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: strconv.Itoa(int(k.NodeID))}},
			}).Resources[0].Configs
			name, want, _ := strings.Cut(c.want, "=")
			i := slices.IndexFunc(configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool { return c.Name == name })
			if got := *configs[i].Value; got != want {
				t.Errorf("%s is %s, want %s", name, got, want)
			}
		})
	}
}

func TestAFileThatIsNotTheNodesOwnIsRefused(t *testing.T) {
	instead := func(values settings.Values) func(*kafka) {
		return func(k *kafka) {
			k.Files = nil
			k.addFile(values)
		}
	}
	for name, c := range map[string]struct {
		prepare func(*kafka)
		want    string
	}{
		"a client's":           {instead(settings.Values{"bootstrap.servers": "kafka:9092", "security.protocol": "SSL"}), "is not the server.properties"},
		"a consumer's":         {instead(settings.Values{"group.id": "billing"}), "is not the server.properties"},
		"a ZooKeeper broker's": {instead(settings.Values{"broker.id": "1", "zookeeper.connect": "zk:2181"}), "is not the server.properties"},
		"another node's":       {func(k *kafka) { k.file(2)["node.id"] = "5" }, "is for node 5"},
		"one node's twice":     {func(k *kafka) { k.file(2)["node.id"] = "1" }, "both for node 1"},
		"one for two nodes":    {func(k *kafka) { k.Files = k.Files[:1] }, "/kafka/2 belongs to node 2"},
		"no controller's":      {func(k *kafka) { k.configure("process.roles=broker") }, "no controller"},
		"a neighbouring cluster's": {func(k *kafka) {
			k.write("other", "meta.properties", "version=1\nnode.id=1\ncluster.id=other")
			k.file(1)["log.dirs"] = "/kafka/other"
		}, "is for the cluster other"},
		"a distant cluster's": {func(k *kafka) {
			k.configure("log.dirs=/elsewhere", "advertised.listeners=PLAINTEXT://staging.example:9092")
		}, `does not advertise the listener "PLAINTEXT://kafka.example:9092"`},
		"one with a slip":         {func(k *kafka) { k.configure("log.retention.byte=-1") }, "write log.retention.bytes"},
		"one with a topic's name": {func(k *kafka) { k.configure("retention.ms=-1") }, "write log.retention.ms"},
		"a slip in the security":  {func(k *kafka) { k.configure("authoriser.class.name=x") }, "write authorizer.class.name"},
		"an absent broker":        {func(k *kafka) { k.register(3, kafka41, "PLAINTEXT") }, "--lost-broker 3"},
		"an absent disk":          {func(k *kafka) { k.file(2)["log.dirs"] = "/kafka/2,/kafka/2b" }, "only 1 of the 2 directories of broker 2"},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKafka(t)
			c.prepare(k)
			k.wantRefusal(c.want)
		})
	}
}

func TestCopiedDirectoriesAreKnownByTheirListeners(t *testing.T) {
	k := newKafka(t)
	k.configure("log.dirs=/var/lib/kafka", "advertised.listeners=plaintext://Kafka.Example:9092,CONTROLLER://kafka.example:9093")
	k.mustRun()
}

func TestNewProducerIDsAreAboveThoseInTheCopies(t *testing.T) {
	const foreign = 1 << 61
	for name, prepare := range map[string]func(*kafka){
		"a log": func(k *kafka) {
			batch, err := record.Encode(0, record.Options{Producer: &record.Producer{ID: foreign}}, record.Record{Key: []byte("p")})
			k.check(err)
			k.write("2/prices-0", firstLog, string(batch))
		},
		"a snapshot": func(k *kafka) {
			k.check(kafkadir.WriteSnapshot(k.dir("2/prices-0"), 1, []kafkadir.ProducerEntry{{ID: foreign, LastOffset: -1, TransactionStart: -1}}))
		},
	} {
		k := newKafka(t)
		prepare(k)
		k.stopBeforeTheEnd() // the second run copies nothing, and must still see the id
		k.mustRun()
		b, err := k.start("PLAINTEXT")
		k.check(err)
		answer := wiretest.Ask[*kmsg.InitProducerIDResponse](wiretest.Dial(t, b.Addr()), &kmsg.InitProducerIDRequest{Version: 2})
		if answer.ErrorCode != 0 || answer.ProducerID <= foreign {
			t.Errorf("with a higher one in %s, the answer is %+v", name, answer)
		}
	}
}

func TestARetentionThatKafkaCannotHaveRunWithIsRefused(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*kafka)
		refused bool
	}{
		"the stock value":         {func(*kafka) {}, true},
		"no value":                {func(k *kafka) { delete(k.file(1), "log.retention.hours"); delete(k.file(2), "log.retention.hours") }, true},
		"one that keeps them":     {func(k *kafka) { k.configure("log.retention.hours=1000000") }, false},
		"the topic's own":         {func(k *kafka) { k.set(kraft.OfTopic, "orders", "retention.ms", "1000") }, false},
		"one that is chosen anew": {func(k *kafka) { k.Set = settings.Values{"log.retention.hours": "168"} }, false},
	} {
		k := newKafka(t)
		k.configure("log.retention.hours=168")
		k.write("1", kafkadir.RecoveryPointName, "0\n0\n")
		test.prepare(k)
		_, err := importer.NewPlan(k.Config)
		if (err != nil) != test.refused || err != nil && !strings.Contains(err.Error(), "orders-0 has records that Kafka kept") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
