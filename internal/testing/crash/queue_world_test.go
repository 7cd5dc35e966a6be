package crash

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kauri/kauri/queue"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

const (
	queueDir = "/data/queue"
	queueCap = 256 << 10 // the least, with segments of 16 KiB
)

// queueValue is the value of the record at an offset. Five fill a segment.
func queueValue(offset int64) []byte { return bytes.Repeat(fmt.Appendf(nil, "%010d", offset), 300) }

// A queuePromise is what the calls so far allow of a queue after a crash.
type queuePromise struct {
	end      int64            // of the records whose Put has returned
	mayEnd   int64            // if the Put that is running, or has failed, was stored
	acked    map[string]int64 // the most that was given to Ack: no reader may resume above
	written  map[string]int64 // where Ack has returned: after a kill, none may resume below
	saved    map[string]int64 // likewise after a power cut
	rotten   []int64          // offsets that the scenario has damaged
	excusing bool             // a call has failed, so acknowledgements may be stale and readers may count too many as missed
}

func (p queuePromise) clone() queuePromise {
	p.acked, p.written, p.saved = maps.Clone(p.acked), maps.Clone(p.written), maps.Clone(p.saved)
	return p
}

// A queueWorld is a queue on a memory disk, in a synctest bubble.
type queueWorld struct {
	disk    *vfs.Memory
	opts    queue.Options
	queue   *queue.Queue // nil while closed
	readers map[string]*queue.Reader

	mu       sync.Mutex // guards the rest against the queue's background
	promised queuePromise
	hook     func(vfs.Op) error
	overCap  error
}

func newQueueWorld(disk *vfs.Memory, opts queue.Options, promised queuePromise) *queueWorld {
	if promised.acked == nil {
		promised.acked, promised.written, promised.saved = map[string]int64{}, map[string]int64{}, map[string]int64{}
	}
	w := &queueWorld{opts: opts, promised: promised.clone()}
	w.moveTo(disk)
	return w
}

func (w *queueWorld) moveTo(disk *vfs.Memory) {
	w.disk, w.opts.FS = disk, disk
	disk.Intercept(func(op vfs.Op) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if used := disk.Used(); w.opts.MaxBytes > 0 && used > w.opts.MaxBytes {
			w.overCap = fmt.Errorf("the queue takes %d bytes before %v", used, op)
		}
		if w.hook == nil {
			return nil
		}
		return w.hook(op)
	})
}

func (w *queueWorld) setHook(hook func(vfs.Op) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hook = hook
}

func (w *queueWorld) promise(edit func(*queuePromise)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit(&w.promised)
}

func (w *queueWorld) abandon() {
	w.setHook(nil)
	_ = closeQueue(w)
}

type queueStep func(*queueWorld) error

func (w *queueWorld) run(steps ...queueStep) error {
	for i, step := range steps {
		if err := step(w); err != nil {
			return fmt.Errorf("step %d: %w", i, err)
		}
	}
	return w.overCap
}

func openQueue(w *queueWorld) (err error) {
	if w.queue != nil {
		return nil
	}
	if w.queue, err = queue.Open(queueDir, w.opts); err != nil {
		return err
	}
	w.readers = map[string]*queue.Reader{}
	for _, name := range w.opts.Readers {
		if w.readers[name], err = w.queue.Reader(name); err != nil {
			return err
		}
	}
	w.promise(func(p *queuePromise) { p.saved = maps.Clone(p.written) })
	return nil
}

func closeQueue(w *queueWorld) error {
	if w.queue == nil {
		return nil
	}
	err := w.queue.Close()
	w.queue = nil
	if err == nil {
		w.promise(func(p *queuePromise) { p.saved = maps.Clone(p.written) })
	}
	return err
}

// queuePuts makes calls of so many records each.
func queuePuts(counts ...int) queueStep {
	return func(w *queueWorld) error {
		for _, count := range counts {
			if _, err := w.queue.Put(context.Background()); err != nil { // a queue whose log has failed opens it first
				return err
			}
			end := w.queue.Stats().EndOffset
			if end != w.promised.end && end != w.promised.mayEnd {
				return fmt.Errorf("the queue ends at %d, and may end at %d or %d", end, w.promised.end, w.promised.mayEnd)
			}
			records := make([]record.Record, count)
			for i := range records {
				records[i].Value = queueValue(end + int64(i))
			}
			w.promise(func(p *queuePromise) { p.end, p.mayEnd = end, end+int64(count) })
			first, err := w.queue.Put(context.Background(), records...)
			if err != nil {
				return err
			}
			if first != end {
				return fmt.Errorf("the records got offset %d, after an end of %d", first, end)
			}
			w.promise(func(p *queuePromise) { p.end = p.mayEnd })
		}
		return nil
	}
}

