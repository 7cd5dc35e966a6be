package brokertest_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
)

// exampleTest stands in for the *testing.T that an example lacks.
type exampleTest struct {
	testing.TB
	cleanups []func()
}

func (*exampleTest) Helper()             {}
func (*exampleTest) Failed() bool        { return false }
func (*exampleTest) Output() io.Writer   { return io.Discard }
func (*exampleTest) Fatal(args ...any)   { log.Fatal(args...) }
func (t *exampleTest) Cleanup(do func()) { t.cleanups = append(t.cleanups, do) }

func (t *exampleTest) end() {
	for _, do := range slices.Backward(t.cleanups) {
		do()
	}
}

// placeOrder prints the offset of a new client's record, or its error.
func placeOrder(opts ...kgo.Opt) {
	client, err := kgo.NewClient(append(opts, kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 0 }))...)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	if r, err := client.ProduceSync(context.Background(), &kgo.Record{Topic: "orders"}).First(); err != nil {
		fmt.Println(err)
	} else {
		fmt.Println("offset", r.Offset)
	}
}

func ExampleInMemory() {
	t := new(exampleTest)
	defer t.end()

	b := brokertest.Start(t, brokertest.InMemory(), brokertest.Topic("orders", 1))
	placeOrder(kgo.SeedBrokers(b.Addr()), kgo.Dialer(b.Dial))
	// Output: offset 0
}

func ExampleBroker_Fail() {
	t := new(exampleTest)
	defer t.end()

	b := brokertest.Start(t, brokertest.InMemory(), brokertest.Topic("orders", 1))
	b.Fail(kmsg.Produce.Int16(), kerr.TopicAuthorizationFailed.Code, brokertest.Always)
	placeOrder(kgo.SeedBrokers(b.Addr()), kgo.Dialer(b.Dial))
	b.Mend()
	placeOrder(kgo.SeedBrokers(b.Addr()), kgo.Dialer(b.Dial))
	// Output:
	// TOPIC_AUTHORIZATION_FAILED: Not authorized to access topics: [Topic authorization failed.]
	// offset 0
}

func ExampleBroker_LoseAnswers() {
	t := new(exampleTest)
	defer t.end()

	b := brokertest.Start(t, brokertest.InMemory(), brokertest.Topic("orders", 1))
	b.LoseAnswers(kmsg.Produce.Int16(), 1)
	// This producer sends its record again, so the log has it twice.
	placeOrder(kgo.SeedBrokers(b.Addr()), kgo.Dialer(b.Dial), kgo.DisableIdempotentWrite())
	// Output: offset 1
}

func ExampleBroker_Delay() {
	t := new(exampleTest)
	defer t.end()

	b := brokertest.Start(t, brokertest.InMemory(), brokertest.Topic("orders", 1))
	b.Delay(kmsg.Produce.Int16(), time.Hour)
	time.AfterFunc(10*time.Millisecond, func() {
		fmt.Println("let go")
		b.Delay(kmsg.Produce.Int16(), 0)
	})
	placeOrder(kgo.SeedBrokers(b.Addr()), kgo.Dialer(b.Dial))
	// Output:
	// let go
	// offset 0
}

func ExampleBroker_Intercept() {
	t := new(exampleTest)
	defer t.end()

	b := brokertest.Start(t, brokertest.InMemory(), brokertest.Topic("orders", 1))
	b.Intercept(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error) {
		fmt.Println("acks", request.(*kmsg.ProduceRequest).Acks)
		return nil, nil // the broker serves it
	})
	placeOrder(kgo.SeedBrokers(b.Addr()), kgo.Dialer(b.Dial))
	// Output:
	// acks -1
	// offset 0
}

func ExampleBroker_CutConnections() {
	t := new(exampleTest)
	defer t.end()

	b := brokertest.Start(t, brokertest.InMemory())
	b.Intercept(kmsg.ApiVersions.Int16(), func(kmsg.Request) (kmsg.Response, error) {
		b.CutConnections()
		return nil, nil
	})
	conn, err := b.Dial(context.Background(), "tcp", b.Addr())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	_, _ = conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, new(kmsg.ApiVersionsRequest), 1))
	_, err = conn.Read(make([]byte, 1))
	fmt.Println(err)
	// Output: EOF
}

func ExampleBroker_Crash() {
	t := new(exampleTest)
	defer t.end()

	b := brokertest.Start(t, brokertest.InMemory(), brokertest.Topic("orders", 1))
	placeOrder(kgo.SeedBrokers(b.Addr()), kgo.Dialer(b.Dial))
	b.Crash()
	b.Restart()
	placeOrder(kgo.SeedBrokers(b.Addr()), kgo.Dialer(b.Dial))
	// Output:
	// offset 0
	// offset 1
}

func ExampleCluster_MoveLeader() {
	t := new(exampleTest)
	defer t.end()

	c := brokertest.StartCluster(t, 3, brokertest.InMemory(), brokertest.Topic("orders", 1))
	c.MoveLeader("orders", 0, c.Nodes[2])
	fmt.Println("leader", c.Leader("orders", 0).ID())
	placeOrder(kgo.SeedBrokers(c.Addrs()...), kgo.Dialer(c.Dial))
	// Output:
	// leader 3
	// offset 0
}
