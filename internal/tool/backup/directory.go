package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// A directory is a backup, locked. Each copy lies in its partition's directory, except
// between the commit of the catalog and the end of [directory.install].
type directory struct {
	manifest.Dir
	*catalog
	lock io.Closer
}

// firstCopyName is where a log is copied that has no earlier copy to go on from. A
// partition's own name may be taken, and may be too long for a prefix.
func firstCopyName(ref metadata.Ref) string {
	return fmt.Sprintf("%s%s-%d", manifest.FirstCopyPrefix, ref.Topic, ref.Index)
}

// replacedName is where the copy is kept that c replaces.
func (c *replicaCopy) replacedName() string {
	return fmt.Sprintf("%s%s-%d.%d", manifest.ReplacedPrefix, c.Topic, c.Index, c.Run)
}

// openTarget opens the directory for a node's next backup. It changes nothing in one that it refuses.
func openTarget(dir manifest.Dir, state nodeState) (*directory, error) {
	names, err := contentsOf(dir)
	if err != nil {
		return nil, err
	}
	isOthers := func(name string) bool { return name != datadir.CatalogName+manifest.TempExt }
	if !slices.Contains(names, datadir.CatalogName) && slices.ContainsFunc(names, isOthers) {
		return nil, fmt.Errorf("%s is not empty, and is no backup of a node. Give a new directory", dir.Path)
	}
	if _, err := makeDurably(dir); err != nil {
		return nil, err
	}
	d := &directory{Dir: dir}
	if d.lock, err = dir.FS.Lock(dir.Path); err != nil {
		return nil, explainLock(dir, err)
	}
	if err := d.claim(state); err != nil {
		return nil, errors.Join(err, d.lock.Close())
	}
	return d, nil
}

func explainLock(dir manifest.Dir, err error) error {
	if errors.Is(err, vfs.ErrLocked) {
		return fmt.Errorf("%s is in use, by a broker or another backup or restore: %w", dir.Path, vfs.ErrLocked)
	}
	return err
}

func (d *directory) claim(state nodeState) (err error) {
	node := state.node
	isUnheardOf := func(c replicaCopy) bool {
		return c.hasLog() && state.image.TopicByID(c.Topic) == nil && !state.image.MayHaveBeenDeleted(c.Topic)
	}
	d.catalog, err = readCatalog(d.Dir)
	isNew := errors.Is(err, fs.ErrNotExist)
	switch {
	case isNew:
		d.catalog, err = &catalog{Node: node, image: metadata.NewImage()}, nil
	case err != nil:
	case d.Node.Cluster != node.Cluster:
		err = fmt.Errorf("%s is a backup of the cluster %s, and this node is of the cluster %s", d.Path, d.Node.Cluster, node.Cluster)
	case d.Node.ID != node.ID:
		err = fmt.Errorf("%s is the backup of node %d, and this is node %d", d.Path, d.Node.ID, node.ID)
	case d.Node.Directory != node.Directory:
		err = fmt.Errorf("%s is a backup of node %d from before it lost its disk or its metadata", d.Path, node.ID)
	case d.Node.Epoch > node.Epoch || slices.ContainsFunc(d.Copies, isUnheardOf):
		err = fmt.Errorf("%s is newer than the data directory, which is an older copy of node %d's", d.Path, node.ID)
	}
	if err != nil {
		return fmt.Errorf("%w. Give a new directory", err)
	}
	if err := makePrivate(d.Dir); err != nil {
		return err
	}
	if isNew {
		return d.write(d.Dir)
	}
	return d.Sync() // the run that wrote the catalog may have died before it synced the name
}

var errUnfinished = errors.New("holds a first backup that has not finished. Run 'kauri backup' again")

// openBackup opens a finished backup for reading.
func openBackup(dir manifest.Dir) (*directory, error) {
	if _, err := dir.FS.Stat(dir.Path); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not exist", dir.Path)
	}
	if isDataDir, _ := has(dir, datadir.NodeName); isDataDir {
		return nil, fmt.Errorf("%s is a data directory, and no backup", dir.Path)
	}
	lock, err := dir.FS.Lock(dir.Path)
	if errors.Is(err, vfs.ErrLocked) {
		return nil, explainLock(dir, err)
	} else if err != nil { // as on a read-only mount, where the checksums still show any change
		lock = io.NopCloser(nil)
	}
	d := &directory{Dir: dir, lock: lock}
	d.catalog, err = readCatalog(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("%s is no backup of a node: it has no %s", dir.Path, datadir.CatalogName)
	case err == nil && d.Run == 0:
		err = fmt.Errorf("%s %w", dir.Path, errUnfinished)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return d, nil
}

var errOtherCopy = errors.New("it is not the copy that the backup's catalog lists")

