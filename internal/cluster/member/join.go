package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// A start takes a member through the steps that come before it serves.
type start struct{ *Member }

// Join registers the broker with its cluster, fenced, and founds the cluster if need be. It
// waits for a majority of the voters until ctx ends.
func Join(ctx context.Context, config Config) (*Member, error) {
	joined := &Member{Config: config}
	joined.running, joined.stop = context.WithCancel(context.Background())
	joined.Peers = &Peers{member: joined, idle: map[int32][]idleClient{}}
	joined.standing = standing{Member: joined, newImage: make(chan struct{}, 1), asking: make(chan struct{}, 1)}
	s := start{joined}
	for _, step := range []func(context.Context) error{s.openMetadata, s.checkAgainstMetadata, s.register, s.storeWhatKeepsMore, s.prepareUsers} {
		if err := step(ctx); err != nil {
			_ = joined.Close() // err says more
			return nil, err
		}
	}
	return joined, nil
}

// openMetadata opens the port between nodes and this node's part of the quorum. A node whose
// metadata log is damaged may have forgotten a vote. So it takes a new directory id, under
// which raft treats it as a new node, and copies the metadata from the others.
func (s start) openMetadata(ctx context.Context) (err error) {
	voters, join := s.Settings.Cluster.Voters, s.Settings.Cluster.Join
	if _, votes := voters[s.Settings.ID]; !votes && len(voters) > 0 {
		join = cmp.Or(join, voters[slices.Min(slices.Collect(maps.Keys(voters)))])
	}
	if join != "" && !s.Settings.namesNode() {
		return errors.New("a node that joins needs a node.id of its own (--node-id)")
	}
	for {
		node := s.Data.Node()
		if err := s.openPort(ctx, node, join != ""); err != nil {
			return err
		}
		isNew := node.Cluster == metadata.ID{} || node.Rejoins
		s.Data.HideMetadata(isNew, s.Logger)
		config := quorum.Config{
			DataDir: s.Settings.DataDir, FS: s.Data.FS(), Disk: s.Disk, Logger: s.Logger,
			NodeID: s.Settings.ID, DirectoryID: node.Directory, Cluster: node.Cluster, Rejoins: node.Rejoins,
			Port: s.Peers.port, Address: s.Peers.address, Controllers: voters, Join: join, Session: s.Settings.Cluster.Session, Start: s.thisStart(),
			Roster: s.Roster,
		}
		s.Quorum, err = quorum.Open(ctx, config)
		if !errors.Is(err, partition.ErrCorrupt) || isNew || config.Others() == nil {
			return err
		}
		s.Logger.Error("the metadata is damaged, and will be copied from the other nodes", "error", err)
		if quorum.AwaitOthers(ctx, config) != nil {
			return err
		}
		if err := s.Data.Update(func(n *datadir.Node) { n.Directory, n.Rejoins = metadata.NewID(), true }); err != nil {
			return err
		}
		if err := s.Peers.closePort(); err != nil {
			return err
		}
	}
}

// openPort listens for other nodes, if this node has, had or needs an address for them.
func (s start) openPort(ctx context.Context, node datadir.Node, joins bool) (err error) {
	address := cmp.Or(s.Settings.Cluster.Voters[s.Settings.ID], node.Peer)
	if address == "" && joins {
		address = net.JoinHostPort(s.Endpoints[0].Host, "0")
	}
	var listener net.Listener
	if address != "" {
		if listener, err = s.Network.Listen(ctx, "tcp", cmp.Or(s.Settings.Cluster.Bound, address)); err != nil {
			return fmt.Errorf("cannot listen for other nodes: %w", err)
		}
		if err := s.checkNodePort(listener); err != nil {
			return errors.Join(err, listener.Close())
		}
		s.Disk.ProbeWhileIdle() // from now on, since the first election must already allow for slow disks
		if host, port, _ := net.SplitHostPort(address); port == "0" {
			address = net.JoinHostPort(host, strconv.Itoa(int(network.BoundTo(listener).Port())))
		}
	}
	s.Peers.port, s.Peers.address = peer.NewPort(s.Network, listener, s.Settings.ID, node.Directory, s.Trust), address
	return nil
}

// checkNodePort stops a secured cluster from leaving open the port that bypasses all its checks.
func (s start) checkNodePort(listener net.Listener) error {
	switch security := &s.Settings.Security; {
	case security.Nodes.TLS:
	case security.Any() && !security.AllowOpenNodes:
		return fmt.Errorf("clients are secured, but whoever reaches the port between nodes, %s, could read and change everything. A node that has had "+
			"such a port keeps it. Give it an SSL controller listener, as docs/security.md shows, or set controller.allow.plaintext=true if only nodes can reach it",
			listener.Addr())
	case security.Any() || !network.BoundTo(listener).Addr().IsLoopback():
		s.Logger.Warn("the port between nodes has no authentication; see docs/security.md", "address", listener.Addr().String())
	}
	return nil
}

