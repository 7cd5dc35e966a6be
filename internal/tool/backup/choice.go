package backup

// This file decides what a restore takes from which backup.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/store/manifest"
)

// backups are those of one cluster. The one with the latest metadata comes first.
type backups []*directory

func openBackups(dirs []manifest.Dir) (all backups, _ error) {
	for _, dir := range dirs {
		next, err := all.openNext(dir)
		if err != nil {
			return nil, errors.Join(err, all.close())
		}
		all = append(all, next)
	}
	slices.SortStableFunc(all, func(a, b *directory) int {
		return cmp.Or(cmp.Compare(b.image.Index, a.image.Index), b.Began.Compare(a.Began))
	})
	return all, nil
}

func (all backups) openNext(dir manifest.Dir) (*directory, error) {
	for _, other := range all { // before the lock, which would say less
		if same, err := liesIn(dir, other.Dir); same || err != nil {
			return nil, cmp.Or(err, fmt.Errorf("%s is the backup %s, or lies in it. Give each backup once", dir.Path, other.Path))
		}
	}
	next, err := openBackup(dir)
	if err != nil {
		return nil, err
	}
	for _, other := range all {
		switch {
		case next.Node.Cluster != other.Node.Cluster:
			err = fmt.Errorf("%s is a backup of the cluster %s, and %s of the cluster %s. Give those of one cluster",
				other.Path, other.Node.Cluster, next.Path, next.Node.Cluster)
		case next.Node.Directory == other.Node.Directory && next.Began.Equal(other.Began):
			err = fmt.Errorf("%s is a copy of the backup %s. Give each backup once", next.Path, other.Path)
		}
		if err != nil {
			return nil, errors.Join(err, next.lock.Close())
		}
	}
	return next, nil
}

func (all backups) close() (err error) {
	for _, d := range all {
		err = errors.Join(err, d.lock.Close())
	}
	return err
}

// A candidate is one backup's copy of a partition.
type candidate struct {
	*replicaCopy
	from *directory
}

// candidates returns each partition's copies, the best first.
func (all backups) candidates() map[metadata.Ref][]candidate {
	byPartition := map[metadata.Ref][]candidate{}
	for _, d := range all {
		for i := range d.Copies {
			c := &d.Copies[i]
			byPartition[c.Ref] = append(byPartition[c.Ref], candidate{c, d})
		}
	}
	for _, copies := range byPartition {
		slices.SortStableFunc(copies, func(a, b candidate) int { return b.compare(a) })
	}
	return byPartition
}

// compare ranks copies by how far they had followed the partition's leaders. A replica that was in sync under a
// leader epoch, or has a record of it, has all that earlier leaders committed. So it beats a longer log of
// an earlier epoch, whose tail was never committed. Under one leader, the longer log has all that the shorter has.
func (c candidate) compare(other candidate) int {
	return cmp.Or(
		cmp.Compare(max(c.InSyncAt, c.LastEpoch), max(other.InSyncAt, other.LastEpoch)),
		cmp.Compare(c.LastEpoch, other.LastEpoch),
		cmp.Compare(c.End, other.End),
		cmp.Compare(c.InSyncAt, other.InSyncAt),
		c.from.Began.Compare(other.from.Began),
	)
}

// topicsLeftOut names the topics of which there are copies, and that the latest metadata no longer has.
func (all backups) topicsLeftOut() (names []string) {
	for _, d := range all[1:] {
		for topic := range d.image.Topics() {
			if all[0].image.TopicByID(topic.ID) == nil {
				names = append(names, topic.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
