package replica

import "golang.org/x/sync/errgroup"

// eagerOpens is how many logs a start waits for. Beyond that it puts off those of
// partitions without other replicas, which have nothing to tell the controller.
const eagerOpens = 256

// mayPutOff is for a replica that has its role, and whose log is not open.
func (m *Manager) mayPutOff(r *Replica) bool {
	return !m.config.Lazy(r.topic) && !r.shared() && m.wasCreated(r) && m.eager.Add(1) > eagerOpens
}

// openIfPutOff comes before any use of what the replica knows of its log.
func (r *Replica) openIfPutOff() {
	if r.putOff.Load() {
		_ = r.wake() // the replica keeps its fault
		if r.putOff.Swap(false) {
			r.manager.needsAttention(r)
		}
	}
}

// openTheRest opens the logs that were put off, unless a request comes first.
func (m *Manager) openTheRest() {
	var work errgroup.Group
	work.SetLimit(concurrentOpens)
	for r := range m.replicas() {
		if r.putOff.Load() {
			work.Go(func() error { r.openIfPutOff(); return nil })
		}
	}
	_ = work.Wait()
}
