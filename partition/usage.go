package partition

import (
	"sort"
	"sync"
	"sync/atomic"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// usage has the sizes for [Stats] that a view does not. Open surveys them, and from then on each
// part notes what it changes, so that Stats need not ask the disk. Nothing else depends on
// them, so a size that cannot be read counts as zero and is no error.
type usage struct {
	tailClaim  atomic.Int64  // the position up to which the awake tail has reserved or zeroed space
	list       atomic.Int64  // bytes of the segment list
	compacting atomic.Int64  // bytes of compaction's output, until its swap is over
	surveyed   atomic.Uint64 // the version of the view that was last surveyed

	mu      sync.Mutex
	indexes map[int64]int64 // bytes of a segment's index files, by its base offset
	start   startPosition
}

// A startPosition is where the batch that holds the log's start offset lies.
type startPosition struct{ base, position int64 }

var markBytes = int64(len(manifest.EncodeMark(manifest.Mark{})))

// claimTail is called by one goroutine that reserves space and one that writes zeros, side by side.
func (u *usage) claimTail(position int64) {
	for old := u.tailClaim.Load(); position > old && !u.tailClaim.CompareAndSwap(old, position); {
		old = u.tailClaim.Load()
	}
}

func (u *usage) noteIndexes(base, bytes int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.indexes == nil {
		u.indexes = map[int64]int64{}
	}
	u.indexes[base] = bytes
}

func (u *usage) forgetIndexes(base int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.indexes, base)
}

// count fills in the segments and sizes of stats, which has SetAsideBytes already.
func (u *usage) count(v *view, stats *Stats) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for seg := range v.segmentsFrom(0) {
		summary, _ := v.extent(seg)
		stats.Segments++
		stats.Bytes += summary.Size
		stats.LiveBytes += summary.Size
		if seg.Base < v.start && seg.Base == u.start.base {
			stats.LiveBytes -= min(u.start.position, summary.Size)
		}
		if seg.live {
			stats.DiskBytes += max(u.tailClaim.Load()-summary.Size, 0)
		} else {
			stats.DiskBytes += u.indexes[seg.Base]
		}
	}
	stats.DiskBytes += stats.Bytes + stats.SetAsideBytes + markBytes + u.list.Load() + u.compacting.Load()
}

// surveyUsage reads the sizes of v's side files, and finds its start.
func (d *directory) surveyUsage(v *view) {
	indexes := map[int64]int64{}
	for seg := range v.segmentsFrom(0) {
		if seg.live || seg.Size == 0 {
			continue
		}
		indexes[seg.Base] = d.sizeOf(segment.Name(seg.Base, segment.IndexExt)) + d.sizeOf(segment.Name(seg.Base, segment.TimeIndexExt))
		if seg.Aborts > 0 {
			indexes[seg.Base] += d.sizeOf(segment.Name(seg.Base, segment.TxnIndexExt))
		}
	}
	d.usage.mu.Lock()
	d.usage.indexes = indexes
	d.usage.mu.Unlock()
	d.noteList()
	d.noteStart(v)
	d.usage.surveyed.Store(v.version)
}

func (d *directory) sizeOf(name string) int64 {
	info, _ := d.FS.Stat(d.File(name))
	return info.Size
}

func (d *directory) noteList() { d.usage.list.Store(d.sizeOf(manifest.ListName)) }

// noteStart follows a change to the start offset, or to the segment that holds it.
func (d *directory) noteStart(v *view) {
	seg := v.segmentAt(v.start)
	start := startPosition{base: seg.Base}
	if seg.Base < v.start {
		start.position = d.findStart(v, seg)
	}
	d.usage.mu.Lock()
	defer d.usage.mu.Unlock()
	d.usage.start = start
}

// findStart returns the position in seg of the first batch that ends at or after v's start. It does not open
// the segment as a read does, since checking or rebuilding the indexes would slow the Open of thousands of logs.
func (d *directory) findStart(v *view, seg *logSegment) int64 {
	path := seg.path(d)
	file, err := d.FS.Open(path)
	if err != nil {
		return 0
	}
	defer file.Close()
	summary, _ := v.extent(seg)
	batches := segment.NewReader(d.source(file, path, seg.Base, summary.Size))
	defer batches.Release()
	if seg.live {
		batches.UseIndex(v.indexes.Offsets)
	} else {
		batches.MoveTo(d.indexedBefore(seg.Base, v.start), seg.Base)
	}
	if batches.SeekOffset(v.start) != nil {
		return 0
	}
	return batches.Position()
}

// indexedBefore bisects a segment's index file for the position of a batch that ends before offset, or else 0.
func (d *directory) indexedBefore(base, offset int64) (position int64) {
	file, err := d.FS.Open(d.Segment(base, segment.IndexExt))
	if err != nil {
		return 0
	}
	defer file.Close()
	size, _ := file.Size()
	row := make([]byte, index.EntrySize)
	sort.Search(int(size/index.EntrySize), func(n int) bool {
		_, err := file.ReadAt(row, int64(n)*index.EntrySize)
		entry := index.View(base, row).At(0)
		if err != nil || entry.Offset >= offset {
			return true
		}
		position = max(position, entry.Position)
		return false
	})
	return position
}
