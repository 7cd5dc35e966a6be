package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker"
)

func serve(out io.Writer, dataDir string) error {
	b, err := broker.Start(broker.Config{DataDir: dataDir, Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "   a broker listens on", b.Addr())
	return errors.Join(useKafka(out, b.Addr()), b.Close())
}

// useKafka knows nothing of kauri: it is franz-go, an ordinary Kafka client.
func useKafka(out io.Writer, address string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.DefaultProduceTopic("orders"))
	if err != nil {
		return err
	}
	defer client.Close()

	// The topic adopts the directory orders-0. It must state its retention for that,
	// since the default of seven days could delete old records by surprise.
	admin := kadm.NewClient(client)
	_, err = admin.CreateTopic(ctx, 1, 1, map[string]*string{"retention.ms": new("-1")}, "orders")
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return fmt.Errorf("create the topic: %w", err)
	}

	client.AddConsumeTopics("orders")
	var orders []*kgo.Record
	for more := true; more; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("consume: %w", err)
		}
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			orders = append(orders, p.Records...)
			more = len(orders) == 0 || orders[len(orders)-1].Offset+1 < p.HighWatermark
		})
	}
	fmt.Fprintf(out, "   consumed %d records, from %s to %s\n", len(orders), orders[0].Key, orders[len(orders)-1].Key)

	order := kgo.KeyStringRecord("order-100", "1 kiwi, by way of Kafka")
	if err := client.ProduceSync(ctx, order).FirstErr(); err != nil {
		return fmt.Errorf("produce: %w", err)
	}
	fmt.Fprintf(out, "   produced %s at offset %d\n", order.Key, order.Offset)
	return nil
}
