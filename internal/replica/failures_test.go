package replica

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

func three(t *testing.T, settings ...string) (all *cluster, a, b, c *node) {
	all = newCluster(t, settings...)
	t.Cleanup(all.close)
	return all, all.nodes[0], all.nodes[1], all.nodes[2]
}

func fetchAll(times int, nodes ...*node) {
	for range times {
		for _, n := range nodes {
			n.fetch()
		}
	}
}

func TestNothingIsSeenOrAcknowledgedBeforeTheWholeISRHasIt(t *testing.T) {
	all, a, b, c := three(t)
	p := a.write("x")
	fetchAll(2, b)
	c.fetch()
	got, err := a.replica().Fetch(Fetch{Oversize: true, LeaderEpoch: AnyEpoch, LastEpoch: AnyEpoch})
	all.want("before the last says so", []any{acknowledged(p), got.Records == nil, err}, []any{false, true, nil})
	c.fetch()
	all.want("after", []any{acknowledged(p), a.highWatermark()}, []any{true, 1})
}

func TestAFollowerKeepsWhatItDoesNotKnowToBeCommitted(t *testing.T) {
	all, a, b, c := three(t)
	p := a.write("x")
	fetchAll(2, b, c)
	all.want("acknowledged, and the follower's mark", []any{acknowledged(p), b.highWatermark()}, []any{true, 0})
	b.crash(0)
	b.start()
	a.learn()
	b.learn()
	all.commit(metadata.ChangeISRs{Changes: []metadata.ISRChange{{Ref: a.replica().ref, Version: all.role().Version, MinISR: 2, Add: map[int32]uint64{1: b.self().Epoch}}}})
	a.die()
	all.want("leader", all.role().Leader, 1)

	_, err := b.replica().ListOffset(Latest, false, AnyEpoch)
	all.wantError("the end, before the new leader knows it", err, kerr.OffsetNotAvailable)
	all.wantEverywhere("0:x")
	listed, err := b.replica().ListOffset(Latest, false, AnyEpoch)
	all.want("the end", []any{listed.Offset, err}, []any{1, nil})
}

func TestTailsFromEpochsThatTheOtherNeverSawAreCut(t *testing.T) {
	all, a, b, c := three(t)
	a.write("shared")
	all.converge()
	lead := func(n *node) {
		all.commit(metadata.Reassign{Moves: []metadata.Move{{Ref: a.replica().ref, Target: []int32{n.id, 1 - n.id, 2}}}},
			metadata.Elect{Partitions: []metadata.Ref{a.replica().ref}})
		all.spread()
	}
	lost := a.write("a1")
	lead(b)
	b.write("b1")
	b.write("b2")
	lead(a)
	a.write("a2")
	lead(b)
	fetchAll(4, c)
	a.fetch()
	all.want("the mark after a fetch that diverges", []int64{b.highWatermark(), a.highWatermark()}, []int64{1, 1})
	all.wantEverywhere("0:shared", "1:b1", "2:b2")
	all.wantError("the write that was cut", lost.Wait(t.Context()), kerr.NotLeaderForPartition)
}

func TestAnEpochThatWroteNothingIsForgotten(t *testing.T) {
	for _, tornTail := range []bool{false, true} {
		all, a, b, _ := three(t)
		a.write("x")
		all.converge()
		if !tornTail {
			all.reopenLogs() // which drops the zeros that were written ahead
		}
		// As if the power went between the entry and its first batch.
		all.must(kafkadir.WriteEpochs(b.replica().dir, epochs{{Number: 0, Start: 0}, {Number: 7, Start: 1}}))
		b.crash(0)
		b.start()
		a.learn()
		a.write("y")
		all.wantEverywhere("0:x", "1:y")
		all.reopenLogs()
		all.want("epochs", []epochs{b.replica().epochs, b.storedEpochs()}, []epochs{{{}}, {{}}})
	}
}

func TestAnUncleanElectionHappensOnlyWhenAskedAndShowsToConsumers(t *testing.T) {
	all, a, b, c := three(t)
	a.write("x")
	all.converge()
	c.die()
	a.write("y")
	all.converge()
	b.die()
	a.die()
	c.start()
	all.want("the leader", all.role().Leader, metadata.NoLeader)
	all.commit(metadata.Elect{Unclean: true, Partitions: []metadata.Ref{{Topic: topicID}}})
	a.start()
	all.converge()
	c.write("z")
	all.wantEverywhere("0:x", "1:z")
	end, err := c.replica().EndOfEpoch(0, AnyEpoch)
	all.want("where a consumer's epoch ends", []any{end.End, err}, []any{1, nil})
}

