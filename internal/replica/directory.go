package replica

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// A directory has the name of a topic and a partition, but the name does not prove that the files
// are this replica's. Before the log is opened, the topic id in partition.metadata decides:
//
//	this topic's id  the replica's own, unless it is from an earlier assignment (below)
//	another id       removed if the metadata remembers that topic's deletion, and otherwise refused
//	no id, records   a log from elsewhere, which only a partition with one replica may adopt
//	no id, no log    new, unless kauri.node says that the directory once existed: then it is lost
//
// A partition may leave a node and be assigned to it again. The old files are still there if the
// node was down meanwhile, and must not be continued: compaction keeps a tombstone only until every
// replica has it, so they may hold keys whose deletion no longer shows in the leader's log. A replica
// that a reassignment adds therefore stores the metadata index of its assignment. A directory
// without that file is from the partition's first assignment, or from a release that stored none.
const (
	assignmentName  = "kauri.replica"
	assignmentMagic = "kaurirep"
)

// errNeedsOperator marks a fault that opening the log again cannot mend.
var errNeedsOperator = errors.New("restart the broker once that is put right")

var errGone = errors.New("is gone. Restore it, or put an empty directory there to start the partition again, and restart the broker")

// A directory decides whose a replica's files are. The files' lock guards it.
type directory struct {
	r *Replica
	// current says that the directory is known to hold nothing from an earlier assignment.
	current bool
	// adoptable says that the replica has tried to open the log, and has not refused it as one from elsewhere.
	adoptable bool
}

// check refuses a directory that is not this replica's, or has been lost. It reports whether the
// directory already has the topic's id. adoption is what [CheckAdoption] says of the topic's settings.
func (d *directory) check(role *metadata.Partition, adoption error) (marked bool, err error) {
	r := d.r
	if err := d.dropEarlierAssignment(role); err != nil {
		return false, err
	}
	names, err := r.dir.FS.List(r.dir.Path)
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !missing {
		return false, err
	}
	id, err := kafkadir.ReadTopicID(r.dir)
	anothers := id != "" && id != r.ref.Topic.String()
	var owner metadata.ID
	ownerIsKnown := owner.UnmarshalText([]byte(id)) == nil
	if anothers && id == owner.String() && r.manager.newest.Load().WasDeleted(owner) {
		// A failing disk has cut that topic's removal short.
		if err := r.manager.config.Data.RemovePartition(r.name, owner); err != nil {
			return false, err
		}
		return d.check(role, adoption)
	}
	r.mu.Lock()
	r.healer.hasOldSegments = IsHealing(names)
	// A replica that heals or is being added copies from scratch, and a start has forgotten from which leader.
	if r.healer.hasOldSegments || slices.Contains(role.Adding, r.manager.config.Self.ID) {
		r.follower.wentBack = r.follower.wentBack || !r.follower.fromScratch && !r.isr.InSync()
	}
	r.mu.Unlock()
	ownerIsHosted := ownerIsKnown && r.manager.Replica(owner, r.ref.Index) != nil
	hasLog := slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, segment.LogExt) })
	switch {
	case err != nil:
		return false, err
	case anothers && ownerIsHosted:
		return false, fmt.Errorf("%s is the directory of another topic, under a second name. Delete the topic %s; %w", r.dir.Path, r.topic, errNeedsOperator)
	case anothers:
		return false, fmt.Errorf("%s belongs to the topic with id %q, not %s. Move it away, or remove its %s to serve it as this topic; %w",
			r.dir.Path, id, r.ref.Topic, kafkadir.TopicIDName, errNeedsOperator)
	case id == "" && len(role.Replicas) > 1 && d.holdsRecords(names):
		return false, fmt.Errorf("%s %w; %w", r.dir.Path, datadir.ErrForeign, errNeedsOperator)
	case id == "" && adoption != nil && d.holdsRecords(names):
		return false, fmt.Errorf("%s %w", r.dir.Path, adoption)
	case missing && r.manager.created.has(r) || id != "" && !hasLog:
		return false, fmt.Errorf("the log in %s %w", r.dir.Path, errGone)
	case missing:
		// A replica that was lost is copied anew, whatever the Set's journal still has of it.
		return false, r.dir.Make()
	}
	return id != "", nil
}

func (d *directory) holdsRecords(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		info, err := d.r.dir.FS.Stat(d.r.dir.File(name))
		return datadir.IsSegment(name) && (err != nil || info.Size > 0)
	})
}

// mark makes the directory this replica's. The topic id comes last, so that a crash
// before it has everything done again.
func (d *directory) mark(role *metadata.Partition) error {
	r := d.r
	if slices.Contains(role.Adding, r.manager.config.Self.ID) {
		if err := r.dir.Replace(assignmentName, manifest.Seal(assignmentMagic, binary.BigEndian.AppendUint64(nil, r.assignedAt))); err != nil {
			return err
		}
	}
	return kafkadir.WriteTopicID(r.dir, r.ref.Topic.String())
}

// remove deletes the directory, unless it holds a log from elsewhere that the replica
// has refused, or never came to look at.
func (d *directory) remove() error {
	r := d.r
	if !d.adoptable {
		names, _ := r.dir.FS.List(r.dir.Path) // the removal reports a directory that cannot be read
		if id, err := kafkadir.ReadTopicID(r.dir); err == nil && id == "" && d.holdsRecords(names) {
			return nil
		}
	}
	return r.manager.config.Data.RemovePartition(r.name, r.ref.Topic)
}

// dropEarlierAssignment empties the directory if it is from an earlier assignment. It acts only
// before the replica's first fetch, so no leader can be counting on what it removes.
func (d *directory) dropEarlierAssignment(role *metadata.Partition) error {
	r := d.r
	if d.current {
		return nil
	}
	earlier, err := d.isFromEarlierAssignment(role)
	if earlier {
		r.logger().Warn("copying a replica anew, since its files may be from before it was assigned here")
		err = r.manager.config.Data.EmptyPartition(r.name, r.ref.Topic)
	}
	d.current = err == nil
	return err
}

func (d *directory) isFromEarlierAssignment(role *metadata.Partition) (bool, error) {
	r, self := d.r, d.r.manager.config.Self.ID
	if role.Trusts(self) {
		return false, nil
	}
	if id, err := kafkadir.ReadTopicID(r.dir); err != nil || id != r.ref.Topic.String() {
		return false, err
	}
	stored, err := StoredAssignment(r.dir)
	if err != nil {
		return false, err
	}
	return stored != r.assignedAt && (stored != 0 || slices.Contains(role.Adding, self)), nil
}

// StoredAssignment returns the metadata index at which a reassignment added the replica in a directory.
// It returns 0 if the directory stores none, as that of a first assignment does not, or a damaged one.
func StoredAssignment(dir manifest.Dir) (assignedAt uint64, _ error) {
	const maxBytes, indexBytes = 1 << 10, 8
	block, err := dir.Read(assignmentName, maxBytes)
	if err == nil {
		block, err = dir.Unseal(assignmentName, assignmentMagic, block)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, record.ErrCorrupt):
		return 0, nil
	case err != nil || len(block) != indexBytes:
		return 0, err
	}
	return binary.BigEndian.Uint64(block), nil
}
