package recovery_test

import (
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/health"
	"github.com/kauri/kauri/internal/tool/recovery"
)

const toldWhy = "'kauri cluster recover' has replaced it"

// recoverThird has the last voter survive. The others ask each other before they would ask it.
func (w *world) recoverThird() {
	c := w.client(1)
	c.create("t", everywhere)
	c.produce("t", "old")
	c.Close()
	w.cutPower(1, 2, 3)
	w.recover(3)
}

func TestOldNodesThatFindTheNewClusterDoNotStart(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		w.recoverThird()
		w.start(3)
		for _, ids := range [][]int{{1}, {1, 2}} {
			for _, err := range w.tryStart(ids...) {
				wantErrorSaying(w, err, toldWhy)
			}
		}

		// Any node of the new cluster tells them, with or without a controller.
		w.joinEmpty(4, 3)
		w.stop(3)
		w.nodes[1].controllers, w.nodes[1].join = "", peerAddress(4)
		wantErrorSaying(w, w.tryStart(1)[0], toldWhy)

		// The refusals have cost them nothing.
		w.nodes[1].controllers, w.nodes[1].join = oldVoters, ""
		w.start(1, 2)
		same(w, "the old cluster's records", w.committed(1, "t"), "old")
	})
}

func TestAnOldMajorityAndTheNewClusterLeaveEachOtherAlone(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		w.recoverThird()
		w.start(1, 2)
		w.start(3) // with the old --controllers
		w.wantSplit(3, "the cluster that this one was recovered from")

		// An empty node is told of both, and first of the old one.
		w.wipe(4)
		w.nodes[4].controllers += ",4@" + peerAddress(4)
		w.start(4)
		renewed, old := w.client(3), w.client(1)
		renewed.promote(4)
		renewed.reassign("t", 3, 4)
		time.Sleep(5 * time.Second) // for its vote
		w.cutPower(3, 4)
		w.start(3, 4) // neither is the only voter now, and the old controller refuses both

		renewed.produce("t", "new")
		old.produce("t", "rival")
		time.Sleep(time.Minute)
		same(w, "the new cluster's records", w.committed(4, "t"), "old new")
		same(w, "the old cluster's records", w.committed(2, "t"), "old rival")
		w.wantSplit(1, "node 3 at 127.0.0.3:9093 is in a cluster that was recovered from this one")
	})
}

func TestWipedNodesWithTheOldFlagsWaitForTheSurvivor(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		w.recoverThird()
		w.wipe(1, 2)
		for _, err := range w.tryStart(1, 2) {
			wantErrorSaying(w, err, "deadline exceeded")
		}
		w.start(1, 2, 3)
		same(w, "the records", w.committed(1, "t"), "old")
	})
}

func TestAWipedNodeWithTheOldFlagsStartsBesideOneThatIsStillJoining(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		w.recoverThird()
		w.start(3)
		w.wipe(1, 2)
		w.nodes[2].controllers, w.nodes[2].join = "2@"+peerAddress(2), peerAddress(9) // where nobody is
		must(w, w.tryStart(1, 2)[0])
	})
}

func TestARecoveredClusterCanBeRecoveredAgain(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		w.recoverThird()
		w.start(3)
		w.joinEmpty(4, 3)
		c := w.client(3)
		c.reassign("t", 3, 4)
		c.produce("t", "new")
		w.cutPower(3, 4)

		damaged := w.nodes[4].disk.Clone()
		flipBit(w, damaged, quorum.DirName, "kauri.image", 100)
		_, err := planFor(damaged)
		wantErrorSaying(w, err, "kauri.image")

		w.recover(4)
		w.start(4)
		same(w, "the records", w.committed(4, "t"), "old new")
		w.nodes[1].join = peerAddress(4)
		for _, err := range w.tryStart(1, 3) { // of the first cluster, and of the second
			wantErrorSaying(w, err, toldWhy)
		}
	})
}

func TestTwoRecoveredSurvivorsAreNoticed(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		w.recoverThird()
		w.recover(2)
		w.start(2, 3)
		w.wantSplit(2, "node 3 at 127.0.0.3:9093 is in a cluster that was recovered from another survivor")
		w.wantSplit(3, "node 2 at")
		w.stop(2)
		w.eventually("the split has ended", func() bool { return !w.health(3).Has(health.SplitCluster) })
	})
}

func TestBothSidesKnowOfASplitAndARecoveryCanBeUndone(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		w.recoverThird()
		w.start(1, 2)
		w.nodes[3].controllers = "" // so only the old side knows where the other is
		w.start(3)
		for id := range w.nodes {
			w.wantSplit(id, "Choose one")
		}
		w.client(3).produce("t", "left-behind")
		w.client(1).produce("t", "kept")

		w.stop(3)
		w.wipe(3)
		w.start(3)
		for id := range w.nodes {
			w.eventually("all is well", func() bool { return w.health(id).Problems == nil })
		}
		same(w, "the records", w.committed(3, "t"), "old kept")
	})
}

func TestAnUnrelatedClusterAtAnOldAddressIsNoSplit(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		w.recoverThird()
		w.wipe(1)
		w.nodes[1].controllers = "1@" + peerAddress(1)
		w.start(1)
		w.start(3)
		time.Sleep(time.Minute)
		same(w, "whether either tells of a split", w.health(1).Has(health.SplitCluster) || w.health(3).Has(health.SplitCluster), false)
	})
}

func (w *world) health(id int) *health.Report {
	w.Helper()
	c := w.client(id)
	defer c.Close()
	report, err := (&admin.Client{Kgo: c.kgo}).Health(c.ctx)
	must(w, err)
	return report
}

// wantSplit waits until a node that is ready tells of a split in some words.
func (w *world) wantSplit(id int, words string) {
	w.Helper()
	w.eventually("a node says: "+words, func() bool {
		report := w.health(id)
		split, _ := report.Find(health.SplitCluster)
		return report.Ready() && strings.Contains(split.Detail, words)
	})
}

func TestARecoveryIsRefusedWhileAnotherNodeIsUp(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		apply := func(lost ...int32) error {
			plan, err := recovery.NewPlan(recovery.Config{DataDir: dataDir, FS: w.nodes[3].disk, Network: w.network, Lost: lost})
			must(w, err)
			return errors.Join(plan.Apply(), plan.Close())
		}
		w.joinEmpty(4, 1) // which does not vote
		time.Sleep(time.Second)
		w.stop(3)
		before := filesUnder(w, w.nodes[3].disk, dataDir)
		wantErrorSaying(w, apply(), "by node 1 at 127.0.0.1:9093 and node 2 at 127.0.0.2:9093 and node 4 at 127.0.0.4:9093.")
		w.stop(1, 2)
		wantErrorSaying(w, apply(1), "give --lost-node 4")
		same(w, "whether a refusal leaves the files alone", maps.Equal(filesUnder(w, w.nodes[3].disk, dataDir), before), true)
		must(w, apply(4))
	})
}

func TestANodeThatWaitsLongForAMajorityPointsToTheRecovery(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		w.stop(1, 2, 3)
		wantErrorSaying(w, w.tryStart(1)[0], "deadline exceeded")
		same(w, "whether its log does", w.nodes[1].said.has("Losing a majority"), true)
	})
}