func TestALoneLeaderCommitsNothingAndIsNotTrustedAfterAPowerCut(t *testing.T) {
	all, a, b, c := three(t, "no.sync=true")
	a.write("x")
	all.converge()
	waiting := a.write("y")
	c.stop()
	c.fence()
	b.stop()
	b.fence()
	a.learn()
	all.wantError("a write that was waiting", waiting.Wait(t.Context()), kerr.NotEnoughReplicasAfterAppend)
	_, err := a.tryAppend(batchOf(nil, record.Record{}), true)
	all.wantError("acks=all", err, kerr.NotEnoughReplicas)
	a.write("z")
	all.want("the mark", a.highWatermark(), 1)

	a.crash(0)
	a.start()
	all.want("its log and the leader", []any{a.log(everything), all.role().Leader}, []any{[]string{}, metadata.NoLeader})
	b.start()
	c.start()
	all.wantEverywhere("0:x")
}

func TestAPowerCutEverywhereLosesNothingThoughOneNodeStaysDown(t *testing.T) {
	for down := range 3 {
		all, a, b, c := three(t)
		p := a.write("x")
		fetchAll(2, b, c)
		all.want("acknowledged", acknowledged(p), true)
		for _, n := range all.nodes {
			n.crash(0)
		}
		for _, n := range all.nodes {
			if n.id != int32(down) {
				n.start()
			}
		}
		all.nodes[down].fence()
		all.wantEverywhere("0:x")
		all.want("in sync", len(all.role().ISR), 2)
	}
}

func TestALateRequestCannotAddAnEmptyDisk(t *testing.T) {
	all, a, b, c := three(t)
	a.write("x")
	b.die()
	b.start()
	all.spread()
	fetchAll(2, c, b)
	late := a.requests(0)
	all.want("requests", len(late), 1)
	p := a.write("y")
	fetchAll(2, c)
	all.want("acknowledged without the one that is proposed", acknowledged(p), false)

	b.stop()
	b.disk = vfs.NewMemory()
	b.start()
	all.commit(late...)
	all.want("in sync", all.role().ISR, []int32{0, 2})
	a.die()
	all.wantEverywhere("0:x", "1:y")
}

func TestAFollowerThatIsBehindTheLeadersStartBeginsThere(t *testing.T) {
	all, a, b, c := three(t)
	a.write("x")
	all.converge()
	b.die()
	a.write("y")
	sent := func() record.Batch {
		return batchOf(&record.Producer{ID: 5}, record.Record{Key: []byte("deleted")}, record.Record{Key: []byte("z")})
	}
	_, err := a.tryAppend(sent(), true)
	all.must(err)
	all.converge()
	all.wantError("deleting, before the follower has", a.tryDeleteBefore(3), kerr.RequestTimedOut)
	fetchAll(2, c)
	all.must(a.tryDeleteBefore(3))

	b.start()
	all.wantEverywhere("3:z")
	a.die()
	all.converge()
	again, err := b.tryAppend(sent(), true)
	all.want("a retry at the new leader, and its marks", []any{again.Offset, err, b.marks()}, []any{2, nil, Marks{3, 4, 4}})
}

func TestTombstonesWaitForAReplicaThatIsDown(t *testing.T) {
	all, a, b, c := three(t, "cleanup.policy=compact", "delete.retention.ms=0")
	a.write("k=v")
	all.converge()
	c.die()
	a.write("k")
	a.write("other=v")
	clean := func() {
		for range 3 {
			all.converge()
			time.Sleep(2 * time.Millisecond) // for the horizon to pass
			for _, n := range []*node{a, b} {
				all.must(n.replica().use((*openLog).Clean))
			}
		}
	}
	clean()
	all.want("while it is down", [][]string{a.log(everything), b.log(everything)}, slices.Repeat([][]string{{"1:k", "2:other=v"}}, 2))
	c.start()
	clean()
	all.want("once it has it", [][]string{a.log(everything), b.log(everything)}, slices.Repeat([][]string{{"2:other=v"}}, 2))
	all.must(c.replica().use((*openLog).Clean))
	all.want("whether the late one has the value", slices.Contains(c.log(everything), "0:k=v"), false)
}

func (n *node) flip(position int64) {
	file, err := n.disk.Edit("/data/t-0/00000000000000000000.log")
	n.must(err)
	b := make([]byte, 1)
	_, err = file.ReadAt(b, position)
	n.must(err)
	b[0] ^= 0x10
	_, err = file.WriteAt(b, position)
	n.must(errors.Join(err, file.Sync(), file.Close()))
}

