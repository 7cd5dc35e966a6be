package mirror

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/interop/kafka"
)

// lastWithZooKeeper is the last line of Kafka that runs on ZooKeeper.
const lastWithZooKeeper = "3.9.1"

func TestAMoveFromZooKeeper(t *testing.T) {
	source := startKafka(t, kafka.FetchRelease(t, lastWithZooKeeper), kafka.Layout{Nodes: 1, Settings: unusualDefaults})
	m := beginMove(t, source, startKauri(t, 1), "classic")
	m.changeTopics()
	m.finish()
}

// Under the protocol of 2.7, topics have no ids, and can still be written in the formats from before 0.11.
func TestAMoveOfOldMessageFormats(t *testing.T) {
	source := startKafka(t, kafka.FetchRelease(t, lastWithZooKeeper), kafka.Layout{Nodes: 1, Settings: kafka.Settings{
		"inter.broker.protocol.version": "2.7", "log.message.format.version": "2.7",
	}})
	target := startKauri(t, 3)
	compressible := strings.Repeat("z", 500)
	values := []string{"a", "b", compressible + "c", compressible + "d"}
	topics := []string{"magic0", "magic1"}
	for magic, format := range []string{"0.9.0", "0.10.2"} {
		topic := topics[magic]
		source.createTopic(topic, 1, kafka.Settings{"message.format.version": format})
		check(t, source.tryWrite(recordsOf(topic, 0, values[:2]...), kgo.DisableIdempotentWrite(), kgo.ProducerBatchCompression(kgo.NoCompression())))
		check(t, source.tryWrite(recordsOf(topic, 0, values[2:]...), kgo.DisableIdempotentWrite(), kgo.ProducerBatchCompression(kgo.GzipCompression())))
		segment, err := os.ReadFile(filepath.Join(source.nodes[0].Dir, topic+"-0", "00000000000000000000.log"))
		check(t, err)
		const magicPosition = 16
		if int(segment[magicPosition]) != magic {
			t.Fatalf("Kafka wrote %s with the magic %d", topic, segment[magicPosition])
		}
	}

	target.mirror("start", "--source", source.addresses())
	target.mirror("promote", "--steady", "1s")
	pair{source, target}.sameLogs(false, topics...)
	for _, topic := range topics {
		target.write(topic, 0, "new")
		target.holds(topic, append(values, "new")...)
	}
}
