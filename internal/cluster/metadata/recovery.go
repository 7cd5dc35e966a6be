package metadata

import (
	"math"
	"slices"

	"github.com/kauri/kauri/internal/settings"
)

// The lost majority may have gone on without the survivor, for any length of time, and clients and
// logs remember the numbers that it gave out. So a recovery takes each counter far past the last value known.
const (
	// An index is also a broker epoch, and the name of an assignment.
	recoveryIndexGap = 1 << 30
	// Clients disregard metadata with a lower leader epoch than they have seen. Partitions refuse the markers
	// of a transaction coordinator with a lower one, too.
	recoveryEpochGap = 1_000_000
	// That is twice the longest skip that a broker makes.
	recoveryProducerIDGap = 1 << 47
)

// A Recovery makes one node of a cluster, the survivor, into a new cluster of one. It is no
// command: there is no majority to commit it, so its image is stored as raft's snapshot.
type Recovery struct {
	NodeID int32
	// Directory and Cluster are new ids, by which the old nodes and the new cluster are kept apart.
	Directory, Cluster ID
	// HighestIndex and HighestProducerID are the highest that the survivor's files show.
	HighestIndex      uint64
	HighestProducerID int64

	// Undeleted are topics to put back, since their deletion may never have been committed.
	// No topic of the image has one of their names.
	Undeleted []*Topic
	// Held are the partitions of which the survivor has a log, whatever the image says of its
	// replicas. If their topic was deleted, that is forgotten, so that the logs stay.
	Held map[Ref]HeldLog
}

// A HeldLog is what a [Recovery] must know of a log.
type HeldLog struct {
	// AssignedAt is the index of the assignment that the directory is from, or 0 if it does not say.
	AssignedAt uint64
	LastEpoch  int32
}

// Image returns the new cluster's metadata, given the survivor's. The survivor is its only node, and
// is fenced. It has the only replica of every partition, and is eligible to lead it. Cleaning is
// paused, since the cluster may last have kept more than these settings do.
//
// The metadata keeps its version, so that the next start makes the checks of an upgrade if they are due.
// It also keeps what each old node enforced, and the survivor's next start counts as a directory's first.
func (r *Recovery) Image(old *Image) *Image {
	m := old.cloneAt(max(old.Index, r.HighestIndex) + recoveryIndexGap)
	m.ClusterID, m.FormerClusters = r.Cluster, append(slices.Clip(old.FormerClusters), old.ClusterID)
	was := old.Brokers[r.NodeID]
	m.Brokers = map[int32]Broker{r.NodeID: {ID: r.NodeID, Epoch: m.Index, Rack: was.Rack, Endpoints: was.Endpoints, Peer: was.Peer, Directory: r.Directory}}
	m.Voters = []int32{r.NodeID}
	m.NextProducerID = max(old.NextProducerID, r.HighestProducerID+1) + recoveryProducerIDGap
	m.BrokerSettings = with(old.BrokerSettings, EveryBroker, with(old.BrokerSettings[EveryBroker], settings.CleaningPaused, "true"))
	if m.Mirror.Follows() { // a copy that is restored for a trial must not log in to the source by itself
		m.Mirror = m.Mirror.withoutLogin(MirrorStopped)
	}
	for _, broker := range old.Overriders(settings.CleaningPaused) { // whose own value would win
		m.BrokerSettings[broker] = without(m.BrokerSettings[broker], settings.CleaningPaused)
	}

	hasLogs := map[ID]bool{}
	for ref := range r.Held {
		hasLogs[ref.Topic] = true
	}
	m.deleted = newDeletions()
	for _, id := range old.deleted.oldestFirst() {
		if !hasLogs[id] {
			m.rememberDeletion(id)
		}
	}
	for _, t := range slices.AppendSeq(slices.Clone(r.Undeleted), old.Topics()) {
		var partitions []*Partition
		for index, was := range t.Partitions.All() {
			partitions = append(partitions, r.partition(Ref{Topic: t.ID, Index: index}, was, m.Index))
		}
		m.put(&Topic{Name: t.Name, ID: t.ID, Settings: t.Settings, Partitions: Partitions{}.plus(partitions), Mirrored: t.Mirrored})
	}
	return m
}

func (r *Recovery) partition(ref Ref, was *Partition, now uint64) *Partition {
	// A replica that is assigned now may lack its directory. One that has a log must not take that for
	// the log of an earlier assignment, and so keeps the index which the directory names.
	log, held := r.Held[ref]
	since := now
	if held {
		since = max(log.AssignedAt, FoundingIndex)
	}
	return &Partition{
		Replicas: []int32{r.NodeID}, Since: []uint64{since}, Eligible: []int32{r.NodeID}, MinISR: was.MinISR,
		Leader: NoLeader, LeaderEpoch: int32(min(int64(max(was.LeaderEpoch, log.LastEpoch))+recoveryEpochGap, math.MaxInt32)), Version: was.Version + 1,
		// An internal topic widens again as the cluster grows, unless one replica was the operator's choice.
		Narrowed: was.Narrowed && was.Factor() == 1,
	}
}
