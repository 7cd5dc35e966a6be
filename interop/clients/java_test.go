package clients_test

import (
	"maps"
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
