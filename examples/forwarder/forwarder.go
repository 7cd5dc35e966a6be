package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/queue"
	"github.com/kauri/kauri/record"
)

const toKafka = "kafka"

// A Forwarder takes records at any time, and passes them on to a topic whenever Kafka is up.
type Forwarder struct{ buffer *queue.Queue }

// Open keeps up to maxBytes in dir. Beyond that the oldest records are dropped.
func Open(dir string, maxBytes int64) (*Forwarder, error) {
	buffer, err := queue.Open(dir, queue.Options{
		Readers:        []string{toKafka},
		MaxBytes:       maxBytes,
		WhenFull:       queue.DropOldest,
		SetAsideDamage: true,
	})
	if err != nil {
		return nil, err
	}
	return &Forwarder{buffer}, nil
}

// Send returns once the record is on disk.
func (f *Forwarder) Send(ctx context.Context, key, value []byte) error {
	_, err := f.buffer.Put(ctx, record.Record{Key: key, Value: value})
	return err
}

// Run forwards until ctx ends or Kafka refuses a record. The client waits out a Kafka that is down.
func (f *Forwarder) Run(ctx context.Context, topic string, options ...kgo.Opt) error {
	client, err := kgo.NewClient(append(options, kgo.UnknownTopicRetries(-1), kgo.MetadataMinAge(100*time.Millisecond))...)
	if err != nil {
		return err
	}
	// Only closing the client ends its wait for a request that Kafka may have got.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, client.Close)

	reader, err := f.buffer.Reader(toKafka)
	if err != nil {
		return err
	}
	for {
		waiting, err := reader.Next(ctx, 1000)
		if err != nil {
			return err
		}
		batch := make([]*kgo.Record, len(waiting))
		for i, r := range waiting {
			batch[i] = &kgo.Record{Topic: topic, Key: r.Key, Value: r.Value, Timestamp: r.Timestamp}
		}
		if err := client.ProduceSync(ctx, batch...).FirstErr(); err != nil {
			return err
		}
		if err := reader.Ack(waiting[len(waiting)-1].Offset + 1); err != nil {
			return err
		}
	}
}

// Waiting returns how many records Kafka has yet to acknowledge, and how many were given up since Open.
func (f *Forwarder) Waiting() (waiting, lost int64) {
	stats := f.buffer.Stats()
	return stats.Lag[toKafka], stats.Dropped + stats.Damaged
}

// Close ends Run. What is waiting stays on disk.
func (f *Forwarder) Close() error { return f.buffer.Close() }
