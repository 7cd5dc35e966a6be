package interop_test

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// The producers and the reader stay open from Kafka to kauri, which takes its address.
func TestMoveInAndBack(t *testing.T) {
	old := jvm.StartBroker(t, kafka.Settings{
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:ANONYMOUS",
		"metadata.log.max.record.bytes.between.snapshots": "2048", "offsets.retention.minutes": "50000",
	})
	old.CreateTopics(t, nil, "orders", "payments", "gone")
	old.CreateTopics(t, kafka.Settings{"cleanup.policy": "compact", "preallocate": "false"}, "prices")
	administer(t, old.Addr)
	plain := old.Producer(t, "orders", nil)
	for _, value := range []string{"hidden", "read", "unread"} {
		check(t, plain.TrySend(t, "orders", record.Record{Value: []byte(value), Timestamp: longAgo}))
		if value == "read" {
			resumes(t, &old.Client, "hidden read")
		}
	}
	var starts kadm.Offsets
	starts.AddOffset("orders", 0, 1, -1)
	must(admin(t, old.Addr).DeleteRecords(t.Context(), starts))(t)
	reader := old.Assign(t, "orders", 1, nil)
	polls(t, reader, "read unread")
	payer := old.Producer(t, "payments", kafka.Settings{"transactional.id": "payer"})
	for _, value := range []string{"committed", "aborted", "open"} {
		payer.Begin(t)
		payer.Send(t, record.Record{Value: []byte(value)})
		if value != "open" {
			payer.End(t, value == "committed")
		}
	}
	topics := must(admin(t, old.Addr).ListTopics(t.Context()))(t)

	data := filepath.Join(t.TempDir(), "data")
	args := []string{"import", old.LogDir, "--config", old.Config, "--data-dir", data}
	if output, err := exec.Command(kauriPath, args...).CombinedOutput(); err == nil || !strings.Contains(string(output), "Stop Kafka first") {
		t.Fatalf("importing a running Kafka: %v\n%s", err, output)
	}
	old.Stop(t)
	before := checksums(t, old.LogDir)
	if start := open(t, old.Dir("orders"), partition.Options{ReadOnly: true}).StartOffset(); start != 1 {
		t.Errorf("read in place, the log starts at %d, and Kafka deleted all below 1", start)
	}
	output, err := exec.Command(kauriPath, args...).CombinedOutput()
	for _, want := range []string{
		"Imported 3 topics", "1 user and 1 ACL", "offsets.retention.minutes=50000", "authorizer.class.name", `user "alice": producer_byte_rate=1024`,
	} {
		if err != nil || !strings.Contains(string(output), want) {
			t.Fatalf("import: %v; want %q in:\n%s", err, want, output)
		}
	}
	if !maps.Equal(before, checksums(t, old.LogDir)) {
		t.Fatal("the import changed Kafka's directory")
	}

	b := must(broker.Start(broker.Config{DataDir: data, Listen: old.Addr, Settings: kafka.Settings{
		"authorizer.class.name": "StandardAuthorizer", "super.users": "User:ANONYMOUS",
	}}))(t)
	defer b.Close()
	ours := jvm.Client(b.Addr())
	for name, topic := range must(admin(t, b.Addr()).ListTopics(t.Context()))(t) {
		if topic.ID != topics[name].ID {
			t.Errorf("%s has the id %s, and had %s", name, topic.ID, topics[name].ID)
		}
	}
	for topic, want := range map[string]string{"prices": "cleanup.policy=compact", "orders": "retention.ms=-1", "payments": "max.message.bytes=2000000"} {
		configs := must(admin(t, b.Addr()).DescribeTopicConfigs(t.Context(), topic))(t)[0].Configs
		if !slices.ContainsFunc(configs, func(c kadm.Config) bool { return c.Key+"="+c.MaybeValue() == want }) {
			t.Errorf("%s lacks %s", topic, want)
		}
	}
	for _, topic := range must(admin(t, b.Addr()).DescribeTopicConfigs(t.Context(), "orders", "__transaction_state"))(t) {
		for _, c := range topic.Configs {
			if c.Key == "min.insync.replicas" && c.Source != kmsg.ConfigSourceDefaultConfig {
				t.Errorf("%s keeps the %s=%s that Kafka wrote, and would not get safer with more replicas", topic.Name, c.Key, c.MaybeValue())
			}
		}
	}
	plain.Send(t, record.Record{Value: []byte("new")})
	polls(t, reader, "new")
	holds(t, ours, "orders", "read unread new")
	resumes(t, ours, "unread new")
	plain.Send(t, record.Record{Value: []byte("last")})
	holds(t, ours, "payments", "committed")
	payer.End(t, true)
	pays(t, ours, "successor")
	holds(t, ours, "payments", "committed open successor")
	if states := must(admin(t, b.Addr()).DescribeTransactions(t.Context(), "payer"))(t); states["payer"].ProducerEpoch < 4 {
		t.Errorf("the transactional id started anew: %+v", states["payer"])
	}
	reader.Close(t)
	plain.Close(t)
	payer.Close(t)

	moveBack(t, b, old)
	holds(t, &old.Client, "orders", "read unread new last")
	resumes(t, &old.Client, "last")
	pays(t, &old.Client, "back")
	holds(t, &old.Client, "payments", "committed open successor back")
}

