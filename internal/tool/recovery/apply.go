package recovery

// The metadata and kauri.node must change together, so a recovery goes in three steps:
//
//  1. The outcome is written to kauri.recovery. That decides the recovery, and keeps a broker from starting.
//  2. The directory is made to match the outcome. This needs nothing of the old metadata, and can be repeated.
//  3. kauri.recovery is removed.

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/manifest"
)

const (
	decisionMagic    = "kaurircv"
	maxDecisionBytes = 1 << 30
)

// An outcome is what the directory is to hold.
type outcome struct {
	Node     datadir.Node    `json:"node"`
	Image    json.RawMessage `json:"image"`
	LastTerm uint64          `json:"lastTerm"`
	// Healing names the directories whose old segments are to be kept.
	Healing []string `json:"healing,omitempty"`
}

// A decision is the content of kauri.recovery. It has the report for the run that finishes it.
type decision struct {
	Outcome *outcome `json:"outcome"`
	Report  *Report  `json:"report"`
}

func (s *survivor) outcome(image *metadata.Image) (o outcome, err error) {
	// The rest stays, since the journal has yet to be replayed, and a secured directory stays so.
	node := s.node
	node.Directory, node.Cluster, node.Rejoins = image.Brokers[node.ID].Directory, image.ClusterID, false
	// The partitions without a log here are assigned at the image's index, and so count as new and not as lost.
	node.Epoch, node.Settled = image.Index, image.Index-1
	node.Used = slices.DeleteFunc(slices.Clone(node.Used), func(name string) bool { return s.logs[name] == nil })
	o.Node, o.LastTerm = node, s.LastTerm
	for _, name := range slices.Sorted(maps.Keys(s.logs)) {
		if s.logs[name].healing {
			o.Healing = append(o.Healing, name)
		}
	}
	o.Image, err = json.Marshal(image)
	return o, err
}

// NewCluster returns the id that the cluster has once the plan is applied.
func (p *Plan) NewCluster() metadata.ID { return p.outcome.Node.Cluster }

// Apply carries out the plan. After an error or a crash, a new plan finishes it or begins anew.
func (p *Plan) Apply() error {
	if err := p.CheckOthersDown(); err != nil {
		return err
	}
	if err := checkOwner(p.dir); err != nil {
		return err
	}
	// A full disk may be what stopped the cluster.
	dir, o := manifest.Dir{FS: quorum.WithReserve(p.dir.FS, p.dir.Path), Path: p.dir.Path}, &p.outcome
	image, err := metadata.DecodeImage(o.Image)
	if err != nil {
		return err
	}
	if !p.Interrupted {
		if err := p.writeDecision(dir); err != nil {
			return err
		}
	}
	if err := dir.Sync(); err != nil { // also for a run that died before it synced
		return err
	}
	self := quorum.Member{ID: o.Node.ID, Directory: o.Node.Directory, Address: o.Node.Peer}
	if err := quorum.Refound(dir, self, image, o.LastTerm); err != nil {
		return err
	}
	for _, name := range o.Healing {
		topic, index, _ := datadir.ParsePartitionName(name)
		var leaderEpoch int32 // it only keeps the files' names apart from those of another healing
		if role := image.Partition(image.Ref(topic, index)); role != nil {
			leaderEpoch = role.LeaderEpoch
		}
		if err := replica.KeepOldSegments(manifest.Dir{FS: dir.FS, Path: dir.File(name)}, leaderEpoch); err != nil {
			return err
		}
	}
	if err := datadir.WriteNode(dir, o.Node); err != nil {
		return err
	}
	if err := dir.Remove(datadir.RecoveryName); err != nil {
		return err
	}
	return dir.Sync()
}

// writeDecision makes a file that only its owner can read, since the image has the users' credentials.
func (p *Plan) writeDecision(dir manifest.Dir) error {
	const temporary = datadir.RecoveryName + manifest.TempExt
	body, err := json.Marshal(decision{&p.outcome, &p.Report})
	if err == nil {
		err = dir.Remove(temporary)
	}
	if err != nil {
		return err
	}
	file, err := manifest.CreateMode(dir.FS, dir.File(temporary), 0o600)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(manifest.Seal(decisionMagic, body), 0); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, dir.Remove(temporary))
	}
	return dir.FS.Rename(dir.File(temporary), dir.File(datadir.RecoveryName))
}

func (p *Plan) readDecision() (found bool, _ error) {
	block, err := p.dir.Read(datadir.RecoveryName, maxDecisionBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err == nil {
		block, err = p.dir.Unseal(datadir.RecoveryName, decisionMagic, block)
	}
	if err == nil {
		err = json.Unmarshal(block, &decision{&p.outcome, &p.Report})
	}
	if err != nil {
		return false, fmt.Errorf("an earlier recovery has not finished, and what it decided cannot be read: %w", err)
	}
	return true, nil
}