// checkAgainstMetadata refuses a start that would expose or delete data. It comes before
// the registration, so that such a start neither fences the node nor raises the metadata's version.
func (s start) checkAgainstMetadata(ctx context.Context) error {
	if err := Insist(ctx, func() error { return s.Quorum.CatchUp(ctx) }); err != nil {
		return err
	}
	if err := s.checkClustersEnforcement(s.Latest()); err != nil {
		return err
	}
	return s.checkNothingForgotten(s.Latest())
}

func (s start) checkClustersEnforcement(image *metadata.Image) error {
	reason := "this node's cluster is secured"
	if image.Version() < metadata.StoredSettingsVersion {
		reason = "this node's cluster has users or ACLs, so it counts as secured"
	}
	return s.Settings.CheckEnforcement(image.Required(s.Settings.ID), reason)
}

// register gets this run its broker epoch, and notes that in the data directory.
func (s start) register(ctx context.Context) error {
	// Each start tries the upgrade, so the last node to be upgraded serves under the new version at once.
	if err := s.Quorum.Upgrade(ctx); err != nil {
		s.Logger.Info("the metadata keeps its version until every node is up and runs this release", "version", s.Latest().Version(), "reason", err)
	}
	node, address := s.Data.Node(), s.Peers.address
	c := metadata.RegisterBroker{
		Broker:      metadata.Broker{ID: s.Settings.ID, Rack: s.Settings.Rack, Endpoints: s.Endpoints, Peer: address, Directory: node.Directory},
		MayHaveLost: node.Unsynced, KeptLogs: node.Rejoins, LastEpoch: node.Epoch, ClusterID: metadata.NewID(),
	}
	var registered quorum.Result
	err := Insist(ctx, func() (err error) {
		if c.Voters = s.Quorum.Voters(); c.Voters == nil { // raft has yet to reach this node
			return kerr.NotController
		}
		registered, err = s.Propose(ctx, c)
		return err
	})
	if err != nil {
		return fmt.Errorf("could not register with the cluster: %w", err)
	}
	s.Self, s.startedEmpty = metadata.Incarnation{ID: s.Settings.ID, Epoch: registered.Index}, node.Cluster == metadata.ID{}
	image := s.Latest()
	if !s.startedEmpty && node.Cluster != image.ClusterID {
		return fmt.Errorf("%s belongs to the cluster %s, and the metadata is that of %s", s.Settings.DataDir, node.Cluster, image.ClusterID)
	}
	s.warnOfStanding(image)
	err = s.Data.Update(func(n *datadir.Node) {
		n.WentBack = node.HasGoneBack(image.Brokers[s.Settings.ID])
		n.Cluster, n.Epoch, n.Peer, n.Rejoins, n.Unsynced = image.ClusterID, s.Self.Epoch, address, false, false
		n.Enforced = n.Enforced.Union(s.Settings.Enforcement())
	})
	if vfs.IsFull(err) && node.Cluster == image.ClusterID && node.Peer == address && !node.Rejoins {
		// A full disk must not stop the start. kauri.node keeps its old broker epoch, so the
		// next start is taken for an old copy of the directory, which may lack records. That
		// errs on the safe side: its replicas lead only if no better one can.
		return nil
	}
	return err
}

func (s start) warnOfStanding(image *metadata.Image) {
	if s.startedEmpty && image.Brokers[s.Settings.ID].Replaced != (metadata.ID{}) {
		s.Logger.Warn("this node had another data directory. Its replicas are copied anew, and any that has no other copy waits for the old one")
	}
	voters := s.Settings.Cluster.Voters
	if _, listed := voters[s.Settings.ID]; listed && len(voters) > 1 && !slices.Contains(image.Voters, s.Settings.ID) {
		s.Logger.Warn("this node is listed as a controller, but joined a cluster that existed. It votes after 'kauri cluster promote'")
	}
}

// prepareUsers creates the initial user, and warns if nobody could log in.
func (s start) prepareUsers(ctx context.Context) error {
	security := &s.Settings.Security
	s.warnOfUnclearHosts()
	users := s.Latest().Users.ByName
	if s.InitialUser != nil && users[security.InitialUser] == nil {
		return Insist(ctx, func() error { _, err := s.Propose(ctx, s.InitialUser); return err })
	}
	for name, p := range security.ByListener {
		if p.SASL && len(users) == 0 {
			s.Logger.Warn("there are no users, so nobody can log in; see sasl.initial.user", "listener", name)
		}
	}
	return nil
}

// warnOfUnclearHosts names the stored ACLs that CreateAcls would refuse, since they do not do what
// their authors may think: a host name matches no client.
func (s start) warnOfUnclearHosts() {
	const mostNamed = 10
	named := 0
	for _, r := range s.Latest().ACLs {
		if err := r.CheckHost(); err != nil && named < mostNamed {
			s.Logger.Warn("an ACL does not match the clients that its host seems to name; replace it", "acl", r.String(), "reason", err)
			named++
		}
	}
}
