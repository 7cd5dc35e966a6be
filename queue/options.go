package queue

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"unicode/utf8"

	"github.com/kauri/kauri/vfs"
)

// Options configure a queue. The zero Options are safe. Only the readers are stored,
// so each Open may choose the rest anew.
type Options struct {
	// Readers are the names that [Queue.Reader] takes. A record is deleted once all of them
	// have acknowledged it, and while there are none nothing is. A new reader starts at the
	// oldest record that an earlier one had not acknowledged.
	//
	// No names means the readers that the queue has. Otherwise each of those must be here or
	// in Retired, so that a slip deletes nothing. The names must fit in 4 KiB, with 24 bytes more for each.
	Readers []string
	// Retired are readers that no longer hold records back. One that the queue does not have is ignored.
	Retired []string

	// MaxBytes is a hard cap on the directory, side files and reserved space included.
	// The default is none, and the least is 256 KiB.
	MaxBytes int64
	// WhenFull says what Put does at MaxBytes. The default is [Block].
	WhenFull Full

	// SetAsideDamage is for a queue that must run unattended. When Open or a reader meets
	// damage, the queue repairs itself, keeps the damaged files in a damaged-* directory,
	// counts the lost records in [Stats], and goes on. The oldest of those files are deleted
	// if their room is needed. By default damage is an [ErrCorrupt], and nothing changes.
	SetAsideDamage bool

	// FileMode is the mode of new files, as in [partition.Options]. The default is 0600.
	FileMode fs.FileMode
	// Logger hears of recovery and of records that are dropped. If it is nil or takes
	// no errors, the news of damage goes to [slog.Default].
	Logger *slog.Logger
	// FS is the file system. The default is the operating system's.
	FS vfs.FS
}

// Full is what [Queue.Put] does when the queue has reached [Options.MaxBytes].
type Full int

const (
	// Block waits until readers have acknowledged enough. Calls get room in the order in which they came.
	Block Full = iota
	// Refuse returns [ErrFull].
	Refuse
	// DropOldest deletes the oldest records, acknowledged or not, a segment at a time.
	DropOldest
)

const leastMaxBytes = 256 << 10

func (o Options) withDefaults() (Options, error) {
	switch {
	case o.MaxBytes != 0 && o.MaxBytes < leastMaxBytes:
		return o, fmt.Errorf("queue: MaxBytes is %d; it must be at least %d, or 0 for no cap", o.MaxBytes, leastMaxBytes)
	case o.WhenFull < Block || o.WhenFull > DropOldest:
		return o, fmt.Errorf("queue: WhenFull is %d; it must be Block, Refuse or DropOldest", o.WhenFull)
	case o.WhenFull != Block && o.MaxBytes == 0:
		return o, errors.New("queue: WhenFull has no effect without MaxBytes")
	}
	for i, name := range o.Readers {
		switch {
		case name == "" || !utf8.ValidString(name):
			return o, fmt.Errorf("queue: a reader is named %q; a name is UTF-8, and not empty", name)
		case slices.Contains(o.Readers[:i], name):
			return o, fmt.Errorf("queue: Readers has %q twice", name)
		case slices.Contains(o.Retired, name):
			return o, fmt.Errorf("queue: %q is in both Readers and Retired", name)
		}
	}
	o.FileMode = cmp.Or(o.FileMode, 0o600)
	o.FS = cmp.Or(o.FS, vfs.OS())
	return o, nil
}

// A budget divides MaxBytes.
type budget struct {
	// segmentBytes is small beside the cap, since space comes back a segment at a time.
	segmentBytes int64
	// forRecords is how far Put fills the directory. The rest is for space that the log
	// reserves ahead, for the end of a segment that recovery sets aside, and forDamage.
	forRecords int64
	// forDamage is the room in which a repair works, and in which the damaged files then stay.
	forDamage int64
}

const (
	maxSegmentBytes = 16 << 20
	// segmentSideBytes is what a segment may take beyond its batches: the rest of its last block, and a block for each index.
	segmentSideBytes = 12 << 10
	// emptyQueueBytes bounds the directories and side files of a queue without records.
	emptyQueueBytes = 48 << 10
	// leastRepairBytes is the room for a repair that rewrites only side files.
	leastRepairBytes = 96 << 10
)

func budgetFor(o Options) budget {
	if o.MaxBytes == 0 {
		return budget{segmentBytes: maxSegmentBytes}
	}
	// In a segment below 64 KiB the side files weigh much, so a small queue has fewer segments.
	segment := min(max(o.MaxBytes/64, min(o.MaxBytes/16, 64<<10)), maxSegmentBytes)
	b := budget{segmentBytes: segment}
	if o.SetAsideDamage {
		// A repair needs twice the size of each damaged segment, and some blocks for each file that it changes.
		b.forDamage = max(min(o.MaxBytes/8, 8*segment), leastRepairBytes)
	}
	b.forRecords = o.MaxBytes - b.forDamage - 2*(segment+segmentSideBytes)
	return b
}
