package replica

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
)

// attention is the replicas that may have something to tell the controller.
type attention struct {
	mu       sync.Mutex // the innermost of all
	replicas map[*Replica]struct{}
	signal   chan struct{}
}

func (m *Manager) needsAttention(r *Replica) {
	a := &m.attention
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.replicas == nil {
		a.replicas = map[*Replica]struct{}{}
	}
	a.replicas[r] = struct{}{}
	select {
	case a.signal <- struct{}{}:
	default:
	}
}

// Attention signals, to one receiver, that [Manager.Requests] may have some.
func (m *Manager) Attention() <-chan struct{} { return m.attention.signal }

// Requests returns what the replicas want of the controller. With all it looks
// at every one, which finds followers that lag and requests that were lost.
func (m *Manager) Requests(image *metadata.Image, self metadata.Incarnation, now time.Time, all bool) (commands []metadata.Command) {
	m.attention.mu.Lock()
	replicas := slices.Collect(maps.Keys(m.attention.replicas))
	m.attention.replicas = nil
	m.attention.mu.Unlock()
	if all {
		replicas = slices.Collect(m.replicas())
	}
	report, changes := metadata.ReportReplicas{Incarnation: self}, metadata.ChangeISRs{}
	var raises []metadata.Command
	for _, r := range replicas {
		role := image.Partition(r.ref())
		if role == nil || m.find(r.topicID, r.index) != r {
			continue
		}
		r.healIfSafe()
		switch offline, known := r.Offline(), slices.Contains(role.Offline, self.ID); {
		case len(role.Replicas) == 1 && !known: // nobody could take over, and the broker says so itself
		case (offline || r.awaitsDoubt()) && !known:
			report.Down = append(report.Down, r.ref())
		case known && !offline:
			report.Up = append(report.Up, r.ref())
		}
		if raise, needed := r.epochToRaise(); needed && !r.shared() { // its log may have been put off
			raises = append(raises, raise)
		}
		if c := r.proposal(image, now); c != nil {
			changes.Changes = append(changes.Changes, *c)
		}
	}
	if report.Down != nil || report.Up != nil {
		commands = append(commands, report)
	}
	if changes.Changes != nil {
		commands = append(commands, changes)
	}
	return append(commands, raises...)
}
