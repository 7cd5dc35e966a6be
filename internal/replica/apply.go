package replica

import (
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
)

// logsAtStart is how many existing logs without other replicas a start waits for. Those beyond it
// are opened in the background or by their first request, since they have nothing to tell the controller.
const logsAtStart = 256

// concurrentReads is how many directories a start reads side by side.
const concurrentReads = 8

var errDeleted = kerrors.Refuse(kerr.UnknownTopicOrPartition, "the topic has been deleted")

// Apply gives the replicas their roles and settings in an image, and queues the file work that follows:
//
//  1. Replicas that were deleted or have moved away are retired, and their removal is queued. That
//     comes first, since a new replica may have an old one's directory name.
//  2. The other replicas of the topics that changed take their roles, and queue what their files need.
//  3. Requests can find the new replicas, whose opening is queued.
//  4. The fetchers are told whom to follow.
//
// Apply looks only at the partitions that have changed, or whose settings may have. It waits for no disk,
// except that the first call sweeps the data directory, before the broker serves.
func (m *Manager) Apply(image *metadata.Image) {
	m.newest.Store(image)
	starting := m.applied == nil
	if starting {
		m.sweep(image)
	}
	var done applied
	changes := image.ChangesSince(m.applied)
	for _, change := range changes {
		if change.Now == nil {
			m.dropDeleted(change.Was.ID, &done)
		}
	}
	if !starting && m.applied.SettingsIndex != image.SettingsIndex {
		changes = image.ChangesSince(nil) // the defaults reach every topic
	}
	for _, change := range changes {
		if change.Now != nil {
			m.host(image, change, &done)
		}
	}
	m.created.expect(image.Index, done.added)
	m.mu.Lock()
	for _, h := range done.topics {
		m.topics[h.topic.ID] = h
	}
	m.mu.Unlock()
	m.applied = image

	m.openAdded(done.added, starting)
	m.forgetWentBack()
	m.follow(image, done.changed)
}

// applied is what one call of [Manager.Apply] has changed.
type applied struct {
	topics  []*hosted
	added   []*Replica
	changed []*Replica // given a role or retired, which includes those added
}

func (m *Manager) dropDeleted(id metadata.ID, done *applied) {
	h := m.topics[id]
	m.mu.Lock()
	delete(m.topics, id)
	m.mu.Unlock()
	for _, r := range h.replicas {
		if r != nil {
			m.remove(r, errDeleted, "could not remove all of a deleted topic; the next start tries again")
			done.changed = append(done.changed, r)
		}
	}
}

// remove retires a replica with a reason, and queues the removal of its files.
func (m *Manager) remove(r *Replica, reason error, failure string) {
	r.retire(reason)
	m.queue.add(r.topic, r.ref.Index, func() {
		if err := r.files.close(false); err != nil {
			r.logger().Error(failure, "error", err)
		}
	})
}

// host gives the replicas of a topic that has changed their roles in an image.
func (m *Manager) host(image *metadata.Image, change metadata.TopicChange, done *applied) {
	topic, self := change.Now, m.config.Self.ID
	was := m.topics[topic.ID]
	if was == nil {
		was = &hosted{traffic: new(Traffic)}
	}
	h := new(*was)
	h.topic = topic
	roles := change.Partitions()
	if change.SettingsDiffer() {
		h.settings = m.resolveSettings(image, topic)
		h.adoption = CheckAdoption(topic.Settings, h.settings)
		if topic.Mirrored != nil {
			h.settings.Delete, h.adoption = false, ErrMirrorAdoptsNothing // only the source's log start offset deletes
		}
		roles = topic.Partitions.All()
	}
	// Requests are reading the slice of replicas, so it is copied before the first write.
	ownReplicas := sync.OnceFunc(func() {
		h.replicas = make([]*Replica, topic.Partitions.Len())
		copy(h.replicas, was.replicas)
	})
	wentBack := m.applied == nil && m.config.Data.Node().HasGoneBack(image.Brokers[self])
	for index, role := range roles {
		r, ours := was.replica(index), slices.Contains(role.Replicas, self)
		// A replica may have moved away and back in images that this node has skipped.
		if r != nil && (!ours || r.assignedAt != role.AssignedAt(self)) {
			m.remove(r, errNotLeader, "could not remove a replica that has moved away; the next start tries again")
			done.changed = append(done.changed, r)
			ownReplicas()
			r, h.replicas[index] = nil, nil
		}
		if !ours {
			continue
		}
		if r == nil {
			r = newReplica(m, h, index)
			if wentBack {
				r.follower.wentBack, m.wentBack = true, append(m.wentBack, r)
			}
			ownReplicas()
			h.replicas[index], done.added = r, append(done.added, r)
		}
		r.assign(*role, h)
		done.changed = append(done.changed, r)
	}
	done.topics = append(done.topics, h)
}

