package mirror

import (
	"context"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/replica"
)

// A fetcher copies the partitions that one broker of the source leads, as a consumer with one fetch session (KIP-227).
// So it reads only what the source has committed, and needs no more rights than to read.
//
// Each round asks for batches and puts them into the logs' queues. It does not wait for its own batches, but for those of an
// earlier round, until they are committed here. That overlaps the network with the disks, bounds the memory, and keeps
// the leader from outrunning its followers. A partition whose followers are slow is left out until they have caught up.

const (
	maxFetchBytes, maxPartitionBytes = 8 << 20, 4 << 20
	fetchWait                        = 500 * time.Millisecond
	roundsInFlight                   = 2
	followerPatience                 = time.Second
	// reviewInterval is how often the partitions that are in no response get their turn.
	reviewInterval = 100 * time.Millisecond
	// concurrentCopies bounds the partitions of a round that wait for the disk side by side.
	concurrentCopies = 256
)

type fetcher struct {
	*run
	broker *kgo.Broker
	stop   context.CancelFunc
	routes atomic.Pointer[[]route] // from the router, by topic

	// Only the fetcher's goroutine uses the rest.
	taken        *[]route
	copies       []*partitionCopy
	byName       map[records.TopicPartition]*partitionCopy
	nameOf       map[metadata.ID]string // empty unless every topic has an id at the source
	session      int32
	sessionEpoch int32
	inFlight     [][]appended // by round, the oldest first
	answered     time.Time    // when the last request that was answered was sent
	reviewed     time.Time
}

// appended is a partition's batches of one round.
type appended struct {
	to      *partitionCopy
	end     int64
	pending replica.Pending
}

func (r *run) startFetcher(ctx context.Context, broker int32, routes []route) *fetcher {
	ctx, stop := context.WithCancel(ctx)
	f := &fetcher{run: r, broker: r.source.client.Broker(int(broker)), stop: stop}
	f.routes.Store(&routes)
	r.background.Go(func() {
		for ctx.Err() == nil {
			f.round(ctx)
		}
	})
	return f
}

func (f *fetcher) round(ctx context.Context) {
	f.takeRoutes()
	for ; len(f.inFlight) > roundsInFlight; f.inFlight = f.inFlight[1:] {
		for _, a := range f.inFlight[0] {
			if err := a.pending.Wait(ctx); err != nil {
				a.to.awaited = max(a.to.awaited, a.end)
			}
		}
	}
	if time.Since(f.reviewed) >= reviewInterval {
		f.review(ctx)
	}
	request, asked := f.request()
	if asked == 0 {
		f.sessionEpoch = 0
		retry.Sleep(ctx, reviewInterval)
		return
	}
	sent := time.Now()
	response, err := f.ask(ctx, request)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		f.sessionEpoch = 0
		f.failAll(f.copies, err)
		return
	}
	f.answered, f.session, f.sessionEpoch = sent, response.SessionID, f.sessionEpoch%math.MaxInt32+1
	if f.session == 0 { // the source keeps no session, so each request must name every partition
		f.sessionEpoch = 0
	}
	f.store(ctx, response)
}

// takeRoutes starts a new session if the router has changed the routes.
func (f *fetcher) takeRoutes() {
	routes := f.routes.Load()
	if routes == f.taken {
		return
	}
	was := f.byName
	f.taken, f.copies, f.sessionEpoch, f.reviewed = routes, nil, 0, time.Time{}
	f.byName, f.nameOf = map[records.TopicPartition]*partitionCopy{}, map[metadata.ID]string{}
	for _, route := range *routes {
		p := was[route.TopicPartition]
		if p == nil || p.route != route {
			p = &partitionCopy{run: f.run, route: route, pauses: retry.Doubling(reviewInterval, 2*time.Second)}
		}
		f.copies, f.byName[route.TopicPartition], f.nameOf[route.sourceID] = append(f.copies, p), p, route.Topic
	}
	if _, someLackIDs := f.nameOf[metadata.ID{}]; someLackIDs {
		clear(f.nameOf)
	}
}

