package group

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/record"
)

func TestTheLeaderAssignsAndTheGroupCarriesItsPlan(t *testing.T) {
	w := newWorld(t, "group.initial.rebalance.delay.ms=3000")
	a := w.classic("sticky", "range").join()
	w.Advance(2 * time.Second)
	b, c := w.classic("range", "sticky").join(), w.classic("odd", "range", "sticky").join()
	w.Advance(3 * time.Second)
	same(t, "whether it waits again for more", a.joined == nil, true)
	w.Advance(time.Second)
	same(t, "generation, protocol and members", []int{int(a.generation), len(a.joined.Members), len(b.joined.Members)}, []int{1, 3, 0})
	same(t, "the vote", *c.joined.Protocol, "range")
	wantCode(t, "a stranger", w.classic("odd").join().joined.ErrorCode, kerr.InconsistentGroupProtocol)

	same(t, "whether a follower waits for the leader", b.sync().synced == nil, true)
	wantCode(t, "a commit before the plan", b.commit(1), kerr.RebalanceInProgress)
	a.sync()
	same(t, "parts", [][]byte{a.synced.MemberAssignment, b.synced.MemberAssignment, c.sync().synced.MemberAssignment}, [][]byte{{0, 3, 6}, {1, 4}, {2, 5}})

	w.Restart(true)
	w.beat(time.Hour, a, b, c)
	wantCode(t, "after a restart", a.heartbeat(), nil)
	same(t, "the part after a restart", c.sync().synced.MemberAssignment, []byte{2, 5})
}

func TestASilentMemberKeepsItsPlaceForItsSession(t *testing.T) {
	w := newWorld(t)
	a, b := w.classic(), w.classic()
	settle(t, a)
	settle(t, a, b)
	w.beat(session-time.Millisecond, a)
	wantCode(t, "just before", a.heartbeat(), nil)
	w.Advance(time.Millisecond)
	wantCode(t, "at the timeout", a.heartbeat(), kerr.RebalanceInProgress)
	wantCode(t, "a last commit", a.commit(5), nil)
	stale := a.generation
	settle(t, a)
	wantCode(t, "the silent one", b.commit(9), kerr.UnknownMemberID)
	wantCode(t, "an old generation", w.commitIn(nil, a.request.MemberID, stale, nil, 9), kerr.IllegalGeneration)
	wantCode(t, "an outsider", w.commitIn(nil, "", -1, nil, 9), kerr.UnknownMemberID)
	same(t, "the offset", w.fetch(false).Offset, 5)
}

func TestAMemberThatOnlyHeartbeatsIsRemovedAtTheRebalanceTimeout(t *testing.T) {
	for _, neglects := range []string{"join", "sync"} {
		w := newWorld(t)
		lazy, other := w.classic(), w.classic()
		settle(t, lazy)
		other.join()
		if neglects == "sync" {
			lazy.join()
			other.sync()
		}
		w.beat(rebalanceTimeout-time.Millisecond, lazy)
		same(t, "whether the other still waits", other.synced == nil && lazy.heartbeat() != kerr.UnknownMemberID.Code, true)
		w.Advance(time.Millisecond)
		wantCode(t, neglects, lazy.heartbeat(), kerr.UnknownMemberID)
		settle(t, other)
	}
}

func TestAClientThatJoinsAndVanishesLeavesNothing(t *testing.T) {
	for _, version := range []int16{3, 9} {
		w := newWorld(t)
		slow := w.classic()
		settle(t, slow)
		other := w.classic().join()
		for range 2 * maxInvited {
			ghost := w.classic()
			ghost.request.Version = version
			ghost.joinOnce()
			w.Do(func(*Machine) { ghost.abandon(w.Now) })
		}
		c := w.Machine.groups["g"].classic
		if len(c.members) != 2 || len(c.invited) > maxInvited || len(c.inviteOrder) > maxInvited {
			t.Fatalf("v%d: %d members, %d invited", version, len(c.members), len(c.invited))
		}
		slow.join()
		w.Advance(session)
		same(t, "whether the rebalance has ended", other.joined != nil, true)
		same(t, "invited", len(c.invited), 0)
	}

	w := newWorld(t)
	w.classic().joinOnce()
	w.Advance(session)
	same(t, "a group that nobody joined", []int{len(w.Machine.groups), w.Records()}, []int{0, 0})
}

func TestAStaticMemberFencesItsOldProcess(t *testing.T) {
	w := newWorld(t)
	first, other := w.static("one"), w.classic()
	settle(t, first)
	settle(t, first, other)
	for _, version := range []int16{9, 5} {
		second := w.static("one")
		second.request.Version = version
		second.join()
		same(t, "generation", second.generation, other.generation)
		same(t, "whether it is told to assign", second.joined.LeaderID == second.joined.MemberID && !second.joined.SkipAssignment, false)
		same(t, "its part", second.sync().synced.MemberAssignment, []byte{0, 2, 4, 6})
		w.Restart(true)
		wantCode(t, "the other", other.heartbeat(), nil)
		wantCode(t, "the old process", first.heartbeat(), kerr.FencedInstanceID)
		wantCode(t, "its commit", first.commit(1), kerr.FencedInstanceID)
		first = second
	}

	first.request.Version = 9
	first.join() // a leader that joins starts a rebalance
	third := w.static("one").join()
	wantCode(t, "the join that waited", first.joined.ErrorCode, kerr.FencedInstanceID)
	other.join()
	wantCode(t, "the newest", third.joined.ErrorCode, nil)
}

