package clients_test

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
)

// inMemory runs a client in simulated time, on a cluster that refuses its first Produce and its first Fetch.
func inMemory(t *testing.T, roundTrip func(*testing.T, *brokertest.Cluster) (value []byte)) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.StartCluster(t, 3, brokertest.InMemory(), brokertest.Topic("orders", 1))
		c.Fail(kmsg.Produce.Int16(), kerr.NotLeaderForPartition.Code, 1)
		c.Fail(kmsg.Fetch.Int16(), kerr.NotLeaderForPartition.Code, 1)
		if value := roundTrip(t, c); string(value) != "placed" {
			t.Errorf("consumed %q", value)
		}
	})
}

func TestKafkaGoDialsAClusterInMemory(t *testing.T) {
	inMemory(t, func(t *testing.T, c *brokertest.Cluster) []byte {
		transport := &kafkago.Transport{Dial: c.Dial}
		defer transport.CloseIdleConnections()
		writer := &kafkago.Writer{Addr: kafkago.TCP(c.Addrs()...), Topic: "orders", Transport: transport, RequiredAcks: kafkago.RequireAll}
		defer writer.Close()
		check(t, writer.WriteMessages(bounded(t), kafkago.Message{Value: []byte("placed")}))

		reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: c.Addrs(), Topic: "orders", GroupID: "g", Dialer: &kafkago.Dialer{DialFunc: c.Dial}})
		defer reader.Close()
		message, err := reader.ReadMessage(bounded(t))
		check(t, err)
		return message.Value
	})
}

type saramaDialer struct{ *brokertest.Cluster }

func (d saramaDialer) Dial(network, address string) (net.Conn, error) {
	return d.Cluster.Dial(context.Background(), network, address)
}

func TestSaramaDialsAClusterInMemory(t *testing.T) {
	metrics.UseNilMetrics = true // sarama's meters share a ticker from outside the bubble, which would stop the clock
	inMemory(t, func(t *testing.T, c *brokertest.Cluster) []byte {
		config := sarama.NewConfig()
		config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, saramaDialer{c}
		config.Producer.Return.Successes = true
		producer, err := sarama.NewSyncProducer(c.Addrs(), config)
		check(t, err)
		defer producer.Close()
		_, _, err = producer.SendMessage(&sarama.ProducerMessage{Topic: "orders", Value: sarama.StringEncoder("placed")})
		check(t, err)

		consumer, err := sarama.NewConsumer(c.Addrs(), config)
		check(t, err)
		defer consumer.Close()
		partition, err := consumer.ConsumePartition("orders", 0, sarama.OffsetOldest)
		check(t, err)
		defer partition.Close()
		select {
		case message := <-partition.Messages():
			return message.Value
		case <-time.After(patience):
			return nil
		}
	})
}
