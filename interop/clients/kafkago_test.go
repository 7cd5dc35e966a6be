package clients_test

import (
	"testing"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/kauri/kauri/record"
)

type kafkaGo struct{}

func (kafkaGo) produce(t testing.TB, addr, topic string, codec record.Codec, records []record.Record) {
	t.Helper()
	// The default transport is shared, and would go on dialling a stopped broker.
	transport := new(kafkago.Transport)
	defer transport.CloseIdleConnections()
	writer := &kafkago.Writer{
		Addr: kafkago.TCP(addr), Topic: topic, Transport: transport,
		RequiredAcks: kafkago.RequireAll, Compression: kafkago.Compression(codec), BatchTimeout: 10 * time.Millisecond,
	}
	defer writer.Close()

	var messages []kafkago.Message
	for _, r := range records {
		m := kafkago.Message{Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			m.Headers = append(m.Headers, kafkago.Header(h))
		}
		messages = append(messages, m)
	}
	check(t, writer.WriteMessages(bounded(t), messages...))
}

func (kafkaGo) consume(t testing.TB, from source, count int) (records []record.Record) {
	t.Helper()
	config := kafkago.ReaderConfig{
		Brokers: []string{from.addr}, Topic: from.topic, GroupID: from.group,
		MaxWait: 250 * time.Millisecond, JoinGroupBackoff: 100 * time.Millisecond,
	}
	if from.committed {
		config.IsolationLevel = kafkago.ReadCommitted
	}
	reader := kafkago.NewReader(config)
	defer reader.Close()
	if from.group == "" {
		check(t, reader.SetOffset(from.offset))
	}

	ctx := bounded(t)
	for len(records) < count {
		m, err := reader.ReadMessage(ctx) // in a group, this commits
		if err != nil {
			t.Fatalf("after offsets %v: %v", offsetsOf(records), err)
		}
		r := record.Record{Offset: m.Offset, Timestamp: m.Time, Key: m.Key, Value: m.Value}
		for _, h := range m.Headers {
			r.Headers = append(r.Headers, record.Header(h))
		}
		records = append(records, r)
	}
	return records
}