// consume has a reader take and acknowledge up to count records, in one call.
func consume(name string, count int) queueStep {
	return func(w *queueWorld) error {
		records, err := nextOrNone(w.readers[name], count)
		if err != nil || len(records) == 0 {
			return err
		}
		return w.ack(name, records[len(records)-1].Offset+1)
	}
}

func (w *queueWorld) ack(name string, next int64) error {
	w.promise(func(p *queuePromise) { p.acked[name] = max(p.acked[name], next) })
	if err := w.readers[name].Ack(next); err != nil {
		return err
	}
	w.promise(func(p *queuePromise) { p.written[name] = max(p.written[name], next) })
	return nil
}

func nextOrNone(reader *queue.Reader, limit int) ([]record.Record, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	records, err := reader.Next(ctx, limit)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, nil
	}
	for _, r := range records {
		if !bytes.Equal(r.Value, queueValue(r.Offset)) {
			return nil, fmt.Errorf("offset %d has the value %.20q", r.Offset, r.Value)
		}
	}
	return records, err
}

// queueRests lets the background sync the acknowledgements, and delete.
func queueRests(w *queueWorld) error {
	time.Sleep(1100 * time.Millisecond)
	w.promise(func(p *queuePromise) { p.saved = maps.Clone(p.written) })
	return nil
}

// rotQueue flips a bit in the value of each given record of a closed queue. Each must be alone in its batch.
func rotQueue(offsets ...int64) queueStep {
	return func(w *queueWorld) error {
		all, _ := readDir(w.disk, queueDir+"/records")
		for name, data := range all {
			for _, offset := range offsets {
				if position := bytes.Index(data, queueValue(offset)); position >= 0 {
					w.moveTo(flipped(w.disk, queueDir+"/records/"+name, position, 1))
				}
			}
		}
		w.promised.rotten = append(w.promised.rotten, offsets...)
		return nil
	}
}

// judgeQueue opens what a crash has left, and checks it against the promise. resumeFrom is the promise's written or saved.
// The queue must then take a record, and give all its space back once that is acknowledged too.
func judgeQueue(disk *vfs.Memory, opts queue.Options, promised queuePromise, resumeFrom map[string]int64) error {
	w := newQueueWorld(disk, opts, promised)
	defer w.abandon()
	if err := openQueue(w); err != nil {
		return err
	}
	for _, name := range opts.Readers {
		if err := w.drainAndCheck(name, resumeFrom[name]); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	steps := []queueStep{queuePuts(1)}
	for _, name := range opts.Readers {
		steps = append(steps, consume(name, 2))
	}
	if err := w.run(append(steps, queueRests)...); err != nil {
		return fmt.Errorf("going on: %w", err)
	}
	if stats := w.queue.Stats(); stats.DiskBytes-stats.SetAsideBytes > 40<<10 || slices.Max(slices.Collect(maps.Values(stats.Lag))) > 0 {
		return fmt.Errorf("all is acknowledged, and the queue has %+v", stats)
	}
	if err := closeQueue(w); err != nil {
		return err
	}
	return noHandles(disk)
}

func (w *queueWorld) drainAndCheck(name string, lowestResume int64) error {
	p, reader := w.promised.clone(), w.readers[name]
	records, err := nextOrNone(reader, 1000)
	if err != nil {
		return err
	}
	end := w.queue.Stats().EndOffset
	if end != p.end && end != p.mayEnd {
		return fmt.Errorf("the queue ends at %d, and may end at %d or %d", end, p.end, p.mayEnd)
	}
	// From where it resumed to the end, the reader has had each offset or counted it.
	resumed := end - int64(len(records)) - reader.Missed()
	if resumed > p.acked[name] && !slices.Contains(p.rotten, resumed-1) || resumed < lowestResume && !p.excusing {
		return fmt.Errorf("it resumes at %d, and may from %d to %d", resumed, lowestResume, p.acked[name])
	}
	expected := resumed
	if w.opts.WhenFull == queue.DropOldest || p.excusing {
		expected = end
		if len(records) > 0 {
			expected = records[0].Offset
		}
		if w.opts.WhenFull != queue.DropOldest && expected > p.acked[name] && len(p.rotten) == 0 {
			return fmt.Errorf("it gets offset %d first, and has acknowledged only up to %d", expected, p.acked[name])
		}
	}
	var want, got []int64
	for ; expected < end; expected++ {
		if !slices.Contains(p.rotten, expected) {
			want = append(want, expected)
		}
	}
	for _, r := range records {
		got = append(got, r.Offset)
	}
	if !slices.Equal(got, want) {
		return fmt.Errorf("it gets the offsets %v, and should get %v", got, want)
	}
	if len(records) == 0 {
		return nil
	}
	return w.ack(name, got[len(got)-1]+1)
}
