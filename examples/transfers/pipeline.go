package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	group         = "transfers"
	requestsTopic = "transfers-requests"
	settledTopic  = "transfers-settled"
)

type transfer struct {
	ID       int    `json:"id"`
	From     string `json:"from"`
	To       string `json:"to"`
	Cents    int64  `json:"cents"`
	FeeCents int64  `json:"fee_cents,omitempty"`
}

// chargeFee settles a request, less 1%. A request is keyed by its payer and the result by its
// payee, so one transaction writes to several partitions.
func chargeFee(request *kgo.Record) (*kgo.Record, error) {
	var t transfer
	if err := json.Unmarshal(request.Value, &t); err != nil {
		return nil, fmt.Errorf("offset %d of partition %d: %w", request.Offset, request.Partition, err)
	}
	t.FeeCents = t.Cents / 100
	t.Cents -= t.FeeCents
	value, err := json.Marshal(t)
	return &kgo.Record{Topic: settledTopic, Key: []byte(t.To), Value: value}, err
}

// A session is what work needs of a [kgo.GroupTransactSession].
type session interface {
	PollRecords(context.Context, int) kgo.Fetches
	Begin() error
	ProduceSync(context.Context, ...*kgo.Record) kgo.ProduceResults
	End(context.Context, kgo.TransactionEndTry) (committed bool, err error)
}

// join starts a worker's session. Its name must be its own, and the same after a restart.
func join(ctx context.Context, name string, options ...kgo.Opt) (*kgo.GroupTransactSession, error) {
	s, err := kgo.NewGroupTransactSession(append(options,
		kgo.TransactionalID(name), kgo.ConsumerGroup(group), kgo.ConsumeTopics(requestsTopic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	)...)
	if err != nil {
		return nil, err
	}
	// This fences the last process of that name and aborts what it left open. It cannot
	// wait for the first Begin, since pending offsets would hold up the first poll.
	if _, _, err := s.Client().ProducerID(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// work settles transfers until ctx ends or the session fails. After an error, or a
// crash at any point, it is safe to join and work again.
func work(ctx context.Context, s session) error {
	for {
		fetches := s.PollRecords(ctx, 50)
		if err := ctx.Err(); err != nil {
			return err
		}
		// The client recovers from these by itself.
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })

		var results []*kgo.Record
		for request := range fetches.RecordsAll() {
			result, err := chargeFee(request)
			if err != nil {
				return err
			}
			results = append(results, result)
		}
		if len(results) == 0 {
			continue
		}

		if err := s.Begin(); err != nil {
			return fmt.Errorf("begin: %w", err)
		}
		outcome := kgo.TryCommit
		if err := s.ProduceSync(ctx, results...).FirstErr(); err != nil {
			log.Print("produce: ", err)
			outcome = kgo.TryAbort
		}
		// End adds the polled offsets to the transaction. If it aborts, as it also does
		// when partitions were taken away, the same requests are polled again.
		if _, err := s.End(ctx, outcome); err != nil {
			return fmt.Errorf("end: %w", err)
		}
	}
}