// moveBack follows docs/moving.md.
func moveBack(t *testing.T, from *broker.Broker, to *kafka.Broker) {
	topics := []string{"orders", "payments", "prices", "__consumer_offsets"}
	starts := map[string]int64{}
	must(admin(t, from.Addr()).ListStartOffsets(t.Context(), topics[:3]...))(t).Each(func(o kadm.ListedOffset) { starts[o.Topic] = o.Offset })
	overtakeEpochs(t, from, to, topics)
	copyBack(t, from.Dir(), to.LogDir)
	to.SetOffsets(t, kafka.LogStart, starts)
	to.Start(t)
	to.Stop(t)
	to.Start(t)
}

// overtakeEpochs stops kauri, and restarts Kafka until none of its leader epochs is behind kauri's.
func overtakeEpochs(t *testing.T, from *broker.Broker, to *kafka.Broker, topics []string) {
	epochs := must(admin(t, from.Addr()).Metadata(t.Context(), topics...))(t).Topics
	check(t, from.Close())
	for behind := true; behind; to.Stop(t) {
		to.Start(t)
		to.EndOffset(t, topics[0])
		now := must(admin(t, to.Addr).Metadata(t.Context(), topics...))(t).Topics
		behind = slices.ContainsFunc(topics, func(topic string) bool {
			return now[topic].Partitions[0].LeaderEpoch < epochs[topic].Partitions[0].LeaderEpoch
		})
	}
}

// copyBack runs the script that docs/moving.md gives for replacing Kafka's files.
func copyBack(t *testing.T, kauriDir, logDir string) {
	_, section, _ := strings.Cut(string(must(os.ReadFile("../docs/moving.md"))(t)), "## Move back")
	_, script, found := strings.Cut(section, "```sh")
	if !found {
		t.Fatal("the page has no script")
	}
	script, _, _ = strings.Cut(script, "```")
	shell := exec.CommandContext(t.Context(), "sh", "-eu", "-c", script)
	shell.Env = append(os.Environ(), "KAURI_DIR="+kauriDir, "LOG_DIR="+logDir,
		"PATH="+filepath.Dir(logdumpPath)+string(os.PathListSeparator)+os.Getenv("PATH"))
	if output, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

// administer leaves each kind of record that an import reads in Kafka's metadata.
func administer(t *testing.T, addr string) {
	a, ctx := admin(t, addr), t.Context()
	must(a.DeleteTopic(ctx, "gone"))(t)
	must(a.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "message.max.bytes", Value: new("2000000")}}))(t)
	must(a.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "alice", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "example"}}))(t)
	must(a.CreateACLs(ctx, kadm.NewACLs().Allow("User:alice").AllowHosts("*").Topics("orders").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead)))(t)
	must(a.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new("alice")}}, Ops: []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1024}},
	}}))(t)
}

func connect(t *testing.T, addr string, options ...kgo.Opt) *kgo.Client {
	client := must(kgo.NewClient(append(options, kgo.SeedBrokers(addr), kgo.MetadataMinAge(10*time.Millisecond))...))(t)
	t.Cleanup(client.Close)
	return client
}

func admin(t *testing.T, addr string) *kadm.Client { return kadm.NewClient(connect(t, addr)) }

func valuesOf(records []record.Record) string {
	var values []string
	for _, r := range records {
		values = append(values, string(r.Value))
	}
	return strings.Join(values, " ")
}

func holds(t *testing.T, c *kafka.Client, topic, want string) {
	t.Helper()
	if got := valuesOf(c.Consume(t, topic, kafka.Committed)); got != want {
		t.Fatalf("%s holds %q, want %q", topic, got, want)
	}
}

func polls(t *testing.T, c *kafka.Consumer, want string) {
	t.Helper()
	var got []record.Record
	kafka.Await(t, fmt.Sprintf("the records %q", want), func() bool {
		records, _ := c.Poll(t)
		got = append(got, records...)
		return len(got) >= len(strings.Fields(want))
	})
	if valuesOf(got) != want {
		t.Fatalf("read %q, want %q", valuesOf(got), want)
	}
}

// resumes has a new member of one group read what is left, and commit.
func resumes(t *testing.T, c *kafka.Client, want string) {
	t.Helper()
	member := c.Subscribe(t, "orders", "billing", nil)
	defer member.Close(t)
	polls(t, member, want)
	member.Commit(t)
}

func pays(t *testing.T, c *kafka.Client, value string) {
	t.Helper()
	payer := c.Producer(t, "payments", kafka.Settings{"transactional.id": "payer"})
	defer payer.Close(t)
	payer.Begin(t)
	payer.Send(t, record.Record{Value: []byte(value)})
	payer.End(t, true)
}

func checksums(t *testing.T, dir string) map[string][sha256.Size]byte {
	sums := map[string][sha256.Size]byte{}
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			sums[path] = sha256.Sum256(must(os.ReadFile(path))(t))
		}
		return err
	}))
	return sums
}
