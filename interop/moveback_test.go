package interop_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/record"
)

// After a kill, Kafka learns the producers of each partition's last segment from its
// batches. It takes a new producer's first batch for a retry if one of those had its id.
func TestKafkaDropsNothingAfterAMoveBackAndAKill(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts Kafka half a dozen times")
	}
	// The first release went on from Kafka's counter, whose first block ends here.
	const kafkasNextID = 1000
	topics := []string{"ours", "low", "low-unsealed", "payments"}
	old := jvm.StartBroker(t, nil)
	old.CreateTopics(t, nil, topics...)
	pays(t, &old.Client, "before")
	old.Stop(t)

	data := filepath.Join(t.TempDir(), "data")
	importing := exec.Command(kauriPath, "import", old.LogDir, "--config", old.Config, "--data-dir", data)
	if output, err := importing.CombinedOutput(); err != nil {
		t.Fatalf("import: %v\n%s", err, output)
	}
	b := must(broker.Start(broker.Config{DataDir: data, Listen: "127.0.0.1:0"}))(t)
	defer b.Close()
	for i := range int64(3) {
		sendFromNewProducer(t, b.Addr(), "kauri", "ours")
		sendUnderProducerID(t, b.Addr(), "low", kafkasNextID+i)
		sendUnderProducerID(t, b.Addr(), "low-unsealed", kafkasNextID+i)
		pays(t, jvm.Client(b.Addr()), "kauri") // under Kafka's id, and epochs that Kafka has yet to reach
	}
	overtakeEpochs(t, b, old, topics)
	for _, topic := range topics {
		old.Install(t, topic, filepath.Join(data, topic+"-0"))
		if topic == "low" || topic == "payments" {
			sealLastSegment(t, old.Dir(topic))
		}
		for _, pattern := range []string{"kauri.*", "*.snapshot"} {
			for _, path := range must(filepath.Glob(filepath.Join(old.Dir(topic), pattern)))(t) {
				check(t, os.Remove(path))
			}
		}
	}
	old.Start(t)
	old.Stop(t) // which stores how far each partition needs no recovery
	old.Start(t)
	killAndStart(t, old)

	for range 4 {
		sendFromNewProducer(t, old.Addr, "kafka", topics[:3]...)
	}
	pays(t, &old.Client, "after")
	const all = "kauri kauri kauri kafka kafka kafka kafka"
	holds(t, &old.Client, "ours", all)
	holds(t, &old.Client, "low", all)
	holds(t, &old.Client, "payments", "before kauri kauri kauri after")
	// This shows that the kill did make Kafka read the batches, and that low ids need the step.
	holds(t, &old.Client, "low-unsealed", "kauri kauri kauri kafka")
}

// sealLastSegment adds an empty segment at the log's end, which the last snapshot's name gives.
func sealLastSegment(t *testing.T, dir string) {
	last := slices.Max(files(t, dir, ".snapshot"))
	for _, ext := range []string{".log", ".index", ".timeindex"} {
		check(t, os.WriteFile(strings.TrimSuffix(last, ".snapshot")+ext, nil, 0o600))
	}
}

// killAndStart starts Kafka on its files as they were while it ran. It shares its JVM
// with the other tests, so it cannot be killed in earnest.
func killAndStart(t *testing.T, b *kafka.Broker) {
	b.EndOffset(t, "ours")
	running := filepath.Join(t.TempDir(), "running")
	kafka.Await(t, "a copy during which no file was renamed", func() bool {
		check(t, os.RemoveAll(running))
		return exec.Command("cp", "-R", b.LogDir, running).Run() == nil
	})
	b.Stop(t)
	check(t, os.RemoveAll(b.LogDir))
	check(t, os.Rename(running, b.LogDir))
	b.Start(t)
}

func sendFromNewProducer(t *testing.T, addr, value string, topics ...string) {
	producer := connect(t, addr)
	defer producer.Close()
	for _, topic := range topics {
		check(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
}

// sendUnderProducerID writes the first batch of a producer that has the given id.
func sendUnderProducerID(t *testing.T, addr, topic string, id int64) {
	client := connect(t, addr)
	defer client.Close()
	batch := must(record.Encode(0, record.Options{Producer: &record.Producer{ID: id}}, record.Record{Value: []byte("kauri")}))(t)
	topicID := must(admin(t, addr).ListTopics(t.Context(), topic))(t)[topic].ID
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, TopicID: topicID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}},
	}}
	answer := must(request.RequestWith(t.Context(), client.SeedBrokers()[0]))(t)
	if err := kerr.ErrorForCode(answer.Topics[0].Partitions[0].ErrorCode); err != nil {
		t.Fatalf("producing to %s: %v", topic, err)
	}
}
