package metadata

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// The metadata has a version, so that nodes of two releases can run together. A node halts
// at a command, or a field of a snapshot, that it does not know. So nothing of a later version
// is proposed until every node, voter or not, has said that it supports that version, and
// [RaiseVersion] is committed. From then on the controller refuses older nodes.
//
// Nodes announce their version in the requests and answers of package quorum. The first
// release has no such field and ignores it, so a node that announces none has version 1.
const (
	firstVersion = 1
	// StoredSettingsVersion adds [StoreSettings], [NoteRefusedTopic] and the mirror, accepts every setting
	// of Kafka's, and forgets old deletions.
	StoredSettingsVersion = 2
	// LatestVersion is the highest that this release supports.
	LatestVersion = StoredSettingsVersion
)

// Version returns the metadata's version.
func (m *Image) Version() int { return max(m.RaisedTo, firstVersion) }

// Require returns UNSUPPORTED_VERSION, naming what, if the metadata is older than version.
func (m *Image) Require(version int, what string) error {
	if m.Version() < version {
		return kerrors.Refuse(kerr.UnsupportedVersion, "%s needs metadata of version %d, which the cluster gets once every node runs this release and is up", what, version)
	}
	return nil
}

// Vet refuses an encoded command at which some node would halt. It runs before the command
// is proposed, since a committed command cannot be taken back.
func (m *Image) Vet(data []byte) error {
	c, err := DecodeCommand(data)
	if err != nil {
		return kerrors.Refuse(kerr.InvalidRequest, "the command cannot be read, and was not proposed: %v", err)
	}
	if _, raises := c.(*RaiseVersion); raises {
		return nil
	}
	kind := kindOf(c)
	return m.Require(kind.version, "the command "+kind.name)
}

// Admits refuses a node whose release is older than the metadata. The code is
// INCONSISTENT_CLUSTER_ID because the first release gives up its start at that code,
// and would retry for ever at most others.
func (m *Image) Admits(supports int) error {
	if supports = max(supports, firstVersion); supports < m.Version() {
		return kerrors.Refuse(kerr.InconsistentClusterID, "the cluster's metadata has version %d, and this node's release supports only %d; upgrade the node", m.Version(), supports)
	}
	return nil
}

// RaiseVersion takes the metadata to [StoredSettingsVersion]. It stores the
// cluster's defaults in the same step, so that no node is ever without them.
type RaiseVersion struct {
	// Epochs has each broker's epoch from before the sender asked the brokers for their
	// versions. A broker that has registered since then may run an older release again.
	Epochs   map[int32]uint64 `json:"epochs"`
	Settings StoreSettings    `json:"settings"`
}

func (c RaiseVersion) apply(m *Image) error {
	if m.Version() >= StoredSettingsVersion {
		return nil
	}
	for id, b := range m.Brokers {
		if c.Epochs[id] != b.Epoch {
			return ErrOutdated
		}
	}
	m.RaisedTo = StoredSettingsVersion
	return c.Settings.apply(m)
}
