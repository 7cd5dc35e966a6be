package member

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/cluster/diskwatch"
	"github.com/kauri/kauri/internal/cluster/metadata"
)

// standing keeps the controller informed of one broker: that it is alive, which of its
// replicas are offline or want another ISR, and whether it wants to be fenced or to serve.
type standing struct {
	*Member
	newImage chan struct{} // holds one signal

	asking  chan struct{} // a lock, held while the broker asks to be fenced or unfenced
	leaving bool          // it has asked to be fenced for good; guarded by asking
}

// BeginServing has the controller unfence this broker, so that it can be elected, and keeps
// the controller informed from then on.
func (m *Member) BeginServing(ctx context.Context) error {
	if m.HasPeers() {
		if m.Roster == nil {
			m.Every(m.Settings.Cluster.Heartbeat, func(time.Time) { m.Quorum.Heartbeat(m.running, m.Self) })
		}
		m.background.Go((&chores{Member: m, balanced: time.Now()}).keepRunning)
		m.watchEvery(m.Settings.Cluster.Session/10, m.standing.heedFullDisks)
		m.watchEvery(m.Settings.Cluster.Session/4, m.standing.stepDownIfFull)
	}
	if err := Insist(ctx, func() error { return m.standing.report(ctx, true) }); err != nil {
		return err
	}
	if m.Latest().Version() < metadata.LatestVersion {
		m.background.Go(m.finishUpgrade)
	}
	m.background.Go(m.standing.keepReporting)
	return nil
}

// heedFullDisks lets the leaders here move their partitions off the brokers whose disks are full.
func (s *standing) heedFullDisks(time.Time) {
	var full []int32
	for id, ailment := range s.Quorum.Ailing() {
		if ailment.Condition == diskwatch.Full {
			full = append(full, id)
		}
	}
	slices.Sort(full)
	s.replicas.SetFullBrokers(full)
}

// stepDownIfFull gives the controller's role to a voter with room, before this one can store no command.
func (s *standing) stepDownIfFull(time.Time) {
	if s.Disk.Status().Condition == diskwatch.Full {
		s.Quorum.StepDown(diskwatch.Well)
	}
}

func (s *standing) noteImage() { signal(s.newImage) }

// signal leaves a signal in a channel that holds one, unless it has one.
func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// keepReporting reports whenever a replica or the metadata has changed. A follower that falls
// silent signals nothing, so it also looks at all replicas a few times in each replica.lag.time.max.ms.
func (s *standing) keepReporting() {
	const looksPerLag = 4
	ticks, pauses := make(chan struct{}, 1), controllerBackoff()
	s.watchEvery(min(s.Settings.Cluster.MaxLag/looksPerLag, time.Minute), func(time.Time) { signal(ticks) })
	var again <-chan time.Time
	for {
		all := again != nil // a report that failed has used up its replicas' signals
		select {
		case <-s.replicas.Attention():
		case <-s.newImage:
		case <-ticks:
			all = all || s.HasPeers()
		case <-again:
		case <-s.running.Done():
			return
		}
		if s.report(s.running, all) != nil {
			again = time.After(pauses.NextBackOff())
			continue
		}
		again = nil
		pauses.Reset()
	}
}

// report tells the controller what the replicas want. Only then does a fenced broker ask to
// serve, so that it is never elected for a replica that it has found damaged.
func (s *standing) report(ctx context.Context, all bool) error {
	fenced := !s.Image().Serves(s.Self.ID)
	if fenced {
		s.replicas.OpenReplicated()
	}
	image := s.Image()
	if image.Brokers[s.Self.ID].Epoch != s.Self.Epoch {
		s.Quorum.Halt(fmt.Errorf("another process has registered as node %d, or the node has been removed", s.Self.ID))
		return nil
	}
	if err := s.submit(ctx, s.replicas.Requests(image, time.Now(), all || fenced)); err != nil || !fenced {
		return err
	}
	s.asking <- struct{}{}
	defer func() { <-s.asking }()
	if s.leaving {
		return nil
	}
	_, err := s.Propose(ctx, metadata.Unfence{Incarnation: s.Self})
	s.ApplyLatest()
	return err
}

// HandOver has other brokers take over this one's partitions, as Kafka's controlled shutdown
// does. If the controller cannot be reached, it fences the broker once the heartbeats stop.
func (m *Member) HandOver() {
	image := m.Latest()
	if m.Quorum.Withdrawn() || !slices.ContainsFunc(image.Nodes(), func(id int32) bool { return id != m.Self.ID && image.Serves(id) }) {
		return
	}
	select {
	case m.standing.asking <- struct{}{}:
		defer func() { <-m.standing.asking }()
	default:
		return // the broker is asking to be unfenced, so it leads nothing
	}
	m.standing.leaving = true
	m.Quorum.StepDown(diskwatch.Full)
	ctx, cancel := context.WithTimeout(m.running, m.Settings.Cluster.Session)
	defer cancel()
	if Insist(ctx, func() error { _, err := m.Quorum.Propose(ctx, metadata.Fence{Incarnation: m.Self}); return err }) == nil {
		m.ApplyLatest()
	}
}
