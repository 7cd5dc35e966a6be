package brokertest_test

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var orders = brokertest.Topic("orders", 1)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !cmp.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// controls are what a broker and a cluster have in common.
type controls interface {
	Dial(ctx context.Context, network, address string) (net.Conn, error)
	Fail(apiKey, code int16, times int)
	LoseAnswers(apiKey int16, times int)
	Delay(apiKey int16, delay time.Duration)
	Intercept(apiKey int16, decide func(kmsg.Request) (kmsg.Response, error))
	Mend()
	CutConnections()
	Crash()
	Stop()
	Restart()
}

type kafka struct {
	controls
	seeds []string
}

func ofBroker(b *brokertest.Broker) kafka   { return kafka{b, []string{b.Addr()}} }
func ofCluster(c *brokertest.Cluster) kafka { return kafka{c, c.Addrs()} }

func start(t testing.TB, nodes int, options ...brokertest.Option) kafka {
	if nodes == 1 {
		return ofBroker(brokertest.Start(t, options...))
	}
	return ofCluster(brokertest.StartCluster(t, nodes, options...))
}

func (k kafka) client(t testing.TB, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(k.seeds...), kgo.Dialer(k.Dial))...)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

// raw returns a connection to the first node that retries nothing.
func (k kafka) raw(t testing.TB) *wiretest.Client {
	t.Helper()
	conn, err := k.Dial(t.Context(), "tcp", k.seeds[0])
	must(t, err)
	return wiretest.Over(t, conn)
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), wiretest.Patience)
	t.Cleanup(cancel)
	return ctx
}

func produce(t testing.TB, client *kgo.Client, value string) (offset int64) {
	t.Helper()
	r, err := client.ProduceSync(patient(t), &kgo.Record{Topic: "orders", Value: []byte(value)}).First()
	must(t, err)
	return r.Offset
}

func consume(t testing.TB, client *kgo.Client, count int) (values []string) {
	t.Helper()
	for ctx := patient(t); len(values) < count; {
		fetches := client.PollFetches(ctx)
		must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			values = append(values, string(r.Value))
		}
	}
	return values
}

func startOffset(t testing.TB, client *kgo.Client) int64 {
	t.Helper()
	return listed(t, kadm.NewClient(client).ListStartOffsets)
}

func endOffset(t testing.TB, client *kgo.Client) int64 {
	t.Helper()
	return listed(t, kadm.NewClient(client).ListEndOffsets)
}

func listed(t testing.TB, list func(context.Context, ...string) (kadm.ListedOffsets, error)) int64 {
	t.Helper()
	offsets, err := list(patient(t), "orders")
	must(t, err)
	must(t, offsets.Error())
	return offsets["orders"][0].Offset
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got the error %v, want %v", err, want)
	}
}
