// Package importer makes one node's data directory from those of a stopped Kafka.
//
// [NewPlan] reads Kafka's KRaft metadata (package kraft) and each node's server.properties. It
// chooses one replica of every partition, and works out the settings, users and ACLs to carry
// over. It writes nothing, and refuses whatever it cannot carry over safely. [Plan.Run] then
// copies the replicas and founds a cluster of one node on them.
//
// These things always hold:
//
//   - Nothing in Kafka's directories changes, and no file is shared with them.
//   - Every setting that deletes or compacts records is carried over, or the import is refused.
//   - No user or rule that is carried over admits a client whom Kafka refused, and a start
//     that would check fewer logins or ACLs than Kafka did is refused.
//   - Until everything is durable the new directory has a progress file, and a broker refuses
//     to start while that exists. A second run keeps the files that the first has finished.
package importer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
	"github.com/kauri/kauri/vfs"
)

// Config describes an import. On the real file system, its paths must have their symbolic links
// resolved.
type Config struct {
	Sources []string
	DataDir string
	NodeID  int32
	// Files are the server.properties of Kafka's nodes. Set overrides every node's settings.
	Files []File
	Set   settings.Values
	// Lost are the brokers whose directories may be missing.
	Lost []int32
	FS   vfs.FS
}

// A Report says what an import takes, and what it does not.
type Report struct {
	Topics, Partitions int
	Users, Rules       int
	Bytes              int64
	// Defaults are the broker settings that the new cluster stores.
	Defaults settings.Values
	// Enforced is the least that a start must check of its clients, and Access has the settings by
	// which Kafka checked that.
	Enforced settings.Enforcement
	Access   settings.Values
	Omitted  []string
	Warnings []string
}

// A Plan is an import that has passed every check.
type Plan struct {
	Report
	config   Config
	dirs     []*logDir
	nodes    []*node
	metadata *kraft.Metadata
	founding metadata.Founding
	replicas []*kafkaReplica
	// compacts says that some topic, other than an internal one, is compacted.
	compacts bool
	// accounted has the paths of the partition directories that belong to a topic in the metadata.
	accounted map[string]bool
}

// foreignTopics hold the state of features that kauri lacks.
var foreignTopics = map[string]string{"__share_group_state": "share groups", "__remote_log_metadata": "tiered storage"}

// NewPlan reads Kafka's metadata and chooses what to copy. It changes nothing.
func NewPlan(config Config) (_ *Plan, err error) {
	config.FS = cmp.Or(config.FS, vfs.OS())
	p := &Plan{config: config, accounted: map[string]bool{}}
	if p.dirs, err = openLogDirs(&config); err != nil {
		return nil, err
	}
	if err := p.readMetadata(); err != nil {
		return nil, err
	}
	if _, err := readProgress(manifest.Dir{FS: config.FS, Path: config.DataDir}, p.dirs[0].cluster); err != nil {
		return nil, err
	}
	for _, step := range []func() error{p.planNodes, p.planDefaults, p.planAccess, p.planTopics, p.checkUnsupported} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	p.founding.NodeID, p.founding.Directory = config.NodeID, metadata.NewID()
	p.founding.Defaults, p.founding.Enforced, p.founding.NextProducerID = p.Defaults, p.Enforced, p.metadata.NextProducerID
	if p.founding.Cluster.UnmarshalText([]byte(p.dirs[0].cluster)) != nil || p.founding.Cluster == (metadata.ID{}) {
		p.founding.Cluster = metadata.NewID()
		p.omit("the cluster's id %q, which is not in the usual form", p.dirs[0].cluster)
	}
	p.noteTheRest()
	_, err = p.founding.Image()
	return p, err
}

