package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/examples/internal/demotest"
)

const sessionTimeout = time.Second

// hasty makes a client find a restarted broker at once.
func hasty(more ...kgo.Opt) []kgo.Opt {
	return append(more,
		kgo.RetryBackoffFn(func(int) time.Duration { return 25 * time.Millisecond }), kgo.RequestRetries(200),
		kgo.MetadataMinAge(25*time.Millisecond), kgo.FetchMaxWait(100*time.Millisecond), kgo.AlwaysRetryEOF(),
	)
}

// A mode is how a worker's process goes about the pipeline.
type mode = string

const (
	transactional    mode = "transactional"
	nonTransactional mode = "non-transactional"
)

func workerProcess(args []string) error {
	address, name, how, trap := args[0], args[1], args[2], args[3]
	ctx := context.Background()
	// A static member that is back in time keeps its partitions, so most kills cost no wait.
	// That needs an eager balancer: a cooperative one leaves a partition with nobody
	// between its two rounds, and a static member's return starts no second round.
	options := hasty(kgo.SeedBrokers(address), kgo.InstanceID(name), kgo.Balancers(kgo.StickyBalancer()),
		kgo.SessionTimeout(sessionTimeout), kgo.HeartbeatInterval(100*time.Millisecond))
	var s session
	var err error
	if how == transactional {
		s, err = join(ctx, name, options...)
	} else {
		var client *kgo.Client
		client, err = kgo.NewClient(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics(requestsTopic), kgo.DisableAutoCommit())...)
		s = plain{client}
	}
	if err != nil {
		return err
	}
	return work(ctx, &witness{session: s, trap: trap})
}

// plain is the pipeline without transactions: it produces, and then commits its offsets.
type plain struct{ *kgo.Client }

func (plain) Begin() error { return nil }

func (p plain) End(ctx context.Context, _ kgo.TransactionEndTry) (bool, error) {
	err := p.CommitUncommittedOffsets(ctx)
	return err == nil, err
}

// A witness tags each transaction's records, and tells the test what became of it.
type witness struct {
	session
	tag  string
	trap string // a file; the worker that removes it stops before its commit
}

func (w *witness) ProduceSync(ctx context.Context, records ...*kgo.Record) kgo.ProduceResults {
	w.tag = rand.Text()
	for _, r := range records {
		r.Headers = []kgo.RecordHeader{{Key: "transaction", Value: []byte(w.tag)}}
	}
	return w.session.ProduceSync(ctx, records...)
}

func (w *witness) End(ctx context.Context, outcome kgo.TransactionEndTry) (bool, error) {
	if os.Remove(w.trap) == nil {
		fmt.Println("trapped", w.tag)
		time.Sleep(demotest.Patience)
	}
	time.Sleep(time.Millisecond) // so that more faults find transactions open
	committed, err := w.session.End(ctx, outcome)
	switch {
	case err != nil: // it may have gone either way
	case committed:
		fmt.Println("committed", w.tag)
	default:
		fmt.Println("aborted", w.tag)
	}
	return committed, err
}