func TestADamagedLeaderStepsDownAndIsCopiedAnew(t *testing.T) {
	for _, position := range []int64{7, 16, 65} { // an offset, the magic, a record
		all, a, _, _ := three(t)
		a.write("x")
		a.write("y")
		all.converge()
		a.flip(position)
		a.manager.scrub()
		all.commit(a.requests(0)...)
		all.want("leader and ISR", []any{all.role().Leader, all.role().ISR}, []any{1, []int32{1, 2}})
		all.spread()
		names, _ := a.disk.List("/data/t-0")
		all.want("whether the damaged copy is kept meanwhile", slices.ContainsFunc(names, isSetAside), true)
		all.wantEverywhere("0:x", "1:y")
		names, _ = a.disk.List("/data/t-0")
		all.want("in sync, and whether it is still kept", []any{len(all.role().ISR), slices.ContainsFunc(names, isSetAside)}, []any{3, false})
	}
}

func TestOldSegmentsStayIfTheLastCopyProvesDamagedToo(t *testing.T) {
	all, a, b, c := three(t, "min.insync.replicas=1")
	a.write("x")
	a.write("y")
	all.converge()
	for _, n := range []*node{a, b, c} {
		n.flip(65)
		n.manager.scrub()
		all.commit(n.requests(0)...)
		all.spread()
	}
	all.want("the leader", all.role().Leader, metadata.NoLeader)
	for _, n := range []*node{a, b} {
		names, _ := n.disk.List("/data/t-0")
		all.want("whether the old segment is kept, and whether healing would remove it",
			[]bool{slices.ContainsFunc(names, manifest.IsAside), slices.ContainsFunc(names, isSetAside)}, []bool{true, false})
	}
}

func TestOldSegmentsStayIfTheLeadersCopyHasAGap(t *testing.T) {
	all, a, b, c := three(t)
	a.write("x")
	all.converge()
	for _, n := range []*node{a, b, c} { // as a repair leaves a log that has lost offset 1
		batch, err := record.Encode(2, record.Options{}, record.Record{Key: []byte("y")})
		all.must(err)
		batch.SetLeaderEpoch(all.role().LeaderEpoch)
		copied, err := n.replica().follower.copy(position{leaderEpoch: all.role().LeaderEpoch, end: 1}, []record.Batch{batch})
		all.must(err)
		all.must(copied.Wait(t.Context()))
	}
	all.converge()
	c.flip(65)
	c.manager.scrub()
	all.commit(c.requests(0)...)
	all.wantEverywhere("0:x", "2:y")
	names, _ := c.disk.List("/data/t-0")
	all.want("in sync, and whether its old segment is kept", []any{len(all.role().ISR), slices.ContainsFunc(names, manifest.IsAside)}, []any{3, true})
}

func TestTheLastCopyIsNeverThrownAway(t *testing.T) {
	all, a, b, c := three(t, "min.insync.replicas=1")
	all.converge()
	b.die()
	c.die()
	a.write("x")
	a.flip(65)
	a.manager.scrub()
	b.start()
	all.converge()
	names, _ := a.disk.List("/data/t-0")
	all.want("leader, and whether its log is there", []any{all.role().Leader, slices.ContainsFunc(names, datadir.IsSegment)}, []any{metadata.NoLeader, true})
}

func TestOnlyTimeTakesAFollowerOutOfTheISR(t *testing.T) {
	all, a, b, c := three(t)
	all.converge()
	all.want("requests while all is idle", a.requests(time.Hour), []string{})
	for range 50 {
		a.write("x")
	}
	p := a.write("last")
	fetchAll(52, b)
	all.want("requests for one that is far behind", a.requests(0), []string{})
	shrink := a.requests(time.Minute)
	b.fetch()
	all.want("acknowledged before the controller agrees", acknowledged(p), false)
	all.commit(shrink...)
	all.spread()
	all.want("ISR, and acknowledged", []any{all.role().ISR, acknowledged(p)}, []any{[]int32{0, 1}, true})

	fetchAll(51, c)
	all.want("requests for one that has yet to say it has all", a.requests(0), []string{})
	all.converge()
	all.want("in sync", len(all.role().ISR), 3)
}

func TestAMovedReplicaGoesOnlyOnceItsSuccessorIsInSync(t *testing.T) {
	all, a, _, c := three(t)
	move := func(target ...int32) {
		all.commit(metadata.Reassign{Moves: []metadata.Move{{Ref: metadata.Ref{Topic: topicID}, Target: target}}})
		all.spread()
	}
	a.write("x")
	all.converge()
	move(0, 1)
	_, err := c.disk.Stat("/data/t-0")
	all.want("whether the dropped one is gone", err != nil, true)
	move(2)
	all.want("replicas meanwhile", all.role().Replicas, []int32{0, 1, 2})
	all.converge()
	all.want("leader, replicas and log", []any{all.role().Leader, all.role().Replicas, c.log(everything)}, []any{2, []int32{2}, []string{"0:x"}})
}

