package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/examples/internal/demo"
	"github.com/kauri/kauri/examples/internal/demotest"
)

var must = demotest.Must

func TestRun(t *testing.T) {
	var out strings.Builder
	must(t, run(demotest.Context(t), &out, demotest.Connect(t, brokertest.Start(t).Addr())))
	demotest.WantLines(t, out.String(),
		"The group's lag is 4",
		"   order-1: the forklift is busy\n   order-1: shipped 12 kg",
		strings.Repeat("   order-2: not a weight\n", attempts)+"   order-3: shipped 5 kg",
		"The lag is 0, and deadletter-dead holds\n"+`   order-2 "plenty" origin="deadletter-orders-0@2" error="not a weight"`,
	)
}

const orders = 100

// A shop has numbered orders. Every tenth always fails, and the one after it does
// until its last attempt.
type shop struct {
	*demo.Cluster
	mu      sync.Mutex
	tries   map[int]int
	shipped map[int]int
}

func openShop(t *testing.T, deadSettings ...string) *shop {
	b := brokertest.Start(t, brokertest.Topic(ordersTopic, 4), brokertest.Topic(deadTopic, 1, deadSettings...))
	s := &shop{Cluster: demotest.Connect(t, b.Addr()), tries: map[int]int{}, shipped: map[int]int{}}
	var records []*kgo.Record
	for n := range orders {
		records = append(records, &kgo.Record{
			Topic: ordersTopic, Key: []byte(strconv.Itoa(n)), Value: fmt.Append(nil, "order ", n),
			Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("abc")}},
		})
	}
	must(t, s.ProduceSync(demotest.Context(t), records...).FirstErr())
	return s
}

func number(r *kgo.Record) int {
	n, _ := strconv.Atoi(string(r.Key))
	return n
}

func (s *shop) handle(_ context.Context, r *kgo.Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := number(r)
	s.tries[n]++
	if n%10 == 0 || n%10 == 1 && s.tries[n] < attempts {
		return errors.New("no")
	}
	s.shipped[n]++
	return nil
}

// drain runs members until the group has no lag, and checks that each order went
// where it belongs. It returns how many went there more than once.
func (s *shop) drain(t *testing.T, members int) (repeats int) {
	t.Helper()
	ctx := demotest.Context(t)
	var workers []func(context.Context) error
	for range members {
		workers = append(workers, func(ctx context.Context) error {
			return consume(ctx, s.handle, s.Seeds, kgo.HeartbeatInterval(50*time.Millisecond))
		})
	}
	must(t, demo.Until(ctx, s.Drained(group, ordersTopic), workers...))

	letters, err := s.Read(ctx, deadTopic, kgo.ReadUncommitted())
	must(t, err)
	dead := map[int]int{}
	for _, r := range letters {
		dead[number(r)]++
		if string(r.Value) != fmt.Sprint("order ", number(r)) || len(r.Headers) != 3 || r.Headers[0].Key != "trace" {
			t.Errorf("the letter for order %s is %q, with %q", r.Key, r.Value, r.Headers)
		}
	}
	for n := range orders {
		if bad := n%10 == 0; (dead[n] > 0) != bad || (s.shipped[n] > 0) == bad {
			t.Errorf("order %d was shipped %d times, and has %d dead letters", n, s.shipped[n], dead[n])
		}
		repeats += dead[n] + s.shipped[n] - 1
	}
	return repeats
}

func TestEachRecordIsHandledOrDead(t *testing.T) {
	s := openShop(t)
	if repeats := s.drain(t, 3); repeats != 0 {
		t.Errorf("%d repeats, though nothing crashed", repeats)
	}
	if s.tries[0] != attempts || s.tries[1] != attempts || s.tries[2] != 1 {
		t.Errorf("the first orders were tried %d, %d and %d times", s.tries[0], s.tries[1], s.tries[2])
	}
}

func TestStoppingLosesNothingAndBlamesNoRecord(t *testing.T) {
	s := openShop(t)
	for _, last := range []int{5, 30, 35} {
		ctx, stop := context.WithCancel(demotest.Context(t))
		calls := 0
		err := consume(ctx, func(ctx context.Context, r *kgo.Record) error {
			calls++
			if calls >= last {
				stop()
				return ctx.Err()
			}
			return s.handle(ctx, r)
		}, s.Seeds)
		stop()
		if !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
	}
	if s.drain(t, 1) == 0 {
		t.Error("nothing was repeated, so no stop fell between a record and its commit")
	}
}

func TestARefusedLetterIsNotCommitted(t *testing.T) {
	ctx := demotest.Context(t)
	s := openShop(t, "max.message.bytes=70")
	if err := consume(ctx, s.handle, s.Seeds); !errors.Is(err, kerr.MessageTooLarge) {
		t.Fatal(err)
	}
	_, err := s.Admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Op: kadm.DeleteConfig, Name: "max.message.bytes"}}, deadTopic)
	must(t, err)
	s.drain(t, 1)
}
