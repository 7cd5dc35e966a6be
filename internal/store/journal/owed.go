package journal

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sort"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// Owed is what the journal has to say of one log: which bytes its last segment may lack, and how
// far the log must reach with them. Whoever reads the log takes three steps:
//
//  1. Read the last segment through [Owed.Overlay], up to [Owed.Size].
//  2. Find its end by the usual [manifest.TailRule].
//  3. Show that end to [Owed.Check].
//
// The zero Owed adds nothing and demands nothing.
type Owed struct {
	reach   Place   // the patches are for this place's segment
	patches []patch // in order, and without overlap
}

// A patch is bytes that belong at a position of a segment.
type patch struct {
	position int64
	bytes    []byte
}

func (p patch) end() int64 { return p.position + int64(len(p.bytes)) }

// appendPatch copies data, and joins it to the last patch if it goes on from there.
func appendPatch(patches []patch, position int64, data []byte) []patch {
	if n := len(patches); n > 0 && patches[n-1].end() == position {
		patches[n-1].bytes = append(patches[n-1].bytes, data...)
		return patches
	}
	return append(patches, patch{position, slices.Clone(data)})
}

// For returns what o adds to a log that has the given layout, which may be later than the one
// that o was found for. The patches go once the log has synced, left or cut their segment.
func (o Owed) For(layout *manifest.Layout) Owed {
	mark := layout.Slots.Mark
	durable := PlaceOf(mark, mark.Tail.Summary)
	// A later segment shows that a roll has synced this one.
	if !mark.DependsOnJournal() || !durable.sameSegment(o.reach) || !durable.before(o.reach) || len(layout.Tails) != 1 {
		o.patches = nil
	}
	return o
}

// HasBytes reports whether [Owed.Overlay] changes anything.
func (o Owed) HasBytes() bool { return len(o.patches) > 0 }

// Size returns the length of the overlay of a file with fileSize bytes.
func (o Owed) Size(fileSize int64) int64 {
	if n := len(o.patches); n > 0 {
		return max(fileSize, o.patches[n-1].end())
	}
	return fileSize
}

// Missing returns o without the patches that the segment's file already shows. Only a power cut
// leaves any. It is for a reader: a writer cannot tell whether what it reads is on the disk.
func (o Owed) Missing(layout *manifest.Layout) (Owed, error) {
	var missing []patch
	err := o.compare(layout, func(p patch, stored []byte) {
		if !bytes.Equal(stored, p.bytes) {
			missing = append(missing, p)
		}
	})
	o.patches = missing
	return o, err
}

// fits reports whether the segment's file differs from the patches only where no write has reached it.
func (o Owed) fits(layout *manifest.Layout) (bool, error) {
	info, err := layout.Dir.FS.Stat(layout.Dir.Segment(o.reach.Base, segment.LogExt))
	if err != nil || !o.HasBytes() {
		return false, err
	}
	fits := o.patches[0].position <= info.Size
	err = o.compare(layout, func(p patch, stored []byte) {
		for i, b := range stored {
			fits = fits && (b == 0 || b == p.bytes[i])
		}
	})
	return fits && err == nil, err
}

// compare calls visit with each patch, and as many of its bytes as the segment's file has.
func (o Owed) compare(layout *manifest.Layout, visit func(p patch, stored []byte)) error {
	if !o.HasBytes() {
		return nil
	}
	var source io.ReaderAt = bytes.NewReader(nil)
	file, err := layout.Dir.FS.Open(layout.Dir.Segment(o.reach.Base, segment.LogExt))
	if err == nil {
		defer file.Close()
		source = file
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, p := range o.patches {
		stored := make([]byte, len(p.bytes))
		n, err := source.ReadAt(stored, p.position)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		visit(p, stored[:n])
	}
	return nil
}

// DurableSize returns the position up to which the Set has seen the log's last segment durable, or 0.
// A bad batch below it is damage, and no torn write.
func (o Owed) DurableSize(layout *manifest.Layout) int64 {
	if n := len(layout.Tails); n == 0 || !o.reach.sameSegment(Place{Cuts: layout.Slots.Mark.Cuts, Base: layout.Tails[n-1]}) {
		return 0
	}
	return o.reach.Size
}

// leavesHole reports whether some durable byte is neither below the mark nor in a patch.
func (o Owed) leavesHole(layout *manifest.Layout) bool {
	covered := layout.Slots.Mark.Tail.Size
	for _, p := range o.patches {
		if p.position <= covered {
			covered = max(covered, p.end())
		}
	}
	return covered < o.DurableSize(layout)
}

// Check returns a *segment.CorruptError if the log, whose last segment was found to be tail, is
// shorter than it has been.
func (o Owed) Check(layout *manifest.Layout, tail segment.Summary) error {
	found := PlaceOf(layout.Slots.Mark, tail)
	if !found.before(o.reach) {
		return nil
	}
	cause := errors.New("the log's Set has seen it in a later state, so this is an older copy")
	if found.sameSegment(o.reach) {
		cause = fmt.Errorf("the log's Set has seen this segment durable up to byte %d, so it is damaged or an older copy", o.reach.Size)
	}
	return &segment.CorruptError{File: layout.Dir.Segment(tail.Base, segment.LogExt), Position: tail.Size, Offset: tail.Next, Err: cause}
}

// Overlay returns the last segment's file as replay will leave it. It changes what ReadAt
// and Size return, and not the file.
func (o Owed) Overlay(file vfs.File) vfs.File {
	if !o.HasBytes() {
		return file
	}
	return overlay{file, o}
}

type overlay struct {
	vfs.File
	owed Owed
}

// OSFile returns nil, since sendfile or a mapping would bypass ReadAt.
func (overlay) OSFile() *os.File { return nil }

func (v overlay) Size() (int64, error) {
	size, err := v.File.Size()
	return v.owed.Size(size), err
}

func (v overlay) ReadAt(p []byte, position int64) (int, error) {
	n, err := v.File.ReadAt(p, position)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, err
	}
	clear(p[n:])
	patches, end := v.owed.patches, position+int64(len(p))
	first := sort.Search(len(patches), func(i int) bool { return patches[i].end() > position })
	for _, patch := range patches[first:] {
		if patch.position >= end {
			break
		}
		from := max(patch.position, position)
		copy(p[from-position:], patch.bytes[from-patch.position:])
	}
	if size := v.owed.Size(position + int64(n)); size < end {
		return int(size - position), io.EOF
	}
	return len(p), nil
}
