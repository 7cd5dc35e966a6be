package clients_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/security/auth/authtest"
)

// A tool is one of the scripts in Kafka's bin directory, by its class.
type tool string

const (
	topicsTool        tool = "org.apache.kafka.tools.TopicCommand"
	configsTool       tool = "kafka.admin.ConfigCommand"
	getOffsetsTool    tool = "org.apache.kafka.tools.GetOffsetShell"
	deleteRecordsTool tool = "org.apache.kafka.tools.DeleteRecordsCommand"
	logDirsTool       tool = "org.apache.kafka.tools.LogDirsCommand"
	apiVersionsTool   tool = "org.apache.kafka.tools.BrokerApiVersionsCommand"
	groupsTool        tool = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
	transactionsTool  tool = "org.apache.kafka.tools.TransactionsCommand"
)

// try returns all that a tool printed, with one space between columns.
func (b *broker) try(t testing.TB, class tool, args ...string) (output string, status int) {
	t.Helper()
	out := jvm(t).Tool(t, string(class), append([]string{"--bootstrap-server", b.addr}, args...)...)
	for line := range strings.Lines(out.Stdout + out.Stderr) {
		if fields := strings.Fields(line); len(fields) > 0 {
			output += strings.Join(fields, " ") + "\n"
		}
	}
	return output, out.Status
}

// run runs a tool once. It must succeed, and print a line that matches pattern.
func (b *broker) run(t testing.TB, pattern string, class tool, args ...string) string {
	t.Helper()
	output, status := b.try(t, class, args...)
	check(t, expect(output, status, pattern, 0))
	return output
}

// refuse runs a tool once. It must fail, and print a line that matches pattern.
func (b *broker) refuse(t testing.TB, pattern string, class tool, args ...string) {
	t.Helper()
	output, status := b.try(t, class, args...)
	check(t, expect(output, status, pattern, 1))
}

// shows repeats a query until a line matches, since Kafka answers a change
// before every part of it knows.
func (b *broker) shows(t testing.TB, pattern string, class tool, args ...string) {
	t.Helper()
	await(t, func() error {
		output, status := b.try(t, class, args...)
		return expect(output, status, pattern, 0)
	})
}

// expect takes a pattern for whole lines, or "" for no output at all.
func expect(output string, status int, pattern string, wantStatus int) error {
	matches := output == ""
	if pattern != "" {
		matches = regexp.MustCompile(`(?m)^(?:` + pattern + `)$`).MatchString(output)
	}
	if status != wantStatus || !matches {
		return fmt.Errorf("want status %d and %q; the tool ended with %d and printed:\n%s", wantStatus, pattern, status, output)
	}
	return nil
}

