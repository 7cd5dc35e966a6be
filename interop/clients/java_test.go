package clients_test

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/record"
)

// java drives Kafka's own producer and consumer.
type java struct {
	settings kafka.Settings // of the consumer
}

func (java) produce(t testing.TB, addr, topic string, codec record.Codec, records []record.Record) {
	t.Helper()
	p := jvm(t).Client(addr).Producer(t, topic, kafka.Settings{"compression.type": codec.String()})
	defer p.Close(t)
	p.Send(t, records...)
}

func (j java) consume(t testing.TB, from source, count int) []record.Record {
	t.Helper()
	return drain(t, j.open(t, from), from, count)
}

func (j java) open(t testing.TB, from source) consumer {
	t.Helper()
	settings := kafka.Settings{"isolation.level": from.isolation(), "fetch.max.wait.ms": "50"}
	maps.Copy(settings, j.settings)
	if settings["group.protocol"] != "consumer" {
		settings["heartbeat.interval.ms"] = "100"
	}
	var c *kafka.Consumer
	if client := jvm(t).Client(from.addr); from.group == "" {
		c = client.Assign(t, from.topic, from.offset, settings)
	} else {
		c = client.Subscribe(t, from.topic, from.group, settings)
	}
	t.Cleanup(func() { c.Close(t) })
	return c
}

// startJava runs a program from testdata in a JVM of its own.
func startJava(t testing.TB, program string, args ...string) *process {
	t.Helper()
	return startProcess(t, exec.Command(need(t, "java", "a JDK, version 17 or later"), append([]string{
		"-Xmx192m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Djava.io.tmpdir=" + t.TempDir(),
		"-Dlog4j2.configurationFile=" + filepath.Join("..", "kafka", "java", "log4j2.properties"),
		"-cp", filepath.Join(os.Getenv("KAFKA_LIBS"), "*"), filepath.Join("testdata", program),
	}, args...)...))
}
