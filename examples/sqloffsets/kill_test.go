package main

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/examples/internal/demo"
	"github.com/kauri/kauri/examples/internal/demotest"
)

var (
	seed  = flag.Uint64("seed", 1, "chooses whom to kill, and when")
	kills = flag.Int("kills", 12, "how many consumers to kill, at least")
)

func TestMain(m *testing.M) {
	demotest.Main(m, map[string]func([]string) error{"consumer": consumerProcess})
}

func consumerProcess(args []string) error {
	address, driver, dsn, topicID := args[0], args[1], args[2], args[3]
	ctx := context.Background()
	s, err := openStore(ctx, map[string]dialect{sqlite.driver: sqlite, mysql.driver: mysql}[driver], dsn, topicID)
	if err != nil {
		return err
	}
	slowly := func(ctx context.Context, tx *sql.Tx, r *kgo.Record) error {
		err := book(ctx, tx, r)
		fmt.Println("booked")
		time.Sleep(time.Millisecond) // so that kills find transactions open
		return err
	}
	return consume(ctx, s, slowly, kgo.SeedBrokers(address), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.SessionTimeout(500*time.Millisecond), kgo.HeartbeatInterval(50*time.Millisecond))
}

func TestEachPaymentOnceThroughKills(t *testing.T) {
	b := openBank(t)
	random := rand.New(rand.NewPCG(*seed, 0))

	var booked atomic.Int64 // whether or not it was then committed
	working := make(chan int)
	var consumers [3]*demotest.Process
	start := func(i int) {
		consumers[i] = demotest.Start(t, func(string) {
			booked.Add(1)
			select {
			case working <- i:
			default:
			}
		}, "consumer", b.address, b.dialect.driver, b.dsn, b.topicID)
	}
	for i := range consumers {
		start(i)
	}
	awaitWork := func() (consumer int) {
		for deadline := time.Now().Add(demotest.Patience); time.Now().Before(deadline); {
			select {
			case consumer = <-working:
				return consumer
			case <-time.After(100 * time.Millisecond):
				b.pay(t, 40)
			}
		}
		t.Fatal("no consumer is working")
		return 0
	}

	killed := 0
	// More bookings than payments prove that a kill rolled some back.
	for killed < *kills || booked.Load() <= int64(b.paid) {
		if killed > *kills+50 {
			t.Fatal("no kill fell inside a transaction")
		}
		b.pay(t, 100)
		victim := awaitWork()
		time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		if random.IntN(4) == 0 { // perhaps one that is idle, or joining
			victim = random.IntN(len(consumers))
		}
		if consumers[victim].Ended() {
			t.Fatal("a consumer failed by itself")
		}
		consumers[victim].Kill()
		killed++
		start(victim)
		if killed >= *kills {
			must(t, demo.Until(demotest.Context(t), caughtUp(b.Cluster, b.store)))
		}
	}
	for _, consumer := range consumers {
		consumer.Kill()
	}
	b.wantEachPaymentOnce(t)
	t.Logf("%s, seed %d: %d kills, %d payments, %d bookings rolled back",
		b.dialect.driver, *seed, killed, b.paid, booked.Load()-int64(b.paid))
}