func (p *Plan) omit(format string, args ...any) {
	p.Omitted = append(p.Omitted, fmt.Sprintf(format, args...))
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// readMetadata takes the copy of the metadata log that would win a KRaft election: the one with
// the highest epoch, and then the highest offset.
func (p *Plan) readMetadata() error {
	// A Kafka that never started has only bootstrap records. If there are partitions, it did
	// start, and bootstrap records alone mean that its metadata log is missing.
	neverStarted := !slices.ContainsFunc(p.dirs, (*logDir).hasPartitions)
	for _, d := range p.dirs {
		m, err := kraft.Read(subdir(d.Dir, kraft.DirName))
		if err != nil {
			return fmt.Errorf("%w. If another node has a later copy of the metadata, move this %s away", err, kraft.DirName)
		}
		usable := m.End > 0 || neverStarted && len(m.Users) > 0
		if best := p.metadata; usable && (best == nil || cmp.Or(cmp.Compare(m.Epoch, best.Epoch), cmp.Compare(m.End, best.End)) > 0) {
			p.metadata = m
		}
	}
	if p.metadata == nil {
		return fmt.Errorf("no directory has Kafka's metadata, in %s. Add the one that metadata.log.dir names, or a controller's", kraft.DirName)
	}
	if unknown := slices.Sorted(maps.Keys(p.metadata.Unknown)); len(unknown) > 0 {
		return fmt.Errorf("the metadata has records of the types %v, from a later Kafka or another vendor's. "+
			"They may restrict access or place records elsewhere, so copy the topics with MirrorMaker instead", unknown)
	}
	return nil
}

func (p *Plan) planTopics() error {
	const mostFaults = 10
	topics := p.metadata.Topics
	var faults []error
	for _, id := range slices.SortedFunc(maps.Keys(topics), func(a, b metadata.ID) int { return cmp.Compare(topics[a].Name, topics[b].Name) }) {
		if err := p.planTopic(id, topics[id]); err != nil {
			faults = append(faults, err)
		}
	}
	if len(faults) > mostFaults {
		faults = append(faults[:mostFaults], fmt.Errorf("and %d more topics cannot be imported", len(faults)-mostFaults))
	}
	return errors.Join(faults...)
}

func (p *Plan) planTopic(id metadata.ID, t *kraft.Topic) (err error) {
	if feature, foreign := foreignTopics[t.Name]; foreign {
		p.omit("the topic %s, since kauri has no %s", t.Name, feature)
		return nil
	}
	founded := metadata.FoundedTopic{Name: t.Name, ID: id}
	if founded.Settings, err = p.topicSettings(t.Name); err != nil {
		return err
	}
	retention := p.defaultRetention(founded.Settings)
	for index := range int32(len(t.Partitions)) {
		state := t.Partitions[index]
		if state == nil {
			return fmt.Errorf("the metadata lacks partition %d of %s", index, t.Name)
		}
		r, err := p.chooseReplica(fmt.Sprintf("%s-%d", t.Name, index), id, state)
		if err != nil {
			return err
		}
		if err := r.checkRetention(retention); err != nil {
			return err
		}
		r.internal = records.IsInternal(t.Name)
		founded.Epochs = append(founded.Epochs, max(state.LeaderEpoch, r.latestEpoch()))
		p.replicas, p.Bytes = append(p.replicas, r), p.Bytes+r.bytes
	}
	p.founding.Topics = append(p.founding.Topics, founded)
	if !records.IsInternal(t.Name) {
		p.Topics, p.Partitions = p.Topics+1, p.Partitions+len(founded.Epochs)
	}
	return nil
}

// noteTheRest reports what else is left behind, such as quotas and directories that belong to no
// topic, and warns of an unclean shutdown.
func (p *Plan) noteTheRest() {
	p.Omitted = append(p.Omitted, p.metadata.Others()...)
	for _, d := range p.dirs {
		if !d.cleanStop && slices.ContainsFunc(p.replicas, func(r *kafkaReplica) bool { return r.from == d }) {
			p.warn("Kafka did not stop cleanly in %s. As at its own next start, a half-written last batch is cut", d.Path)
		}
		for _, name := range d.children {
			last := strings.LastIndex(name, "-")
			switch path, suffix := d.File(name), name[last+1:]; {
			case p.accounted[path] || name == kraft.DirName || foreignTopics[name[:last]] != "":
			case suffix == "delete":
				p.omit("%s, which Kafka was deleting", path)
			case suffix == "future":
				p.omit("%s, an unfinished second copy", path)
			default:
				p.omit("%s, which belongs to no topic in Kafka's metadata", path)
			}
		}
	}
}
