// Package member makes one run of a broker a member of its cluster. A broker goes through these
// steps in order:
//
//  1. [Join] opens the metadata, checks this start against it, and registers the
//     broker. A registered broker is fenced: it is in no ISR, and leads nothing.
//  2. [Member.Host] has the replicas follow the metadata from then on.
//  3. [Member.BeginServing] asks the controller to unfence the broker, and starts the
//     heartbeats and the reports of ISR changes.
//  4. [Member.FinishStart] stores the settings that make the cluster keep less.
//  5. [Member.HandOver], at a clean stop, has the broker fenced so that others lead.
//
// These things always hold:
//
//   - A request never sees an image before the replicas have their roles in it. Publishing
//     an image waits neither for the replicas' files nor for the controller.
//   - A broker asks to be unfenced only after it has opened its replicated logs, and reported their damage.
//   - A start that is refused deletes nothing, and does not raise the metadata's version.
package member

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/diskwatch"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/iolock"
)

// leastChangeTime is given to a change of the metadata, however short its request's timeout is.
const leastChangeTime = 10 * time.Second

// Config is what a node joins its cluster with.
type Config struct {
	Settings *Settings
	Data     *datadir.Dir
	Disk     *diskwatch.Watch
	Logger   *slog.Logger
	Network  network.Network
	// Trust secures the port between nodes. Nil leaves it plaintext.
	Trust *peer.Trust
	// Endpoints are the advertised listeners. ClientAddress is where the first one is bound.
	Endpoints     []metadata.Endpoint
	ClientAddress string
	// InitialUser, if set, is created unless a user of that name exists.
	InitialUser *metadata.ChangeUser
	// Roster is nil outside of tests.
	Roster *quorum.Roster
}

// Replicas are the partitions that a member keeps in step with the metadata.
type Replicas interface {
	// Apply gives the replicas their roles in an image, and queues the file work that follows.
	Apply(*metadata.Image)
	// Await waits for the queued file work of some topics. It returns the commands
	// that must be committed before their replicas can lead.
	Await(image *metadata.Image, topics []string) []metadata.Command
	// OpenReplicated waits until every log that has other replicas is open, or has failed to open.
	OpenReplicated()
	// Requests returns what the replicas want of the controller, such as ISR changes.
	// With all it looks at every replica, and not only at those that have signalled.
	Requests(image *metadata.Image, now time.Time, all bool) []metadata.Command
	// SetFullBrokers says which brokers, this one included, have no room for records.
	SetFullBrokers(ids []int32)
	// Attention signals that there may be requests.
	Attention() <-chan struct{}
}

// A Member is one run of a broker in its cluster, from [Join] to [Member.Close].
type Member struct {
	Config
	Quorum *quorum.Node
	Peers  *Peers
	// Self is the broker's id with the broker epoch of this run.
	Self metadata.Incarnation

	startedEmpty bool // the data directory had been in no cluster
	replicas     Replicas
	onImage      func(was, image *metadata.Image)
	standing     standing

	applying iolock.Mutex // held while an image is applied
	applied  atomic.Pointer[metadata.Image]

	running    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Image returns the metadata that requests go by. The replicas already have their roles in it.
func (m *Member) Image() *metadata.Image { return m.applied.Load() }

// Latest returns the newest committed metadata that this node has. It may be ahead of [Member.Image].
func (m *Member) Latest() *metadata.Image { return m.Quorum.Image() }

// Host applies the metadata to replicas, now and whenever it changes. onImage is
// called after each image has been published, with the image before it or nil.
func (m *Member) Host(replicas Replicas, onImage func(was, image *metadata.Image)) {
	m.replicas, m.onImage = replicas, onImage
	m.ApplyLatest()
	m.background.Go(func() {
		for {
			_, changed := m.Quorum.Watch()
			m.ApplyLatest()
			select {
			case <-changed:
			case <-m.running.Done():
				return
			}
		}
	})
}

// ApplyLatest brings the replicas, and then the requests, up to the latest metadata. A handler
// that has changed the metadata calls it, so that the client's next request sees the change.
func (m *Member) ApplyLatest() {
	m.applying.Lock()
	defer m.applying.Unlock()
	if image := m.Latest(); image != m.Image() {
		m.replicas.Apply(image)
		m.onImage(m.applied.Swap(image), image)
		m.standing.noteImage()
	}
}

// ApplyAndAwait is [Member.ApplyLatest] for a handler that has changed some topics. It returns
// once this broker has created, reconfigured or removed their logs, and can lead them.
func (m *Member) ApplyAndAwait(topics ...string) {
	m.ApplyLatest()
	_ = m.submit(m.running, m.replicas.Await(m.Image(), topics)) // the reports to the controller try again
	m.ApplyLatest()                                              // adopting a log changes its topic's settings
}

// ApplyAndAwaitAll is [Member.ApplyAndAwait] for a change of the defaults, which reaches every topic.
func (m *Member) ApplyAndAwaitAll() {
	var names []string
	for topic := range m.Latest().Topics() {
		names = append(names, topic.Name)
	}
	m.ApplyAndAwait(names...)
}

// submit commits and applies the replicas' requests, up to the first that fails. A leader epoch that
// the controller refuses to raise is no failure, since it must not hold up the other partitions.
func (m *Member) submit(ctx context.Context, commands []metadata.Command) error {
	for _, command := range commands {
		_, err := m.Propose(ctx, command)
		if raise, ok := command.(metadata.RaiseEpoch); ok && err != nil && !lacksController(err) {
			if topic := m.Latest().TopicByID(raise.ID); topic != nil {
				m.Logger.Error("a partition cannot be led", "topic", topic.Name, "partition", raise.Partition, "error", err)
			}
		} else if err != nil {
			return err
		}
		m.ApplyLatest()
	}
	return nil
}

// AskController brings [Member.Latest] up to all that the controller has committed. It
// reports false if no controller has answered within a session.
func (m *Member) AskController(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, m.Settings.Cluster.Session)
	defer cancel()
	return m.Quorum.CatchUp(ctx) == nil
}

