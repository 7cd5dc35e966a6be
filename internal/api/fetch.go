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
)

// fetchAPI serves Fetch, to consumers or to followers. A fetch collects a range of each
// partition's log. With fewer bytes than its minimum, it waits until a replica signals or its time
// is up, and collects again. The response holds the ranges, which the server sends from their files.
type fetchAPI struct {
	*Node
	sessions *fetchSessions
}

// readCommitted is that isolation level on the wire.
const readCommitted = 1

// A fetchPosition is what a client asks of one partition.
type fetchPosition struct {
	partitionRef
	offset, logStart       int64 // logStart is a follower's own log start offset
	maxBytes               int32
	leaderEpoch, lastEpoch int32
}

// A fetchedPartition is one partition of a Fetch that is being served.
type fetchedPartition struct {
	fetchPosition
	replica *replica.Replica
	got     replica.Fetched
	err     error
}

// A fetch is a Fetch request, with its session's partitions filled in.
type fetch struct {
	partitions         []fetchedPartition
	version            int16
	committed          bool
	minBytes, maxBytes int64
	follower           *replica.Follower // nil for a consumer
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
	return a.beginFetch(call, request, nil)
}

// followerFetch is served only between nodes.
func (a fetchAPI) followerFetch(_ *wire.Call, request *kmsg.FetchRequest) wire.Wait {
	who := metadata.Incarnation{ID: request.ReplicaState.ID, Epoch: uint64(request.ReplicaState.Epoch)}
	return a.beginFetch(nil, request, &replica.Follower{Incarnation: who})
}

func (a fetchAPI) beginFetch(call *wire.Call, request *kmsg.FetchRequest, follower *replica.Follower) wire.Wait {
	var owner string
	if call != nil {
		owner = call.Principal
	}
	partitions, session, err := a.sessions.resolve(owner, request, time.Now())
	if err != nil {
		response := kmsg.NewPtrFetchResponse()
		response.ErrorCode = kerrors.Code(err)
		return wire.Now(response)
	}
	limit := int64(a.Settings.MaxFetchBytes)
	f := fetch{
		partitions: partitions, follower: follower, version: request.Version, committed: request.IsolationLevel == readCommitted,
		minBytes: min(int64(request.MinBytes), limit), maxBytes: min(int64(request.MaxBytes), limit),
	}
	for i := range f.partitions {
		p := &f.partitions[i]
		p.replica, p.err = a.readable(call, p.partitionRef)
	}
	maxWait, incremental := min(millis(request.MaxWaitMillis), a.Settings.IdleTime), request.SessionEpoch > 0
	return func(ctx context.Context) wire.Reply {
		if !f.collect() && maxWait > 0 {
			f.park(ctx, maxWait)
		}
		response := kmsg.NewPtrFetchResponse()
		if session != nil {
			response.SessionID, f.partitions = session.id, a.sessions.answered(session, f.partitions, incremental)
		}
		return f.reply(response)
	}
}

// collect reads each partition's current range, and reports whether the result is worth sending.
func (f *fetch) collect() (enough bool) {
	var total int64
	for i := range f.partitions {
		p := &f.partitions[i]
		if p.got.Records != nil {
			_ = p.got.Records.Close() // it only releases the segment
		}
		if f.follower != nil {
			f.follower.Start = p.logStart
		}
		if p.replica != nil {
			p.got, p.err = p.replica.Fetch(replica.Fetch{
				Offset: p.offset, MaxBytes: min(int64(p.maxBytes), f.maxBytes-total), Oversize: total == 0,
				Committed: f.committed, LeaderEpoch: p.leaderEpoch, LastEpoch: p.lastEpoch, Follower: f.follower,
			})
		}
		if p.got.Records != nil {
			total += p.got.Records.Len()
		}
		// If a partition has more than fits, waiting would add nothing.
		enough = enough || p.err != nil || p.got.Diverging != nil || p.got.More
	}
	if f.follower != nil {
		f.follower.Again = true
	}
	return enough || total >= f.minBytes || len(f.partitions) == 0
}

// park waits, and collects again whenever a partition changes.
func (f *fetch) park(ctx context.Context, maxWait time.Duration) {
	moved := make(replica.Watcher, 1)
	for _, p := range f.partitions {
		moved.Watch(p.replica)
	}
	defer func() {
		for _, p := range f.partitions {
			moved.Unwatch(p.replica)
		}
	}()
	timeout := time.NewTimer(maxWait)
	defer timeout.Stop()
	// The first collect finds what was appended before the watches began.
	for !f.collect() {
		select {
		case <-moved:
		case <-timeout.C:
			// A replica vouches for a range's CRCs only for a few seconds, and the wait may have been longer.
			if slices.ContainsFunc(f.partitions, func(p fetchedPartition) bool { return p.got.Records != nil }) {
				f.collect()
			}
			return
		case <-ctx.Done():
			return
		}
	}
}

func (f *fetch) reply(response *kmsg.FetchResponse) wire.Reply {
	reply := wire.Reply{Message: response}
	for i := range f.partitions {
		p := &f.partitions[i]
		if i == 0 || p.topicRef != f.partitions[i-1].topicRef {
			response.Topics = append(response.Topics, kmsg.FetchResponseTopic{Topic: p.name, TopicID: p.id})
		}
		topic := &response.Topics[len(response.Topics)-1]
		topic.Partitions = append(topic.Partitions, f.answer(p))
		reply.Records = append(reply.Records, p.got.Records)
		if p.got.Records != nil && f.follower == nil {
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
		if f.follower != nil && errors.Is(p.err, kerr.OffsetOutOfRange) {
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
