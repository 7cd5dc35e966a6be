package metadata

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// RegisterBroker starts a new incarnation of a broker, fenced. So it has left
// every ISR, and leads again only under a new epoch.
type RegisterBroker struct {
	Broker Broker `json:"broker"`
	// MayHaveLost says that it acknowledged unsynced records and did not stop cleanly.
	MayHaveLost bool `json:"mayHaveLost,omitempty"`
	// LastEpoch is the latest that its directory knows of. An old copy knows of too few.
	LastEpoch uint64 `json:"lastEpoch,omitempty"`
	// KeptLogs says that its directory is new only in name.
	KeptLogs bool `json:"keptLogs,omitempty"`
	// ClusterID and Voters are taken if the cluster has none yet.
	ClusterID ID      `json:"cluster"`
	Voters    []int32 `json:"voters,omitempty"`
}

func (RegisterBroker) kind() string { return "registerBroker" }

func (c RegisterBroker) apply(m *Image) error {
	if m.ClusterID == (ID{}) {
		m.ClusterID, m.Voters = c.ClusterID, c.Voters
	}
	b := c.Broker
	was, known := m.Brokers[b.ID]
	newDisk := known && was.Directory != b.Directory
	if b.Epoch, b.ServingSince, b.ServedAs, b.Replaced = m.Index, 0, was.ServedAs, was.Replaced; newDisk {
		b.Replaced = was.Directory
	}
	m.Brokers = with(m.Brokers, b.ID, b)
	m.editAllPartitions(func(p *Partition) {
		switch p.leave(b.ID); {
		case p.Awaited == b.Directory && p.Awaited != ID{} && slices.Contains(p.Replicas, b.ID):
			p.Eligible = plus(p.Eligible, b.ID)
		case newDisk && !c.KeptLogs:
			if slices.Equal(p.Eligible, []int32{b.ID}) && len(p.ISR) == 0 {
				p.Awaited = was.Directory
			}
			p.Eligible = minus(p.Eligible, b.ID)
		case c.MayHaveLost || c.LastEpoch < was.ServedAs:
			p.doubt(b.ID)
		}
		p.Offline = minus(p.Offline, b.ID) // it says so again before it serves
	})
	return nil
}

// An Incarnation is one run of a broker.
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

// Fence takes a broker that is silent or stopping out of every ISR. It is one
// command however many partitions move.
type Fence struct{ Incarnation }

func (Fence) kind() string { return "fence" }

func (c Fence) apply(m *Image) error {
	if err := c.check(m); err != nil {
		return err
	}
	b := m.Brokers[c.ID]
	b.ServingSince = 0
	m.Brokers = with(m.Brokers, b.ID, b)
	m.editAllPartitions(func(p *Partition) { p.leave(b.ID) })
	return nil
}

// Unfence is a broker's word that it has its replicas open.
type Unfence struct{ Incarnation }

func (Unfence) kind() string { return "unfence" }

func (c Unfence) apply(m *Image) error {
	if err := c.check(m); err != nil {
		return err
	}
	b := m.Brokers[c.ID]
	b.ServingSince, b.ServedAs = m.Index, b.Epoch
	m.Brokers = with(m.Brokers, b.ID, b)
	m.editAllPartitions(func(*Partition) {})
	return nil
}

// Promote makes a broker a voter.
type Promote struct {
	ID int32 `json:"id"`
}

func (Promote) kind() string { return "promote" }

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

// Demote takes a node's vote.
type Demote struct {
	ID int32 `json:"id"`
}

func (Demote) kind() string { return "demote" }

func (c Demote) apply(m *Image) error {
	rest := minus(m.Voters, c.ID)
	switch {
	case len(rest) == len(m.Voters):
		return kerrors.Refuse(kerr.VoterNotFound, "node %d does not vote", c.ID)
	case 2*len(only(rest, m.Serves)) <= len(rest):
		return kerrors.Refuse(kerr.InvalidRequest, "without node %d, no majority of the voters would be up", c.ID)
	}
	m.Voters = rest
	return nil
}

// UnregisterBroker removes a node that is down and has no replicas, also as a voter.
type UnregisterBroker struct {
	ID int32 `json:"id"`
}

func (UnregisterBroker) kind() string { return "unregisterBroker" }

func (c UnregisterBroker) apply(m *Image) error {
	if !slices.Contains(m.Nodes(), c.ID) {
		return kerrors.Refuse(kerr.BrokerIDNotRegistered, "there is no node %d", c.ID)
	}
	if slices.Equal(m.Voters, []int32{c.ID}) {
		return kerrors.Refuse(kerr.InvalidRequest, "node %d is the only voter; promote another first", c.ID)
	}
	if m.Serves(c.ID) {
		return kerrors.Refuse(kerr.InvalidRequest, "node %d is up; stop it first, and before that demote it if it is one of two voters", c.ID)
	}
	for t := range m.Topics() {
		if i := slices.IndexFunc(t.Partitions, func(p Partition) bool { return slices.Contains(p.Replicas, c.ID) }); i >= 0 {
			return kerrors.Refuse(kerr.InvalidRequest, "node %d still has replicas, such as %s-%d; drain it first", c.ID, t.Name, i)
		}
	}
	m.Brokers, m.Voters = without(m.Brokers, c.ID), minus(m.Voters, c.ID)
	if m.Version() >= StoredSettingsVersion {
		m.SettingsIndex = m.Index // the defaults in force depend on which nodes there are
	}
	return nil
}
