package diskwatch

// This file keeps clients' records out of the last of the disk, its headroom. Offset commits,
// transactions' markers, the metadata and deletion all need a little space, and so go on.
//
//	free space below    what happens
//	a tenth, or 10 GiB  the log warns
//	9/8 of the headroom the disk is [Full], and a leader refuses producers ([Watch.CheckRoom])
//	the headroom        no segment of a client's topic grows, also on a follower ([Watch.CheckGrowth])
//	half of it          not even by a marker

import (
	"fmt"
	"syscall"
	"time"

	"github.com/kauri/kauri/vfs"
)

const (
	maxDefaultHeadroom = 512 << 20
	maxLowBytes        = 10 << 30
	// markerBytes is more than a transaction's marker takes.
	markerBytes = 128
	// refusalTime is how long a refused write keeps the disk [Full]. A follower tries again well within it.
	refusalTime = 2 * time.Second
)

func (w *Watch) headroom(space vfs.Space) int64 {
	if w.config.Headroom >= 0 {
		return w.config.Headroom
	}
	return min(space.Total/20, maxDefaultHeadroom)
}

// leastFree lies above the headroom, so that the followers can store what their leader has taken.
func (w *Watch) leastFree(space vfs.Space) int64 { return w.headroom(space) + w.headroom(space)/8 }

// isLow ends the warning only a margin above where it began, so that the log does not repeat it.
func (w *Watch) isLow(space vfs.Space) bool {
	limit := max(min(space.Total/10, maxLowBytes), w.headroom(space)+w.headroom(space)/2)
	if w.Status().Low {
		limit += limit / 8
	}
	return space.Total > 0 && space.Free < limit
}

// space reports false for a file system that cannot tell. Only a write then finds it full.
func (w *Watch) space() (_ vfs.Space, known bool) {
	space, err := w.config.Dir.FS.Space(w.config.Dir.Path)
	return space, err == nil && space.Total > 0
}

func (w *Watch) lookAtSpace() {
	space, known := w.space()
	refused := w.lastRefusal.Load()
	w.update(func(f *findings) {
		limit := w.leastFree(space)
		if f.full { // the node must not take its partitions back for the sake of a few bytes
			limit += limit / 8
		}
		f.full = known && space.Free < limit || refused != nil && time.Since(*refused) < refusalTime
		if known {
			f.space = space
		}
	})
}

// NoteRefusal says that a segment could not grow. That makes the disk [Full] for a while, even if
// it seems to have room.
func (w *Watch) NoteRefusal() { w.lastRefusal.Store(new(time.Now())) }

// CheckRoom returns why a producer's records are refused, or nil. It asks the file system only while
// the disk is [Full], so that producers go on as soon as space is freed.
func (w *Watch) CheckRoom() error {
	if w.status.Load().Condition != Full {
		return nil
	}
	if space, known := w.space(); known && space.Free < w.leastFree(space) {
		return lackOfRoom(w.describeLack(space))
	}
	return nil
}

// CheckGrowth refuses so many more bytes for a segment of a client's topic, if they would take
// from the headroom. Its error passes [vfs.IsFull].
func (w *Watch) CheckGrowth(bytes int64) error {
	space, known := w.space()
	keep := w.headroom(space)
	if bytes <= markerBytes {
		keep /= 2
	}
	if known && keep > 0 && space.Free-bytes < keep {
		return lackOfRoom(w.describeLack(space))
	}
	return nil
}

func (w *Watch) describeLack(space vfs.Space) string {
	return fmt.Sprintf("only %d bytes are free, and about %d are kept for commits, metadata and deletion (disk.headroom.bytes)", space.Free, w.leastFree(space))
}

type lackOfRoom string

func (e lackOfRoom) Error() string { return "the disk is nearly full: " + string(e) }
func (lackOfRoom) Unwrap() error   { return syscall.ENOSPC }
