package partition

import (
	"math"
	"sync"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

const (
	// noOffset is above every offset.
	noOffset = math.MaxInt64

	// mergedBatchBytes bounds a batch that several calls share. A lookup reads
	// and checks a whole batch, so larger ones would slow it.
	mergedBatchBytes = 16 << 10
	// maxBacklogBytes is how much may wait behind the write in progress.
	maxBacklogBytes = 4 << 20

	// directBytes is the size from which a copy costs more than a write of its own.
	directBytes = 16 << 10

	minReserveBytes = 64 << 10
	maxReserveBytes = 16 << 20
)

// queue gives out offsets and gathers records into groups. One goroutine at a
// time flushes: it takes the pending group and writes and syncs it without the
// lock, while the next group gathers.
type queue struct {
	mu      sync.Mutex
	changed sync.Cond // the pending group was taken, flushing stopped, or a pause ended

	pending  group
	inFlight group
	flushing bool // always true while pending holds anything
	paused   bool

	batch    record.Builder // the open end of pending.data
	building bool

	// The tail, as it will be once both groups are written.
	file           vfs.File // nil while it is at rest
	base           int64
	next           int64
	size           int64 // without the open batch
	firstTimestamp int64
	reserved       int64 // disk space is set aside up to this position
}

// A group is the records that share one write and one sync.
type group struct {
	data     *[]byte
	end      int64 // the offset after its last record
	written  bool  // its first records are in the file already, and not in data
	sync     bool  // sync even under NoSync
	gap      bool  // a batch starts above the offset that was next
	promised bool  // a caller knows its offsets and is not waiting to hear of failure
	outcome  *outcome
}

// An outcome tells a group's waiters how its flush ended. A lone writer flushes
// for itself and needs none.
type outcome struct {
	done chan struct{}
	err  error
}

func (g *group) empty() bool { return g.data == nil && !g.sync && !g.written }

func (g *group) await() *outcome {
	if g.outcome == nil {
		g.outcome = &outcome{done: make(chan struct{})}
	}
	return g.outcome
}

// groupBuffers is shared by all logs, so that an idle one holds no buffer.
var groupBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (g *group) buffer() *[]byte {
	if g.data == nil {
		g.data, _ = groupBuffers.Get().(*[]byte)
	}
	return g.data
}

func (g *group) finish(err error) {
	if g.outcome != nil {
		g.outcome.err = err
		close(g.outcome.done)
	}
	if g.data != nil && cap(*g.data) <= 4*maxBacklogBytes {
		*g.data = (*g.data)[:0]
		groupBuffers.Put(g.data)
	}
	*g = group{}
}

// end returns the position at which the next batch would start.
func (q *queue) end() int64 {
	if q.building {
		return q.size + int64(q.batch.Size())
	}
	return q.size
}

func (q *queue) backlogFull() bool {
	return q.pending.data != nil && int64(len(*q.pending.data))+q.end()-q.size >= maxBacklogBytes
}

// closeBatch finishes the open batch, if there is one.
func (q *queue) closeBatch() error {
	if !q.building {
		return nil
	}
	q.building = false
	data, err := q.batch.Finish()
	q.batch = record.Builder{}
	if err != nil {
		return err
	}
	q.size += int64(len(data) - len(*q.pending.data))
	*q.pending.data = data
	return nil
}

// reserve sets disk space aside for bytes more, so that a full disk shows
// before an offset is given out. It takes more as the segment grows.
func (q *queue) reserve(bytes, segmentBytes int64) error {
	need := q.end() + bytes
	if need <= q.reserved {
		return nil
	}
	want := max(need, min(need+min(max(need, minReserveBytes), maxReserveBytes), segmentBytes))
	err := q.file.Reserve(q.reserved, want-q.reserved)
	if vfs.IsFull(err) && want > need {
		want = need
		err = q.file.Reserve(q.reserved, want-q.reserved)
	}
	if err == nil {
		q.reserved = want
	}
	return err
}

// pause waits until all that was enqueued is flushed, and admits no more until
// resume. The caller then owns the tail.
func (q *queue) pause() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.paused {
		q.changed.Wait()
	}
	q.drainAndPause()
}

func (q *queue) drainAndPause() {
	q.paused = true
	for q.flushing {
		q.changed.Wait()
	}
}

func (q *queue) resume(t *tail) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unpause(t)
}

func (q *queue) unpause(t *tail) {
	q.align(t.file, t.summary())
	q.paused = false
	q.changed.Broadcast()
}

// align makes an empty queue continue the tail.
func (q *queue) align(file vfs.File, tail segment.Summary) {
	q.file, q.base, q.next = file, tail.Base, tail.Next
	q.size, q.reserved, q.firstTimestamp = tail.Size, tail.Size, tail.FirstTimestamp
}