// review locates the partitions that need it, and tells the others how far they are committed.
func (f *fetcher) review(ctx context.Context) {
	var lost, trailing []*partitionCopy
	now := time.Now()
	for _, p := range f.copies {
		switch {
		case p.copier != nil:
			if p.review(f.answered) {
				trailing = append(trailing, p)
			}
		case !now.Before(p.retryAt):
			lost = append(lost, p)
		}
	}
	sideBySide(trailing, (*partitionCopy).followStart)
	if lost != nil {
		f.locate(ctx, lost)
	}
	f.reviewed = time.Now()
}

func (f *fetcher) failAll(copies []*partitionCopy, err error) {
	for _, p := range copies {
		p.fail(err)
	}
}

// request names what has changed since the last request, and counts the partitions that are then in the session.
func (f *fetcher) request() (q *kmsg.FetchRequest, asked int) {
	q = kmsg.NewPtrFetchRequest()
	q.MinBytes, q.MaxBytes, q.MaxWaitMillis, q.SessionID, q.SessionEpoch = 1, maxFetchBytes, int32(fetchWait.Milliseconds()), f.session, f.sessionEpoch
	first := rand.IntN(len(f.copies)) // without a session, the first partitions would fill every response
	for i := range f.copies {
		p := f.copies[(first+i)%len(f.copies)]
		wasIn := p.inSession && f.sessionEpoch != 0
		p.inSession = p.copier != nil && p.awaited == 0
		if !p.inSession {
			q.MaxWaitMillis = int32(reviewInterval.Milliseconds())
			if wasIn {
				q.ForgottenTopics = append(q.ForgottenTopics, kmsg.FetchRequestForgottenTopic{Topic: p.Topic, TopicID: p.sourceID, Partitions: []int32{p.Index}})
			}
			continue
		}
		asked++
		if wasIn && p.asked == p.next {
			continue
		}
		p.asked = p.next
		entry := kmsg.NewFetchRequestTopicPartition()
		entry.Partition, entry.CurrentLeaderEpoch, entry.FetchOffset, entry.PartitionMaxBytes = p.Index, p.sourceEpoch, p.next, maxPartitionBytes
		if len(q.Topics) == 0 || q.Topics[len(q.Topics)-1].Topic != p.Topic {
			q.Topics = append(q.Topics, kmsg.FetchRequestTopic{Topic: p.Topic, TopicID: p.sourceID})
		}
		topic := &q.Topics[len(q.Topics)-1]
		topic.Partitions = append(topic.Partitions, entry)
	}
	return q, asked
}

// fetchByName keeps a request to the versions of Fetch that name topics.
type fetchByName struct{ *kmsg.FetchRequest }

func (fetchByName) MaxVersion() int16 { return 12 }

func (f *fetcher) ask(ctx context.Context, q *kmsg.FetchRequest) (*kmsg.FetchResponse, error) {
	var request kmsg.Request = q
	if len(f.nameOf) == 0 {
		request = fetchByName{q}
	}
	answer, err := f.broker.Request(ctx, request)
	if err != nil {
		return nil, f.source.unreachable(err)
	}
	response := answer.(*kmsg.FetchResponse)
	return response, refusal(response.ErrorCode)
}

func (f *fetcher) store(ctx context.Context, response *kmsg.FetchResponse) {
	type share struct {
		appended
		got *kmsg.FetchResponseTopicPartition
	}
	var shares []*share
	seen := map[*partitionCopy]bool{}
	for _, topic := range response.Topics {
		if topic.Topic == "" {
			topic.Topic = f.nameOf[topic.TopicID]
		}
		for i, got := range topic.Partitions {
			if p := f.byName[records.TopicPartition{Topic: topic.Topic, Index: got.Partition}]; p != nil && p.inSession && !seen[p] {
				seen[p], shares = true, append(shares, &share{appended{to: p}, &topic.Partitions[i]})
			}
		}
	}
	sideBySide(shares, func(s *share) { s.appended = s.to.take(ctx, s.got, f.answered) })
	var round []appended
	for _, s := range shares {
		if s.to != nil {
			round = append(round, s.appended)
		}
	}
	f.inFlight = append(f.inFlight, round)
}

func sideBySide[T any](items []T, step func(T)) {
	replica.SideBySide(len(items), concurrentCopies, func(i int) { step(items[i]) })
}
