package quorum

// This file is how a starting node gets into raft's configuration.
//
//  1. A node without state that is not told to join is a founder. It asks every other
//     founder until all have answered. If none has state, each writes the same first
//     entry, which lists them all as voters. If any has state, the cluster exists, and
//     the node writes nothing. Requiring all, and not a majority, keeps nodes that have
//     lost their disks from founding a second cluster beside a node that is down.
//  2. Every node, new or not, then applies to the controller, which adds it without a
//     vote unless it is there already. See membership.go for that side.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/kafka/retry"
)

// founders returns the voters of the cluster that this node would help to start, or nil.
func (c *Config) founders() []int32 {
	if c.Join != "" || c.Rejoins {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(append(slices.Collect(maps.Keys(c.Controllers)), c.NodeID))))
}

// Others returns the other nodes that the operator has named.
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

// waitWarning returns a function that logs why a wait goes on, once for each patience that it lasts.
func (c *Config) waitWarning(message string) func(cause error) {
	seldom := &rate.Sometimes{Interval: patience}
	seldom.Do(func() {}) // a short wait is no news
	return func(cause error) {
		seldom.Do(func() { c.Logger.Warn(message, "reason", cause) })
	}
}

// LongWait is how long a majority may be missing before a node gives [RecoveryHint]. It outlasts a restart of the others.
const LongWait = 45 * time.Second

// RecoveryHint points to the way out of a wait that may never end.
const RecoveryHint = "if a majority is lost for good, see 'Losing a majority' in docs/cluster.md, on 'kauri cluster recover'"

// majorityWarning is a [Config.waitWarning] that adds the [RecoveryHint] once the wait is long.
func (c *Config) majorityWarning(message string) func(cause error) {
	warn, began := c.waitWarning(message), time.Now()
	return func(cause error) {
		if time.Since(began) >= LongWait {
			cause = fmt.Errorf("%w; %s", cause, RecoveryHint)
		}
		warn(cause)
	}
}

// bootstrap writes the first entry of a new cluster, unless one exists. It does not use
// raft.BootstrapCluster, which refuses to run again after a crash between its two writes.
func (n *Node) bootstrap(ctx context.Context) error {
	founders, err := n.findFounders(ctx)
	if err != nil || founders == nil {
		return err
	}
	term, err := n.log.GetUint64([]byte(termKey))
	if err == nil {
		err = n.log.SetUint64([]byte(termKey), max(term, 1))
	}
	if err != nil {
		return err
	}
	return n.log.StoreLog(&raft.Log{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(allVoting(founders...))})
}

