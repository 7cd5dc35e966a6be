package replica

import (
	"context"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/kafka/wire"
)

const (
	// FollowerFetchVersion is the one version of Fetch that brokers send each other.
	FollowerFetchVersion = 15
	maxFetchBytes        = 10 << 20
	// The first pause is short, since a new leader mostly learns of its election a moment after its followers.
	firstFetchRetry, lastFetchRetry = 5 * time.Millisecond, 500 * time.Millisecond
)

// A fetcher copies all the partitions that one broker leads, over one fetch session (KIP-227). It
// repeats three steps: name the positions that have changed since the last request, wait for the
// answer, and have each replica store its share. A partition that fails leaves the session for a
// pause, so that its error does not end each wait at once.
type fetcher struct {
	manager *Manager
	leader  metadata.Broker
	stop    context.CancelFunc

	mu        sync.Mutex
	wanted    map[*Replica]int32 // with the leader epoch; replaced, never changed
	interrupt context.CancelFunc // ends the fetch that is waiting at the leader

	// Only the fetcher's goroutine uses the rest.
	client       *wire.Client
	session      int32
	sessionEpoch int32
	sent         map[*Replica]position // as the session has them
	failed       map[*Replica]setback
}

// A setback keeps a partition out of the session until a time.
type setback struct {
	pauses *retry.Backoff
	until  time.Time
}

// follow starts, changes and stops fetchers to match an image, in which some replicas have a new role
// or are retired. It does not wait for a fetcher to end, since that may be waiting for the disk.
func (m *Manager) follow(image *metadata.Image, changed []*Replica) {
	wanted := map[int32]map[*Replica]int32{} // for the fetchers that change
	edit := func(leader int32) map[*Replica]int32 {
		if wanted[leader] == nil {
			wanted[leader] = map[*Replica]int32{}
			if f := m.fetchers[leader]; f != nil {
				maps.Copy(wanted[leader], f.wanted)
			}
		}
		return wanted[leader]
	}
	for _, r := range changed {
		r.mu.Lock()
		leader, epoch := r.isr.Role.Leader, r.isr.Role.LeaderEpoch
		if r.retired || r.isr.Leads() {
			leader = metadata.NoLeader
		}
		r.mu.Unlock()
		isDue := leader != metadata.NoLeader
		for id, f := range m.fetchers {
			if was, has := f.wanted[r]; has && id == leader {
				isDue = was != epoch
			} else if has {
				delete(edit(id), r)
			}
		}
		if isDue {
			edit(leader)[r] = epoch
		}
	}
	for id, f := range m.fetchers {
		replicas, edited := wanted[id]
		if edited && len(replicas) == 0 || image.Brokers[id].Epoch != f.leader.Epoch {
			if len(edit(id)) == 0 {
				delete(wanted, id)
			}
			f.stop()
			delete(m.fetchers, id)
		}
	}
	for id, replicas := range wanted {
		if f := m.fetchers[id]; f != nil {
			f.want(replicas)
			continue
		}
		ctx, stop := context.WithCancel(m.running)
		f := &fetcher{manager: m, leader: image.Brokers[id], stop: stop, wanted: replicas, interrupt: func() {}, failed: map[*Replica]setback{}}
		m.fetchers[id] = f
		m.background.Go(func() { f.run(ctx) })
	}
}

func (f *fetcher) want(replicas map[*Replica]int32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !maps.Equal(f.wanted, replicas) {
		f.wanted = replicas
		f.interrupt()
	}
}

func (f *fetcher) run(ctx context.Context) {
	defer f.disconnect()
	pauses := retry.Doubling(firstFetchRetry, lastFetchRetry)
	for ctx.Err() == nil {
		round, interrupt := context.WithCancel(ctx)
		f.mu.Lock()
		wanted := f.wanted
		f.interrupt = interrupt
		f.mu.Unlock()
		if err := f.fetch(ctx, round, wanted); err == nil {
			pauses.Reset()
		} else {
			f.disconnect()
			retry.Sleep(round, pauses.NextBackOff())
		}
		interrupt()
	}
}

// disconnect keeps the session's id, so that the next full fetch closes it.
func (f *fetcher) disconnect() {
	if f.client != nil {
		f.client.Close()
	}
	f.client, f.sessionEpoch = nil, 0
}

