package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/tool/terminal"
)

// A delivery sends records and tracks each by its line of input, so that after a failure it can
// say from which line to resume.
//
// It has its own timer for a broker that stops acknowledging, because kgo's delivery timeout
// counts from a record's timestamp, which in JSON input may be years ago.
type delivery struct {
	client   *kgo.Client
	close    func() // closes client, which fails every waiting record
	patience time.Duration
	watch    *time.Timer   // calls close once records have waited for patience without any answer
	failed   chan struct{} // closed at the first failure
	waits    sync.WaitGroup

	mu           sync.Mutex // guards the rest
	waiting      int
	acknowledged int64
	lastAcked    int64 // the highest line that was acknowledged
	firstFailed  int64 // the lowest line that failed
	cause        error // why firstFailed failed
	unreachable  error // a failure to connect since the last acknowledgement
	inDoubt      bool  // a record that failed may have been stored all the same
}

func (c *cluster) newDelivery(patience time.Duration, options ...kgo.Opt) (*delivery, error) {
	d := &delivery{patience: patience, failed: make(chan struct{})}
	client, err := c.newClient(append(options, kgo.WithHooks(d))...)
	if err != nil {
		return nil, err
	}
	d.client, d.close = client, sync.OnceFunc(client.Close)
	d.watch = time.AfterFunc(patience, d.close)
	d.watch.Stop()
	return d, nil
}

// OnBrokerConnect is a kgo hook. It remembers a failure to connect, because kgo fails the records
// without naming that cause.
func (d *delivery) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if admin.FailedDial(err) != nil && !errors.Is(err, context.Canceled) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.unreachable = err
	}
}

// send blocks while kgo's buffer is full. After a failure it sends nothing.
func (d *delivery) send(number int64, r *kgo.Record) {
	d.mu.Lock()
	if d.cause != nil {
		d.mu.Unlock()
		return
	}
	d.waiting++
	if d.waiting == 1 {
		d.watch.Reset(d.patience)
	}
	d.mu.Unlock()
	d.waits.Add(1)
	d.client.Produce(context.Background(), r, func(_ *kgo.Record, err error) { d.answer(number, err) })
}

func (d *delivery) answer(number int64, err error) {
	defer d.waits.Done()
	if err != nil {
		d.fail(number, d.explain(err))
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil {
		d.acknowledged++
		d.lastAcked, d.unreachable = max(d.lastAcked, number), nil
	} else if code, ok := errors.AsType[*kerr.Error](err); !ok || code.Retriable {
		d.inDoubt = true
	}
	d.waiting--
	if d.waiting == 0 {
		d.watch.Stop()
	} else {
		d.watch.Reset(d.patience)
	}
}

func (d *delivery) explain(err error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	stalled := errors.Is(err, kgo.ErrClientClosed)
	switch {
	case d.unreachable != nil && (stalled || errors.Is(err, kgo.ErrRecordRetries)):
		return errors.New(admin.Explain(d.unreachable))
	case stalled:
		return fmt.Errorf("no acknowledgement in %v; a disk may be full or sick, or too few nodes up; see 'kauri cluster status'", d.patience)
	}
	return errors.New(admin.Explain(err))
}

// fail ends the delivery at a line. Records that were sent are still awaited.
func (d *delivery) fail(number int64, cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.cause == nil {
		close(d.failed)
	}
	if d.cause == nil || number < d.firstFailed {
		d.firstFailed, d.cause = number, cause
	}
}

// finish waits for every answer. Its error says where to resume.
func (d *delivery) finish() (acknowledged int64, err error) {
	_ = d.client.Flush(context.Background()) // only a context's end can fail it
	d.waits.Wait()
	d.close()
	if d.cause == nil {
		return d.acknowledged, nil
	}
	outcome := terminal.Count(d.acknowledged, "record was", "records were") + " acknowledged"
	switch {
	case d.lastAcked > d.firstFailed:
		outcome += fmt.Sprintf(": all before line %d, and some after it up to line %d", d.firstFailed, d.lastAcked)
	case d.acknowledged > 0:
		outcome += fmt.Sprintf(": all before line %d", d.firstFailed)
	}
	if d.inDoubt {
		outcome += "; others may have been stored too"
	}
	return d.acknowledged, fmt.Errorf("%s\nline %d: %s", outcome, d.firstFailed, terminal.Escape(d.cause.Error()))
}
