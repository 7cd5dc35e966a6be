package clients_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/record"
)

// franz drives franz-go, which the tests also use to set a broker up.
type franz struct {
	protocol string // of groups: classic unless this is "consumer"
}

var franzCodecs = map[record.Codec]kgo.CompressionCodec{
	record.None:   kgo.NoCompression(),
	record.Gzip:   kgo.GzipCompression(),
	record.Snappy: kgo.SnappyCompression(),
	record.LZ4:    kgo.Lz4Compression(),
	record.Zstd:   kgo.ZstdCompression(),
}

func connectFranz(t testing.TB, addr string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(addr), kgo.MetadataMinAge(10 * time.Millisecond)}, options...)...)
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

// sendFranz writes records as one batch, from a new producer.
func sendFranz(t testing.TB, addr, topic string, partition int32, records []record.Record, options ...kgo.Opt) {
	t.Helper()
	client := connectFranz(t, addr, append([]kgo.Opt{
		kgo.ManualFlushing(), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()),
	}, options...)...)
	defer client.Close()
	ctx := bounded(t)
	acks := kgo.AbortingFirstErrPromise(client)
	for _, r := range records {
		sent := &kgo.Record{Topic: topic, Partition: partition, Key: r.Key, Value: r.Value, Timestamp: r.Timestamp}
		for _, h := range r.Headers {
			sent.Headers = append(sent.Headers, kgo.RecordHeader(h))
		}
		client.Produce(ctx, sent, acks.Promise())
	}
	check(t, client.Flush(ctx))
	check(t, acks.Err())
}

func (franz) produce(t testing.TB, addr, topic string, codec record.Codec, records []record.Record) {
	t.Helper()
	sendFranz(t, addr, topic, 0, records, kgo.ProducerBatchCompression(franzCodecs[codec]))
}

func (f franz) consume(t testing.TB, from source, count int) []record.Record {
	t.Helper()
	return drain(t, f.open(t, from), from, count)
}

func (f franz) open(t testing.TB, from source) consumer {
	t.Helper()
	c := new(franzConsumer)
	options := []kgo.Opt{kgo.FetchMaxWait(50 * time.Millisecond)}
	if from.committed {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	if from.group == "" {
		options = append(options, kgo.ConsumeResetOffset(kgo.NoResetOffset()),
			kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{from.topic: {0: kgo.NewOffset().At(from.offset)}}))
	} else {
		options = append(options, kgo.ConsumerGroup(from.group), kgo.ConsumeTopics(from.topic),
			kgo.DisableAutoCommit(), kgo.HeartbeatInterval(100*time.Millisecond),
			kgo.OnPartitionsAssigned(c.gain), kgo.OnPartitionsRevoked(c.lose), kgo.OnPartitionsLost(c.lose))
	}
	if f.protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	c.client = connectFranz(t, from.addr, options...)
	return c
}

type franzConsumer struct {
	client *kgo.Client

	mu    sync.Mutex
	owned []int32
}

func (c *franzConsumer) gain(_ context.Context, _ *kgo.Client, gained map[string][]int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, partitions := range gained {
		c.owned = append(c.owned, partitions...)
	}
}

func (c *franzConsumer) lose(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, partitions := range lost {
		c.owned = slices.DeleteFunc(c.owned, func(p int32) bool { return slices.Contains(partitions, p) })
	}
}

func (c *franzConsumer) Poll(t testing.TB) (records []record.Record, owned []int32) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	fetches := c.client.PollFetches(ctx)
	if err := fetches.Err(); !errors.Is(err, context.DeadlineExceeded) {
		check(t, err)
	}
	for _, r := range fetches.Records() {
		got := record.Record{Offset: r.Offset, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			got.Headers = append(got.Headers, record.Header(h))
		}
		records = append(records, got)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return records, slices.Sorted(slices.Values(c.owned))
}

func (c *franzConsumer) Commit(t testing.TB) {
	t.Helper()
	check(t, c.client.CommitUncommittedOffsets(bounded(t)))
}

func (c *franzConsumer) Close(testing.TB) { c.client.Close() }