func TestADamagedLeaderEpochIsNeitherCopiedNorMissed(t *testing.T) {
	second := int64(len(batchOf(nil, record.Record{Key: []byte("x")})))
	for _, position := range []int64{12, 15} {
		all, a, b, c := three(t)
		a.write("x")
		all.converge()
		a.write("y")
		a.flip(second + position)
		fetchAll(3, b, c)
		all.want("the followers", [][]string{b.log(everything), c.log(everything)}, [][]string{{"0:x"}, {"0:x"}})
		a.manager.scrub()
		all.wantEverywhere("0:x")
	}
}

func TestAnOldCopyOfADirectoryIsNotTrusted(t *testing.T) {
	all, a, b, c := three(t)
	c.stop()
	backup := c.disk.Clone()
	c.start()
	all.converge()
	a.write("x")
	all.converge()
	a.die()
	b.die()
	c.die()
	c.disk = backup
	c.start()
	a.start()
	all.want("the leader", all.role().Leader, metadata.NoLeader)
	b.start()
	all.wantEverywhere("0:x")
}

func TestAMislaidDiskLeadsAgainWhenItReturns(t *testing.T) {
	all, a, b, c := three(t, "min.insync.replicas=1")
	all.converge()
	b.die()
	c.die()
	a.write("x")
	a.stop()
	mislaid := a.disk
	a.disk = vfs.NewMemory()
	a.start()
	b.start()
	all.want("the leader", all.role().Leader, metadata.NoLeader)
	a.stop()
	a.disk = mislaid
	a.start()
	all.wantEverywhere("0:x")
}

func TestALogThatStandsInAReplicasWayIsLeftAlone(t *testing.T) {
	all, _, b, _ := three(t)
	log, err := partition.Open("/data/u-0", partition.Options{FS: b.disk})
	all.must(err)
	_, err = log.Append(record.Record{})
	all.must(errors.Join(err, log.Close()))
	all.commit(metadata.CreateTopic{Name: "u", ID: metadata.ID{2}, Placement: metadata.Placement{Assignment: [][]int32{{0, 1}}, Limit: 2}})
	all.spread()
	all.want("offline", b.manager.Replica(metadata.ID{2}, 0).Offline(), true)
	all.commit(metadata.DeleteTopic{ID: metadata.ID{2}})
	all.spread()
	log, err = partition.Open("/data/u-0", partition.Options{FS: b.disk})
	all.must(err)
	all.want("its end", []any{log.EndOffset(), log.Close()}, []any{1, nil})
}

func TestAnAbortReachesAReplicaThatWasDownThroughCompactions(t *testing.T) {
	all, a, b, c := three(t, "cleanup.policy=compact", "delete.retention.ms=0")
	from := record.Producer{ID: 5}
	batch, err := record.Encode(0, record.Options{Producer: &from, Transactional: true}, record.Record{Key: []byte("aborted"), Value: []byte("v")})
	all.must(err)
	guard, _ := a.replica().NeedsVerifying(from.ID, from.Epoch)
	p, err := a.replica().Append(Append{Batch: batch, LeaderEpoch: AnyEpoch, Verified: &guard})
	all.must(errors.Join(err, p.Wait(t.Context())))
	all.converge()
	c.die()
	_, err = a.tryAppend(record.EncodeMarker(0, from, record.Marker{}, time.Time{}), true)
	all.must(err)
	a.write("other=v")
	for range 4 {
		all.converge()
		time.Sleep(2 * time.Millisecond) // for the horizon to pass
		all.must(errors.Join(a.replica().use((*openLog).Clean), b.replica().use((*openLog).Clean)))
	}
	c.start()
	all.converge()
	all.commit(metadata.Reassign{Moves: []metadata.Move{{Ref: c.replica().ref, Target: []int32{2, 0, 1}}}}, metadata.Elect{Partitions: []metadata.Ref{c.replica().ref}})
	all.converge()
	var visible []string
	all.must(c.replica().use(func(log *openLog) error {
		for r, err := range log.ScanCommitted(partition.Oldest) {
			all.must(err)
			visible = append(visible, string(r.Key))
		}
		return nil
	}))
	all.want("the last stable offset, and what is committed", []any{c.marks().LastStable, visible}, []any{3, []string{"other"}})
}
