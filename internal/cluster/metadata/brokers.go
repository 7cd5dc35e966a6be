package metadata

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// RegisterBroker starts a new [Incarnation] of a broker, fenced. The broker leaves every ISR,
// and so leads again only under a new leader epoch.
type RegisterBroker struct {
	Broker Broker `json:"broker"`
	// MayHaveLost says that the broker acknowledged unsynced records, and did not stop cleanly.
	MayHaveLost bool `json:"mayHaveLost,omitempty"`
	// LastEpoch is the last broker epoch that the data directory has noted. If the broker has
	// served under a later one, the directory is an old copy and may lack records.
	LastEpoch uint64 `json:"lastEpoch,omitempty"`
	// KeptLogs says that the directory has a new id only because its metadata was damaged, and still has its logs.
	KeptLogs bool `json:"keptLogs,omitempty"`
	// ClusterID and Voters are taken if the cluster has none yet.
	ClusterID ID      `json:"cluster"`
	Voters    []int32 `json:"voters,omitempty"`
}

func (c RegisterBroker) apply(m *Image) error {
	if m.ClusterID == (ID{}) {
		m.ClusterID, m.Voters = c.ClusterID, c.Voters
	}
	b := c.Broker
	was, known := m.Brokers[b.ID]
	newDisk := known && was.Directory != b.Directory
	b.Epoch, b.ServingSince, b.ServedAs, b.Replaced = m.Index, 0, was.ServedAs, was.Replaced
	if newDisk {
		b.Replaced = was.Directory
	}
	m.Brokers = with(m.Brokers, b.ID, b)
	m.editAllPartitions(func(p *Partition) {
		p.leaveISR(b.ID)
		switch {
		case p.Awaited == b.Directory && p.Awaited != ID{} && slices.Contains(p.Replicas, b.ID):
			p.Eligible = plus(p.Eligible, b.ID) // the missing disk is back
		case newDisk && !c.KeptLogs:
			// An empty replica is never eligible, not even as the last: the others would cut their logs to match it.
			if slices.Equal(p.Eligible, []int32{b.ID}) && len(p.ISR) == 0 {
				p.Awaited = was.Directory
			}
			p.Eligible = minus(p.Eligible, b.ID)
		case c.MayHaveLost || c.LastEpoch < was.ServedAs:
			p.distrust(b.ID)
		}
		p.Offline = minus(p.Offline, b.ID) // the broker reports that anew before it is unfenced
	})
	return nil
}

// An Incarnation is one run of a broker: its node id and its broker epoch.
type Incarnation struct {
	ID    int32  `json:"id"`
	Epoch uint64 `json:"epoch"`
}

func (i Incarnation) check(m *Image) error {
	if b, ok := m.Brokers[i.ID]; !ok || b.Epoch != i.Epoch {
		return kerrors.Refuse(kerr.StaleBrokerEpoch, "broker %d has since registered again, or been removed", i.ID)
	}
	return nil
}

// edit changes the broker and then every partition, unless the incarnation is over.
func (i Incarnation) edit(m *Image, broker func(*Broker), partition func(*Partition)) error {
	if err := i.check(m); err != nil {
		return err
	}
	b := m.Brokers[i.ID]
	broker(&b)
	m.Brokers = with(m.Brokers, b.ID, b)
	m.editAllPartitions(partition)
	return nil
}

// Fence takes a broker that is silent or stopping out of every ISR, and so moves its
// leaderships. It is one command however many partitions move.
type Fence struct{ Incarnation }

func (c Fence) apply(m *Image) error {
	return c.edit(m, func(b *Broker) { b.ServingSince = 0 }, func(p *Partition) { p.leaveISR(c.ID) })
}

// Unfence lets a broker lead and join ISRs. The broker sends it once it has its replicas open.
type Unfence struct{ Incarnation }

func (c Unfence) apply(m *Image) error {
	// Even an empty edit elects the broker where it is eligible and nobody leads.
	return c.edit(m, func(b *Broker) { b.ServingSince, b.ServedAs = m.Index, b.Epoch }, func(*Partition) {})
}

// Promote lists a broker among the voters. The controller then changes raft's configuration to match.
type Promote struct {
	ID int32 `json:"id"`
}

func (c Promote) apply(m *Image) error {
	switch {
	case slices.Contains(m.Voters, c.ID):
		return kerrors.Refuse(kerr.DuplicateVoter, "node %d already votes", c.ID)
	case !m.Serves(c.ID):
		return kerrors.Refuse(kerr.BrokerNotAvailable, "node %d is not up, and as a voter would count against every majority", c.ID)
	}
	m.Voters = slices.Sorted(slices.Values(plus(m.Voters, c.ID)))
	return nil
}

// Demote takes a node's vote, if a majority of the other voters is up.
type Demote struct {
	ID int32 `json:"id"`
}

func (c Demote) apply(m *Image) error {
	rest := minus(m.Voters, c.ID)
	switch {
	case len(rest) == len(m.Voters):
		return kerrors.Refuse(kerr.VoterNotFound, "node %d does not vote", c.ID)
	case 2*len(filter(rest, m.Serves)) <= len(rest):
		return kerrors.Refuse(kerr.InvalidRequest, "without node %d, no majority of the voters would be up", c.ID)
	}
	m.Voters = rest
	return nil
}

// UnregisterBroker removes a node, and its vote. The node must be fenced and have no replicas.
type UnregisterBroker struct {
	ID int32 `json:"id"`
}

func (c UnregisterBroker) apply(m *Image) error {
	switch {
	case !slices.Contains(m.Nodes(), c.ID):
		return kerrors.Refuse(kerr.BrokerIDNotRegistered, "there is no node %d", c.ID)
	case slices.Equal(m.Voters, []int32{c.ID}):
		return kerrors.Refuse(kerr.InvalidRequest, "node %d is the only voter; promote another first", c.ID)
	case m.Serves(c.ID):
		return kerrors.Refuse(kerr.InvalidRequest, "node %d is up; stop it first, and before that demote it if it is one of two voters", c.ID)
	}
	for t := range m.Topics() {
		for index, p := range t.Partitions.All() {
			if slices.Contains(p.Replicas, c.ID) {
				return kerrors.Refuse(kerr.InvalidRequest, "node %d still has replicas, such as %s-%d; drain it first", c.ID, t.Name, index)
			}
		}
	}
	m.Brokers, m.Voters = without(m.Brokers, c.ID), minus(m.Voters, c.ID)
	if m.Version() >= StoredSettingsVersion {
		m.SettingsIndex = m.Index // the defaults in force depend on which nodes there are
	}
	return nil
}
