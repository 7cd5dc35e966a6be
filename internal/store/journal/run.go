package journal

// A run gathers entries into frames, as a log's queue gathers records into groups. One frame
// is being written and synced while the next fills. The caller that finds the run idle writes its own
// frame, so no timer delays anyone. What has gathered by then is left to a goroutine, which ends
// when no frame is pending.
//
// A failed write or sync ends the run, since the kernel may have dropped any of its bytes. The
// frame's logs then sync in place, so no append fails for it.

import (
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// The journal's mutex guards a run, but for its files, which belong to whoever is flushing.
type run struct {
	journal *Journal
	salt    salt
	ring    ring
	mark    vfs.File

	flushing   bool
	pending    *frame    // nil if no entry is waiting
	spare      [][]byte  // the buffers that no frame has
	frameBytes int64     // the most that a frame holds
	frameTaken sync.Cond // the pending frame has gone in flight, or flushing has stopped

	durable   int64 // the position after the last frame that was synced
	next      int64 // the position of the pending frame
	lastWrite time.Time
	err       error // why the run takes no more entries
}

type frame struct {
	data    []byte
	entries []frameEntry
	done    chan struct{}
	durable bool // set before done is closed
}

type frameEntry struct {
	member *Member
	from   Place
	locator
}

func newRun(j *Journal) (*run, error) {
	dir := manifest.Dir{FS: j.config.RingFS, Path: j.config.Dir.Path}
	r := &run{journal: j, salt: salt(NewID()), frameBytes: min(maxFrameBytes, 2*j.fileBytes()), lastWrite: time.Now()}
	r.frameTaken.L = &j.mu
	r.spare = [][]byte{alignedBuffer(blockBytes), alignedBuffer(blockBytes)}
	r.ring = ring{dir: dir, fileBytes: j.fileBytes(), open: func(path string) (vfs.File, error) {
		file, err := dir.FS.Edit(path)
		if err == nil {
			bypassCache(file)
		}
		return file, err
	}}
	var err error
	if r.mark, err = dir.FS.Create(dir.File(markName)); err != nil {
		return nil, err
	}
	if err := writeMark(r.mark, r.salt, 0); err != nil {
		return nil, errors.Join(err, r.mark.Close())
	}
	showLive(r.mark, r.salt)
	return r, nil
}

// lengthWith returns the length of the pending frame with one more entry.
func (r *run) lengthWith(e *entry) int64 {
	length := frameHeaderBytes
	if r.pending != nil {
		length = len(r.pending.data)
	}
	return int64(length + entryHeaderBytes + len(e.bytes))
}

// mustWait reports whether an entry has to wait for the next frame.
func (r *run) mustWait(e *entry) bool { return r.pending != nil && r.lengthWith(e) > r.frameBytes }

// add returns the frame that the entry has joined, or nil if the run has ended or has no
// room. If nobody is flushing it flushes that frame, and releases the mutex meanwhile.
func (r *run) add(m *Member, e *entry) *frame {
	length := r.lengthWith(e)
	if r.err != nil || length > r.frameBytes || r.next+wholeBlocks(length) > r.journal.books.head.limit() {
		return nil
	}
	if r.pending == nil {
		last := len(r.spare) - 1
		r.pending = &frame{data: r.spare[last][:frameHeaderBytes], done: make(chan struct{})}
		r.spare = r.spare[:last]
	}
	f := r.pending
	if blocks := wholeBlocks(length); blocks > int64(cap(f.data)) { // append alone would lose the alignment
		f.data = append(alignedBuffer(min(2*blocks, r.frameBytes))[:0], f.data...)
	}
	f.entries = append(f.entries, frameEntry{m, e.from, locator{r.next, uint32(len(f.data)), uint32(e.from.Size), uint32(len(e.bytes))}})
	f.data = r.salt.appendEntry(f.data, r.next, e)
	m.inFlight = true
	if r.flushing {
		return f
	}
	r.flushing = true
	r.flush()
	if r.pending == nil {
		r.stopFlushing()
	} else {
		go r.drain()
	}
	return f
}

func (r *run) drain() {
	r.journal.mu.Lock()
	defer r.journal.mu.Unlock()
	for r.pending != nil {
		// Let the logs that are ready to run join this frame. With idle processors that takes no
		// time, and with busy ones it spares them many small writes.
		r.journal.mu.Unlock()
		runtime.Gosched()
		r.journal.mu.Lock()
		r.flush()
	}
	r.stopFlushing()
}

func (r *run) stopFlushing() {
	r.flushing = false
	r.frameTaken.Broadcast()
}

// flush stores the pending frame and tells its waiters. It releases the mutex meanwhile.
func (r *run) flush() {
	j, f, at := r.journal, r.pending, r.next
	end := at + wholeBlocks(int64(len(f.data)))
	r.pending, r.next = nil, end
	r.frameTaken.Broadcast()
	if r.err == nil {
		j.mu.Unlock()
		err := r.store(f.data, at)
		j.mu.Lock()
		r.err, f.durable = err, err == nil
	}
	for _, e := range f.entries {
		e.member.inFlight = false
		if f.durable {
			e.member.account.add(e.from, e.locator)
		}
	}
	if f.durable {
		r.durable, r.lastWrite = end, time.Now()
		j.stats.Syncs++
		j.stats.Bytes += end - at
		j.stats.Entries += int64(len(f.entries))
	}
	r.spare = append(r.spare, f.data)
	close(f.done)
	j.keeper.noteFrame()
}

func (r *run) store(frame []byte, at int64) error {
	r.salt.sealFrame(at, frame)
	blocks := frame[:wholeBlocks(int64(len(frame)))]
	clear(blocks[len(frame):])
	began := time.Now()
	if err := r.ring.store(blocks, at); err != nil {
		return err
	}
	if onSync := r.journal.config.OnSync; onSync != nil {
		onSync(time.Since(began))
	}
	return writeMark(r.mark, r.salt, at+int64(len(blocks)))
}

// awaitIdle returns once no frame is pending or in flight. It releases the mutex meanwhile.
func (r *run) awaitIdle() {
	for r.flushing {
		r.frameTaken.Wait()
	}
}

func (r *run) close() {
	r.ring.close()
	_ = r.mark.Close() // it is only a lower bound
}
