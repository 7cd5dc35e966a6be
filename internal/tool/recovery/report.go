package recovery

// This file works out what the operator is told before anything changes.

import (
	"maps"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
)

// A Report says what a recovery keeps, and what it may lack.
type Report struct {
	Node int32 `json:"node"`
	// Address is where other nodes reach this one, or empty if it has had no such port.
	Address    string      `json:"address"`
	OldNodes   []int32     `json:"old_nodes"`
	OldCluster metadata.ID `json:"old_cluster"`
	// Peers are the old nodes that have an address between nodes, and Answering those that accept a connection there.
	Peers     []Peer `json:"peers,omitempty"`
	Answering []Peer `json:"answering,omitempty"`
	// Secured says that a start needs the node's security settings.
	Secured bool `json:"secured"`

	// MetadataTime is that of the last change that the node knows of, or zero if that is not known.
	MetadataTime time.Time `json:"metadata_time,omitzero"`
	// MetadataWentBack says that the metadata lacks changes which the node once had.
	MetadataWentBack bool `json:"metadata_went_back"`

	Topics     int `json:"topics"` // like Partitions, with the internal ones
	Partitions int `json:"partitions"`
	Users      int `json:"users"`
	ACLs       int `json:"acls"`
	// Factors has the replication factor that each topic had. The internal topics, which widen by themselves, are left out.
	Factors map[string]int `json:"replication_factors"`

	AtRisk []PartitionAtRisk `json:"at_risk"`
	// Undeleted are the topics that are kept, although the metadata log ends with their deletion.
	Undeleted []string `json:"undeleted_topics"`
	// OfUnknownTopics and OfUnknownPartitions are the directories that the metadata does not account
	// for, and that are left alone. The latter have the id of a topic that has fewer partitions.
	OfUnknownTopics     []string `json:"of_unknown_topics"`
	OfUnknownPartitions []string `json:"of_unknown_partitions"`
}

// A PartitionAtRisk may lack records that were acknowledged with acks=all.
type PartitionAtRisk struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Risk      Risk   `json:"risk"`
	// End is the log end offset here, if there is a log that opens.
	End *int64 `json:"end"`
	// Others are the old nodes that had every record, or failing that any replica.
	Others []int32 `json:"others"`
	Damage string  `json:"damage,omitempty"`
}

// A Risk is why a partition may lack records. If several apply, the first of [Risks] counts.
type Risk string

// The risks.
const (
	Blocked    Risk = "blocked"
	Damaged    Risk = "damaged"
	Absent     Risk = "absent"
	Unassigned Risk = "unassigned"
	Healing    Risk = "healing"
	OutOfSync  Risk = "out-of-sync"
	SetAside   Risk = "set-aside"
	Unsynced   Risk = "unsynced"
	Unknown    Risk = "unknown"
)

// Risks lists them, the gravest first, with what each means and what becomes of the partition.
var Risks = []struct {
	Risk    Risk
	Meaning string
}{
	{Blocked, "Its directory holds a log without this topic's id. It may be offline until that is moved away; the broker's log says."},
	{Damaged, "It is offline from when the broker meets the damage until 'logdump repair' has mended it."},
	{Absent, "There is no log here. It starts empty, at offset 0."},
	{Unassigned, "The log is of another assignment than the metadata has. It is served, and may hold keys that were since deleted."},
	{Healing, "It was being copied anew after damage. The old segments are kept as kauri.*.aside files."},
	{OutOfSync, "The replica here was neither in the ISR nor eligible to lead."},
	{SetAside, "A crash left records in a kauri.*.aside file, and out of the log."},
	{Unsynced, "The node acknowledged records before it synced them, and did not stop cleanly, or has yet to catch up since."},
	{Unknown, "The metadata lacks its last changes, so nothing says whether the replica was in sync."},
}

