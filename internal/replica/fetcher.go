package replica

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/kafka/wire"
)

// A fetcher copies all the partitions that one broker leads, over one fetch session (KIP-227). It
// repeats three steps: name the positions that have changed since the last request, wait for the
// answer, and have each replica store its share, which fetcher_store.go describes.
//
// It looks only at the partitions that are due: those that were in the last response, are new to it, or whose
// [Watch] has fired. A change during the wait has the leader answer at once, which keeps the session.
//
// The leader takes every request as the follower's word for all the positions in the session. So a partition
// is in the session only while it can take records from its position. One that fails leaves for a pause, also
// so that its error does not end each wait at once.

const (
	// FollowerFetchVersion is the one version of Fetch that brokers send each other.
	FollowerFetchVersion = 15
	maxFetchBytes        = 10 << 20
	longestFetchWait     = 24 * time.Hour
	// The first pause is short, since a new leader mostly learns of its election a moment after its followers.
	firstFetchRetry, lastFetchRetry = 5 * time.Millisecond, 500 * time.Millisecond
)

type fetcher struct {
	manager  *Manager
	leader   metadata.Broker
	stop     context.CancelFunc
	assigned map[*Replica]*followed // only [Manager.Apply] uses it
	changes  Changes[*followed]
	// enqueuing holds a token for each response whose batches are not all in their logs' queues.
	enqueuing chan struct{}

	// Only the fetcher's goroutine uses the rest.
	client       *wire.Client
	session      int32
	sessionEpoch int32
	partitions   map[metadata.Ref]*followed
	inSession    int // how many of them are
	due          []*followed
	paused       map[*followed]time.Time   // until when
	nextResume   time.Time                 // when paused is next looked at
	forgotten    map[metadata.Ref]struct{} // for the next request to take out of the session
}

// A followed partition is one that a fetcher copies.
type followed struct {
	replica *Replica
	dropped atomic.Bool // the replica has another leader, or is retired

	// Only the fetcher's goroutine uses the rest.
	watch          Watch
	due, inSession bool
	unready        bool           // it is paused for the replica's own state, so a change of that ends the pause
	sent           position       // as the session has it
	storing        *share         // nil unless its share of a response is being stored
	pauses         *retry.Backoff // nil unless it has failed since it last stored a share
}

// follow starts, changes and stops fetchers, for the replicas whose roles have changed in an image. It does
// not wait for a fetcher to end.
func (m *Manager) follow(image *metadata.Image, reassigned []*Replica) {
	for id, f := range m.fetchers {
		if image.Brokers[id].Epoch != f.leader.Epoch {
			f.stop()
			delete(m.fetchers, id)
			for r := range f.assigned {
				reassigned = append(reassigned, r)
			}
		}
	}
	for _, r := range reassigned {
		r.mu.Lock()
		leader, retired := r.isr.Role.Leader, r.retired
		r.mu.Unlock()
		if retired || leader == metadata.NoLeader || leader == m.config.Self.ID {
			r.follower.moveTo(nil)
			continue
		}
		if m.fetchers[leader] == nil {
			m.fetchers[leader] = m.startFetcher(image.Brokers[leader])
		}
		r.follower.moveTo(m.fetchers[leader])
	}
	for id, f := range m.fetchers {
		if len(f.assigned) == 0 {
			f.stop()
			delete(m.fetchers, id)
		}
	}
}

// moveTo has the replica copied by a fetcher, or by none. Only [Manager.Apply] calls it.
func (f *follower) moveTo(next *fetcher) {
	if f.fetcher == next {
		return
	}
	if last := f.fetcher; last != nil {
		p := last.assigned[f.r]
		delete(last.assigned, f.r)
		p.dropped.Store(true)
		last.changes.Add(p)
	}
	f.fetcher = next
	if next != nil {
		p := &followed{replica: f.r}
		p.watch.OnChange = func() { next.changes.Add(p) }
		next.assigned[f.r] = p
		next.changes.Add(p)
	}
}

