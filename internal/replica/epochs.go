package replica

import (
	"slices"
	"sort"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// epochs is a log's history of leader epochs: the offset at which each leader began to write.
// Only one broker writes under an epoch, so two logs that have the same epoch at an offset are
// equal up to there. Truncation by leader epoch rests on that.
//
// The numbers rise, and the start offsets do not fall. The methods leave the slice unchanged.
type epochs []kafkadir.Epoch

// An EpochEnd is a leader epoch and the offset after its last record.
type EpochEnd struct {
	Epoch int32
	End   int64
}

var unknownEpoch = EpochEnd{none, none}

func (e epochs) latest() int32 {
	if len(e) == 0 {
		return none
	}
	return e[len(e)-1].Number
}

// sameEnd reports whether two states of one log's history are equal. A history changes
// only at its end, so that is all there is to compare.
func (e epochs) sameEnd(other epochs) bool {
	return len(e) == len(other) && (len(e) == 0 || e[len(e)-1] == other[len(e)-1])
}

// with returns the history in which an epoch starts at an offset. It drops the epochs
// that have a higher number, or that wrote nothing below that offset.
func (e epochs) with(number int32, start int64) epochs {
	for number >= 0 && len(e) > 0 && e.latest() != number && (e.latest() > number || e[len(e)-1].Start >= start) {
		e = e[:len(e)-1]
	}
	if number < 0 || number == e.latest() {
		return e
	}
	return append(slices.Clip(e), kafkadir.Epoch{Number: number, Start: start})
}

// below returns the epochs that wrote anything below an offset.
func (e epochs) below(offset int64) epochs {
	return e[:sort.Search(len(e), func(i int) bool { return e[i].Start >= offset })]
}

// at returns the epoch that wrote an offset.
func (e epochs) at(offset int64) int32 {
	return e.below(offset + 1).latest()
}

// endOf returns the last epoch not above number, and where it ends, as OffsetForLeaderEpoch answers.
func (e epochs) endOf(number int32, logEnd int64) EpochEnd {
	next := sort.Search(len(e), func(i int) bool { return e[i].Number > number })
	switch {
	case number < 0:
		return unknownEpoch
	case number == e.latest():
		return EpochEnd{number, logEnd}
	case next == len(e):
		return unknownEpoch
	case next == 0:
		return EpochEnd{number, e[0].Start}
	}
	return EpochEnd{e[next-1].Number, e[next].Start}
}

// An epochFile is a replica's leader-epoch-checkpoint. Nothing else writes that file
// while the replica is open, and the replica does so only when no append can run: under
// the writer's lock, or while the log is being opened.
//
// An epoch's entry is written before its first batch, so a power cut or a full disk can
// leave an entry that has no batch. Once the log has grown past it with batches of an
// older epoch, nobody can tell that the entry is false. So the file is brought into line with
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
