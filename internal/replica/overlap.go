package replica

import "golang.org/x/sync/errgroup"

// Overlap runs n steps, each of which may append to one replica, and keeps the
// order of each replica's steps. The first append of a leader epoch waits for the syncs of
// leader-epoch-checkpoint, so such appends run side by side: after a failover, one request may bring hundreds.
func Overlap(n int, replicaOf func(i int) *Replica, step func(i int)) {
	var slow map[*Replica][]int
	for i := range n {
		r := replicaOf(i)
		if n == 1 || r == nil || slow[r] == nil && r.hasBegunEpoch() {
			step(i)
			continue
		}
		if slow == nil {
			slow = map[*Replica][]int{}
		}
		slow[r] = append(slow[r], i)
	}
	if slow == nil {
		return
	}
	var work errgroup.Group
	work.SetLimit(concurrentSyncs)
	for _, steps := range slow {
		work.Go(func() error {
			for _, i := range steps {
				step(i)
			}
			return nil
		})
	}
	_ = work.Wait() // each step has its own outcome
}

func (r *Replica) hasBegunEpoch() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.epochs.latest() == r.isr.Role.LeaderEpoch
}
