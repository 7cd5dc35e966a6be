package replica

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/replica/producers"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// reopenLogs closes and opens every log, with no change of roles.
func (c *cluster) reopenLogs() {
	for _, n := range c.up() {
		c.must(n.replica().files.close(true))
		n.replica().files.openNow(false)
	}
}

// changeSettings changes a setting that the logs have to be told of.
func (c *cluster) changeSettings() {
	was := c.image.Topic("t").Settings
	now := map[string]string{}
	maps.Copy(now, was)
	now["segment.ms"] = fmt.Sprint(1_000_000 + c.image.Index)
	c.commit(metadata.SetTopicSettings{ID: topicID, Was: was, Now: now})
	c.spread()
}

func (c *cluster) reassign(target ...int32) {
	c.commit(metadata.Reassign{Moves: []metadata.Move{{Ref: metadata.Ref{Topic: topicID}, Target: target}}})
}

// appendVerified writes a transaction's first batch, of which the coordinator was asked under guard.
func (n *node) appendVerified(from record.Producer, guard producers.Guard) error {
	batch, err := record.Encode(0, record.Options{Producer: &from, Transactional: true}, record.Record{Key: []byte("k")})
	n.must(err)
	_, err = n.replica().Append(Append{Batch: batch, LeaderEpoch: AnyEpoch, Verified: &guard})
	return err
}

func (n *node) appendMarker(from record.Producer) {
	_, err := n.tryAppend(record.EncodeMarker(0, from, record.Marker{}, time.Time{}), true)
	n.must(err)
}

func TestTheCoordinatorsWordOutlastsAChangeOfSettings(t *testing.T) {
	all, a, _, _ := three(t)
	from := record.Producer{ID: 5}
	beforeTheEnd, _ := a.replica().NeedsVerifying(from.ID, from.Epoch)
	a.appendMarker(from)
	afterTheEnd, _ := a.replica().NeedsVerifying(from.ID, from.Epoch)
	all.changeSettings()
	all.wantError("a late write to the transaction that ended", a.appendVerified(from, beforeTheEnd), kerr.InvalidTxnState)
	all.must(a.appendVerified(from, afterTheEnd))
}

func TestAWriteThatWasVerifiedUnderAnotherLeaderIsSentAgain(t *testing.T) {
	all, a, _, _ := three(t)
	guard, _ := a.replica().NeedsVerifying(5, 0)
	for _, leader := range []int32{1, 0} {
		all.reassign(leader, 1-leader, 2)
		all.commit(metadata.Elect{Partitions: []metadata.Ref{{Topic: topicID}}})
		all.spread()
	}
	all.wantError("the write", a.appendVerified(record.Producer{ID: 5}, guard), kerr.NotLeaderForPartition)
}

func TestAMarkerThatIsNotCommittedHoldsReadersBackAcrossAChangeOfSettings(t *testing.T) {
	all, a, _, _ := three(t)
	from := record.Producer{ID: 5}
	guard, _ := a.replica().NeedsVerifying(from.ID, from.Epoch)
	all.must(a.appendVerified(from, guard))
	all.must(a.replica().use((*openLog).Sync))
	all.converge()
	a.appendMarker(from)
	all.changeSettings()
	all.want("the marks", a.marks(), Marks{LastStable: 0, HighWatermark: 1})
}

func (n *node) storedEpochs() epochs {
	stored, _, err := kafkadir.ReadEpochs(n.replica().dir)
	n.must(err)
	return stored
}

func TestAnEpochWhoseFirstBatchFoundNoRoomLeavesTheFile(t *testing.T) {
	all, a, b, c := three(t)
	a.write("x")
	all.converge()
	lead := func(n *node) {
		all.reassign(n.id, 1-n.id, c.id)
		all.commit(metadata.Elect{Partitions: []metadata.Ref{{Topic: topicID}}})
		all.spread()
	}
	a.write("y")
	lead(b)
	b.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpReserve {
			return syscall.ENOSPC
		}
		return nil
	})
	_, err := b.tryAppend(batchOf(nil, record.Record{Value: make([]byte, 1<<19)}), true)
	all.wantError("the first batch", err, kerr.KafkaStorageError)
	b.disk.Intercept(nil)
	lead(a)
	all.wantEverywhere("0:x", "1:y")
	all.want("the file", b.storedEpochs(), epochs{{}})
}

// Retention empties a log in the background, at any moment.
func TestEmptyingALogLeavesTheEntryOfAnEpochThatIsBeginning(t *testing.T) {
	all, a, _, _ := three(t)
	a.write("x")
	all.converge()
	all.commit(metadata.RaiseEpoch{ID: topicID, Above: 6})
	all.spread()
	log := a.replica().log
	var renamed, emptied atomic.Bool
	a.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpRename && strings.Contains(op.Path, kafkadir.EpochsName) {
			renamed.Store(true)
		}
		if op.Kind == vfs.OpSyncDir && renamed.Load() && !emptied.Swap(true) {
			return log.TruncateBefore(1)
		}
		return nil
	})
	a.write("y")
	all.want("whether it was emptied, and the epoch of y", []any{emptied.Load(), a.storedEpochs().at(1)}, []any{true, 7})
}

