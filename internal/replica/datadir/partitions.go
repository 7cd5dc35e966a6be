package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/store/kafkadir"
)

// ErrForeign refuses a log from elsewhere for a partition that has other replicas. One of those
// could be elected without the log's records, which would then be truncated.
var ErrForeign = errors.New("holds a log, which can be adopted only by a topic whose one replica is on this node. Move it away")

// PartitionName returns the name of a partition's directory.
func PartitionName(topic string, index int32) string { return fmt.Sprintf("%s-%d", topic, index) }

// ParsePartitionName is the inverse of [PartitionName].
func ParsePartitionName(name string) (topic string, index int32, ok bool) {
	dash := strings.LastIndexByte(name, '-')
	n, err := strconv.ParseInt(name[dash+1:], 10, 32)
	if dash <= 0 || err != nil || PartitionName(name[:dash], int32(n)) != name {
		return "", 0, false
	}
	return name[:dash], int32(n), true
}

// RemovePartition deletes a directory, unless it is another topic's or in use.
func (d *Dir) RemovePartition(name string, topic metadata.ID) error {
	err := d.EmptyPartition(name, topic)
	switch {
	case errors.Is(err, errNotOurs):
		return nil
	case err != nil:
		return err
	}
	return d.logs.Remove(name)
}

var errNotOurs = errors.New("the directory is another topic's")

// EmptyPartition removes all that a topic's directory holds. The topic id goes last, so
// that after a crash the next start knows whose files are left.
func (d *Dir) EmptyPartition(name string, topic metadata.ID) error {
	dir := d.Partition(name)
	lock, err := dir.FS.Lock(dir.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if slices.Contains(d.Node().Used, name) {
		// If the name stays in Used, a replica that comes back here only starts as lost, and is copied anew.
		_ = d.Update(func(n *Node) {
			n.Used = slices.DeleteFunc(slices.Clone(n.Used), func(used string) bool { return used == name })
		})
	}
	if err != nil {
		return nil
	}
	defer lock.Close()
	if id, err := kafkadir.ReadTopicID(dir); err != nil || id != "" && id != topic.String() {
		return cmp.Or(err, errNotOurs)
	}
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return err
	}
	// A subfolder that cannot be removed must not keep the log, and with it the name, in use.
	var files []string
	var subfolderErr error
	for _, name := range names {
		if info, err := dir.FS.Stat(dir.File(name)); err == nil && info.IsDir {
			subfolderErr = errors.Join(subfolderErr, dir.RemoveTree(name))
		} else if name != kafkadir.TopicIDName {
			files = append(files, name)
		}
	}
	if err := dir.RemoveAll(files); err != nil {
		return err
	}
	if err := dir.Sync(); err != nil {
		return err
	}
	return errors.Join(dir.Remove(kafkadir.TopicIDName), dir.Sync(), subfolderErr)
}

// NewPartitions are those that a request would give a topic.
type NewPartitions struct {
	Topic    string
	From, To int32
	// Assignment is that of the new partitions, if they are given one.
	Assignment [][]int32
	// Adoption is why the topic's settings do not let it adopt a log, or nil.
	Adoption error
}

// CheckVacant refuses new partitions where directories stand in their way. A log that no
// topic has claimed, as the library writes, may be adopted.
func (d *Dir) CheckVacant(image *metadata.Image, p NewPartitions) error {
	for index := p.From; index < p.To; index++ {
		dir := d.Partition(PartitionName(p.Topic, index))
		// A deletion may be under way, which removes the topic id last. So the id is read
		// first, or the segments could be taken for a log without one.
		text, idErr := kafkadir.ReadTopicID(dir)
		names, err := dir.FS.List(dir.Path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		err = cmp.Or(err, idErr)
		var id metadata.ID
		_ = id.UnmarshalText([]byte(text)) // one that does not parse is no topic's
		owner := image.TopicByID(id)
		hereAlone := int(index-p.From) < len(p.Assignment) && slices.Equal(p.Assignment[index-p.From], []int32{d.Node().ID})
		switch {
		case err != nil:
			return kerrors.Refuse(kerr.KafkaStorageError, "%v", err)
		case text == "" && !slices.ContainsFunc(names, IsSegment): // there is no log
		case image.WasDeleted(id): // and about to be removed
		case owner != nil && owner.Name != p.Topic:
			return kerrors.Refuse(kerr.InvalidTopicException, "%s is a directory of the topic %s, under a second name", dir.Path, owner.Name)
		case owner != nil: // the topic exists, which the controller will say
		case text != "":
			return kerrors.Refuse(kerr.PolicyViolation, "%s holds another cluster's topic. Move it away, or remove its %s to adopt it",
				dir.Path, kafkadir.TopicIDName)
		case len(image.Nodes()) > 1 && !hereAlone:
			return kerrors.Refuse(kerr.PolicyViolation, "%s %v", dir.Path, ErrForeign)
		case p.Adoption != nil:
			return kerrors.Refuse(kerr.PolicyViolation, "%s %v", dir.Path, p.Adoption)
		}
	}
	return nil
}

// IgnoresCase reports whether the file system takes names that differ in case for one.
func (d *Dir) IgnoresCase() bool {
	_, err := d.dir.FS.Stat(d.dir.File(strings.ToUpper(NodeName)))
	return err == nil
}