// Propose commits a command. Requests see its effect after [Member.ApplyLatest].
func (m *Member) Propose(ctx context.Context, c metadata.Command) (quorum.Result, error) {
	return m.ProposeWithin(ctx, leastChangeTime, c)
}

// ProposeWithin is [Member.Propose] for a request that has a timeout of its own.
func (m *Member) ProposeWithin(ctx context.Context, timeout time.Duration, c metadata.Command) (quorum.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, max(timeout, leastChangeTime))
	defer cancel()
	return m.Quorum.Propose(ctx, c)
}

// controllerBackoff paces requests that no controller has taken. Its longest pause is
// short, since a failover waits for these requests.
func controllerBackoff() *retry.Backoff {
	return retry.Doubling(10*time.Millisecond, 50*time.Millisecond)
}

func lacksController(err error) bool {
	return errors.Is(err, kerr.NotController) || errors.Is(err, kerr.RequestTimedOut)
}

// Insist repeats a step for as long as there is no controller to take it.
func Insist(ctx context.Context, step func() error) error {
	pauses := controllerBackoff()
	for {
		if err := step(); !lacksController(err) {
			return err
		}
		if !retry.Sleep(ctx, pauses.NextBackOff()) {
			return ctx.Err()
		}
	}
}

// MayDelete reports whether retention and compaction may run, which they may only by the
// cluster's latest settings. During a rolling upgrade the metadata stores no settings yet, and a
// node that started empty may lack the flags of the others, so that node waits for the upgrade.
func (m *Member) MayDelete() bool {
	image := m.replicasImage()
	return m.Quorum.IsCurrent(image) && !m.Settings.Expiry(image).Paused && (!m.startedEmpty || image.Version() >= metadata.StoredSettingsVersion)
}

// IsCurrent reports whether the replicas go by all the metadata that the controller had a session ago.
func (m *Member) IsCurrent() bool { return m.Quorum.IsCurrent(m.replicasImage()) }

// replicasImage allows for a start, which opens the replicas from the image in which it has registered before it publishes one.
func (m *Member) replicasImage() *metadata.Image { return cmp.Or(m.Image(), m.Latest()) }

// HasPeers reports whether the node has a port for other nodes. A lone node has none.
func (m *Member) HasPeers() bool { return m.Peers.address != "" }

// Every runs work in the background at intervals, until [Member.Stop].
func (m *Member) Every(interval time.Duration, work func(now time.Time)) {
	m.background.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case now := <-ticks:
				work(now)
			case <-m.running.Done():
				return
			}
		}
	})
}

// watchEvery is [Member.Every] for work that finds nothing to do while the cluster is at rest.
func (m *Member) watchEvery(interval time.Duration, work func(now time.Time)) {
	m.background.Go(func() {
		for m.Roster.Sleep(m.running, interval) {
			work(time.Now())
		}
	})
}

// Stop ends the member's background work, so that the replicas can be closed.
func (m *Member) Stop() {
	m.stop()
	m.background.Wait()
}

// Close leaves the quorum, and closes the port between nodes.
func (m *Member) Close() (err error) {
	m.Stop()
	if m.Quorum != nil {
		err = m.Quorum.Close()
	}
	return errors.Join(err, m.Peers.close())
}
