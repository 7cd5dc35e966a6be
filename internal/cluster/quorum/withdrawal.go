package quorum

// A node whose disk is stalled or failing does more harm than a dead one. It answers raft's
// heartbeats, which touch no disk, so as the controller it is never replaced. It cannot store the
// metadata, so it never learns that it leads nothing, and keeps its clients waiting.
//
// Such a node therefore withdraws, and acts as if it were dead:
//
//  1. It goes silent in raft. If it was the controller, the others elect another.
//  2. Its bulletins say that it has withdrawn, so the controller fences it at once.
//  3. Once it is fenced it turns its clients away, and they find the new leaders.
//
// It does so only while a majority of the voters says that it is fit. So if every disk is slow,
// or the node is alone, it stays and does what it can.
//
// Once its disk is well it waits a while before it comes back, twice as long after each relapse,
// so that a disk which comes and goes does not move the partitions to and fro. It comes back at
// once if the others no longer make a majority.

import (
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/kafka/retry"
)

// RelapseTime is how long a node must have been back for its next probation to be a first one.
const RelapseTime = 10 * time.Minute

// NewProbations returns how long a disk must have been well before its node comes back, each time in a row.
func NewProbations() *retry.Backoff { return retry.Doubling(5*time.Second, time.Minute) }

// withdrawal decides when this node takes no part. Only [Node.makeRounds] uses its plain fields.
type withdrawal struct {
	*consensus
	fenced atomic.Bool // another node has seen this one fenced since it withdrew
	// turnsAway has the latest answer to whether clients are to be turned away, until that is taken.
	turnsAway chan bool

	turnedAway bool
	changed    time.Time // when it last withdrew or came back
	lastSick   time.Time
	probation  time.Duration
	probations *retry.Backoff
}

// TurnAway tells one receiver when clients are to be turned away, and when no longer.
func (n *Node) TurnAway() <-chan bool { return n.withdrawal.turnsAway }

// Withdrawn reports whether this node takes no part in the cluster, because of its disk.
func (c *consensus) Withdrawn() bool { return c.withdrawn.Load() }

func (w *withdrawal) reconsider(own Bulletin, now time.Time) {
	sick := own.Condition.IsSick()
	if own.Unfit { // which a disk is before it counts as stalled again
		w.lastSick = now
	}
	onProbation := own.Withdrawn && now.Sub(w.lastSick) < w.probation
	switch withdraws := (sick || onProbation) && w.othersSuffice(sick); {
	case withdraws && !own.Withdrawn:
		w.withdraw(own, now)
	case !withdraws && own.Withdrawn:
		w.comeBack(sick || onProbation, now)
	}
	// Without word of the fence, two sessions are enough for it, unless there is no controller at all.
	turnsAway := w.Withdrawn() && (w.fenced.Load() || now.Sub(w.changed) >= 2*w.config.Session)
	if turnsAway != w.turnedAway {
		w.turnedAway = turnsAway
		select {
		case <-w.turnsAway:
		default:
		}
		w.turnsAway <- turnsAway
	}
}

// othersSuffice reports whether the other voters can make a majority. A sick node counts those on
// probation too, since they come back when they see that it has gone.
func (w *withdrawal) othersSuffice(sick bool) bool {
	var voters, fit int
	for _, m := range w.Members() {
		if !m.Votes {
			continue
		}
		voters++
		if b, fresh := w.bulletins.of(m.Directory); fresh && !b.Unfit && (sick || !b.Withdrawn) && m.Directory != w.self.Directory {
			fit++
		}
	}
	return 2*fit > voters
}

func (w *withdrawal) withdraw(own Bulletin, now time.Time) {
	if now.Sub(w.changed) >= RelapseTime { // as it is the first time
		w.probations = NewProbations()
	}
	w.changed, w.probation = now, w.probations.NextBackOff()
	w.fenced.Store(false)
	w.withdrawn.Store(true)
	w.stream.silence()
	w.config.Logger.Error("this node leaves its work to the others until its disk is well", "disk", own.Condition.String(), "reason", own.Reason)
}

func (w *withdrawal) comeBack(early bool, now time.Time) {
	w.changed = now
	w.withdrawn.Store(false)
	w.stream.resume()
	if early {
		w.config.Logger.Warn("this node takes part again, since too few of the other voters are well")
	} else {
		w.config.Logger.Info("this node takes part again")
	}
}
