package brokertest_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker/brokertest"
)

const week = 7 * 24 * time.Hour

// inBubbles runs a test in simulated time, on a lone broker and on a cluster.
func inBubbles(t *testing.T, test func(*testing.T, kafka), options ...brokertest.Option) {
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprintf("nodes=%d", nodes), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, start(t, nodes, append(options, brokertest.InMemory())...)) })
		})
	}
}

func TestASilentMemberLosesItsPartitionAfterItsSession(t *testing.T) {
	inBubbles(t, func(t *testing.T, k kafka) {
		member := []kgo.Opt{kgo.ConsumerGroup("g"), kgo.ConsumeTopics("orders"), kgo.SessionTimeout(45 * time.Second), kgo.DisableAutoCommit()}
		produce(t, k.client(t), "placed")
		silent := k.client(t, append(member, kgo.InstanceID("silent"))...)
		consume(t, silent, 1)
		silent.Close() // a static member does not say that it leaves

		began := time.Now()
		consume(t, k.client(t, member...), 1)
		if took := time.Since(began); took < 42*time.Second || took > 50*time.Second {
			t.Errorf("the next member had the partition after %v", took)
		}
	}, orders)
}

func TestRecordsExpireAfterSevenDays(t *testing.T) {
	inBubbles(t, func(t *testing.T, k kafka) {
		client := k.client(t)
		produce(t, client, "placed")
		time.Sleep(week - time.Hour)
		same(t, "the start offset before", startOffset(t, client), 0)
		time.Sleep(2 * time.Hour)
		same(t, "the start offset after", startOffset(t, client), 1)
		same(t, "the next offset", produce(t, client, "paid"), 1)
	}, orders)
}

func TestAWeekPassesWithNoClient(t *testing.T) {
	inBubbles(t, func(t *testing.T, k kafka) {
		client := k.client(t)
		produce(t, client, "placed")
		client.Close()
		time.Sleep(week + time.Hour)
		same(t, "the start offset", startOffset(t, k.client(t)), 1)
	}, orders)
}

func TestAnEmptyGroupsOffsetsExpireAfterSevenDays(t *testing.T) {
	inBubbles(t, func(t *testing.T, k kafka) {
		client := k.client(t, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("orders"))
		produce(t, client, "placed")
		consume(t, client, 1)
		must(t, client.CommitUncommittedOffsets(t.Context()))
		client.Close()
		committed := func() int {
			client := k.client(t)
			defer client.Close()
			offsets, err := kadm.NewClient(client).FetchOffsets(t.Context(), "g")
			must(t, err)
			return len(offsets)
		}
		time.Sleep(week - time.Hour)
		same(t, "topics with offsets before", committed(), 1)
		time.Sleep(2 * time.Hour)
		same(t, "topics with offsets after", committed(), 0)
	}, orders)
}

func TestAClientsGoroutineMaySleepPastTheTest(t *testing.T) {
	var woke atomic.Bool
	synctest.Test(t, func(t *testing.T) {
		brokertest.Start(t, brokertest.InMemory())
		go func() {
			time.Sleep(2 * time.Second) // sarama's default wait before a consumer retries
			woke.Store(true)
		}()
	})
	same(t, "the goroutine woke", woke.Load(), true)
}
