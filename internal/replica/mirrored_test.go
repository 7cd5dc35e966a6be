package replica

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/record"
)

func newMirroringCluster(t failer) *cluster {
	c := newClusterWithoutTopic(t)
	c.commit(metadata.StartMirror{Source: metadata.MirrorSource{Cluster: "source"}})
	c.commit(metadata.MirrorTopic{Run: c.image.Index, ID: topicID, Create: new(theTopic(nil))})
	c.spread()
	return c
}

// sourceLog returns batches of one record, with a leader epoch for each. The second of every four begins a transaction, which the fourth commits.
func sourceLog(epochs ...int32) (log []record.Batch) {
	for offset, epoch := range epochs {
		from := record.Producer{ID: int64(offset / 4)}
		batch, _ := record.Encode(0, record.Options{Producer: &from, Transactional: offset%4 == 1}, record.Record{Key: []byte("source")})
		if offset%4 == 3 {
			batch = record.EncodeMarker(0, from, record.Marker{Commit: true}, time.Time{})
		}
		batch.SetBaseOffset(int64(offset))
		batch.SetLeaderEpoch(epoch)
		log = append(log, batch)
	}
	return log
}

// copyFrom has a node that takes itself for the leader copy some batches of a source, whose log starts at an offset.
func (n *node) copyFrom(source []record.Batch, start int64, count int) {
	copier, err := n.replica().Copier(context.Background())
	if err == nil && copier.End() < start {
		err = copier.StartAgainAt(start)
	}
	if err != nil {
		return
	}
	if batches := source[copier.End():min(int(copier.End())+count, len(source))]; len(batches) > 0 {
		p, err := copier.Append(batches, 0)
		n.must(err)
		p.allReplicas = false
		n.must(p.Wait(context.Background()))
	}
}

// tryEndCopying does not wait for the followers.
func (n *node) tryEndCopying() error {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_, err := n.replica().EndCopying(ended)
	if errors.Is(err, errNoAgreement) {
		n.must(n.replica().use(func(log *openLog) error { return log.Sync() }))
	}
	return err
}

func (c *cluster) promote() {
	c.commit(metadata.BeginPromotion{})
	for range 2 {
		c.converge()
		if c.nodes[c.role().Leader].tryEndCopying() == nil {
			c.commit(metadata.FinishPromotion{Topics: []metadata.ID{topicID}})
		}
	}
	c.spread()
	c.want("mirrored", c.image.Topic("t").Mirrored, (*metadata.Mirrored)(nil))
}

func TestAFollowerWithMoreOfTheSourceThanItsNewLeaderKeepsWhatIsCommitted(t *testing.T) {
	for name, source := range map[string][]record.Batch{"epochs": sourceLog(3, 7, 7), "no epochs": sourceLog(-1, -1, -1)} {
		t.Run(name, func(t *testing.T) {
			c := newMirroringCluster(t)
			defer c.close()
			c.nodes[0].copyFrom(source, 0, 1)
			c.converge()
			c.nodes[0].copyFrom(source, 0, 2)
			c.nodes[0].die()

			// It returns only once the promoted partition has grown past its end.
			c.promote()
			for range 3 {
				c.nodes[1].write("ours")
			}
			c.nodes[0].start()
			c.wantEverywhere("0:source", "1:ours", "2:ours", "3:ours")
		})
	}
}

func TestAPromotionWaitsUntilNoFollowerHasAnOpenTransactionThatItsLeaderLacks(t *testing.T) {
	c, source := newMirroringCluster(t), sourceLog(3, 7)
	defer c.close()
	c.nodes[0].copyFrom(source, 0, 1)
	c.converge()
	c.nodes[0].copyFrom(source, 0, 1)
	c.nodes[2].fetch()
	c.nodes[0].die()
	c.commit(metadata.BeginPromotion{})
	c.spread()
	c.wantError("before the follower has heard from the leader", c.nodes[1].tryEndCopying(), errNoAgreement)
	c.converge()
	c.must(c.nodes[1].tryEndCopying())
	c.want("the follower", c.nodes[2].log(everything), []string{"0:source"})
}

