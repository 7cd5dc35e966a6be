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

	"github.com/kauri/kauri/internal/admin"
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
		kgo.OnPartitionsAssigned(r.onAssigned),
		kgo.OnPartitionsRevoked(r.onRevoked),
		kgo.OnPartitionsLost(r.onRevoked),
		kgo.AdjustFetchOffsetsFn(r.resume),
	)
}

// protocolOptions picks the group protocol and assignor that the group's members use. If it has
// none, or cannot be described, the classic protocol is used, since every broker has it.
func (r *consumer) protocolOptions(ctx context.Context) []kgo.Opt {
	g, err := r.cluster.DescribeGroup(ctx, r.group)
	switch {
	case err != nil || g.Protocol != "consumer" || len(g.Members) == 0:
		return []kgo.Opt{kgo.Balancers(kgo.RangeBalancer(), kgo.RoundRobinBalancer(), kgo.StickyBalancer(), kgo.CooperativeStickyBalancer())}
	case g.Assignor == "range":
		return []kgo.Opt{kgo.ServerSideBalancer(), kgo.Balancers(kgo.RangeBalancer())}
	}
	return []kgo.Opt{kgo.ServerSideBalancer(), kgo.Balancers(kgo.StickyBalancer())} // which asks for the broker's uniform assignor
}

func (r *consumer) onAssigned(_ context.Context, _ *kgo.Client, gained map[string][]int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, partition := range gained[r.topic] {
		r.addCursor(partition)
	}
	r.assigned = true
}

func (r *consumer) onRevoked(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, partition := range lost[r.topic] {
		delete(r.cursors, partition)
	}
	r.assigned = false
}

// resume puts the cursors at the group's committed offsets, or at --from where there is none.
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
			c.next = r.spans[r.named(partition)].from
			offsets[r.topic][partition] = kgo.NewOffset().At(c.next)
		}
	}
	r.resumed = true
	return offsets, nil
}

// expectsMore reports whether the group may be about to assign more partitions to this member.
// Under the consumer protocol and cooperative assignors a new member starts with none, until the
// other members have revoked theirs.
func (r *consumer) expectsMore(ctx context.Context) bool {
	if r.group == "" || len(r.cursors) >= len(r.spans) {
		return false
	}
	if r.idleSince.IsZero() {
		r.idleSince = time.Now()
	}
	g, err := r.cluster.DescribeGroup(ctx, r.group)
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

// commit commits the cursors that have moved. With --follow, a failure that a later commit may
// make up for is only a warning, unless this commit is the last.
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
	// What was printed is committed even after an interrupt.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stallTimeout)
	defer cancel()
	var failed error
	r.client.CommitOffsetsSync(ctx, map[string]map[int32]kgo.EpochOffset{r.topic: offsets},
		func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
			failed = err
			if err != nil {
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
	err := admin.Cannot(failed, "commit to group %q, which may get some records again", r.group)
	if r.follow && !last && willRejoin(failed) {
		r.noteFailure(err)
		return nil
	}
	return err
}

// willRejoin reports whether a member recovers from err by joining the group again.
func willRejoin(err error) bool {
	code, refused := errors.AsType[*kerr.Error](err)
	return !refused || code.Retriable || slices.Contains([]*kerr.Error{
		kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.FencedMemberEpoch, kerr.StaleMemberEpoch,
	}, code)
}
