package broker_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestTransactionsGoOnWhileSettingsChange(t *testing.T) {
	const producers, changes = 4, 30
	r := startRig(t)
	r.create("t", 1)
	ctx, done := patient(t), make(chan struct{})
	commit := func(c *kgo.Client) error {
		if err := c.BeginTransaction(); err != nil {
			return err
		}
		if err := c.ProduceSync(ctx, &kgo.Record{Topic: "t"}).FirstErr(); err != nil {
			return err
		}
		return c.EndTransaction(ctx, kgo.TryCommit)
	}
	var all sync.WaitGroup
	defer all.Wait()
	defer close(done)
	for i := range producers {
		c := franz(t, r.broker.Addr(), kgo.TransactionalID(fmt.Sprint("x", i)))
		must(t, commit(c))
		all.Go(func() {
			for {
				select {
				case <-done:
					return
				default:
				}
				if err := commit(c); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for i := range changes {
		end := r.offset("t", -1)
		r.set("t", fmt.Sprint("retention.ms=", 1_000_000+i))
		eventually(t, "more is written", func() bool { return t.Failed() || r.offset("t", -1) > end })
	}
}
