package clients_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/kauri/kauri/record"
)

type saramaGo struct {
	version sarama.KafkaVersion
	// fixed sends that version's requests without asking the broker what it
	// serves, as older releases of sarama do.
	fixed bool
}

func (s saramaGo) config() *sarama.Config {
	config := sarama.NewConfig()
	config.Version, config.ApiVersionsRequest = s.version, !s.fixed
	return config
}

func (s saramaGo) produce(t testing.TB, addr, topic string, codec record.Codec, records []record.Record) {
	t.Helper()
	config := s.config()
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	check(t, config.Producer.Compression.UnmarshalText([]byte(codec.String())))
	producer, err := sarama.NewSyncProducer([]string{addr}, config)
	check(t, err)
	defer producer.Close()

	var messages []*sarama.ProducerMessage
	for _, r := range records {
		m := &sarama.ProducerMessage{Topic: topic, Key: sarama.ByteEncoder(r.Key), Value: sarama.ByteEncoder(r.Value)}
		for _, h := range r.Headers {
			m.Headers = append(m.Headers, sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value})
		}
		messages = append(messages, m)
	}
	check(t, producer.SendMessages(messages))
}

func (s saramaGo) consume(t testing.TB, from source, count int) []record.Record {
	t.Helper()
	config := s.config()
	config.Consumer.Return.Errors = true
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	if from.committed {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	client, err := sarama.NewClient([]string{from.addr}, config)
	check(t, err)
	defer client.Close()

	ctx, done := context.WithCancel(bounded(t))
	defer done()
	sink := &saramaSink{count: count, done: done}
	if from.group == "" {
		sink.readPartition(ctx, t, client, from)
	} else {
		sink.readInGroup(ctx, t, client, from)
	}
	return sink.records
}

// A saramaSink gathers records, and calls done once it has count of them.
type saramaSink struct {
	count int
	done  func()

	mu      sync.Mutex
	records []record.Record
}

func (s *saramaSink) readPartition(ctx context.Context, t testing.TB, client sarama.Client, from source) {
	t.Helper()
	reader, err := sarama.NewConsumerFromClient(client)
	check(t, err)
	defer reader.Close()
	partition, err := reader.ConsumePartition(from.topic, 0, from.offset)
	check(t, err)
	defer partition.Close()
	for ctx.Err() == nil {
		select {
		case m := <-partition.Messages():
			s.add(m)
		case err := <-partition.Errors():
			t.Fatal(err)
		case <-ctx.Done():
		}
	}
}

func (s *saramaSink) readInGroup(ctx context.Context, t testing.TB, client sarama.Client, from source) {
	t.Helper()
	group, err := sarama.NewConsumerGroupFromClient(from.group, client)
	check(t, err)
	defer func() { check(t, group.Close()) }()
	for ctx.Err() == nil {
		check(t, group.Consume(ctx, []string{from.topic}, s))
	}
}

func (*saramaSink) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaSink) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (s *saramaSink) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		session.MarkMessage(m, "") // committed when the session ends
		s.add(m)
	}
	return nil
}

func (s *saramaSink) add(m *sarama.ConsumerMessage) {
	r := record.Record{Offset: m.Offset, Timestamp: m.Timestamp, Key: m.Key, Value: m.Value}
	for _, h := range m.Headers {
		r.Headers = append(r.Headers, record.Header{Key: string(h.Key), Value: h.Value})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.records = append(s.records, r); len(s.records) == s.count {
		s.done()
	}
}