func (m *Manager) resolveSettings(image *metadata.Image, topic *metadata.Topic) *settings.Topic {
	resolved, err := m.config.TopicSettings(image, topic)
	if err != nil {
		// The topic's own settings and the broker's were each sound, and a change has made them conflict.
		m.config.Logger.Error("a topic's settings cannot all hold, so nothing is cleaned from it", "topic", topic.Name, "error", err)
		resolved, _ = settings.ResolveTopic(settings.Values{settings.CleanupPolicy: ""}, nil)
	}
	return &resolved
}

// openAdded queues the opening of new replicas' logs, but for those beyond logsAtStart.
func (m *Manager) openAdded(added []*Replica, starting bool) {
	var optional []*Replica
	for _, r := range added {
		r.mu.Lock()
		isOptional := starting && !r.isr.Replicated() && !records.IsInternal(r.topic) && m.created.has(r)
		if isOptional {
			optional = append(optional, r)
		}
		r.files.queueWork(!isOptional || len(optional) <= logsAtStart)
		r.mu.Unlock()
	}
	if len(optional) <= logsAtStart {
		return
	}
	m.background.Go(func() {
		m.queue.awaitAll() // the logs that the start waits for come first
		rest := optional[logsAtStart:]
		SideBySide(len(rest), m.opensAtOnce(), func(i int) { rest[i].files.openNow(false) })
	})
}

// opensAtOnce returns how many of a start's logs the background opens side by side. Those that a crash has
// left share their syncs. Others are only read, and a crowd of them would just keep requests from the cores.
func (m *Manager) opensAtOnce() int {
	if node := m.config.Data.Node(); node.Journaled || node.Unsynced || node.WentBack {
		return jobsPerTopic
	}
	return concurrentReads
}

// forgetWentBack clears [datadir.Node.WentBack] once every replica has been in the ISR since the start.
func (m *Manager) forgetWentBack() {
	data := m.config.Data
	if !data.Node().WentBack {
		return
	}
	for ; len(m.wentBack) > 0; m.wentBack = m.wentBack[1:] {
		r := m.wentBack[0]
		r.mu.Lock()
		wentBack := (r.follower.wentBack || r.follower.fromScratch) && !r.retired
		r.mu.Unlock()
		if wentBack {
			return
		}
	}
	m.queue.add("", 0, func() { // no topic has that name
		if !data.Node().WentBack {
			return
		}
		if err := data.Update(func(n *datadir.Node) { n.WentBack = false }); err != nil {
			m.warnSeldom(m.config.Logger, "could not note that the replicas have caught up", err)
		}
	})
}

// Await returns once the file work that has been queued for some topics is done. It returns the
// commands that must be committed before their replicas can lead.
func (m *Manager) Await(image *metadata.Image, topics []string) []metadata.Command {
	m.queue.await(topics...)
	var q requests
	for _, name := range topics {
		topic := image.Topic(name)
		for i := 0; topic != nil && i < topic.Partitions.Len(); i++ {
			if r := m.Replica(topic.ID, int32(i)); r != nil {
				r.mu.Lock()
				q.addRaise(r)
				r.mu.Unlock()
			}
		}
	}
	return q.raises
}

// OpenReplicated returns once the log of every partition with other replicas is open or
// offline, so that [Manager.Requests] reports its damage.
func (m *Manager) OpenReplicated() {
	for r := range m.replicas() {
		r.mu.Lock()
		wanted := r.isr.Replicated() && r.mustOpen()
		r.mu.Unlock()
		if wanted {
			r.files.openNow(false)
		}
	}
}
