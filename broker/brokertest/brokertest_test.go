package brokertest_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker/brokertest"
)

func produceOne(t testing.TB, address string) int64 {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.ProducerLinger(0))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	r, err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).First()
	if err != nil {
		t.Fatal(err)
	}
	return r.Offset
}

func TestARestartKeepsTheAddressAndTheData(t *testing.T) {
	b := brokertest.Start(t, brokertest.Topic("orders", 1, "retention.ms=-1"))
	address := b.Addr()
	produceOne(t, address)
	b.Stop()
	b.Restart()
	if offset := produceOne(t, address); offset != 1 {
		t.Errorf("the second record has offset %d", offset)
	}
}