// Leaders copy a source, whose start may pass them, and are promoted at any moment, under the faults
// of [TestWhatWasCommittedOutlivesAnyOrderOfEvents].
func TestAMirroredPartitionOutlivesAnyOrderOfEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newMirroringCluster(t)
		defer c.close()
		epochs := slices.Sorted(slices.Values(rapid.SliceOfN(rapid.Int32Range(-1, 6), 24, 24).Draw(t, "epochs")))
		source, sourceStart, writes := sourceLog(epochs...), int64(0), 0
		committed := map[int64]string{} // by offset, from the source's start on
		entries := func(n *node, below int64) map[int64]string {
			found := map[int64]string{}
			for _, entry := range n.log(below) {
				var offset int64
				_, _ = fmt.Sscan(strings.Replace(entry, ":", " ", 1), &offset)
				found[offset] = entry
			}
			return found
		}
		check := func(t *rapid.T) {
			for _, n := range c.up() {
				for offset, entry := range entries(n, n.highWatermark()) {
					if was, known := committed[offset]; known && was != entry {
						t.Fatalf("broker %d has committed %s, and another %s", n.id, entry, was)
					}
					committed[offset] = entry
				}
			}
			maps.DeleteFunc(committed, func(offset int64, entry string) bool {
				return offset < sourceStart && strings.Contains(entry, "source")
			})
			for _, n := range c.up() {
				has := entries(n, everything)
				for offset, entry := range committed {
					if c.role().Trusts(n.id) && has[offset] != entry {
						t.Fatalf("broker %d could be elected with %v, and %s is committed", n.id, n.log(everything), entry)
					}
				}
			}
		}
		write := func(t *rapid.T) {
			count := rapid.IntRange(1, 3).Draw(t, "count")
			for _, n := range c.up() {
				n.copyFrom(source, sourceStart, count)
				writes++
				_, _ = n.tryAppend(batchOf(nil, record.Record{Key: fmt.Append(nil, "own", writes)}), true)
			}
		}
		events := c.events()
		events[""], events["write"], events["write again"], events["write once more"] = check, write, write, write
		events["the source deletes"] = func(t *rapid.T) { sourceStart = min(sourceStart+rapid.Int64Range(0, 3).Draw(t, "by"), 20) }
		events["promote"] = func(*rapid.T) {
			if mirror := c.image.Mirror; mirror.Follows() {
				c.commit(metadata.BeginPromotion{})
			} else if leader := c.role().Leader; mirror != nil && leader != metadata.NoLeader && c.nodes[leader].manager != nil && c.nodes[leader].tryEndCopying() == nil {
				c.commit(metadata.FinishPromotion{Topics: []metadata.ID{topicID}})
			}
		}
		t.Repeat(events)

		c.startAll()
		for range 3 + writes/10 {
			c.converge()
		}
		check(t)
		c.want("in sync", len(c.role().ISR), 3)
		if c.image.Mirror != nil {
			c.promote()
		}
		leader := c.nodes[c.role().Leader]
		leader.write("last")
		c.converge()
		check(t)
		marks := leader.marks()
		c.want("the last stable offset", marks.LastStable, marks.HighWatermark)
	})
}

func TestEveryCallThatEndsTheCopyingNamesTheAbortedTransaction(t *testing.T) {
	c := newMirroringCluster(t)
	defer c.close()
	c.nodes[0].copyFrom(sourceLog(3, 3), 0, 2)
	c.commit(metadata.BeginPromotion{})
	c.spread()
	c.wantError("before the followers have the marker", c.nodes[0].tryEndCopying(), errNoAgreement)
	c.converge()
	producers, err := c.nodes[0].replica().EndCopying(context.Background())
	c.must(err)
	c.want("aborted", len(producers) == 1 && producers[0].Aborted, true)
}
