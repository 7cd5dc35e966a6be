package api

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/zerocopy"
)

// fetchAPI serves Fetch, to consumers or to followers. A fetch collects a range of the log of each partition
// that is due in its [fetchSession]. With fewer bytes than its minimum, it waits until a replica changes or its
// time is up, and collects again. The response holds the ranges, which the server sends from their files.
type fetchAPI struct {
	*Node
	sessions *fetchSessions
}

// readCommitted is that isolation level on the wire.
const readCommitted = 1

// A fetch is a Fetch request that is being served.
type fetch struct {
	api                fetchAPI
	call               *wire.Call // nil for a follower
	session            *fetchSession
	version            int16
	committed          bool
	minBytes, maxBytes int64
	holding            []*fetchedPartition // those that have a range
}

// authorizeFetch leaves the check to [fetchAPI.readable], since a session holds partitions that
// the request does not name.
var authorizeFetch = anyone[*kmsg.FetchRequest, wire.Wait]

// readable returns the replica that a fetch may read. A follower's fetch has no call, and needs no
// right.
func (a fetchAPI) readable(call *wire.Call, ref partitionRef) (*replica.Replica, error) {
	if call != nil && a.Settings.Security.ACLs {
		if err := a.caller(call).needTopic(opRead, ref.topicRef); err != nil {
			return nil, err
		}
	}
	return a.replica(ref.topicRef, ref.index)
}

func (a fetchAPI) fetch(call *wire.Call, request *kmsg.FetchRequest) wire.Wait {
	return a.beginFetch(call, request, sessionOwner{principal: call.Principal})
}

// followerFetch is served only between nodes.
func (a fetchAPI) followerFetch(_ *wire.Call, request *kmsg.FetchRequest) wire.Wait {
	who := metadata.Incarnation{ID: request.ReplicaState.ID, Epoch: uint64(request.ReplicaState.Epoch)}
	return a.beginFetch(nil, request, sessionOwner{isFollower: true, broker: who})
}

func (a fetchAPI) beginFetch(call *wire.Call, request *kmsg.FetchRequest, owner sessionOwner) wire.Wait {
	now, response := time.Now(), kmsg.NewPtrFetchResponse()
	session, err := a.sessions.acquire(owner, request, now)
	if err != nil {
		response.ErrorCode = kerrors.Code(err)
		return wire.Now(response)
	}
	if owner.isFollower {
		session.follower.Requested(now)
	} else if a.Settings.Security.ACLs {
		session.reauthorize(call.Host, a.Latest().ACLs)
	}
	limit := int64(a.Settings.MaxFetchBytes)
	f := fetch{
		api: a, call: call, session: session, version: request.Version, committed: request.IsolationLevel == readCommitted,
		minBytes: min(int64(request.MinBytes), limit), maxBytes: min(int64(request.MaxBytes), limit),
	}
	maxWait := millis(request.MaxWaitMillis)
	if !owner.isFollower {
		maxWait = min(maxWait, a.Settings.IdleTime)
	}
	return func(ctx context.Context) wire.Reply {
		session.takeChanges()
		if !f.collect(inTurn(session.due)) && maxWait > 0 {
			f.park(ctx, maxWait)
		}
		reply := f.reply(response)
		session.answered()
		response.SessionID = a.sessions.release(session)
		return reply
	}
}

// collect reads the current range of some partitions, which include all that hold one.
// It reports whether the result is worth sending.
func (f *fetch) collect(partitions []*fetchedPartition) (enough bool) {
	var total int64
	follower := f.session.follower
	f.holding = nil
	for _, p := range partitions {
		if p.got.Records != nil {
			_ = p.got.Records.Close() // it only releases the segment
		}
		if follower != nil {
			follower.Start = p.logStart
		}
		if p.replica == nil {
			p.replica, p.err = f.api.readable(f.call, p.partitionRef)
		}
		if p.replica != nil {
			p.got, p.err = p.replica.Fetch(replica.Fetch{
				Offset: p.offset, MaxBytes: min(int64(p.maxBytes), f.maxBytes-total), Oversize: total == 0,
				Committed: f.committed, LeaderEpoch: p.leaderEpoch, LastEpoch: p.lastEpoch, Follower: follower, Watch: &p.watch,
			})
		}
		if p.got.Records != nil {
			total += p.got.Records.Len()
			f.holding = append(f.holding, p)
		}
		// If a partition has more than fits, waiting would add nothing.
		enough = enough || p.err != nil || p.got.Diverging != nil || p.got.More
	}
	if follower != nil {
		follower.Again = true
	}
	return enough || total >= f.minBytes || len(f.session.partitions) == 0
}

// park waits, and collects again whenever a partition changes. The ranges that it holds are collected again
// too, even when the time is up, since a replica vouches for a range's CRCs only for a few seconds.
func (f *fetch) park(ctx context.Context, maxWait time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	for {
		inTime := f.session.changes.Await(ctx)
		if f.collect(inTurn(append(f.holding, f.session.takeChanges()...))) || !inTime {
			return
		}
	}
}

func (f *fetch) reply(response *kmsg.FetchResponse) wire.Reply {
	due := inTurn(f.session.due)
	reply := wire.Reply{Message: response, Records: make([]*zerocopy.Range, 0, len(due))}
	answers := make([]kmsg.FetchResponseTopicPartition, 0, len(due)) // the topics share it
	var last *fetchedPartition
	for _, p := range due {
		if !p.hasNews() {
			continue
		}
		if last == nil || p.topicRef != last.topicRef {
			response.Topics = append(response.Topics, kmsg.FetchResponseTopic{Topic: p.name, TopicID: p.id})
		}
		last, answers = p, append(answers, f.answer(p))
		topic := &response.Topics[len(response.Topics)-1]
		topic.Partitions = answers[len(answers)-1-len(topic.Partitions):]
		reply.Records = append(reply.Records, p.got.Records)
		if p.got.Records != nil && f.session.follower == nil {
			p.replica.Sent(p.got.Records.Len())
		}
	}
	return reply
}

func (f *fetch) answer(p *fetchedPartition) kmsg.FetchResponseTopicPartition {
	type aborted = kmsg.FetchResponseTopicPartitionAbortedTransaction
	answer := kmsg.NewFetchResponseTopicPartition()
	answer.Partition = p.index
	if p.err != nil {
		answer.HighWatermark, answer.ErrorCode = -1, kerrors.Code(p.err)
		if f.version < 6 {
			answer.ErrorCode = beforeStorageErrors(answer.ErrorCode)
		}
		if f.session.follower != nil && errors.Is(p.err, kerr.OffsetOutOfRange) {
			answer.LogStartOffset = p.got.Start
		}
		if p.replica == nil { // Kafka has null only for a partition that it knows
			answer.AbortedTransactions = []aborted{}
		}
		return answer
	}
	answer.HighWatermark, answer.LastStableOffset, answer.LogStartOffset = p.got.HighWatermark, p.got.LastStable, p.got.Start
	if diverging := p.got.Diverging; diverging != nil {
		answer.DivergingEpoch.Epoch, answer.DivergingEpoch.EndOffset = diverging.Epoch, diverging.End
	}
	if f.committed {
		answer.AbortedTransactions = make([]aborted, len(p.got.Aborted))
		for i, a := range p.got.Aborted {
			answer.AbortedTransactions[i] = aborted{ProducerID: a.ProducerID, FirstOffset: a.FirstOffset}
		}
		// Not every client sorts them.
		slices.SortFunc(answer.AbortedTransactions, func(a, b aborted) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	}
	return answer
}