// check returns why dir is not the copy, or nil.
func (c *replicaCopy) check(dir manifest.Dir) error {
	layout, err := dir.Survey()
	if err != nil {
		return err
	}
	sum, err := sumOf(layout)
	if err == nil && sum != c.Sum {
		return fmt.Errorf("%s: %w", dir.Path, errOtherCopy)
	}
	return err
}

// isDamage tells a directory that lacks what it should hold from one that cannot be read just now.
func isDamage(err error) bool {
	return errors.Is(err, partition.ErrCorrupt) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errOtherCopy)
}

// isIn reports whether dir is the copy.
func (c *replicaCopy) isIn(dir manifest.Dir) (bool, error) {
	err := c.check(dir)
	if isDamage(err) {
		return false, nil
	}
	return err == nil, err
}

// locate returns a copy's directory, for reading.
func (d *directory) locate(c *replicaCopy) (manifest.Dir, error) {
	own := subdir(d.Dir, c.name)
	cause := c.check(own)
	if !isDamage(cause) {
		return own, cause
	}
	for _, dir := range []manifest.Dir{own.Staged(), subdir(d.Dir, firstCopyName(c.Ref))} {
		if found, err := c.isIn(dir); found || err != nil {
			return dir, err
		}
	}
	return own, cause
}

// install puts the catalog's copies in place, and takes away those that it has dropped. It
// needs no free space, and may be repeated after a failure.
func (d *directory) install(ctx context.Context) error {
	names, err := d.FS.List(d.Path)
	if err != nil {
		return err
	}
	var arriving, staying []*replicaCopy
	for i := range d.Copies {
		c, arrives := &d.Copies[i], false
		if _, found := slices.BinarySearch(names, firstCopyName(c.Ref)); found {
			if arrives, err = c.isIn(subdir(d.Dir, firstCopyName(c.Ref))); err != nil {
				return err
			}
		}
		if arrives {
			arriving = append(arriving, c)
		} else if c.hasLog() {
			staying = append(staying, c)
		}
	}
	if err := inParallel(ctx, staying, d.commitIfStaged); err != nil {
		return err
	}
	if err := d.vacate(names, arriving, staying); err != nil {
		return err
	}
	for _, c := range arriving {
		if err := d.FS.Rename(d.File(firstCopyName(c.Ref)), d.File(c.name)); err != nil {
			return err
		}
	}
	return d.Sync()
}

func (d *directory) commitIfStaged(_ context.Context, c *replicaCopy) error {
	own := subdir(d.Dir, c.name)
	if staged, err := has(own, manifest.StagedMarkName); !staged {
		return err
	}
	if listed, err := c.isIn(own.Staged()); !listed { // a later run may have staged it, and not finished
		return err
	}
	return partition.CommitBackup(own.Path, own.FS)
}

// vacate durably renames the dropped copies for removal, and sets aside whatever else has the name of an arriving one.
func (d *directory) vacate(names []string, arriving, staying []*replicaCopy) error {
	newNames := map[string]string{}
	for _, c := range arriving {
		newNames[c.name] = c.replacedName()
	}
	for _, name := range d.Dropped {
		newNames[name] = manifest.RemovedPrefix + metadata.NewID().String()
	}
	for _, c := range staying {
		delete(newNames, c.name)
	}
	for _, name := range names {
		if to, moves := newNames[name]; moves {
			if err := d.FS.Rename(d.File(name), d.File(to)); err != nil {
				return err
			}
		}
	}
	return d.Sync()
}

// removeLeftovers follows [directory.install]. It spares the first copies that a run can go on from.
func (d *directory) removeLeftovers(ctx context.Context, wanted func(metadata.ID) bool) error {
	names, err := d.FS.List(d.Path)
	if err != nil {
		return err
	}
	return inParallel(ctx, names, func(_ context.Context, name string) error {
		ref, isFirstCopy := strings.CutPrefix(name, manifest.FirstCopyPrefix)
		var topic metadata.ID
		text, _, _ := datadir.ParsePartitionName(ref)
		if strings.HasPrefix(name, manifest.RemovedPrefix) || isFirstCopy && (topic.UnmarshalText([]byte(text)) != nil || !wanted(topic)) {
			return d.RemoveTree(name)
		}
		return nil
	})
}

// checkNamesApart refuses topics whose copies would take each other's place.
func (d *directory) checkNamesApart(image *metadata.Image) error {
	if ignoresCase, err := has(d.Dir, strings.ToUpper(datadir.CatalogName)); !ignoresCase {
		return err
	}
	for topic := range image.Topics() {
		for other := range image.NamesLike(topic.Name) {
			if other != topic.Name && strings.EqualFold(other, topic.Name) {
				return fmt.Errorf("the file system of %s takes the topics %s and %s for one. Give a directory on another", d.Path, topic.Name, other)
			}
		}
	}
	return nil
}
