// Partitioner gives one large customer a partition to itself, so that its
// backlog delays nobody else. From the repository's root:
//
//	go run -C examples ./partitioner [-brokers HOST:PORT]
package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/examples/internal/demo"
)

const topic = "partitioner-orders"

// reserve sends one key to partition 0, and spreads the others over the rest.
//
// A consistent partitioner is offered every partition, also one that is down, so
// equal keys stay together and in order for as long as no partition is added.
func reserve(key string) kgo.Partitioner {
	choose := func(r *kgo.Record, partitions int) int {
		if string(r.Key) == key || partitions == 1 {
			return 0
		}
		// Every producer must agree, so the hash may not have a seed of its own.
		return 1 + int(crc32.ChecksumIEEE(r.Key)%uint32(partitions-1))
	}
	return kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int { return choose })
}

func main() { demo.Main("partitioner", run) }

func run(ctx context.Context, out io.Writer, cluster *demo.Cluster) error {
	if err := cluster.Create(ctx, 4, topic); err != nil {
		return err
	}
	producer, err := kgo.NewClient(cluster.Seeds, kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(reserve("megacorp")))
	if err != nil {
		return err
	}
	defer producer.Close()

	var orders []*kgo.Record
	for i := range 30 {
		small := []string{"ana", "ben", "cho", "dev", "eli", "fay"}[i%6]
		orders = append(orders, kgo.KeyStringRecord("megacorp", fmt.Sprint("order ", i)), kgo.KeyStringRecord(small, fmt.Sprint("order ", i)))
	}
	if err := producer.ProduceSync(ctx, orders...).FirstErr(); err != nil {
		return err
	}

	stored, err := cluster.Read(ctx, topic, kgo.ReadUncommitted())
	if err != nil {
		return err
	}
	counts := map[string]int{}
	for _, r := range stored {
		counts[fmt.Sprintf("partition %d: %s", r.Partition, r.Key)]++
	}
	for _, place := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(out, "%s, %d orders\n", place, counts[place])
	}
	return nil
}