func TestLimitsGiveKafkasErrors(t *testing.T) {
	w := newWorld(t, "group.max.size=2")
	a := w.classic()
	settle(t, a)
	for want, spoil := range map[*kerr.Error]func(*kmsg.JoinGroupRequest){
		kerr.InvalidGroupID:            func(q *kmsg.JoinGroupRequest) { q.Group = "" },
		kerr.InvalidSessionTimeout:     func(q *kmsg.JoinGroupRequest) { q.SessionTimeoutMillis = 5999 },
		kerr.UnknownMemberID:           func(q *kmsg.JoinGroupRequest) { q.MemberID = "made up" },
		kerr.InconsistentGroupProtocol: func(q *kmsg.JoinGroupRequest) { q.ProtocolType = "connect" },
		kerr.GroupMaxSizeReached:       func(q *kmsg.JoinGroupRequest) { q.Protocols[0].Metadata = make([]byte, maxGroupBytes) },
		kerr.InvalidRequest:            func(q *kmsg.JoinGroupRequest) { q.InstanceID = new(string(make([]byte, maxNameBytes+1))) },
	} {
		c := w.classic()
		spoil(&c.request)
		wantCode(t, "join", c.join().joined.ErrorCode, want)
	}
	wantCode(t, "the member meanwhile", a.heartbeat(), nil)
	settle(t, a, w.classic())
	wantCode(t, "a third", w.classic().join().joined.ErrorCode, kerr.GroupMaxSizeReached)
	wantCode(t, "delete", kerrors.Code(w.Machine.DeleteGroup("g")), kerr.NonEmptyGroup)
}

func TestOffsetsExpireAWeekAfterTheGroupEmpties(t *testing.T) {
	w := newWorld(t, "offsets.retention.check.interval.ms=60000", "group.max.session.timeout.ms=2000000000")
	a := w.classic()
	a.request.SessionTimeoutMillis, a.request.RebalanceTimeoutMillis = 2_000_000_000, 2_000_000_000
	settle(t, a)
	a.commit(3)
	w.Advance(week + time.Hour)
	b := w.classic().join()
	w.Advance(2 * time.Minute)
	same(t, "in a rebalance, a week on", w.fetch(false).Offset, 3)

	b.leave()
	a.leave()
	w.Advance(week / 2)
	w.Restart(true)
	w.Advance(week/2 - time.Hour)
	same(t, "just before", w.fetch(false).Offset, 3)
	w.Advance(2 * time.Hour)
	none := w.fetch(false)
	same(t, "after", []string{w.state(), *none.Metadata}, []string{"absent", ""})
	same(t, "the offset", none.Offset, -1)
	w.Restart(true)
	same(t, "records", w.Records(), 0)
}

func TestOffsetsGoWithTheirTopic(t *testing.T) {
	w := newWorld(t)
	w.commitIn(nil, "", -1, nil, 3)
	w.apply(metadata.DeleteTopic{ID: w.image.Topic("t").ID})
	w.create("t", 1)
	same(t, "the offset in a new topic of the name", w.fetch(false).Offset, -1)
	w.Advance(time.Hour)
	same(t, "the group", w.state(), "absent")
}

func TestOffsetsInATransactionAppearWhenItCommits(t *testing.T) {
	w := newWorld(t)
	in := func(producer int64) *coordinator.Transaction {
		return &coordinator.Transaction{Producer: record.Producer{ID: producer}}
	}
	a, b := w.classic(), w.classic()
	settle(t, a)
	a.commit(1)
	wantCode(t, "pending", w.commitIn(in(7), a.request.MemberID, a.generation, nil, 2), nil)
	b.join()
	w.Advance(session)
	b.sync()
	wantCode(t, "the old member", w.commitIn(in(7), a.request.MemberID, a.generation, nil, 3), kerr.UnknownMemberID)
	w.Restart(false)
	wantCode(t, "a stable read", w.fetch(true).ErrorCode, kerr.UnstableOffsetCommit)
	same(t, "another read", w.fetch(false).Offset, 1)
	w.Marker(7, false)
	same(t, "after the abort", w.fetch(true).Offset, 1)

	w.commitIn(in(7), "", -1, nil, 4)
	w.Marker(7, true)
	same(t, "after a commit", w.fetch(true).Offset, 4)
	w.commitIn(in(7), "", -1, nil, 5)
	b.commit(6)
	w.Marker(7, true)
	same(t, "overtaken", w.fetch(true).Offset, 6)

	w.Full = true
	b.commit(7)
	same(t, "after a write that failed", w.fetch(true).Offset, 6)
}
