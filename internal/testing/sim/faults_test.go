package sim

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/vfs"
)

// A kind is one kind of fault.
type kind struct {
	name string
	// begin brings the fault about, and returns how to remove its cause.
	begin func(n *node, d dice) (mend func())
	// bound is how long writes may pause while this is the only fault. Without one, they may stop.
	bound func(*simulation) time.Duration
	// sickens says that nodes may withdraw for this fault, and then take their time to return.
	sickens bool
	// slowsDisks says that the fault is no reason to fence a node, and that a start needs slowStartTime.
	slowsDisks bool
	// failsReplicas says that replicas may go offline, after which the controller does not trust them.
	failsReplicas bool
	// destroys says that the node loses data. That is survived only if the cluster is whole at the time, and
	// if no other replica fails until it has healed.
	destroys bool
	// splits says that two nodes which both serve may be unable to talk. That stops the transactions whose
	// coordinator is on one side and a partition on the other, as it does in Kafka.
	splits bool
}

func within(bound time.Duration) func(*simulation) time.Duration {
	return func(*simulation) time.Duration { return bound }
}

var kinds = []*kind{
	{name: "restart", begin: restart, bound: within(failoverBound)},
	{name: "kill", begin: kill, bound: within(failoverBound)},
	{name: "power-cut", begin: cutPowerOfOne, bound: within(failoverBound)},
	{name: "power-cut-all", begin: cutPowerOfAll},
	{name: "pause", begin: pause, bound: within(failoverBound), sickens: true},
	{name: "slow-disk", begin: slowOneDisk, bound: within(slowDisksBound), slowsDisks: true},
	{name: "slow-disks", begin: slowAllDisks, bound: within(slowDisksBound), slowsDisks: true},
	{name: "hung-disk", begin: hangDisk, bound: within(failoverBound), sickens: true},
	{name: "failing-disk", begin: failDisk, bound: within(failoverBound), sickens: true, failsReplicas: true},
	{name: "full-disk", begin: fillDisk, bound: within(failoverBound), sickens: true, failsReplicas: true},
	{name: "slow-links", begin: delayLinks, bound: within(slowLinksBound)},
	{name: "isolation", begin: isolate, bound: within(failoverBound)},
	{name: "cut-link", begin: cutLink, bound: (*simulation).cutLinkBound, splits: true},
	{name: "one-way-link", begin: cutOneWay, bound: (*simulation).cutLinkBound, splits: true},
	{name: "wipe", begin: wipe, bound: within(failoverBound), destroys: true},
	{name: "flipped-bit", begin: flipInPartition, bound: within(failoverBound), destroys: true},
	{name: "flipped-index", begin: flipBesideLog, bound: within(failoverBound), destroys: true},
	{name: "flipped-metadata", begin: flipInMetadata, bound: within(failoverBound), destroys: true},
}

// restart kills a node that does not stop in time, as a supervisor would. Only its disk may be the reason.
func restart(n *node, _ dice) (mend func()) {
	const grace = 30 * time.Second
	ended := n.terminate()
	return func() {
		defer n.release()
		select {
		case <-ended:
		case <-time.After(grace):
			if !n.hasAilments() {
				n.story.fail("node %d does not stop", n.id)
			}
			n.kill((*vfs.Memory).Clone)
			n.release()
		}
	}
}

func kill(n *node, d dice) (mend func()) {
	n.strikeInCall(d, func() { n.kill((*vfs.Memory).Clone) })
	return n.release
}

func cutPowerOfOne(n *node, d dice) (mend func()) { return cutPower(n, d, []*node{n}) }
func cutPowerOfAll(n *node, d dice) (mend func()) { return cutPower(n, d, n.nodes) }

// cutPower takes the power from some nodes, in the middle of a call that one of them makes.
func cutPower(trigger *node, d dice, nodes []*node) (mend func()) {
	var reconnects []func()
	losses := d.split()
	trigger.strikeInCall(d, func() {
		for _, n := range nodes {
			reconnects = append(reconnects, n.silence()) // a machine without power does not even refuse
		}
		for _, n := range nodes {
			const losesAllUnsynced = 0
			n.kill(func(disk *vfs.Memory) *vfs.Memory {
				return disk.Crash(oneOf(losses, losesAllUnsynced, losses.Uint64(), losses.Uint64()))
			})
		}
	})
	return func() {
		for i, n := range nodes {
			reconnects[i]()
			n.release()
			if len(nodes) > 1 {
				time.Sleep(d.between(0, 500*time.Millisecond))
			}
		}
	}
}

