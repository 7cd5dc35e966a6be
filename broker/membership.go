package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// retryPause follows a request that the controller did not take.
const retryPause = 50 * time.Millisecond

// membership is this run of the broker, as a member of its cluster.
type membership struct {
	self     metadata.Incarnation
	hasPeers bool
	// startedEmpty says that the data directory had been in no cluster.
	startedEmpty bool
	newImage     chan struct{} // holds one signal

	standing sync.Mutex // held while it asks to be fenced or unfenced
	leaving  bool
}

// enterCluster registers the broker, fenced.
func (b *Broker) enterCluster(ctx context.Context, join string, endpoints []metadata.Endpoint) error {
	b.newImage = make(chan struct{}, 1)
	address, err := b.openMetadata(ctx, join, endpoints[0].Host)
	if err != nil {
		return err
	}
	if err := b.insist(ctx, func() error { return b.node.CatchUp(ctx) }); err != nil {
		return err
	}
	// A start that is refused must neither raise the metadata's version nor fence the node.
	if err := b.checkClustersEnforcement(b.node.Image()); err != nil {
		return err
	}
	if err := b.checkNothingForgotten(b.node.Image()); err != nil {
		return err
	}
	b.tryUpgrade(ctx)
	node := b.data.Node()
	c := metadata.RegisterBroker{
		Broker:      metadata.Broker{ID: b.id, Rack: b.settings.Rack, Endpoints: endpoints, Peer: address, Directory: node.Directory},
		MayHaveLost: node.Unsynced, KeptLogs: node.Rejoins, LastEpoch: node.Epoch, ClusterID: metadata.NewID(),
	}
	var registered quorum.Result
	if err := b.insist(ctx, func() (err error) {
		if c.Voters = b.node.Voters(); c.Voters == nil { // raft has yet to reach this node
			return kerr.NotController
		}
		registered, err = b.propose(ctx, 0, c)
		return err
	}); err != nil {
		return fmt.Errorf("could not register with the cluster: %w", err)
	}
	b.self = metadata.Incarnation{ID: b.id, Epoch: registered.Index}
	image := b.node.Image()
	if node.Cluster != (metadata.ID{}) && node.Cluster != image.ClusterID {
		return fmt.Errorf("%s belongs to the cluster %s, and the metadata is that of %s", b.settings.DataDir, node.Cluster, image.ClusterID)
	}
	b.startedEmpty = node.Cluster == metadata.ID{}
	b.warnOfStanding(image)
	err = b.data.Update(func(n *datadir.Node) {
		n.WentBack = node.HasGoneBack(image.Brokers[b.id])
		n.Cluster, n.Epoch, n.Peer, n.Rejoins, n.Unsynced = image.ClusterID, b.self.Epoch, address, false, false
		n.Enforced = n.Enforced.Union(b.settings.Enforcement())
	})
	if vfs.IsFull(err) && node.Cluster == image.ClusterID && node.Peer == address && !node.Rejoins {
		return nil // the next start then has a doubt too many
	}
	return err
}

func (b *Broker) warnOfStanding(image *metadata.Image) {
	if b.startedEmpty && image.Brokers[b.id].Replaced != (metadata.ID{}) {
		b.logger.Warn("this node had another data directory. Its replicas are copied anew, and any that has no other copy waits for the old one")
	}
	voters := b.settings.Cluster.Voters
	if _, listed := voters[b.id]; listed && len(voters) > 1 && !slices.Contains(image.Voters, b.id) {
		b.logger.Warn("this node is listed as a controller, but joined a cluster that existed. It votes after 'kauri cluster promote'")
	}
}

// openMetadata returns where other nodes reach this one. A node whose metadata is
// damaged may have forgotten a vote, so it copies theirs under a new name.
func (b *Broker) openMetadata(ctx context.Context, join, host string) (address string, err error) {
	voters := b.settings.Cluster.Voters
	if _, votes := voters[b.id]; !votes && len(voters) > 0 {
		join = cmp.Or(join, voters[slices.Min(slices.Collect(maps.Keys(voters)))])
	}
	if join != "" && b.static["node.id"] == "" && b.static["broker.id"] == "" {
		return "", errors.New("a node that joins needs a node.id of its own (--node-id)")
	}
	b.onClose(b.peers.close)
	for {
		node := b.data.Node()
		if address, err = b.openPort(node, join != "", host); err != nil {
			return "", err
		}
		b.hideMetadata(node.Cluster == metadata.ID{} || node.Rejoins)
		config := quorum.Config{
			DataDir: b.settings.DataDir, FS: b.data.FS(), Logger: b.logger, NodeID: b.id, DirectoryID: node.Directory, Cluster: node.Cluster, Rejoins: node.Rejoins,
			Port: b.peers.port, Address: address, Controllers: voters, Join: join, Session: b.settings.Cluster.Session, Start: b.thisStart(),
		}
		if b.node, err = quorum.Open(ctx, config); err == nil {
			b.onClose(b.node.Close)
			return address, nil
		}
		if !errors.Is(err, partition.ErrCorrupt) || node.Rejoins || node.Cluster == (metadata.ID{}) || config.Others() == nil {
			return "", err
		}
		b.logger.Error("the metadata is damaged, and will be copied from the other nodes", "error", err)
		if quorum.AwaitOthers(ctx, config) != nil {
			return "", err
		}
		if err := b.data.Update(func(n *datadir.Node) { n.Directory, n.Rejoins = metadata.NewID(), true }); err != nil {
			return "", err
		}
		err, b.peers.port = b.peers.port.Close(), nil
		if err != nil {
			return "", err
		}
	}
}