// fetch takes the three steps once. Only the wait ends with round; storing ends with ctx.
func (f *fetcher) fetch(ctx, round context.Context, wanted map[*Replica]int32) (err error) {
	request := f.request(wanted, time.Now())
	wait := time.Duration(request.MaxWaitMillis) * time.Millisecond
	if len(f.sent) == 0 {
		f.sessionEpoch = 0
		retry.Sleep(round, wait)
		return nil
	}
	if f.client == nil {
		if f.client, err = f.manager.config.Dial(round, f.leader); err != nil {
			return err
		}
	}
	round, cancel := context.WithTimeout(round, wait+max(f.manager.config.Broker.Cluster.MaxLag/2, time.Second))
	defer cancel()
	answer, err := f.client.Ask(round, request)
	if err != nil {
		return err
	}
	response := answer.(*kmsg.FetchResponse)
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return err
	}
	f.session, f.sessionEpoch = response.SessionID, f.sessionEpoch%math.MaxInt32+1
	if f.session == 0 { // the leader keeps no session, so each request must name every partition
		f.sessionEpoch = 0
	}
	f.distribute(ctx, response)
	return nil
}

// request names what has changed since the last request, and notes that in sent.
func (f *fetcher) request(wanted map[*Replica]int32, now time.Time) *kmsg.FetchRequest {
	cluster, self := &f.manager.config.Broker.Cluster, f.manager.config.Self
	q := kmsg.NewPtrFetchRequest()
	q.Version, q.MinBytes, q.MaxBytes, q.SessionID, q.SessionEpoch = FollowerFetchVersion, 1, maxFetchBytes, f.session, f.sessionEpoch
	q.ReplicaState.ID, q.ReplicaState.Epoch = self.ID, int64(self.Epoch)
	if f.sessionEpoch == 0 {
		f.sent = map[*Replica]position{}
	}
	forget := func(r *Replica) {
		if _, inSession := f.sent[r]; inSession {
			delete(f.sent, r)
			q.ForgottenTopics = append(q.ForgottenTopics, kmsg.FetchRequestForgottenTopic{TopicID: r.ref.Topic, Partitions: []int32{r.ref.Index}})
		}
	}
	for r := range f.sent {
		if _, ok := wanted[r]; !ok {
			forget(r)
		}
	}
	maps.DeleteFunc(f.failed, func(r *Replica, _ setback) bool { _, ok := wanted[r]; return !ok })
	wait := cluster.FetchWait
	for r := range wanted {
		at, ok := r.follower.position(f.leader.ID)
		if !ok && !f.failed[r].until.After(now) {
			f.fail(r, now)
		}
		if left := f.failed[r].until.Sub(now); left > 0 {
			forget(r)
			wait = min(wait, left)
		} else if old, inSession := f.sent[r]; !inSession || old != at {
			f.sent[r] = at
			p := kmsg.NewFetchRequestTopicPartition()
			p.Partition, p.PartitionMaxBytes = r.ref.Index, int32(cluster.FetchBytes)
			p.CurrentLeaderEpoch, p.LastFetchedEpoch, p.LogStartOffset, p.FetchOffset = at.leaderEpoch, at.lastEpoch, at.start, at.end
			q.Topics = append(q.Topics, kmsg.FetchRequestTopic{TopicID: r.ref.Topic, Partitions: []kmsg.FetchRequestTopicPartition{p}})
		}
	}
	q.MaxWaitMillis = int32(wait.Milliseconds()) + 1
	return q
}

func (f *fetcher) fail(r *Replica, now time.Time) {
	pauses := f.failed[r].pauses
	if pauses == nil {
		pauses = retry.Doubling(firstFetchRetry, lastFetchRetry)
	}
	f.failed[r] = setback{pauses, now.Add(pauses.NextBackOff())}
}

// distribute has the replicas store their shares side by side, so that their syncs overlap.
func (f *fetcher) distribute(ctx context.Context, response *kmsg.FetchResponse) {
	type share struct {
		replica *Replica
		got     *kmsg.FetchResponseTopicPartition
		err     error
	}
	var shares []*share
	var work errgroup.Group
	work.SetLimit(concurrentSyncs)
	for _, topic := range response.Topics {
		for i := range topic.Partitions {
			p := &share{replica: f.manager.Replica(topic.TopicID, topic.Partitions[i].Partition), got: &topic.Partitions[i]}
			if at, asked := f.sent[p.replica]; asked {
				shares = append(shares, p)
				work.Go(func() error { p.err = p.replica.follower.take(ctx, at, p.got); return nil })
			}
		}
	}
	_ = work.Wait() // each share has its own error
	for _, p := range shares {
		if p.err == nil {
			delete(f.failed, p.replica)
		} else {
			f.fail(p.replica, time.Now())
		}
	}
}
