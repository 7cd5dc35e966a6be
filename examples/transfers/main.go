// Transfers consumes, transforms and produces in Kafka transactions, so that each
// request is settled exactly once. From the repository's root:
//
//	go run -C examples ./transfers [-brokers HOST:PORT]
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/examples/internal/demo"
)

func main() { demo.Main("transfers", run) }

func run(ctx context.Context, out io.Writer, cluster *demo.Cluster) error {
	if err := cluster.Create(ctx, 4, requestsTopic, settledTopic); err != nil {
		return err
	}
	var requests []*kgo.Record
	for id := range 200 {
		requests = append(requests, request(id))
	}
	if err := cluster.ProduceSync(ctx, requests...).FirstErr(); err != nil {
		return err
	}
	fmt.Fprintln(out, "Requested 200 transfers")

	first, err := join(ctx, "transfers-1", cluster.Seeds)
	if err != nil {
		return err
	}
	err = work(ctx, &crashing{session: first, commitsLeft: 1})
	first.Close()
	if !errors.Is(err, errCrash) {
		return err
	}
	fmt.Fprintln(out, "A worker failed with its second transaction written and not committed")

	second, err := join(ctx, "transfers-1", cluster.Seeds)
	if err != nil {
		return err
	}
	defer second.Close()
	err = demo.Until(ctx, cluster.Drained(group, requestsTopic), func(ctx context.Context) error { return work(ctx, second) })
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "Its successor aborted that transaction and did the rest")

	if err := report(ctx, out, cluster, "read_uncommitted", kgo.ReadUncommitted()); err != nil {
		return err
	}
	return report(ctx, out, cluster, "read_committed", kgo.ReadCommitted())
}

func request(id int) *kgo.Record {
	t := transfer{ID: id, From: fmt.Sprint("account-", id%23), To: fmt.Sprint("account-", 23+id%17), Cents: 1000}
	value, _ := json.Marshal(t) // numbers and strings cannot fail
	return &kgo.Record{Topic: requestsTopic, Key: []byte(t.From), Value: value}
}

func report(ctx context.Context, out io.Writer, cluster *demo.Cluster, name string, level kgo.IsolationLevel) error {
	records, err := cluster.Read(ctx, settledTopic, level)
	if err != nil {
		return err
	}
	settled := 0
	for _, r := range records {
		if !r.Attrs.IsControl() {
			settled++
		}
	}
	fmt.Fprintf(out, "   %s sees %d settled\n", name, settled)
	return nil
}

var errCrash = errors.New("crash")

// crashing gives up at the worst moment, and leaves its transaction open.
type crashing struct {
	session
	commitsLeft int
}

func (c *crashing) End(ctx context.Context, outcome kgo.TransactionEndTry) (bool, error) {
	if c.commitsLeft == 0 {
		return false, errCrash
	}
	c.commitsLeft--
	return c.session.End(ctx, outcome)
}
