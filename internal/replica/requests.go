package replica

import (
	"maps"
	"sync"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/replica/isr"
)

// attention is the set of replicas that may have something to tell the controller.
type attention struct {
	mu       sync.Mutex // taken under a replica's mu
	replicas map[*Replica]struct{}
	signal   chan struct{}
}

func (a *attention) add(r *Replica) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.replicas[r] = struct{}{}
	signal(a.signal)
}

// Attention signals, to one receiver, that [Manager.Requests] may return something.
func (m *Manager) Attention() <-chan struct{} { return m.attention.signal }

// Requests returns what the replicas want of the controller, and queues the file work that
// their state calls for. It waits for no disk. With all it looks at every replica,
// which finds the followers that lag and the requests that were lost.
func (m *Manager) Requests(image *metadata.Image, now time.Time, all bool) (commands []metadata.Command) {
	m.attention.mu.Lock()
	replicas := maps.Keys(m.attention.replicas)
	m.attention.replicas = map[*Replica]struct{}{}
	m.attention.mu.Unlock()
	if all {
		replicas = m.replicas()
	}
	q := requests{report: metadata.ReportReplicas{Incarnation: m.config.Self}}
	for r := range replicas {
		q.add(r, image, now)
	}
	if q.report.Down != nil || q.report.Up != nil {
		commands = append(commands, q.report)
	}
	if q.changes.Changes != nil {
		commands = append(commands, q.changes)
	}
	return append(commands, q.raises...)
}

// requests gathers the replicas' wishes into few commands.
type requests struct {
	report  metadata.ReportReplicas
	changes metadata.ChangeISRs
	raises  []metadata.Command
}

func (q *requests) add(r *Replica, image *metadata.Image, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.retired || r.mustOpen() { // the replica asks for attention once its log is open
		return
	}
	r.files.queueWork(false)
	offline, reported := r.fault != nil, r.isr.ReportedOffline()
	switch {
	case reported && !offline:
		q.report.Up = append(q.report.Up, r.ref)
	case reported || !r.isr.Replicated(): // nobody could take over, and Metadata shows the replica offline anyway
	case offline || r.healer.mayLackRecords:
		q.report.Down = append(q.report.Down, r.ref)
	}
	q.addRaise(r)
	if offline {
		return
	}
	r.waiters.countIdleFetches()
	log := isr.Log{Start: r.logStart(), End: r.durableEnd(), EpochStart: r.epochStart()}
	if change := r.isr.Propose(image, log, r.manager.fullBrokers(), r.manager.config.Broker.Cluster.MaxLag, now); change != nil {
		q.changes.Changes = append(q.changes.Changes, *change)
	}
}

// addRaise needs the replica's mu.
func (q *requests) addRaise(r *Replica) {
	if r.epochIsBehindLog() {
		q.raises = append(q.raises, metadata.RaiseEpoch{ID: r.ref.Topic, Partition: r.ref.Index, Above: r.epochs.latest()})
	}
}