func (m *Manager) startFetcher(leader metadata.Broker) *fetcher {
	ctx, stop := context.WithCancel(m.running)
	f := &fetcher{
		manager: m, leader: leader, stop: stop, assigned: map[*Replica]*followed{}, enqueuing: make(chan struct{}, maxResponsesEnqueuing),
		partitions: map[metadata.Ref]*followed{}, paused: map[*followed]time.Time{}, forgotten: map[metadata.Ref]struct{}{},
	}
	m.background.Go(func() { f.run(ctx) })
	return f
}

func (f *fetcher) run(ctx context.Context) {
	pauses := retry.Doubling(firstFetchRetry, lastFetchRetry)
	for ctx.Err() == nil {
		if err := f.fetch(ctx); err == nil {
			pauses.Reset()
		} else {
			f.disconnect()
			f.sleep(ctx, pauses.NextBackOff())
		}
	}
	f.disconnect()
	for _, p := range f.partitions {
		p.watch.Stop()
	}
}

// sleep ends early if a partition changes.
func (f *fetcher) sleep(ctx context.Context, pause time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	f.changes.Await(ctx)
}

// disconnect keeps the session's id, so that the next full fetch closes it.
func (f *fetcher) disconnect() {
	if f.client != nil {
		f.client.Close()
	}
	f.client, f.sessionEpoch = nil, 0
}

// fetch takes the three steps once.
func (f *fetcher) fetch(ctx context.Context) (err error) {
	if f.client == nil {
		// The positions are read afterwards, since they must be fresh when they are sent.
		if f.client, err = f.manager.config.Dial(ctx, f.leader); err != nil {
			f.review(ctx)
			return err
		}
	}
	f.review(ctx)
	request := f.request(time.Now())
	if f.inSession == 0 {
		f.sessionEpoch = 0
		f.sleep(ctx, time.Duration(request.MaxWaitMillis)*time.Millisecond)
		return nil
	}
	response, err := f.ask(ctx, request)
	if err != nil {
		return err
	}
	f.session, f.sessionEpoch = response.SessionID, f.sessionEpoch%math.MaxInt32+1
	if f.session == 0 { // the leader keeps no session, so each request must name every partition
		f.sessionEpoch = 0
	}
	f.store(ctx, response)
	return nil
}

func (f *fetcher) ask(ctx context.Context, request *kmsg.FetchRequest) (*kmsg.FetchResponse, error) {
	unchanged, stopWatching := f.changes.UntilNext(ctx)
	defer stopWatching()
	wait := time.Duration(request.MaxWaitMillis) * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, wait+max(f.manager.config.Broker.Cluster.MaxLag/2, time.Second))
	defer cancel()
	answer, err := f.client.Poll(ctx, unchanged, request)
	if err != nil {
		return nil, err
	}
	response := answer.(*kmsg.FetchResponse)
	return response, kerr.ErrorForCode(response.ErrorCode)
}

// review takes in the partitions that have changed.
func (f *fetcher) review(ctx context.Context) {
	for _, p := range f.changes.Take() {
		switch ref := p.replica.ref; {
		case p.dropped.Load():
			f.drop(p)
			continue
		case p.storing != nil:
			f.finishIfDurable(ctx, p)
		case !p.inSession:
			f.partitions[ref] = p
			if p.unready {
				delete(f.paused, p)
			}
		}
		f.markDue(p)
	}
}

func (f *fetcher) drop(p *followed) {
	p.watch.Stop()
	f.forget(p)
	delete(f.paused, p)
	if ref := p.replica.ref; f.partitions[ref] == p {
		delete(f.partitions, ref)
	}
}

func (f *fetcher) markDue(p *followed) {
	if !p.due {
		p.due, f.due = true, append(f.due, p)
	}
}

func (f *fetcher) forget(p *followed) {
	if p.inSession {
		p.inSession = false
		f.inSession--
		f.forgotten[p.replica.ref] = struct{}{}
	}
}

// fail keeps a partition out of the session, for longer each time in a row.
func (f *fetcher) fail(p *followed, now time.Time) {
	if p.pauses == nil {
		p.pauses = retry.Doubling(firstFetchRetry, lastFetchRetry)
	}
	f.pause(p, now.Add(p.pauses.NextBackOff()))
}

func (f *fetcher) pause(p *followed, until time.Time) {
	if len(f.paused) == 0 || until.Before(f.nextResume) {
		f.nextResume = until
	}
	f.paused[p] = until
	f.forget(p)
}