// aims are the calls that a crash waits for. Most calls are appends, which the rare ones would otherwise drown in.
var aims = []func(vfs.Op) bool{
	isChange,
	isSync,
	isJournalChange,
	func(op vfs.Op) bool { return isChange(op) && op.Kind != vfs.OpWrite && op.Kind != vfs.OpSync },
	func(op vfs.Op) bool {
		return slices.Contains([]vfs.OpKind{vfs.OpRename, vfs.OpRemove, vfs.OpTruncate}, op.Kind)
	},
	func(op vfs.Op) bool { return isChange(op) && strings.Contains(op.Path, quorum.DirName) },
}

func isJournalChange(op vfs.Op) bool {
	return isChange(op) && strings.Contains(op.Path, journal.TableName)
}

// strikeInCall runs strike from inside one of the node's next calls to its disk, or after a while if it makes none.
func (n *node) strikeInCall(d dice, strike func()) {
	const longestWait = 1500 * time.Millisecond
	aim, calls := oneOf(d, aims...), make(chan struct{}, d.IntN(8))
	struck := make(chan struct{})
	strikeOnce := sync.OnceFunc(func() {
		strike()
		close(struck)
	})
	defer n.afflict(func(p *process, op vfs.Op) error {
		if !aim(op) || p.alive.Err() != nil {
			return nil
		}
		select {
		case calls <- struct{}{}: // this one is let through
		default:
			n.story.tell("node %d is about to %s %s", n.id, op.Kind, op.Path)
			strikeOnce()
		}
		return nil
	})()
	select {
	case <-struck:
	case <-time.After(longestWait):
		strikeOnce()
	}
}

// pause stops all that the node does to the world. Unlike SIGSTOP, it cannot stop the node's timers.
func pause(n *node, _ dice) (mend func()) {
	return all(n.silence(), n.hang(isAnyCall))
}

func all(mends ...func()) func() {
	return func() {
		for _, mend := range mends {
			mend()
		}
	}
}

func slowOneDisk(n *node, d dice) (mend func())  { return slowDisks(d, n) }
func slowAllDisks(n *node, d dice) (mend func()) { return slowDisks(d, n.nodes...) }

func slowDisks(d dice, nodes ...*node) (mend func()) {
	longest := oneOf(d, 50*time.Millisecond, 200*time.Millisecond, 500*time.Millisecond, time.Second)
	nodes[0].story.tell("a sync takes up to %v", longest)
	var mends []func()
	for _, n := range nodes {
		mends = append(mends, n.afflict(func(_ *process, op vfs.Op) error {
			if isSync(op) {
				if *verbose {
					n.story.tell("node %d begins to %s %s", n.id, op.Kind, op.Path)
				}
				time.Sleep(longest - rand.N(longest/2))
			}
			return nil
		}))
	}
	return all(mends...)
}

// chooseCalls returns which calls a sick disk does not carry out.
func chooseCalls(n *node, d dice) func(vfs.Op) bool {
	calls := map[string]func(vfs.Op) bool{"syncs": isSync, "changes": isChange, "calls": isAnyCall}
	name := oneOf(d, "syncs", "changes", "calls")
	n.story.tell("it concerns the %s of node %d", name, n.id)
	return calls[name]
}

func hangDisk(n *node, d dice) (mend func()) { return n.hang(chooseCalls(n, d)) }

func failDisk(n *node, d dice) (mend func()) {
	fails, percent := chooseCalls(n, d), oneOf(d, 100, 100, 30, 3)
	n.story.tell("%d%% of them fail", percent)
	return n.afflict(func(_ *process, op vfs.Op) error {
		if fails(op) && rand.N(100) < percent {
			return syscall.EIO
		}
		return nil
	})
}

func fillDisk(n *node, d dice) (mend func()) { return n.fill(oneOf[int64](d, 0, 0, 1000, 100_000)) }

func delayLinks(n *node, d dice) (mend func()) {
	delay := oneOf(d, 20*time.Millisecond, 100*time.Millisecond, 400*time.Millisecond)
	n.story.tell("a packet takes up to %v", delay)
	return n.network.impair(link{delay: delay}, n.routesTo(n.peers()...)...)
}

// isolate may leave the node its clients, to whom it then tells old news.
func isolate(n *node, d dice) (mend func()) {
	if d.oneIn(3) {
		return n.silence()
	}
	return n.network.impair(link{cuts: 1}, n.routesTo(n.peers()...)...)
}

func cutLink(n *node, d dice) (mend func()) {
	other := oneOf(d, n.peers()...)
	n.story.tell("nothing passes between nodes %d and %d", n.id, other)
	return n.network.impair(link{cuts: 1}, n.routesTo(other)...)
}

func cutOneWay(n *node, d dice) (mend func()) {
	way := oneOf(d, n.routesTo(oneOf(d, n.peers()...))...)
	if d.oneIn(2) {
		n.story.tell("node %d cannot call node %d", way.from, way.to)
		return n.network.impair(link{firewalls: 1}, way)
	}
	n.story.tell("no packet of node %d reaches node %d", way.from, way.to)
	return n.network.impair(link{cuts: 1}, way)
}
