package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/tool/terminal"
)

func (r *consumer) groupOptions(ctx context.Context) []kgo.Opt {
	return append(r.protocolOptions(ctx),
		kgo.ConsumerGroup(r.group),
		kgo.ConsumeTopics(r.topic),
		kgo.SessionTimeout(10*time.Second), // how long a killed command holds up its group
		kgo.HeartbeatInterval(time.Second),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(r.gain),
		kgo.OnPartitionsRevoked(r.lose),
		kgo.OnPartitionsLost(r.lose),
		kgo.AdjustFetchOffsetsFn(r.resume),
	)
}

// protocolOptions fit in with the group's members. If there are none, or they
// cannot be seen, the classic protocol serves, since every broker has it.
func (r *consumer) protocolOptions(ctx context.Context) []kgo.Opt {
	g, err := r.cluster.describeGroup(ctx, r.group)
	switch {
	case err != nil || g.Protocol != "consumer" || len(g.Members) == 0:
		return []kgo.Opt{kgo.Balancers(kgo.RangeBalancer(), kgo.RoundRobinBalancer(), kgo.StickyBalancer(), kgo.CooperativeStickyBalancer())}
	case g.Assignor == "range":
		return []kgo.Opt{kgo.ServerSideBalancer(), kgo.Balancers(kgo.RangeBalancer())}
	}
	return []kgo.Opt{kgo.ServerSideBalancer(), kgo.Balancers(kgo.StickyBalancer())} // asks for uniform
}

func (r *consumer) gain(_ context.Context, _ *kgo.Client, gained map[string][]int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, partition := range gained[r.topic] {
		r.addCursor(partition)
	}
	r.assigned = true
}

func (r *consumer) lose(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, partition := range lost[r.topic] {
		delete(r.cursors, partition)
	}
	r.assigned = false
}

// resume puts cursors at the group's offsets, or at --from where it has none.
func (r *consumer) resume(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for partition, offset := range offsets[r.topic] {
		c := r.cursors[partition]
		if c == nil {
			continue
		}
		if saved := offset.EpochOffset().Offset; saved >= 0 {
			c.next, c.saved = saved, saved
			r.overridden = r.overridden || !r.resumed && r.from != (terminal.Bound{})
		} else {
			c.next = r.spans[place{r.topic, partition}].from
			offsets[r.topic][partition] = kgo.NewOffset().At(c.next)
		}
	}
	r.resumed = true
	return offsets, nil
}

// expectsMore reports whether the group may be about to hand over partitions.
// Under the consumer protocol and cooperative assignors a new member starts
// with none, until the others have let go.
func (r *consumer) expectsMore(ctx context.Context) bool {
	if r.group == "" || len(r.cursors) >= len(r.spans) {
		return false
	}
	if r.idleSince.IsZero() {
		r.idleSince = time.Now()
	}
	g, err := r.cluster.describeGroup(ctx, r.group)
	if err != nil || time.Since(r.idleSince) > stallTimeout {
		return false
	}
	self, _ := r.client.GroupMetadata()
	accounted := len(r.cursors)
	for _, m := range g.Members {
		for _, p := range m.Assigned {
			if m.Member != self && p.Topic == r.topic {
				accounted++
			}
		}
	}
	return g.State != "Stable" || accounted < len(r.spans)
}

// commit saves the cursors that have moved. Unless this is the last chance, a
// follower only warns of a failure that a later commit may mend.
func (r *consumer) commit(ctx context.Context, last bool) error {
	if r.group == "" {
		return nil
	}
	offsets := map[int32]kgo.EpochOffset{}
	for partition, c := range r.cursors {
		if c.next >= 0 && c.next != c.saved {
			offsets[partition] = kgo.EpochOffset{Epoch: -1, Offset: c.next}
		}
	}
	if len(offsets) == 0 {
		return nil
	}
	last = last || ctx.Err() != nil
	// An interrupt must not lose the place.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stallTimeout)
	defer cancel()
	var failed error
	r.client.CommitOffsetsSync(ctx, map[string]map[int32]kgo.EpochOffset{r.topic: offsets},
		func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
			if failed = err; err != nil {
				return
			}
			for _, topic := range response.Topics {
				for _, answer := range topic.Partitions {
					failed = cmp.Or(failed, kerr.ErrorForCode(answer.ErrorCode))
				}
			}
		})
	if failed == nil {
		for partition, offset := range offsets {
			r.cursors[partition].saved = offset.Offset
		}
		return nil
	}
	err := cannot(failed, "commit to group %q, which may get some records again", r.group)
	if r.follow && !last && willRejoin(failed) {
		r.persist(err)
		return nil
	}
	return err
}

// willRejoin reports whether a member gets over err by joining again.
func willRejoin(err error) bool {
	code, refused := errors.AsType[*kerr.Error](err)
	return !refused || code.Retriable || slices.Contains([]*kerr.Error{
		kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.FencedMemberEpoch, kerr.StaleMemberEpoch,
	}, code)
}
