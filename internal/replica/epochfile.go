package replica

import (
	"slices"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// An epochFile is a replica's leader-epoch-checkpoint. Nothing else writes that file
// while the replica is open, and the replica does so only when no append can run: under
// its lock appending, or holding the gate.
//
// An epoch's entry is written before its first batch, so a power cut or a full disk can
// leave an entry that has no batch. Once the log has grown past it with batches of an
// older epoch, nobody can tell that it is false. So the file is brought into line with
// the history before every append, and not only when an epoch begins.
type epochFile struct {
	dir    manifest.Dir
	stored epochs
	known  bool // stored is what the file holds
}

// read returns the stored history. It reports false if the file is absent or unreadable.
func (f *epochFile) read() (history epochs, sound bool, err error) {
	f.stored, f.known, err = kafkadir.ReadEpochs(f.dir)
	return f.stored, f.known, err
}

// save durably makes the file hold history, unless it already does.
func (f *epochFile) save(history epochs) error {
	if f.known && f.stored.sameEnd(history) {
		return nil
	}
	err := kafkadir.WriteEpochs(f.dir, history)
	f.stored, f.known = history, err == nil
	return err
}

func (f *epochFile) remove() error {
	f.known = false
	return f.dir.Remove(kafkadir.EpochsName)
}

// withoutEpochFile is the file system that a replica gives its log. A log that stands
// alone trims the checkpoint, and removes its temporary file, when it finds them listed.
// Retention does that in the background, where it would race with the [epochFile].
type withoutEpochFile struct{ vfs.FS }

func (w withoutEpochFile) List(dir string) ([]string, error) {
	names, err := w.FS.List(dir)
	return slices.DeleteFunc(names, func(name string) bool {
		return name == kafkadir.EpochsName || name == kafkadir.EpochsName+manifest.TempExt
	}), err
}
