package interop_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/kauri/kauri/interop/kafka"
)

var update = flag.Bool("update", false, "have Kafka write partition/testdata/kafka anew")

func TestUpdateTestdata(t *testing.T) {
	if !*update {
		t.Skip("needs -update")
	}
	root := filepath.Join("..", "partition", "testdata", "kafka")
	check(t, os.MkdirAll(root, 0o750))
	write := func(name, text string) { check(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o600)) }

	broker := jvm.StartBroker(t, nil)
	// A segment needs over 4 KiB to get an index entry.
	topics := kafkaWritesAll(t, broker, shape{batches: 20, segmentBytes: 4800, legible: true})
	for _, p := range topics {
		write(p.topic+".txt", broker.Console(t, p.topic, kafka.Uncommitted))

		var lookups []byte
		times := probeTimes(broker.Consume(t, p.topic, kafka.Uncommitted), 30)
		for i, offset := range broker.OffsetsAt(t, p.topic, times) {
			lookups = fmt.Appendf(lookups, "%d %d\n", times[i].UnixMilli(), offset)
		}
		write(p.topic+".times", string(lookups))
	}
	broker.Stop(t)

	for _, p := range topics {
		to := filepath.Join(root, p.topic+"-0")
		check(t, os.RemoveAll(to))
		check(t, os.CopyFS(to, os.DirFS(broker.Dir(p.topic))))
	}
}