// findFounders returns the members of a new cluster, once each of them has said that it
// has no state. It returns none if the cluster exists.
func (n *Node) findFounders(ctx context.Context) ([]Member, error) {
	founders := n.config.founders()
	warn := n.config.waitWarning("waiting for every controller, to start the cluster")
	if len(founders) == 1 && n.self.Address != "" {
		// A lone founder has nobody to ask. But if a cluster grew from this node before it
		// lost its disk, that cluster knocks at this address in each of its rounds.
		select {
		case caller := <-n.config.Port.Strays():
			return nil, fmt.Errorf("node %d expects another data directory at %s, so a cluster exists. "+
				"Restore that directory, or list all the voters in --controllers", caller, n.self.Address)
		case <-time.After(n.config.Session / 4):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	pauses := retry.Doubling(time.Millisecond, retryPause/5)
	for {
		var members []Member
		var disagreement error // it does not matter if a later founder has state
		for _, id := range founders {
			target := peer.Target{Address: n.config.Controllers[id]}
			if id == n.self.ID {
				target.Directory = n.self.Directory
			}
			a, err := n.client.askWithin(ctx, patience, target, Request{})
			switch {
			case err != nil:
				warn(err)
			case a.Self.ID != id:
				return nil, fmt.Errorf("%s is node %d, and is listed as controller %d", target.Address, a.Self.ID, id)
			case a.HasState:
				return nil, nil
			case !slices.Equal(a.Founders, founders):
				disagreement = fmt.Errorf("node %d lists the controllers %v, and this one %v", id, a.Founders, founders)
			default:
				members = append(members, a.Self)
			}
		}
		if disagreement != nil {
			return nil, disagreement
		}
		if len(members) == len(founders) {
			return members, nil
		}
		if !retry.Sleep(ctx, pauses.NextBackOff()) {
			return nil, ctx.Err()
		}
	}
}

// join returns once the controller has this node in raft's configuration. Every start
// applies, so this is also where a foreign directory or a second node with one id is refused.
func (n *Node) join(ctx context.Context) error {
	successors, err := n.findSuccessors(ctx)
	if err != nil {
		return err
	}
	request := Request{Join: &Application{n.self, n.config.Cluster}}
	warn := n.config.majorityWarning("waiting for a majority of the voters")
	pauses := retry.Doubling(time.Millisecond, retryPause)
	for n.halted.Err() == nil {
		n.hastenElection()
		for a, err := range n.client.askEach(ctx, n.contactsAfterRecovery(successors), request) {
			if err == nil && !a.NotLeader && !slices.Contains(n.Image().FormerClusters, a.Cluster) {
				err = a.err()
				if err == nil || errors.Is(err, kerr.InconsistentClusterID) || errors.Is(err, kerr.DuplicateBrokerRegistration) {
					return err
				}
			}
			warn(cmp.Or(err, errors.New("there is no leader")))
		}
		if !retry.Sleep(ctx, pauses.NextBackOff()) {
			return ctx.Err()
		}
	}
	return context.Cause(n.halted)
}

// contacts returns the nodes to apply to. Until raft knows a leader, those that the operator
// named come first: a directory from another cluster must meet them, to be refused.
func (n *Node) contacts() []peer.Target {
	targets := n.config.Others()
	if n.isOnlyVoter() && targets != nil && len(n.Members()) == 1 {
		return targets // it must not admit itself, and serve as a cluster of its own
	}
	if leader, _ := n.raft.LeaderWithID(); leader != "" {
		return append([]peer.Target{targetAt(leader)}, targets...)
	}
	return append(targets, n.memberTargets()...)
}

func (n *Node) memberTargets() (targets []peer.Target) {
	for _, m := range n.Members() {
		targets = append(targets, m.target())
	}
	return targets
}

// AwaitOthers returns once the node's own cluster has a controller without it. The
// node's damaged metadata is then not needed, and it may start with [Config.Rejoins].
func AwaitOthers(ctx context.Context, config Config) error {
	client := newControlClient(config, func(Request) Answer { return Answer{NotLeader: true} })
	defer client.close()
	warn := config.majorityWarning("waiting for a majority of the voters, to copy the metadata from")
	for {
		for a, err := range client.askEach(ctx, config.Others(), Request{Latest: true}) {
			if err == nil && !a.NotLeader && a.Cluster == config.Cluster {
				return nil
			}
			if a.succeeds(config.Cluster) {
				err = a.superseded()
			}
			warn(cmp.Or(err, errors.New("this cluster has no leader there")))
		}
		if !retry.Sleep(ctx, retryPause) {
			return ctx.Err()
		}
	}
}

// askEach yields the answer of each target in turn, and then of each leader that they have named.
func (c *controlClient) askEach(ctx context.Context, targets []peer.Target, request Request) iter.Seq2[Answer, error] {
	return func(yield func(Answer, error) bool) {
		for i := 0; i < len(targets); i++ {
			a, err := c.askWithin(ctx, patience, targets[i], request)
			if !yield(a, err) {
				return
			}
			if leader := targetAt(a.Leader); a.NotLeader && a.Leader != "" && !slices.Contains(targets, leader) {
				targets = append(targets, leader)
			}
		}
	}
}
