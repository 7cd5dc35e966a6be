package broker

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

const readCommitted = 1

type partitionRef struct {
	topicRef
	index int32
}

// wanted is what a client asks of one partition.
type wanted struct {
	partitionRef
	offset, logStart       int64 // the second is a follower's own
	maxBytes               int32
	leaderEpoch, lastEpoch int32
}

// A fetchPart is one partition of a Fetch that is being served.
type fetchPart struct {
	wanted
	replica *replica.Replica
	got     replica.Fetched
	err     error
}

// A fetch is a Fetch request, with its session's partitions filled in.
type fetch struct {
	parts              []fetchPart
	version            int16
	committed          bool
	minBytes, maxBytes int64
	follower           *replica.Follower // nil for a consumer
}

func (b *Broker) fetch(call *wire.Call, request *kmsg.FetchRequest) wire.Wait {
	return b.beginFetch(call, request, &b.sessions, nil)
}

// followerFetch is served only between nodes.
func (b *Broker) followerFetch(_ *wire.Call, request *kmsg.FetchRequest) wire.Wait {
	who := metadata.Incarnation{ID: request.ReplicaState.ID, Epoch: uint64(request.ReplicaState.Epoch)}
	return b.beginFetch(nil, request, &b.followerSessions, &replica.Follower{Incarnation: who})
}

func (b *Broker) beginFetch(call *wire.Call, request *kmsg.FetchRequest, sessions *fetchSessions, follower *replica.Follower) wire.Wait {
	var owner string
	if call != nil {
		owner = call.Principal
	}
	parts, session, err := sessions.resolve(owner, request, time.Now())
	if err != nil {
		response := kmsg.NewPtrFetchResponse()
		response.ErrorCode = kerrors.Code(err)
		return wire.Now(response)
	}
	limit := int64(b.settings.MaxFetchBytes)
	f := fetch{
		parts: parts, follower: follower, version: request.Version, committed: request.IsolationLevel == readCommitted,
		minBytes: min(int64(request.MinBytes), limit), maxBytes: min(int64(request.MaxBytes), limit),
	}
	for i := range f.parts {
		p := &f.parts[i]
		p.replica, p.err = b.readable(call, p.partitionRef)
	}
	maxWait, incremental := min(millis(request.MaxWaitMillis), b.settings.IdleTime), request.SessionEpoch > 0
	return func(ctx context.Context) wire.Reply {
		if !f.collect() && maxWait > 0 {
			f.park(ctx, maxWait)
		}
		response := kmsg.NewPtrFetchResponse()
		if session != nil {
			response.SessionID, f.parts = session.id, sessions.answered(session, f.parts, incremental)
		}
		return f.reply(response)
	}
}

// collect finds what there is now, and reports whether that is worth sending.
func (f *fetch) collect() (enough bool) {
	var total int64
	for i := range f.parts {
		p := &f.parts[i]
		if p.got.Records != nil {
			_ = p.got.Records.Close() // it only lets go of a pin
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
		// With more than can be sent, waiting would add nothing.
		enough = enough || p.err != nil || p.got.Diverging != nil || p.got.More
	}
	if f.follower != nil {
		f.follower.Again = true
	}
	return enough || total >= f.minBytes || len(f.parts) == 0
}

// park collects again whenever a partition moves.
func (f *fetch) park(ctx context.Context, maxWait time.Duration) {
	moved := make(replica.Watcher, 1)
	for _, p := range f.parts {
		p.replica.Watch(moved)
	}
	defer func() {
		for _, p := range f.parts {
			p.replica.Unwatch(moved)
		}
	}()
	timeout := time.NewTimer(maxWait)
	defer timeout.Stop()
	// The first look covers what came before the watch.
	for !f.collect() {
		select {
		case <-moved:
		case <-timeout.C:
			f.checkAgainBeforeSending()
			return
		case <-ctx.Done():
			return
		}
	}
}

// checkAgainBeforeSending is for a fetch that has waited with fewer bytes than it wanted.
// The wait may have been longer than a replica trusts what it has written or checked.
func (f *fetch) checkAgainBeforeSending() {
	if slices.ContainsFunc(f.parts, func(p fetchPart) bool { return p.got.Records != nil }) {
		f.collect()
	}
}

func (f *fetch) reply(response *kmsg.FetchResponse) wire.Reply {
	reply := wire.Reply{Message: response}
	for i := range f.parts {
		p := &f.parts[i]
		if i == 0 || p.topicRef != f.parts[i-1].topicRef {
			response.Topics = append(response.Topics, kmsg.FetchResponseTopic{Topic: p.name, TopicID: p.id})
		}
		topic := &response.Topics[len(response.Topics)-1]
		topic.Partitions = append(topic.Partitions, f.answer(p))
		if reply.Records = append(reply.Records, p.got.Records); p.got.Records != nil && f.follower == nil {
			p.replica.Sent(p.got.Records.Len())
		}
	}
	return reply
}

func (f *fetch) answer(p *fetchPart) kmsg.FetchResponseTopicPartition {
	type aborted = kmsg.FetchResponseTopicPartitionAbortedTransaction
	answer := kmsg.NewFetchResponseTopicPartition()
	answer.Partition = p.index
	if p.err != nil {
		if answer.HighWatermark, answer.ErrorCode = -1, kerrors.Code(p.err); f.version < 6 {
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