// deleteKeyEverywhere has the replicas forget both the key k and its tombstone.
func (c *cluster) deleteKeyEverywhere(replicas ...*node) {
	replicas[0].write("k")
	replicas[0].write("other=v")
	for range 3 {
		for range 3 {
			fetchAll(1, replicas...)
		}
		time.Sleep(2 * time.Millisecond) // for the horizon to pass
		for _, n := range replicas {
			c.must(n.replica().use((*openLog).Clean))
		}
	}
	c.want("the leader's log", replicas[0].log(everything), []string{"2:other=v"})
}

func TestAReplicaThatIsAssignedAgainIsCopiedAnew(t *testing.T) {
	for name, interrupt := range map[string]struct{ away, back func(*node) }{
		"its node was down":      {func(n *node) { n.stop(); n.fence() }, (*node).start},
		"its node missed images": {func(*node) {}, (*node).learn},
		"its removal failed": {
			func(n *node) { n.disk.Intercept(failRemovals) },
			func(n *node) {
				n.learn()
				n.stop()
				n.disk.Intercept(nil)
				n.start()
			},
		},
	} {
		for _, movedBefore := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", moved before: ", movedBefore), func(t *testing.T) {
				all, a, b, c := three(t, "cleanup.policy=compact", "delete.retention.ms=0")
				if movedBefore {
					all.reassign(0, 1)
					all.spread()
					all.reassign(0, 1, 2)
					all.spread()
				}
				a.write("k=v")
				all.converge()
				interrupt.away(c)
				all.reassign(0, 1)
				a.learn()
				b.learn()
				all.deleteKeyEverywhere(a, b)
				all.reassign(0, 1, 2)
				interrupt.back(c)
				all.wantEverywhere("2:other=v")
				all.want("in sync", len(all.role().ISR), 3)
			})
		}
	}
}

func failRemovals(op vfs.Op) error {
	if op.Kind == vfs.OpRemove {
		return errors.New("the disk broke")
	}
	return nil
}

func TestAMoveGoesOnFromWhatItHadCopiedBeforeARestart(t *testing.T) {
	all, a, _, c := three(t)
	all.reassign(0, 1)
	all.spread()
	a.write("x")
	a.write("y")
	all.converge()
	all.reassign(0, 1, 2)
	all.spread()
	c.fetch()
	c.crash(0)
	c.start()
	all.want("its log", c.log(everything), []string{"0:x"})
}

func TestAReplicaThatWentBackBehindATombstoneIsCopiedAnew(t *testing.T) {
	for _, restarts := range []int{1, 2} {
		all, a, b, c := three(t, "cleanup.policy=compact", "delete.retention.ms=0")
		a.write("k=v")
		all.converge()
		c.stop()
		backup := c.disk.Clone()
		c.start()
		all.converge()
		all.deleteKeyEverywhere(a, b, c)
		c.die()
		c.disk = backup
		for range restarts {
			c.stop()
			c.start()
			all.want("its log, until it hears from a leader", c.log(everything), []string{"0:k=v"})
		}
		all.wantEverywhere("2:other=v")
		all.want("in sync", len(all.role().ISR), 3)
	}
}

func TestACopyFromScratchStartsOverIfItsNextLeaderHasDroppedATombstone(t *testing.T) {
	for name, begin := range map[string]func(all *cluster, c *node){
		"added": func(all *cluster, _ *node) {
			all.reassign(0, 1)
			all.spread()
			all.reassign(0, 1, 2)
		},
		"wiped": func(_ *cluster, c *node) {
			c.die()
			c.disk = vfs.NewMemory()
			c.start()
		},
	} {
		for _, restarts := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", restarts: ", restarts), func(t *testing.T) {
				all, a, b, c := three(t, "cleanup.policy=compact", "delete.retention.ms=0")
				a.write("k=v")
				a.write("k")
				a.write("other=v")
				for range 3 { // only the next leader compacts
					all.converge()
					time.Sleep(2 * time.Millisecond) // for the tombstone's horizon to pass
					all.must(b.replica().use((*openLog).Clean))
				}
				begin(all, c)
				all.spread()
				c.fetch()
				all.want("the logs", [][]string{b.log(everything), c.log(everything)}, [][]string{{"2:other=v"}, {"0:k=v"}})
				a.die()
				if restarts {
					c.stop()
					c.start()
				}
				all.wantEverywhere("2:other=v")
			})
		}
	}
}

func TestAReplicaThatWasOnlyDownKeepsItsCompactedLog(t *testing.T) {
	all, a, _, c := three(t, "cleanup.policy=compact")
	// Once it has been in sync again, it no longer matters that it once went back.
	c.stop()
	backup := c.disk.Clone()
	c.start()
	c.stop()
	c.disk = backup
	c.start()
	a.write("k=1")
	all.converge()

	c.die()
	a.write("k=2")
	a.write("k=3")
	all.converge()
	all.must(a.replica().use((*openLog).Clean))
	c.start()
	all.converge()
	all.want("the logs", [][]string{a.log(everything), c.log(everything)}, [][]string{{"2:k=3"}, {"0:k=1", "2:k=3"}})
}

func TestAnAppendWithoutFollowersNeverTimesOut(t *testing.T) {
	all, a, _, _ := three(t)
	all.reassign(a.id)
	all.spread()
	pending, r := a.write("v"), a.replica()
	r.mu.Lock()
	r.isr.HighWatermark = pending.Offset // as it is until the log has reported the batch durable
	r.mu.Unlock()
	pending.allReplicas, pending.deadline = true, time.Now().Add(-time.Second)
	time.AfterFunc(10*time.Millisecond, func() { r.onDurable(pending.last + 1) })
	all.must(pending.Wait(t.Context()))
}