func TestTools(t *testing.T) {
	b := startBroker(t)

	t.Run("topics", func(t *testing.T) {
		create := []string{"--create", "--topic", "orders", "--partitions", "2", "--config", "retention.ms=60000"}
		b.run(t, "Created topic orders.", topicsTool, create...)
		b.refuse(t, ".*orders.* already exists.*", topicsTool, create...)
		b.refuse(t, "Error while executing topic command.*(?i:replica).*", topicsTool, "--create", "--topic", "wide", "--replication-factor", "3")
		b.shows(t, "orders", topicsTool, "--list")
		describe := []string{"--describe", "--topic", "orders"}
		b.shows(t, `Topic: orders TopicId: [\w-]{22} PartitionCount: 2 ReplicationFactor: 1 Configs: .*retention.ms=60000.*`, topicsTool, describe...)

		b.run(t, "", topicsTool, "--alter", "--topic", "orders", "--partitions", "3")
		b.shows(t, "Topic: orders Partition: 2 Leader: 1 Replicas: 1 Isr: 1 .*", topicsTool, describe...)
		b.run(t, "", topicsTool, "--describe", "--under-replicated-partitions")

		b.run(t, "", topicsTool, "--delete", "--topic", "orders")
		b.shows(t, "", topicsTool, "--list")
		b.refuse(t, ".*orders.* does not exist.*", topicsTool, describe...)
	})

	t.Run("configs", func(t *testing.T) {
		topic := b.createTopic(t, "topic", 1)
		updated := "Completed updating .*"
		b.run(t, updated, configsTool, "--alter", "--topic", topic, "--add-config", "retention.ms=1234,cleanup.policy=[compact,delete]")
		b.shows(t, "retention.ms=1234 sensitive=false synonyms={DYNAMIC_TOPIC_CONFIG:retention.ms=1234.*", configsTool, "--describe", "--topic", topic)
		b.shows(t, "cleanup.policy=compact,delete .*", configsTool, "--describe", "--topic", topic)
		b.run(t, updated, configsTool, "--alter", "--topic", topic, "--delete-config", "cleanup.policy")
		b.shows(t, "cleanup.policy=delete .*DEFAULT_CONFIG:log.cleanup.policy=delete}", configsTool, "--describe", "--all", "--topic", topic)
		b.refuse(t, ".*InvalidConfigurationException.*", configsTool, "--alter", "--topic", topic, "--add-config", "retention.ms=soon")

		b.run(t, "log.cleaner.backoff.ms=50 .*STATIC_BROKER_CONFIG.*", configsTool, "--describe", "--all", "--broker", "1")
		b.run(t, updated, configsTool, "--alter", "--broker-defaults", "--add-config", "message.max.bytes=2000000")
		b.shows(t, "max.message.bytes=2000000 .*DYNAMIC_DEFAULT_BROKER_CONFIG.*", configsTool, "--describe", "--all", "--topic", topic)
	})

	t.Run("get-offsets", func(t *testing.T) {
		topic := b.createTopic(t, "topic", 2)
		start := time.Now().Add(-time.Hour)
		records := series("k", 4)
		for i, minutes := range []int{0, 10, 30, 20} {
			records[i].Timestamp = start.Add(time.Duration(minutes) * time.Minute)
		}
		b.fill(t, topic, 0, records...)
		for at, want := range map[string]int{
			"earliest": 0, "latest": 4, "max-timestamp": 2, fmt.Sprint(start.Add(time.Minute).UnixMilli()): 1,
		} {
			b.run(t, fmt.Sprintf("%s:0:%d", topic, want), getOffsetsTool, "--topic", topic, "--time", at)
		}
		b.run(t, topic+":1:0", getOffsetsTool, "--topic", topic)
	})

	t.Run("delete-records", func(t *testing.T) {
		topic := b.createTopic(t, "topic", 1)
		records := series("k", 10)
		b.fill(t, topic, 0, records...)
		before := func(offset int) string {
			return authtest.Write(t, fmt.Sprintf(`{"version":1,"partitions":[{"topic":%q,"partition":0,"offset":%d}]}`, topic, offset))
		}
		b.run(t, "partition: "+topic+"-0 low_watermark: 4", deleteRecordsTool, "--offset-json-file", before(4))
		b.run(t, ".*OffsetOutOfRangeException.*", deleteRecordsTool, "--offset-json-file", before(11))
		b.run(t, topic+":0:4", getOffsetsTool, "--topic", topic, "--time", "earliest")
		same(t, "records", contents(records[4:]), contents(java{}.consume(t, source{addr: b.addr, topic: topic, offset: 4}, 6)))
	})

	t.Run("log-dirs", func(t *testing.T) {
		topic := b.createTopic(t, "topic", 2)
		b.fill(t, topic, 0, series("k", 10)...)
		output := b.run(t, `\{.*\}`, logDirsTool, "--describe", "--topic-list", topic)
		type partition struct {
			Partition string
			Size      int
		}
		var report struct {
			Brokers []struct {
				LogDirs []struct {
					LogDir     string
					Partitions []partition
				}
			}
		}
		check(t, json.Unmarshal([]byte(output[strings.Index(output, "{"):]), &report))
		if len(report.Brokers) != 1 || len(report.Brokers[0].LogDirs) != 1 {
			t.Fatalf("want one broker with one directory, got %s", output)
		}
		dir := report.Brokers[0].LogDirs[0]
		slices.SortFunc(dir.Partitions, func(a, b partition) int { return strings.Compare(a.Partition, b.Partition) })
		same(t, "directory", b.dir, dir.LogDir)
		same(t, "partitions", []partition{{topic + "-0", b.segments(t, topic)[0][0].Size()}, {topic + "-1", 0}}, dir.Partitions)
	})

	t.Run("broker-api-versions", func(t *testing.T) {
		output := b.run(t, regexp.QuoteMeta(b.addr)+` \(id: 1 rack: null.*`, apiVersionsTool)
		for _, api := range []string{"Produce", "Fetch", "ListOffsets", "Metadata", "ApiVersions", "CreateTopics"} {
			check(t, expect(output, 0, api+`\(\d+\): \d+ to \d+ \[usable: \d+\],?`, 0))
		}
	})
}

