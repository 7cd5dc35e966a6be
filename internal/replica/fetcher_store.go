package replica

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
)

// A fetcher stores a response in two passes, so that all its partitions share their syncs:
//
//  1. A few goroutines put each share's batches in its log's queue.
//  2. The fetcher's own goroutine hears from each partition's [Watch] that they are durable.
//
// Whatever may wait for the disk, such as a roll, a new leader epoch or a truncation, happens in the first pass.
// The fetcher waits for the whole response only while that makes progress. Then it goes on without the
// partitions that are slow, which leave the session until they are done.

const (
	// storePatience is how long a fetcher waits for a response of which no share makes progress.
	storePatience = 10 * time.Millisecond
	// maxResponsesEnqueuing bounds the memory and the goroutines that slow partitions hold.
	maxResponsesEnqueuing = 4
)

// A share is one partition's part of a response.
type share struct {
	of       *followed
	at       position
	got      *kmsg.FetchResponseTopicPartition
	progress *progress

	enqueued atomic.Bool // the first pass is over, and has set the rest
	copying  copying     // zero if nothing is left for the second pass
	err      error
}

// progress counts the shares of one response that each pass is done with.
type progress struct {
	enqueued atomic.Int64
	finished int64
}

func (p *progress) steps() int64 { return p.enqueued.Load() + p.finished }

// store has the replicas store their shares of a response, and leaves them due.
func (f *fetcher) store(ctx context.Context, response *kmsg.FetchResponse) {
	made := new(progress)
	shares := f.sharesOf(response, made)
	if len(shares) == 0 {
		return
	}
	f.enqueuing <- struct{}{}
	release, enqueued := f.client.KeepResponse(), make(chan struct{})
	f.manager.background.Go(func() {
		SideBySide(len(shares), concurrentSyncs, func(i int) {
			shares[i].enqueue(ctx)
			f.changes.Add(shares[i].of)
		})
		release()
		<-f.enqueuing
		close(enqueued)
	})
	for before := int64(-1); made.finished < int64(len(shares)) && made.steps() > before; {
		before = made.steps()
		patience, cancel := context.WithTimeout(ctx, storePatience)
		// To listen for changes during the first pass would wake this goroutine for each share.
		select {
		case <-enqueued:
		case <-patience.Done():
		}
		f.review(ctx)
		for made.finished < int64(len(shares)) && f.changes.Await(patience) {
			f.review(ctx)
		}
		cancel()
	}
}

func (f *fetcher) sharesOf(response *kmsg.FetchResponse, made *progress) []share {
	var count int
	for _, topic := range response.Topics {
		count += len(topic.Partitions)
	}
	shares := make([]share, 0, count)
	for _, topic := range response.Topics {
		for i := range topic.Partitions {
			got := &topic.Partitions[i]
			if p := f.partitions[metadata.Ref{Topic: topic.TopicID, Index: got.Partition}]; p != nil && p.inSession && p.storing == nil {
				shares = append(shares, share{of: p, at: p.sent, got: got, progress: made})
				p.storing = &shares[len(shares)-1]
				f.markDue(p)
			}
		}
	}
	return shares
}

// enqueue is the first pass.
func (s *share) enqueue(ctx context.Context) {
	s.copying, s.err = s.of.replica.follower.take(s.at, s.got)
	if s.err == nil && !s.copying.onlyAwaitsLog() {
		s.copying, s.err = copying{}, s.copying.finish(ctx)
	}
	s.got = nil // the response's buffer is about to be reused
	s.progress.enqueued.Add(1)
	s.enqueued.Store(true)
}

// finishIfDurable is the second pass. It does not block.
func (f *fetcher) finishIfDurable(ctx context.Context, p *followed) {
	s := p.storing
	if !s.enqueued.Load() {
		return
	}
	if s.err == nil && s.copying.onlyAwaitsLog() {
		if !s.copying.batches.overElseWatch(&p.watch) {
			return
		}
		s.err = s.copying.finish(ctx)
	}
	p.storing = nil
	s.progress.finished++
	if s.err == nil {
		p.pauses = nil
	} else {
		f.fail(p, time.Now())
	}
}

// SideBySide runs n steps that seldom block. Each goroutine starts one more before it takes steps itself, and
// that one gets to run only when a core is free. So there are about as many as there are cores and blocked steps, up to most.
func SideBySide(n, most int, step func(i int)) {
	var taken atomic.Int64
	var helpers sync.WaitGroup
	var work func(running int)
	work = func(running int) {
		if running < min(n, most) && taken.Load() < int64(n) {
			helpers.Go(func() { work(running + 1) })
		}
		for i := taken.Add(1) - 1; i < int64(n); i = taken.Add(1) - 1 {
			step(int(i))
		}
	}
	work(1)
	helpers.Wait()
}
