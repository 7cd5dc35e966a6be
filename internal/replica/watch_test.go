package replica

import (
	"testing"
	"time"
)

func TestAWatchFiresOnceUnlessItIsStopped(t *testing.T) {
	all, a, _, _ := three(t)
	all.converge()
	fired, watches := make([]int, 4), make([]Watch, 4)
	for i := range watches {
		watches[i].OnChange = func() { fired[i]++ }
		got, err := a.replica().Fetch(Fetch{LeaderEpoch: AnyEpoch, LastEpoch: AnyEpoch, Watch: &watches[i]})
		all.must(err)
		all.want("idle", got.Idle, true)
	}
	watches[0].Stop()
	watches[3].Stop()
	a.write("x")
	a.write("y")
	all.converge()
	all.want("fired", fired, []int{0, 1, 1, 0})
}

func TestASessionsRequestsKeepAnIdleFollowerInSyncOnlyWhileItsWatchIsSet(t *testing.T) {
	all, a, b, c := three(t)
	all.converge()
	idle := func(n *node) (*Follower, *Watch) {
		follower, watch := &Follower{Incarnation: n.self()}, &Watch{OnChange: func() {}}
		got, err := a.replica().Fetch(Fetch{LeaderEpoch: all.role().LeaderEpoch, LastEpoch: AnyEpoch, Follower: follower, Watch: watch})
		all.must(err)
		all.want("idle", got.Idle, true)
		return follower, watch
	}
	stays, _ := idle(b)
	leaves, forgotten := idle(c)
	forgotten.Stop()
	stays.Requested(time.Now().Add(time.Hour))
	leaves.Requested(time.Now().Add(time.Hour))
	a.write("x")
	all.commit(a.requests(time.Hour)...)
	all.want("the ISR", all.role().ISR, []int32{0, 1})

	all.spread()
	stays.Requested(time.Now().Add(2 * time.Hour))
	all.commit(a.requests(2 * time.Hour)...)
	all.want("the ISR after requests that do not fetch the record", all.role().ISR, []int32{0})
}
