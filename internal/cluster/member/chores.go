package member

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/settings"
)

// chores are the controller's tasks that depend on time or on the brokers' settings, which
// the pure metadata has neither of. Every node runs them, but acts only while it is the controller.
type chores struct {
	*Member
	seen     *metadata.Image // the last image that needs nothing more
	balanced time.Time       // when preferred leaders were last due
}

// keepRunning returns at [Member.Stop]. A cluster at rest still gets its preferred leaders
// back when that is due, and then needs nothing until it changes.
func (c *chores) keepRunning() {
	cluster := &c.Settings.Cluster
	for longest := cluster.LeaderCheck; ; {
		limited, cancel := context.WithTimeout(c.running, longest)
		timedOut := !c.Roster.Sleep(limited, cluster.Session/4)
		cancel()
		if c.running.Err() != nil {
			return
		}
		c.run(time.Now())
		longest = cluster.LeaderCheck
		if timedOut && c.Roster.AtRest() {
			longest = settings.Forever
		}
	}
}

// run proposes what is due. A command that fails is planned again at the next run.
func (c *chores) run(now time.Time) {
	cluster := &c.Settings.Cluster
	balance := cluster.PreferLeaders && now.Sub(c.balanced) >= cluster.LeaderCheck
	if balance {
		c.balanced = now
	}
	image, err := c.Quorum.ControllersImage()
	if err != nil || image == c.seen && !balance {
		return
	}
	commands := c.plan(image, balance)
	c.seen = image
	for _, command := range commands {
		if _, err := c.Propose(c.running, command); err != nil {
			c.seen = nil
		}
	}
}

// plan returns the preferred leader elections if balance is set, the unclean elections that topics
// allow, and the reassignments that give the internal topics their replication factor as the
// cluster grows.
func (c *chores) plan(image *metadata.Image, balance bool) (commands []metadata.Command) {
	preferred, unclean, widen := metadata.Elect{}, metadata.Elect{Unclean: true}, metadata.Reassign{}
	for _, change := range c.due(image, balance) {
		topic := change.Now
		for i, p := range change.Partitions() {
			ref := metadata.Ref{Topic: topic.ID, Index: i}
			if _, err := preferred.Winner(image, p); err == nil && balance {
				preferred.Partitions = append(preferred.Partitions, ref)
			}
			if _, err := unclean.Winner(image, p); err == nil {
				if resolved, err := c.Settings.Topic(image, topic); err == nil && resolved.UncleanElection {
					c.Logger.Warn("electing a replica that is out of sync, which may lose records", "topic", topic.Name, "partition", i)
					unclean.Partitions = append(unclean.Partitions, ref)
				}
			}
			if records.IsInternal(topic.Name) && p.Target == nil && !p.Narrowed {
				// Go from one replica straight to three: with two, min.insync.replicas is two,
				// and the failure of either node would stop the coordinator.
				count := c.Settings.InternalTopic(topic.Name).Replicas
				if target := widened(image, p.Replicas, count, int(i)); len(target) > len(p.Replicas) && len(target) >= min(count, 3) {
					widen.Moves = append(widen.Moves, metadata.Move{Ref: ref, Target: target})
				}
			}
		}
	}
	for _, elect := range []metadata.Elect{preferred, unclean} {
		if elect.Partitions != nil {
			commands = append(commands, elect)
		}
	}
	if widen.Moves != nil {
		commands = append(commands, widen)
	}
	return commands
}

// due returns what may call for a command: the partitions that have changed since the last run,
// and all of those whose settings or brokers have.
func (c *chores) due(image *metadata.Image, balance bool) (changes []metadata.TopicChange) {
	since := c.seen
	servesAlike := func(a, b metadata.Broker) bool { return a.ServingSince == b.ServingSince }
	if balance || since == nil || since.SettingsIndex != image.SettingsIndex || !maps.EqualFunc(since.Brokers, image.Brokers, servesAlike) {
		since = nil
	}
	for _, change := range image.ChangesSince(since) {
		if change.Now == nil {
			continue
		}
		if change.SettingsDiffer() {
			change.Was = nil
		}
		changes = append(changes, change)
	}
	return changes
}

// widened adds unfenced brokers to replicas, up to a count. Each turn starts at another broker,
// which spreads the partitions.
func widened(image *metadata.Image, replicas []int32, count, turn int) []int32 {
	nodes := image.Nodes()
	for i := 0; i < len(nodes) && len(replicas) < count; i++ {
		if id := nodes[(turn+i)%len(nodes)]; image.Serves(id) && !slices.Contains(replicas, id) {
			replicas = append(slices.Clip(replicas), id)
		}
	}
	return replicas
}

// finishUpgrade has the controller go on trying to raise the metadata's version, since a node
// may have been down at the last start, or an old node may be removed and never upgraded.
func (m *Member) finishUpgrade() {
	for m.Latest().Version() < metadata.LatestVersion {
		if !retry.Sleep(m.running, m.Settings.Cluster.Session/2) {
			return
		}
		if m.Quorum.Leads() {
			_ = m.Quorum.Upgrade(m.running) // the start has logged why it must wait
		}
	}
	m.Logger.Info("every node runs this release, and the metadata's version has been raised", "version", metadata.LatestVersion)
	start{m}.warnOfIdleSettings(m.Latest())
}