// report compares the survivor with the new cluster's image.
func (s *survivor) report(image *metadata.Image, undeleted []*metadata.Topic) Report {
	r := Report{
		Node: s.node.ID, Address: s.node.Peer, OldCluster: s.node.Cluster, Peers: s.peers(),
		OldNodes:     slices.DeleteFunc(s.Image.Nodes(), func(id int32) bool { return id == s.node.ID }),
		Secured:      image.Required(s.node.ID).Union(s.node.Enforced) != settings.Enforcement{},
		MetadataTime: s.LastAppended, MetadataWentBack: s.metadataWentBack(),
		Users: len(image.Users.ByName), ACLs: len(image.ACLs), Factors: map[string]int{},
		AtRisk: []PartitionAtRisk{}, Undeleted: []string{}, OfUnknownTopics: []string{}, OfUnknownPartitions: []string{},
	}
	before := map[metadata.ID]*metadata.Topic{}
	for _, was := range slices.AppendSeq(slices.Clone(undeleted), s.Image.Topics()) {
		before[was.ID] = was
	}
	for topic := range image.Topics() {
		was := before[topic.ID]
		r.Topics, r.Partitions = r.Topics+1, r.Partitions+topic.Partitions.Len()
		if slices.Contains(undeleted, was) {
			r.Undeleted = append(r.Undeleted, topic.Name)
		}
		if !records.IsInternal(topic.Name) {
			r.Factors[topic.Name] = was.Factor()
		}
		for index := range topic.Partitions.All() {
			if p := s.assess(was, index); p.Risk != "" {
				r.AtRisk = append(r.AtRisk, p)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.logs)) {
		log := s.logs[name]
		switch topic := image.Topic(log.topic); {
		case topic != nil && topic.Partitions.Has(log.index):
		case topic != nil && topic.ID == log.topicID:
			r.OfUnknownPartitions = append(r.OfUnknownPartitions, name)
		default:
			r.OfUnknownTopics = append(r.OfUnknownTopics, name)
		}
	}
	return r
}

// assess returns a partition without a Risk if the survivor has all its committed records, as far as its metadata knows.
func (s *survivor) assess(topic *metadata.Topic, index int32) PartitionAtRisk {
	name, self := datadir.PartitionName(topic.Name, index), s.node.ID
	role := topic.Partitions.At(index)
	p := PartitionAtRisk{Topic: topic.Name, Partition: index, Others: s.bestOthers(role)}
	assigned := slices.Contains(role.Replicas, self)
	log := s.logs[name]
	if log == nil {
		// A partition of an internal topic has no directory until its first record.
		if !records.IsInternal(topic.Name) || !assigned || slices.Contains(s.node.Used, name) {
			p.Risk = Absent
			return p
		}
		log = &foundLog{topicID: topic.ID}
	}
	if log.end >= 0 {
		p.End = &log.end
	}
	switch {
	case log.topicID != topic.ID && (log.topicID != metadata.ID{} || log.damage == nil && !log.healing):
		p.Risk, p.End = Blocked, nil
	case log.damage != nil:
		p.Risk, p.Damage = Damaged, log.damage.Error()
	case !assigned, log.assignedAt != 0 && log.assignedAt != role.AssignedAt(self):
		p.Risk = Unassigned
	case log.healing:
		p.Risk = Healing
	case !role.Trusts(self), slices.Contains(role.Offline, self):
		p.Risk = OutOfSync
	case log.hasSetAside:
		p.Risk = SetAside
	case s.node.HasGoneBack(s.Image.Brokers[self]):
		p.Risk = Unsynced
	case s.metadataWentBack():
		p.Risk = Unknown
	}
	return p
}

func (s *survivor) bestOthers(role *metadata.Partition) []int32 {
	others := slices.DeleteFunc(append([]int32{}, role.Replicas...), func(id int32) bool { return id == s.node.ID })
	slices.Sort(others)
	if slices.ContainsFunc(others, role.Trusts) {
		return slices.DeleteFunc(others, func(id int32) bool { return !role.Trusts(id) })
	}
	return others
}