// openPort returns where other nodes reach this one, or "" if there are none.
func (b *Broker) openPort(node datadir.Node, joins bool, host string) (address string, err error) {
	if address = cmp.Or(b.settings.Cluster.Voters[b.id], node.Peer); address == "" && joins {
		address = net.JoinHostPort(host, "0")
	}
	var listener net.Listener
	if b.hasPeers = address != ""; b.hasPeers {
		if listener, err = net.Listen("tcp", cmp.Or(b.settings.Cluster.Bound, address)); err != nil {
			return "", fmt.Errorf("cannot listen for other nodes: %w", err)
		}
		if err := b.checkNodePort(listener); err != nil {
			return "", errors.Join(err, listener.Close())
		}
		if host, port, _ := net.SplitHostPort(address); port == "0" {
			address = net.JoinHostPort(host, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
		}
	}
	b.peers.port = peer.NewPort(network.OS(), listener, b.id, node.Directory, b.nodeTrust)
	return address, nil
}

// insist repeats a step for as long as there is no controller to take it.
func (b *Broker) insist(ctx context.Context, step func() error) error {
	for {
		if err := step(); !errors.Is(err, kerr.NotController) && !errors.Is(err, kerr.RequestTimedOut) {
			return err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// beginServing lets the controller elect this broker, and keeps it informed from then on.
func (b *Broker) beginServing(ctx context.Context) error {
	cluster := &b.settings.Cluster
	if b.hasPeers {
		b.every(cluster.Heartbeat, func(time.Time) { b.node.Heartbeat(b.running, b.self) })
		b.every(cluster.WatermarkInterval, func(time.Time) { b.replicas.SaveWatermarks() })
		b.background.Go(b.steer)
	}
	if err := b.insist(ctx, func() error { return b.report(ctx, true) }); err != nil {
		return err
	}
	if b.node.Image().Version() < metadata.LatestVersion {
		b.background.Go(b.finishUpgrade)
	}
	b.background.Go(b.keepReporting)
	b.background.Go(b.scrub)
	return nil
}

func (b *Broker) noteImage() {
	select {
	case b.newImage <- struct{}{}:
	default:
	}
}

func (b *Broker) keepReporting() {
	const looksPerLag = 4
	ticker := time.NewTicker(min(b.settings.Cluster.MaxLag/looksPerLag, time.Minute))
	defer ticker.Stop()
	var retry <-chan time.Time
	for {
		all := retry != nil
		select {
		case <-b.replicas.Attention():
		case <-b.newImage:
		case <-ticker.C:
			all = b.hasPeers
		case <-retry:
		case <-b.running.Done():
			return
		}
		if retry = nil; b.report(b.running, all) != nil {
			retry = time.After(retryPause)
		}
	}
}

// report tells the controller what the replicas want. Only then does it ask to
// serve, so that it is never elected for a replica that it has found damaged.
func (b *Broker) report(ctx context.Context, all bool) error {
	image := b.image.Load()
	if image.Brokers[b.id].Epoch != b.self.Epoch {
		b.node.Halt(fmt.Errorf("another process has registered as node %d, or the node has been removed", b.id))
		return nil
	}
	fenced := !image.Serves(b.id)
	for _, command := range b.replicas.Requests(image, b.self, time.Now(), all || fenced) {
		if _, err := b.propose(ctx, 0, command); err != nil {
			return err
		}
		b.catchUp()
	}
	if !fenced {
		return nil
	}
	b.standing.Lock()
	defer b.standing.Unlock()
	if b.leaving {
		return nil
	}
	_, err := b.propose(ctx, 0, metadata.Unfence{Incarnation: b.self})
	b.catchUp()
	return err
}

// handOver has others lead before the broker stops. If the controller cannot be
// reached, it finds out by the silence.
func (b *Broker) handOver() {
	image := b.node.Image()
	if !slices.ContainsFunc(image.Nodes(), func(id int32) bool { return id != b.id && image.Serves(id) }) || !b.standing.TryLock() {
		return
	}
	defer b.standing.Unlock()
	b.leaving = true
	b.node.StepDown()
	ctx, cancel := context.WithTimeout(b.running, b.settings.Cluster.Session)
	defer cancel()
	if b.insist(ctx, func() error { _, err := b.node.Propose(ctx, metadata.Fence{Incarnation: b.self}); return err }) == nil {
		b.catchUp()
	}
}

// scrub checks every CRC now and then. The first check comes soon, or a broker
// that is often restarted would never have one. In a cluster it comes at once, to
// be ahead of the return of the leaders.
func (b *Broker) scrub() {
	firstAfter := 10 * time.Minute
	if b.hasPeers {
		firstAfter = 0
	}
	interval := b.settings.Cluster.ScrubInterval
	for pause := min(interval, firstAfter); interval != settings.Forever; pause = interval {
		select {
		case <-time.After(pause):
			b.replicas.Scrub(b.running)
		case <-b.running.Done():
			return
		}
	}
}
