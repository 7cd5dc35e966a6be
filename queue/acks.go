package queue

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

const noSlot = -1

// acks is how far each reader has acknowledged, in memory and in the file that ackfile.go describes.
type acks struct {
	changed signal

	saving iolock.Mutex // held throughout a save

	lock             iolock.Mutex // guards the rest, and is not held during a sync
	file             vfs.File     // nil unless open
	current          slot
	unsaved          bool
	durable, syncing int // the slots that must not be written
}

// createAcks durably makes a file that has no readers.
func createAcks(dir manifest.Dir) error {
	first, err := slot{Readers: map[string]int64{}}.encode()
	if err != nil {
		return err
	}
	// Every slot gets its disk space now, so that a later write needs none.
	file := make([]byte, slotCount*slotBytes)
	copy(file, first)
	if err := dir.Replace(acksName, file); err != nil {
		return err
	}
	return dir.Sync()
}

// open needs no free space, so that a queue on a full disk can be drained.
func (a *acks) open(dir manifest.Dir) error {
	stored, err := dir.Read(acksName, slotCount*slotBytes)
	if err != nil {
		return err
	}
	newest, index, err := newestSlot(dir, stored)
	if err != nil {
		return err
	}
	file, err := dir.FS.Edit(dir.File(acksName))
	if err != nil {
		return err
	}
	// After a kill or a failed sync, the slot and the file's name may be only in the kernel's cache.
	_, err = file.WriteAt(stored[index*slotBytes:][:slotBytes], int64(index*slotBytes))
	if err == nil {
		err = errors.Join(file.Sync(), dir.Sync())
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	a.file, a.current, a.durable, a.syncing = file, newest, index, noSlot
	return nil
}

// setReaders durably makes the readers those that the options name. start is the log's.
func (a *acks) setReaders(opts Options, start int64) error {
	stored := a.all()
	wanted := maps.Clone(stored)
	for name := range stored {
		switch {
		case slices.Contains(opts.Retired, name):
			delete(wanted, name)
		case len(opts.Readers) > 0 && !slices.Contains(opts.Readers, name):
			return fmt.Errorf("queue: the reader %q is not in Readers; add it there, or to Retired to give up its records", name)
		}
	}
	for _, name := range opts.Readers {
		if _, known := stored[name]; !known {
			wanted[name] = max(start, a.lowest())
		}
	}
	if maps.Equal(wanted, stored) {
		return nil
	}
	a.current.Readers, a.unsaved = wanted, true
	return a.save()
}

// all returns the lowest offset that each reader has not acknowledged.
func (a *acks) all() map[string]int64 {
	a.lock.Lock()
	defer a.lock.Unlock()
	return maps.Clone(a.current.Readers)
}

// lowest returns the offset below which every reader has acknowledged. With no readers that is 0.
func (a *acks) lowest() int64 { return a.extreme(slices.Min) }

// highest returns the offset below which some reader has acknowledged.
func (a *acks) highest() int64 { return a.extreme(slices.Max) }

func (a *acks) extreme(pick func([]int64) int64) int64 {
	offsets := slices.Collect(maps.Values(a.all()))
	if len(offsets) == 0 {
		return 0
	}
	return pick(offsets)
}

// advance notes that a reader has acknowledged the records below next. A reader never moves back.
func (a *acks) advance(name string, next int64) error {
	a.lock.Lock()
	defer a.lock.Unlock()
	if a.file == nil {
		return ErrClosed
	}
	if next <= a.current.Readers[name] {
		return nil
	}
	a.current.Readers[name], a.unsaved = next, true
	a.changed.raise()
	_, err := a.write()
	return err
}

// write puts the acknowledgements in a slot that may be torn, and returns its index. The caller holds the lock.
func (a *acks) write() (int, error) {
	index := 0
	for index == a.durable || index == a.syncing {
		index++
	}
	a.current.Sequence++
	encoded, err := a.current.encode()
	if err == nil {
		_, err = a.file.WriteAt(encoded, int64(index*slotBytes))
	}
	return index, err
}

// save makes the acknowledgements durable. It writes a slot before each sync, and so may be tried again after one has failed.
func (a *acks) save() error {
	a.saving.Lock()
	defer a.saving.Unlock()
	a.lock.Lock()
	defer a.lock.Unlock()
	if !a.unsaved || a.file == nil {
		return nil
	}
	index, err := a.write()
	if err != nil {
		return err
	}
	a.syncing, a.unsaved = index, false
	a.lock.Unlock()
	err = a.file.Sync()
	a.lock.Lock()
	a.syncing = noSlot
	if err != nil {
		a.unsaved = true
		return err
	}
	a.durable = index
	return nil
}

// close saves the acknowledgements. One that races with it is still written, or gets [ErrClosed].
func (a *acks) close() error {
	err := a.save()
	a.saving.Lock()
	defer a.saving.Unlock()
	a.lock.Lock()
	defer a.lock.Unlock()
	if a.file != nil {
		err = errors.Join(err, a.file.Close())
		a.file = nil
	}
	return err
}
