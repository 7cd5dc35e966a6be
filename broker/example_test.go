package broker_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/vfs"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "kauri")
	check(err)
	defer os.RemoveAll(dir)

	b, err := broker.Start(broker.Config{DataDir: dir, Listen: "127.0.0.1:0"})
	check(err)
	defer b.Close()

	// Any Kafka client will do.
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.AllowAutoTopicCreation())
	check(err)
	defer client.Close()

	ctx := context.Background()
	check(client.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: []byte("placed")}).FirstErr())
	client.AddConsumeTopics("orders")
	for r := range client.PollFetches(ctx).RecordsAll() {
		fmt.Printf("%d: %s\n", r.Offset, r.Value)
	}
	// Output: 0: placed
}

func ExampleBroker_Dial() {
	b, err := broker.Start(broker.Config{DataDir: "/data", FS: vfs.NewMemory(), Listen: "127.0.0.1:0", Topics: []broker.Topic{{Name: "orders"}}})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.Dialer(b.Dial))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	r, err := client.ProduceSync(context.Background(), &kgo.Record{Topic: "orders"}).First()
	fmt.Println(r.Offset, err)
	// Output: 0 <nil>
}
