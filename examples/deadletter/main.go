// Deadletter consumes in a group, retries what fails, and sends what keeps
// failing to a dead-letter topic. From the repository's root:
//
//	go run -C examples ./deadletter [-brokers HOST:PORT]
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/examples/internal/demo"
)

func main() { demo.Main("deadletter", run) }

func run(ctx context.Context, out io.Writer, cluster *demo.Cluster) error {
	if err := cluster.Create(ctx, 1, ordersTopic, deadTopic); err != nil {
		return err
	}
	for i, kilos := range []string{"3", "12", "plenty", "5"} {
		order := &kgo.Record{Topic: ordersTopic, Key: fmt.Appendf(nil, "order-%d", i), Value: []byte(kilos)}
		if err := cluster.ProduceSync(ctx, order).FirstErr(); err != nil {
			return err
		}
	}
	lag, err := cluster.Lag(ctx, group, ordersTopic)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "The group's lag is", lag)

	err = demo.Until(ctx, cluster.Drained(group, ordersTopic), func(ctx context.Context) error {
		return consume(ctx, warehouse(out), cluster.Seeds)
	})
	if err != nil {
		return err
	}

	letters, err := cluster.Read(ctx, deadTopic, kgo.ReadUncommitted())
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "The lag is 0, and", deadTopic, "holds")
	for _, r := range letters {
		fmt.Fprintf(out, "   %s %q", r.Key, r.Value)
		for _, header := range r.Headers {
			fmt.Fprintf(out, " %s=%q", header.Key, header.Value)
		}
		fmt.Fprintln(out)
	}
	return nil
}

// warehouse fails once on a heavy order, and always on one that it cannot read.
func warehouse(out io.Writer) handler {
	forklift := false
	return func(_ context.Context, r *kgo.Record) error {
		kilos, err := strconv.Atoi(string(r.Value))
		switch {
		case err != nil:
			err = errors.New("not a weight")
		case kilos > 10 && !forklift:
			forklift, err = true, errors.New("the forklift is busy")
		default:
			fmt.Fprintf(out, "   %s: shipped %d kg\n", r.Key, kilos)
			return nil
		}
		fmt.Fprintf(out, "   %s: %v\n", r.Key, err)
		return err
	}
}
