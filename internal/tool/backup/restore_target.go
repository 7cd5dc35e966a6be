package backup

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/manifest"
)

const restoreMagic = "kaurirst"

// A newDataDir is a data directory while it is restored. From before its first log until
// commit it holds kauri.restore, which keeps a broker out and lets another restore empty it.
type newDataDir struct {
	manifest.Dir
	lock io.Closer
	made bool
}

func beginDataDir(dir manifest.Dir) (_ *newDataDir, err error) {
	d := &newDataDir{Dir: dir}
	if d.made, err = makeDurably(dir); err != nil {
		return nil, err
	}
	if d.lock, err = dir.FS.Lock(dir.Path); err != nil {
		return nil, explainLock(dir, err)
	}
	names, err := contentsOf(dir)
	if err == nil && len(names) > 0 && !slices.Contains(names, datadir.RestoreName) {
		err = fmt.Errorf("%s is not empty, and holds no unfinished restore. Give a new directory", dir.Path)
	}
	if err != nil {
		return nil, errors.Join(err, d.lock.Close())
	}
	if err := d.claim(); err != nil {
		return nil, errors.Join(err, d.abandon(), d.lock.Close())
	}
	return d, nil
}

func (d *newDataDir) claim() error {
	if err := makePrivate(d.Dir); err != nil {
		return err
	}
	if err := d.Write(datadir.RestoreName, manifest.Seal(restoreMagic, nil)); err != nil {
		return err
	}
	return d.empty()
}

// empty durably removes all but kauri.restore.
func (d *newDataDir) empty() error {
	names, err := contentsOf(d.Dir)
	for _, name := range names {
		if name != datadir.RestoreName {
			err = errors.Join(err, d.RemoveTree(name))
		}
	}
	return errors.Join(err, d.Sync())
}

func (d *newDataDir) commit() error {
	if err := d.Remove(datadir.RestoreName); err != nil {
		return err
	}
	return d.Sync()
}

// abandon leaves the directory as a restore found it, or else as an unfinished restore.
func (d *newDataDir) abandon() error {
	err := d.empty()
	if err == nil {
		err = d.Remove(datadir.RestoreName)
	}
	if err == nil && d.made {
		_ = d.FS.Remove(d.Path) // an empty directory does no harm
	}
	return err
}
