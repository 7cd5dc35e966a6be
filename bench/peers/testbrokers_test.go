package main

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker/brokertest"
)

// A testBroker starts with the topic "orders". It returns how a client reaches it, and what stops it.
type testBroker func(b *testing.B) (reach []kgo.Opt, stop func())

func ourBroker(nodes int, inMemory bool) testBroker {
	return func(b *testing.B) ([]kgo.Opt, func()) {
		options := []brokertest.Option{brokertest.Topic("orders", 1)}
		if inMemory {
			options = append(options, brokertest.InMemory())
		}
		var seeds, dialer kgo.Opt
		var stop func()
		if nodes == 1 {
			lone := brokertest.Start(b, options...)
			seeds, dialer, stop = kgo.SeedBrokers(lone.Addr()), kgo.Dialer(lone.Dial), lone.Stop
		} else {
			cluster := brokertest.StartCluster(b, nodes, options...)
			seeds, dialer, stop = kgo.SeedBrokers(cluster.Addrs()...), kgo.Dialer(cluster.Dial), cluster.Stop
		}
		if inMemory {
			return []kgo.Opt{seeds, dialer}, stop
		}
		return []kgo.Opt{seeds}, stop
	}
}

// fakeBroker has no disk either way, and its nodes share one log.
func fakeBroker(nodes int, inMemory bool) testBroker {
	return func(b *testing.B) (reach []kgo.Opt, stop func()) {
		options := []kfake.Opt{kfake.NumBrokers(nodes), kfake.SeedTopics(1, "orders")}
		if inMemory {
			network := new(kfake.VirtualNetwork)
			options = append(options, kfake.ListenFn(network.Listen), kfake.Ports([]int{9092, 9093, 9094}[:nodes]...))
			reach = append(reach, kgo.Dialer(network.DialContext))
		}
		cluster, err := kfake.NewCluster(options...)
		if err != nil {
			b.Fatal(err)
		}
		return append(reach, kgo.SeedBrokers(cluster.ListenAddrs()...)), cluster.Close
	}
}

// BenchmarkTestBrokers times a test's broker from its start until a new client's first record is acknowledged.
func BenchmarkTestBrokers(b *testing.B) {
	for _, shape := range []struct {
		name     string
		nodes    int
		inMemory bool
	}{{"socket", 1, false}, {"memory", 1, true}, {"three-socket", 3, false}, {"three-memory", 3, true}} {
		b.Run(shape.name+"/brokertest", func(b *testing.B) { firstAcknowledgement(b, ourBroker(shape.nodes, shape.inMemory)) })
		b.Run(shape.name+"/kfake", func(b *testing.B) { firstAcknowledgement(b, fakeBroker(shape.nodes, shape.inMemory)) })
	}
}

func firstAcknowledgement(b *testing.B, start testBroker) {
	for b.Loop() {
		reach, stop := start(b)
		client, err := kgo.NewClient(append(reach, kgo.ProducerLinger(0))...)
		if err != nil {
			b.Fatal(err)
		}
		err = client.ProduceSync(b.Context(), &kgo.Record{Topic: "orders"}).FirstErr()
		b.StopTimer()
		client.Close()
		stop()
		if err != nil {
			b.Fatal(err)
		}
		b.StartTimer()
	}
}
