package replica

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
)

// logsAtStart is how many existing logs without other replicas a start waits for. Those beyond it
// are opened in the background or by their first request, since they have nothing to tell the controller.
const logsAtStart = 256

var errDeleted = kerrors.Refuse(kerr.UnknownTopicOrPartition, "the topic has been deleted")

// Apply gives the replicas their roles and settings in an image, and queues the file work that follows:
//
//  1. Replicas that were deleted or have moved away are retired, and their removal is queued. That
//     comes first, since a new replica may have an old one's directory name.
//  2. The other replicas of the topics that changed take their roles, and queue what their files need.
//  3. Requests can find the new replicas, whose opening is queued.
//  4. The fetchers are told whom to follow.
//
// Apply waits for no disk, except that the first call sweeps the data directory, before the broker serves.
func (m *Manager) Apply(image *metadata.Image) {
	starting := m.applied == nil
	if starting {
		m.sweep(image)
	}
	m.dropDeleted(image)
	defaultsChanged := starting || m.applied.SettingsIndex != image.SettingsIndex
	var changed []*hosted
	var added []*Replica
	for topic := range image.Topics() {
		if was := m.topics[topic.ID]; was == nil || was.topic != topic || defaultsChanged {
			h, fresh := m.host(image, topic, was)
			changed, added = append(changed, h), append(added, fresh...)
		}
	}
	m.created.expect(image.Index, added)
	m.mu.Lock()
	for _, h := range changed {
		m.topics[h.topic.ID] = h
	}
	m.mu.Unlock()
	m.applied = image

	m.openAdded(added, starting)
	m.forgetWentBack()
	m.follow(image)
}

func (m *Manager) dropDeleted(image *metadata.Image) {
	for id, h := range m.topics {
		if image.TopicByID(id) != nil {
			continue
		}
		m.mu.Lock()
		delete(m.topics, id)
		m.mu.Unlock()
		for _, r := range h.replicas {
			if r != nil {
				m.remove(r, errDeleted, "could not remove all of a deleted topic; the next start tries again")
			}
		}
	}
}

// remove retires a replica with a reason, and queues the removal of its files.
func (m *Manager) remove(r *Replica, reason error, failure string) {
	r.retire(reason)
	m.queue.add(r.topic, r.ref.Index, func() {
		if err := r.files.close(false); err != nil {
			r.logger.Error(failure, "error", err)
		}
	})
}

// host returns a topic's replicas with their roles in an image, and lists those that are new.
func (m *Manager) host(image *metadata.Image, topic *metadata.Topic, was *hosted) (h *hosted, added []*Replica) {
	h = &hosted{topic: topic, replicas: make([]*Replica, len(topic.Partitions)), traffic: new(Traffic)}
	if was != nil {
		h.traffic = was.traffic
		copy(h.replicas, was.replicas)
	}
	resolved, err := m.config.TopicSettings(image, topic)
	if err != nil {
		// The topic's own settings and the broker's were each sound, and a change has made them conflict.
		m.config.Logger.Error("a topic's settings cannot all hold, so nothing is cleaned from it", "topic", topic.Name, "error", err)
		resolved, _ = settings.ResolveTopic(settings.Values{settings.CleanupPolicy: ""}, nil)
	}
	self, adoption := m.config.Self.ID, CheckAdoption(topic.Settings, &resolved)
	wentBack := m.applied == nil && m.config.Data.Node().HasGoneBack(image.Brokers[self])
	for i, role := range topic.Partitions {
		r, ours := h.replicas[i], slices.Contains(role.Replicas, self)
		// A replica may have moved away and back in images that this node has skipped.
		if r != nil && (!ours || r.assignedAt != role.AssignedAt(self)) {
			m.remove(r, errNotLeader, "could not remove a replica that has moved away; the next start tries again")
			r, h.replicas[i] = nil, nil
		}
		if !ours {
			continue
		}
		if r == nil {
			r = newReplica(m, h, int32(i))
			r.follower.wentBack = wentBack
			h.replicas[i], added = r, append(added, r)
		}
		r.assign(role, &resolved, adoption)
	}
	return h, added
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
		var opening errgroup.Group
		opening.SetLimit(jobsPerTopic)
		for _, r := range optional[logsAtStart:] {
			opening.Go(func() error { r.files.openNow(false); return nil })
		}
		_ = opening.Wait() // a replica keeps its own fault
	})
}

// forgetWentBack clears [datadir.Node.WentBack] once every replica has been in the ISR since the start.
func (m *Manager) forgetWentBack() {
	data := m.config.Data
	if !data.Node().WentBack {
		return
	}
	for r := range m.replicas() {
		r.mu.Lock()
		wentBack := r.follower.wentBack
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
		for i := 0; topic != nil && i < len(topic.Partitions); i++ {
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
