package group

import (
	"testing"
)

func TestAClientThatJoinsAndVanishesLeavesNothing(t *testing.T) {
	for _, version := range []int16{3, 9} {
		w := newWorld(t, nil)
		slow := w.classic().join().sync()
		same(t, "state", w.state(), "Stable")
		other := w.classic().join()
		for range 2 * maxPendingMembers {
			ghost := w.classic()
			ghost.request.Version = version
			ghost.joinOnce()
			w.Do(func(*Machine) { ghost.abandon(w.Now) })
		}
		c := w.Machine.groups["g"].classic
		if len(c.members) != 2 || len(c.pendingMembers) > maxPendingMembers || len(c.pendingOrder) > maxPendingMembers {
			t.Fatalf("v%d: %d members, %d pending", version, len(c.members), len(c.pendingMembers))
		}
		slow.join()
		w.Advance(session)
		same(t, "whether the rebalance has ended", other.joined != nil, true)
		same(t, "pending", len(c.pendingMembers), 0)
	}

	w := newWorld(t, nil)
	w.classic().joinOnce()
	w.Advance(session)
	same(t, "a group that nobody joined", []int{len(w.Machine.groups), w.Records()}, []int{0, 0})
}
