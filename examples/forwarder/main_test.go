package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/examples/internal/demo"
	"github.com/kauri/kauri/examples/internal/demotest"
)

var must = demotest.Must

func TestRun(t *testing.T) {
	var out strings.Builder
	must(t, run(demotest.Context(t), &out, t.TempDir()))
	demotest.WantLines(t, out.String(),
		"Kafka is down, and 3 records wait on disk",
		"Kafka is back, and has\n   greenhouse 18.5\n   greenhouse 18.9\n   greenhouse 19.4",
	)
}

func TestALongOutageCostsOnlyTheOldestRecordsAlsoAcrossARestart(t *testing.T) {
	const sent = 100
	ctx, dir, kafka := demotest.Context(t), t.TempDir(), brokertest.Start(t, brokertest.Topic(topic, 1))
	seeds := kgo.SeedBrokers(kafka.Addr())
	kafka.Stop()

	forwarder, err := Open(dir, 1<<20)
	must(t, err)
	send := func(ctx context.Context) (done bool, err error) {
		for n := 0; n < sent && err == nil; n++ {
			err = forwarder.Send(ctx, []byte(strconv.Itoa(n)), make([]byte, 20<<10))
		}
		return true, err
	}
	forward := func(ctx context.Context) error { return forwarder.Run(ctx, topic, seeds) }
	must(t, demo.Until(ctx, send, forward))
	waiting, lost := forwarder.Waiting()
	must(t, forwarder.Close())
	if waiting+lost != sent || lost == 0 || waiting < 20 {
		t.Fatalf("of %d records, %d wait and %d are lost", sent, waiting, lost)
	}

	kafka.Restart()
	forwarder, err = Open(dir, 1<<20)
	must(t, err)
	defer forwarder.Close()
	must(t, demo.Until(ctx, func(context.Context) (bool, error) {
		waiting, _ := forwarder.Waiting()
		return waiting == 0, nil
	}, forward))
	records, err := demotest.Connect(t, kafka.Addr()).Read(ctx, topic, kgo.ReadUncommitted())
	must(t, err)
	var got, want []string
	for _, r := range records {
		got = append(got, string(r.Key))
	}
	for n := int(lost); n < sent; n++ {
		want = append(want, strconv.Itoa(n))
	}
	if !slices.Equal(got, want) {
		t.Errorf("Kafka has %v, want %v", got, want)
	}
}

func TestARecordThatKafkaRefusesStaysInTheQueue(t *testing.T) {
	ctx, kafka := demotest.Context(t), brokertest.Start(t, brokertest.Topic(topic, 1))
	forwarder, err := Open(t.TempDir(), 16<<20)
	must(t, err)
	defer forwarder.Close()
	must(t, forwarder.Send(ctx, nil, make([]byte, 2<<20)))
	err = forwarder.Run(ctx, topic, kgo.SeedBrokers(kafka.Addr()))
	if waiting, _ := forwarder.Waiting(); !errors.Is(err, kerr.MessageTooLarge) || waiting != 1 {
		t.Errorf("it ends with %v, and %d records wait", err, waiting)
	}
}