const (
	reassignTool tool = "org.apache.kafka.tools.reassign.ReassignPartitionsCommand"
	electionTool tool = "org.apache.kafka.tools.LeaderElectionCommand"
	quorumTool   tool = "org.apache.kafka.tools.MetadataQuorumCommand"
	clusterTool  tool = "org.apache.kafka.tools.ClusterTool"
)

func TestClusterTools(t *testing.T) {
	c, b := startCluster(t)
	third := c.Nodes[2]
	b.run(t, "Created topic moved.", topicsTool, "--create", "--topic", "moved", "--replica-assignment", "3")
	records := series("k", 10)
	b.fill(t, "moved", 0, records...)
	placed := func(pattern string) {
		t.Helper()
		b.shows(t, "Topic: moved Partition: 0 "+pattern+" .*", topicsTool, "--describe", "--topic", "moved")
	}
	plan := func(replicas string) string {
		const text = `{"version":1,"partitions":[{"topic":"moved","partition":0,"replicas":[%s]}]}`
		return "--reassignment-json-file=" + authtest.Write(t, fmt.Sprintf(text, replicas))
	}
	// kafka-cluster takes its command before the address.
	unregister := func(pattern string, status int) error {
		out := jvm(t).Tool(t, string(clusterTool), "unregister", "--bootstrap-server", b.addr, "--id", "3")
		return expect(out.Stdout+out.Stderr, out.Status, pattern, status)
	}

	status := b.run(t, "LeaderId: [123]", quorumTool, "describe", "--status")
	check(t, expect(status, 0, `CurrentVoters: \[(\{"id": [123], [^}]*\}(, )?){3}\]`, 0))
	check(t, unregister(".*node 3 is up.*", 1))

	b.refuse(t, ".*it has no throttles.*", reassignTool, "--execute", "--throttle=1000", plan("1,2"))
	placed("Leader: 3 Replicas: 3")

	// The move cannot end while the only replica is down.
	third.Stop()
	check(t, unregister(".*node 3 still has replicas.*", 1))
	b.run(t, "Successfully started partition reassignment for moved-0", reassignTool, "--execute", plan("1,2"))
	b.run(t, `moved-0: replicas: [123,]{5}\. adding: 1,2\. removing: 3\.`, reassignTool, "--list")
	b.run(t, "Reassignment of partition moved-0 is still in progress.", reassignTool, "--verify", plan("1,2"))
	third.Restart()
	b.shows(t, "No partition reassignments found.", reassignTool, "--list")
	b.run(t, "Reassignment of partition moved-0 is completed.", reassignTool, "--verify", plan("1,2"))
	placed("Leader: 1 Replicas: 1,2 Isr: (1,2|2,1)")

	b.run(t, "Successfully started .*", reassignTool, "--execute", plan("2,1"))
	placed("Leader: 1 Replicas: 2,1")
	elect := []string{"--election-type", "preferred", "--topic", "moved", "--partition", "0"}
	b.run(t, `Successfully completed leader election \(PREFERRED\) for partitions moved-0`, electionTool, elect...)
	placed("Leader: 2 Replicas: 2,1")
	b.run(t, "Valid replica already elected for partitions moved-0", electionTool, elect...)

	third.Stop()
	check(t, unregister("Broker 3 is no longer registered.", 0))
	b.shows(t, `CurrentVoters: \[(\{"id": [12], [^}]*\}(, )?){2}\]`, quorumTool, "describe", "--status")
	same(t, "records", contents(records), contents(java{}.consume(t, source{addr: b.addr, topic: "moved"}, len(records))))
}