// resume makes the partitions due whose pauses are over. However many are paused, it looks at them only so often.
func (f *fetcher) resume(now time.Time) {
	if now.Before(f.nextResume) {
		return
	}
	wait := lastFetchRetry
	for p, until := range f.paused {
		if until.After(now) {
			wait = min(wait, until.Sub(now))
		} else {
			delete(f.paused, p)
			f.markDue(p)
		}
	}
	f.nextResume = now.Add(max(wait, firstFetchRetry))
}

// request names what has changed since the last request.
func (f *fetcher) request(now time.Time) *kmsg.FetchRequest {
	self := f.manager.config.Self
	q := kmsg.NewPtrFetchRequest()
	q.Version, q.MinBytes, q.MaxBytes, q.SessionID, q.SessionEpoch = FollowerFetchVersion, 1, maxFetchBytes, f.session, f.sessionEpoch
	q.ReplicaState.ID, q.ReplicaState.Epoch = self.ID, int64(self.Epoch)
	if f.sessionEpoch == 0 {
		f.startSession()
	}
	f.resume(now)
	f.nameDue(q, now)
	for ref := range f.forgotten {
		q.ForgottenTopics = append(q.ForgottenTopics, kmsg.FetchRequestForgottenTopic{TopicID: ref.Topic, Partitions: []int32{ref.Index}})
	}
	clear(f.forgotten)

	wait := f.manager.config.Broker.Cluster.FetchWait
	if f.manager.config.Roster.AtRest() { // a record or a change ends the wait, and no link fails in silence
		wait = min(f.manager.config.Broker.Cluster.MaxLag/2, longestFetchWait)
	}
	if len(f.paused) > 0 {
		wait = min(wait, f.nextResume.Sub(now))
	}
	q.MaxWaitMillis = int32(wait.Milliseconds()) + 1
	return q
}

// startSession has the next request name every partition that the last session had.
func (f *fetcher) startSession() {
	for _, p := range f.partitions {
		if f.inSession == 0 {
			break
		}
		if p.inSession {
			f.forget(p)
			f.markDue(p)
		}
	}
	clear(f.forgotten)
}

// nameDue adds the due partitions whose positions the session lacks.
func (f *fetcher) nameDue(q *kmsg.FetchRequest, now time.Time) {
	named := make([]kmsg.FetchRequestTopicPartition, 0, len(f.due)) // the topics share it
	for _, p := range f.due {
		p.due = false
		if !f.reposition(p, now) {
			continue
		}
		ref, entry := p.replica.ref, kmsg.NewFetchRequestTopicPartition()
		entry.Partition, entry.PartitionMaxBytes = ref.Index, int32(f.manager.config.Broker.Cluster.FetchBytes)
		entry.CurrentLeaderEpoch, entry.LastFetchedEpoch, entry.LogStartOffset, entry.FetchOffset = p.sent.leaderEpoch, p.sent.lastEpoch, p.sent.start, p.sent.end
		named = append(named, entry)
		if len(q.Topics) == 0 || q.Topics[len(q.Topics)-1].TopicID != ref.Topic {
			q.Topics = append(q.Topics, kmsg.FetchRequestTopic{TopicID: ref.Topic})
		}
		topic := &q.Topics[len(q.Topics)-1]
		topic.Partitions = named[len(named)-1-len(topic.Partitions):]
	}
	clear(f.due)
	f.due = f.due[:0]
}

// reposition decides whether a partition is in the session, and reports whether it has a new position there.
func (f *fetcher) reposition(p *followed, now time.Time) (moved bool) {
	if _, paused := f.paused[p]; paused || p.storing != nil || p.dropped.Load() {
		f.forget(p)
		return false
	}
	at, ok := p.replica.follower.position(f.leader.ID, &p.watch)
	p.unready = !ok
	if !ok {
		f.pause(p, now.Add(lastFetchRetry))
		return false
	}
	// A request cannot both forget a partition and name it, as it would for a replica that has left and come back.
	if _, leaving := f.forgotten[p.replica.ref]; leaving {
		f.fail(p, now)
		return false
	}
	moved = !p.inSession || p.sent != at
	if !p.inSession {
		f.inSession++
	}
	p.inSession, p.sent = true, at
	return moved
}
