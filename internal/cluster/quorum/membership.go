package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/kafka/kerrors"
)

const (
	retryPause = 100 * time.Millisecond
	// patience is how long a node waits for others before it says so, and for one call.
	patience = 5 * time.Second
)

// founders returns the voters of a cluster that this node would help to start.
func (c *Config) founders() []int32 {
	if c.Join != "" || c.Rejoins {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(append(slices.Collect(maps.Keys(c.Controllers)), c.NodeID))))
}

// nag returns what warns of a long wait, now and then.
func (n *Node) nag(message string) func(cause error) {
	last := time.Now()
	return func(cause error) {
		if time.Since(last) >= patience {
			last = time.Now()
			n.config.Logger.Warn(message, "reason", cause)
		}
	}
}

// findFounders returns the members of a new cluster, once every one of them says
// that it has no state. It returns none if the cluster already exists.
func (n *Node) findFounders(ctx context.Context) ([]Member, error) {
	founders, nag := n.config.founders(), n.nag("waiting for every controller, to start the cluster")
	if len(founders) == 1 && n.self.Address != "" {
		// A cluster that has grown from this node keeps calling the directory that it had.
		select {
		case caller := <-n.config.Port.Strays():
			return nil, fmt.Errorf("node %d expects another data directory at %s, so a cluster exists. "+
				"Restore that directory, or list all the voters in --controllers", caller, n.self.Address)
		case <-time.After(n.config.Session):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	for founders != nil {
		var members []Member
		for _, id := range founders {
			target := peer.Target{Address: n.config.Controllers[id]}
			if id == n.self.ID {
				target.Directory = n.self.Directory
			}
			call, cancel := context.WithTimeout(ctx, patience)
			a, err := n.ask(call, target, new(Request))
			switch cancel(); {
			case err != nil:
				nag(err)
			case a.Self.ID != id:
				return nil, fmt.Errorf("%s is node %d, and is listed as controller %d", target.Address, a.Self.ID, id)
			case a.HasState:
				return nil, nil
			case !slices.Equal(a.Founders, founders):
				return nil, fmt.Errorf("node %d lists the controllers %v, and this one %v", id, a.Founders, founders)
			default:
				members = append(members, a.Self)
			}
		}
		if len(members) == len(founders) {
			return members, nil
		}
		if !sleep(ctx, retryPause/5) {
			return nil, ctx.Err()
		}
	}
	return nil, nil
}

// Members returns raft's latest configuration.
func (n *Node) Members() (members []Member) {
	for _, s := range n.raft.GetConfiguration().Configuration().Servers {
		members = append(members, memberOf(s))
	}
	return members
}

// Progress returns how far each member's directory has the log, or nil without a leader.
func (n *Node) Progress(ctx context.Context) map[metadata.ID]uint64 {
	ctx, cancel := context.WithTimeout(ctx, n.config.Session/2)
	defer cancel()
	a, _ := n.askLeader(ctx, &Request{Progress: true})
	return a.Progress
}

// Voters returns the ids of those members that vote.
func (n *Node) Voters() (ids []int32) {
	for _, m := range n.Members() {
		if m.Votes {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// Leader returns the node that leads raft, or -1, and its term.
func (n *Node) Leader() (id int32, term uint64) {
	if _, leader := n.raft.LeaderWithID(); leader != "" {
		return memberOf(raft.Server{ID: leader}).ID, n.raft.CurrentTerm()
	}
	return metadata.NoLeader, n.raft.CurrentTerm()
}

// An Application asks the leader to have a node in raft, at an address.
type Application struct {
	Member
	Cluster metadata.ID // zero if it has had none
}

// enrol returns once the leader has this node in its configuration. Every start
// does it, so that is also where a stranger is refused.
func (n *Node) enrol(ctx context.Context) error {
	request, nag := &Request{Join: &Application{n.self, n.config.Cluster}}, n.nag("waiting for a majority of the voters")
	for pause := time.Millisecond; ; pause = min(2*pause, retryPause) {
		n.hurryIfAlone()
		targets := n.contacts()
		for i := 0; i < len(targets); i++ {
			call, cancel := context.WithTimeout(ctx, patience)
			a, err := n.ask(call, targets[i], request)
			if cancel(); err == nil && !a.NotLeader {
				if err = a.err(); err == nil || errors.Is(err, kerr.InconsistentClusterID) || errors.Is(err, kerr.DuplicateBrokerRegistration) {
					return err
				}
			} else if leader := targetAt(a.Leader); a.Leader != "" && !slices.Contains(targets, leader) {
				targets = append(targets, leader)
			}
			nag(cmp.Or(err, errors.New("there is no leader")))
		}
		if !sleep(ctx, pause) {
			return ctx.Err()
		}
		if n.halted.Err() != nil {
			return context.Cause(n.halted)
		}
	}
}

// Others returns the nodes that the operator has named.
func (c *Config) Others() (targets []peer.Target) {
	if c.Join != "" {
		targets = append(targets, peer.Target{Address: c.Join})
	}
	for _, id := range slices.Sorted(maps.Keys(c.Controllers)) {
		if id != c.NodeID {
			targets = append(targets, peer.Target{Address: c.Controllers[id]})
		}
	}
	return targets
}

// AwaitOthers returns once the node's own cluster has a leader without it. Its
// metadata is then not needed.
func AwaitOthers(ctx context.Context, config Config) error {
	n := newNode(config)
	defer n.Close()
	nag := n.nag("waiting for a majority of the voters, to copy the metadata from")
	for {
		targets := config.Others()
		for i := 0; i < len(targets); i++ {
			call, cancel := context.WithTimeout(ctx, patience)
			a, err := n.ask(call, targets[i], &Request{Latest: true})
			if cancel(); err == nil && !a.NotLeader && a.Cluster == config.Cluster {
				return nil
			} else if leader := targetAt(a.Leader); a.Leader != "" && leader.Directory != n.self.Directory && !slices.Contains(targets, leader) {
				targets = append(targets, leader)
			}
			nag(cmp.Or(err, errors.New("this cluster has no leader there")))
		}
		if !sleep(ctx, retryPause) {
			return ctx.Err()
		}
	}
}

// contacts returns whom to apply to. Those that the operator named come first:
// a directory from another cluster must meet them, and not only its own members.
func (n *Node) contacts() (targets []peer.Target) {
	targets = n.config.Others()
	if n.alone() && targets != nil && len(n.Members()) == 1 {
		return targets // or it would lead itself, and serve as a cluster of its own
	}
	if leader, _ := n.raft.LeaderWithID(); leader != "" {
		return append([]peer.Target{targetAt(leader)}, targets...)
	}
	for _, m := range n.Members() {
		targets = append(targets, peer.Target{Address: m.Address, Directory: m.Directory})
	}
	return targets
}

// admit runs on the leader. A newcomer never votes until it has registered, which
// shows that it has the whole log.
func (n *Node) admit(a *Application, supports int) error {
	if err := n.finish(func() raft.Future { return n.raft.Barrier(patience) }); err != nil { // for an image that is up to date
		return err
	}
	image := n.Image()
	if err := image.Admits(supports); err != nil {
		return err
	}
	if known := image.ClusterID; a.Cluster != (metadata.ID{}) && known != (metadata.ID{}) && a.Cluster != known {
		return kerrors.Refuse(kerr.InconsistentClusterID, "the data directory belongs to the cluster %s, and this is %s", a.Cluster, known)
	}
	if b, ok := image.Brokers[a.ID]; ok && (b.Directory != a.Directory || b.Peer != a.Address) && a.Member != n.self && n.isAlive(b) {
		return kerrors.Refuse(kerr.DuplicateBrokerRegistration, "node %d is already running, at %s", a.ID, b.Peer)
	}
	for _, m := range n.Members() {
		if m.raftID() == a.raftID() && m.Address == a.Address {
			return nil
		}
	}
	return n.finish(func() raft.Future { return n.raft.AddNonvoter(a.raftID(), a.raftAddress(), 0, patience) }) // which leaves a voter its vote
}

// isAlive asks the broker's address, since its heartbeats may have just stopped.
func (n *Node) isAlive(b metadata.Broker) bool {
	ctx, cancel := context.WithTimeout(n.running, patience/5)
	defer cancel()
	_, err := n.ask(ctx, TargetOf(b), new(Request))
	return err == nil
}

// TargetOf returns where other nodes reach the broker.
func TargetOf(b metadata.Broker) peer.Target {
	return peer.Target{Address: b.Peer, Directory: b.Directory}
}

// alignMembers takes one step to make raft's configuration what the metadata asks for.
func (n *Node) alignMembers(image *metadata.Image) error {
	members := n.Members()
	// A lost disk goes before its successor votes: that keeps a majority alive.
	for _, m := range members {
		b, registered := image.Brokers[m.ID]
		superseded := registered && b.Directory != m.Directory && (m.Votes || b.Replaced == m.Directory && !n.isAlive(metadata.Broker{Peer: m.Address, Directory: m.Directory}))
		removed := image.Voters != nil && !slices.Contains(image.Nodes(), m.ID) && (m.Votes || !n.isAlive(metadata.Broker{Peer: m.Address, Directory: m.Directory}))
		if superseded || removed {
			return n.finish(func() raft.Future { return n.raft.RemoveServer(m.raftID(), 0, patience) })
		}
	}
	for _, m := range members {
		if m.Votes && image.Voters != nil && !slices.Contains(image.Voters, m.ID) {
			return n.finish(func() raft.Future { return n.raft.DemoteVoter(m.raftID(), 0, patience) })
		}
		if !m.Votes && slices.Contains(image.Voters, m.ID) && image.Brokers[m.ID].Directory == m.Directory && image.Serves(m.ID) {
			return n.finish(func() raft.Future { return n.raft.AddVoter(m.raftID(), m.raftAddress(), 0, patience) })
		}
	}
	return nil
}

func (n *Node) alone() bool {
	voters := slices.DeleteFunc(n.Members(), func(m Member) bool { return !m.Votes })
	return len(voters) == 1 && voters[0].raftID() == n.self.raftID()
}

// hurryIfAlone starts an election now. A lone voter has nobody to wait for, and
// raft looks again whenever its timeout is lowered.
func (n *Node) hurryIfAlone() {
	if n.raft.State() != raft.Follower || !n.alone() {
		return
	}
	settings := n.raft.ReloadableConfig()
	for _, timeout := range []time.Duration{settings.ElectionTimeout - 1, settings.ElectionTimeout} {
		settings.HeartbeatTimeout = timeout
		_ = n.raft.ReloadConfig(settings) // both are valid
	}
}

// StepDown hands raft's leadership to another voter, if this node has it.
func (n *Node) StepDown() {
	if n.raft.State() != raft.Leader {
		return
	}
	image := n.Image()
	for _, m := range n.Members() {
		if m.Votes && m.ID != n.self.ID && image.Serves(m.ID) &&
			n.finish(func() raft.Future { return n.raft.LeadershipTransferToServer(m.raftID(), m.raftAddress()) }) == nil {
			return
		}
	}
}
