package crash

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// entries makes a record of each letter, which is its key. A capital is a tombstone. A + after
// a letter makes the value span several sectors, and a * makes it too large for a journal.
func (w *world) entries(keys string) []entry {
	w.mu.Lock()
	defer w.mu.Unlock()
	var entries []entry
	for _, key := range strings.Split(keys, "") {
		if padding := map[string]int{"+": 1500, "*": 128 << 10}[key]; padding > 0 {
			entries[len(entries)-1].value += strings.Repeat("~", padding)
			continue
		}
		w.serial++
		e := entry{key: strings.ToLower(key), millis: time.Now().UnixMilli() - int64(w.serial*7%5)}
		if e.tombstone = e.key != key; !e.tombstone {
			e.value = fmt.Sprintf("%04d", w.serial)
		}
		entries = append(entries, e)
	}
	return entries
}

func recordsOf(entries []entry) []record.Record {
	var records []record.Record
	for _, e := range entries {
		records = append(records, e.record())
	}
	return records
}

// offer tells the model of a state that an append may reach from now on, and
// returns the one before.
func (w *world) offer(next state) (before state) {
	before, w.now = w.now, next
	w.promise(w.promised.with(next))
	return before
}

// conclude tells the model how the append from before up to end turned out.
func (w *world) conclude(before state, end int64, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok && !w.owns(cause.Path) {
		return fmt.Errorf("an append failed for a file that is not its log's: %w", err)
	}
	switch {
	case err == nil:
		w.promise(w.promised.acknowledged(end, !w.opts.NoSync))
	case !w.failedForGood() && before.end < w.now.end:
		w.now = before
		w.promise(w.promised.refused(before.end))
	}
	return w.excuse(err, true)
}

func checkFirst(first, want int64, err error) error {
	if err == nil && first != want {
		return fmt.Errorf("the append got offset %d, want %d", first, want)
	}
	return err
}

// put appends one batch for each word.
func put(words string) step {
	return func(w *world) error {
		for keys := range strings.FieldsSeq(words) {
			entries := w.entries(keys)
			before := w.offer(w.now.plus(w.now.end, entries))
			first, err := w.log.Append(recordsOf(entries)...)
			if err := w.conclude(before, w.now.end, checkFirst(first, before.end, err)); err != nil || w.failedForGood() {
				return err
			}
			w.settle()
		}
		return nil
	}
}

// putAt appends on condition that the log ends at end.
func putAt(end int64, keys string) step {
	return func(w *world) error {
		entries := w.entries(keys)
		if end != w.now.end {
			return expect(w.log.AppendAt(end, recordsOf(entries)...), partition.ErrConflict)
		}
		before := w.offer(w.now.plus(end, entries))
		return w.conclude(before, w.now.end, w.log.AppendAt(end, recordsOf(entries)...))
	}
}

// putTogether appends each word from its own goroutine. All but the first share
// a flush. They must fit in the segment, or their order would be left to chance.
func putTogether(words string) step { return together(words, (*partition.Log).Append, writesSegment) }

// enqueueTogether is putTogether by Enqueue and WaitDurable.
func enqueueTogether(words string) step { return together(words, enqueueAndWait, writesSegment) }

func enqueueAndWait(l *partition.Log, records ...record.Record) (int64, error) {
	first, err := l.Enqueue(records...)
	if err != nil {
		return first, err
	}
	return first, l.WaitDurable(context.Background(), first+int64(len(records))-1)
}

// enqueueDuringSync is enqueueTogether with the first word's sync held. The other words
// must be large enough to be written meanwhile.
func enqueueDuringSync(words string) step {
	return func(w *world) error {
		var syncing, wroteAhead bool
		err := together(words, enqueueAndWait, func(op vfs.Op) bool {
			syncing = syncing || syncsSegment(op)
			wroteAhead = wroteAhead || syncing && writesSegment(op)
			return syncsSegment(op)
		})(w)
		if w.undisturbed && !wroteAhead {
			return errors.Join(err, errors.New("nothing was written during the sync"))
		}
		return err
	}
}

func writesSegment(op vfs.Op) bool {
	return op.Kind == vfs.OpWrite && strings.HasSuffix(op.Path, segment.LogExt)
}

func syncsSegment(op vfs.Op) bool {
	return op.Kind == vfs.OpSync && strings.HasSuffix(op.Path, segment.LogExt)
}

// together stores each word from its own goroutine, while the matching calls are held.
// A word such as b:cd is for the log of that name.
func together(words string, store func(*partition.Log, ...record.Record) (int64, error), held func(vfs.Op) bool) step {
	return func(w *world) error {
		var errs []error
		var pending []func() error
		release := w.hold(held)
		for keys := range strings.FieldsSeq(words) {
			w := w
			if name, rest, named := strings.Cut(keys, ":"); named {
				w, keys = w.world(name), rest
			}
			entries, done := w.entries(keys), make(chan error, 1)
			before := w.offer(w.now.plus(w.now.end, entries))
			end := w.now.end
			go func() {
				first, err := store(w.log, recordsOf(entries)...)
				done <- checkFirst(first, before.end, err)
			}()
			conclude := func() error { return w.conclude(before, end, <-done) }
			synctest.Wait()
			if len(done) > 0 {
				errs = append(errs, conclude())
			} else {
				pending = append(pending, conclude)
			}
		}
		release()
		for _, conclude := range pending {
			errs = append(errs, conclude())
		}
		return errors.Join(errs...)
	}
}

// enqueueThen takes the next step without waiting for the records.
func enqueueThen(keys string, next step) step {
	return func(w *world) error {
		entries := w.entries(keys)
		before := w.offer(w.now.plus(w.now.end, entries))
		if first, err := w.log.Enqueue(recordsOf(entries)...); checkFirst(first, before.end, err) != nil {
			return w.conclude(before, w.now.end, checkFirst(first, before.end, err))
		}
		return next(w)
	}
}

// copyAfter stores a batch of another log, which leaves a gap before it.
func copyAfter(gap int64, keys string) step {
	return func(w *world) error {
		entries, first := w.entries(keys), w.now.end+gap
		batch, err := record.Encode(first, record.Options{}, recordsOf(entries)...)
		if err != nil {
			return err
		}
		var rolled []state
		if gap > segment.MaxSpan {
			// The batch needs a segment of its own, whose name alone moves the end.
			rolled = append(rolled, w.now.plus(first, nil))
		}
		return w.storeBatch(w.now.plus(first, entries), rolled, func() error { return w.log.EnqueueCopy(batch) })
	}
}

// produce stores a batch of a transaction, or with no keys the marker that aborts it.
func produce(keys string) step {
	return func(w *world) (err error) {
		producer := record.Producer{ID: 7}
		entries := w.entries(keys)
		next, batch := w.now.plus(w.now.end+1, nil), record.EncodeMarker(0, producer, record.Marker{}, time.Time{})
		if len(entries) > 0 {
			next = w.now.plus(w.now.end, entries)
			if batch, err = record.Encode(0, record.Options{Producer: &producer, Transactional: true}, recordsOf(entries)...); err != nil {
				return err
			}
		}
		want := w.now.end
		return w.storeBatch(next, nil, func() error {
			first, err := w.log.EnqueueBatch(batch)
			return checkFirst(first, want, err)
		})
	}
}

func (w *world) storeBatch(next state, between []state, enqueue func() error) error {
	w.promise(w.promised.with(between...))
	before := w.offer(next)
	err := enqueue()
	if err == nil {
		err = w.log.WaitDurable(context.Background(), next.end-1)
	} else if len(between) > 0 && w.log.EndOffset() == between[0].end {
		before = between[0]
	}
	concluded := w.conclude(before, next.end, err)
	if errors.Is(err, syscall.EMFILE) && len(between) > 0 {
		rolled := between[0]
		rolled.undone, rolled.outrun = true, true
		w.promise(w.promised.with(rolled))
	}
	return concluded
}

func syncLog(w *world) error {
	err := w.log.Sync()
	if err == nil {
		w.promise(w.promised.acknowledged(w.now.end, true))
	}
	return w.excuse(err, false)
}

// reconfigure gives the open log new settings, which later Opens use too.
func reconfigure(to partition.Options) step {
	return func(w *world) error {
		err := w.log.Reconfigure(partition.Settings{SegmentBytes: to.SegmentBytes, SegmentAge: to.SegmentAge, NoSync: to.NoSync, Retention: to.Retention})
		if err == nil && !to.NoSync {
			w.promise(w.promised.acknowledged(w.now.end, true))
		}
		w.opts.SegmentBytes, w.opts.SegmentAge, w.opts.NoSync, w.opts.Retention = to.SegmentBytes, to.SegmentAge, to.NoSync, to.Retention
		return w.excuse(err, false)
	}
}

// change makes a call that must leave the state before or the state after.
func (w *world) change(e edit, needsRoom bool, call func() error) error {
	before, after := w.promised, w.promised.edited(e)
	next, _ := e(w.now)
	w.promise(before.with(after...))
	err := call()
	if err != nil {
		if err := w.excuse(err, needsRoom); err != nil || w.failedForGood() {
			return err
		}
		seen, err := w.observe()
		if err != nil {
			return err
		}
		if !next.matches(seen) {
			w.promise(before)
			return model{w.now}.admit(seen)
		}
	}
	w.now = next
	w.promise(after)
	return nil
}

func truncateBefore(offset int64) step {
	return func(w *world) error {
		if offset < 0 || offset > w.now.end {
			return w.excuse(expect(w.log.TruncateBefore(offset), partition.ErrOutOfRange), false)
		}
		return w.change(startAt(offset), false, func() error { return w.log.TruncateBefore(offset) })
	}
}

func truncateFrom(offset int64) step {
	return func(w *world) error {
		switch {
		case offset < w.now.start || offset > w.now.end:
			return w.excuse(expect(w.log.TruncateFrom(offset), partition.ErrOutOfRange), false)
		case offset == w.now.end:
			return w.excuse(w.log.TruncateFrom(offset), false)
		}
		return w.change(endAt(offset), true, func() error { return w.log.TruncateFrom(offset) })
	}
}

func reset(next int64) step {
	return func(w *world) error {
		return w.change(emptyAt(next), false, func() error { return w.log.Reset(next) })
	}
}

// clean applies the policy. The model knows what may go, not what will.
func clean(w *world) error {
	policy, before := w.opts.Retention, w.promised
	cleaned := func(m model) (all model) {
		for _, start := range w.allowedStarts() {
			all = all.with(m.edited(startAt(start))...)
		}
		return all.edited(func(s state) (state, bool) { s.compacting = policy.Compact; return s, true })
	}
	allowed := cleaned(model{w.now})
	w.promise(cleaned(before))
	w.mayClean.Store(true)
	err := w.log.Clean()
	w.mayClean.Store(false)
	if err := w.excuse(err, policy.Compact); err != nil || w.failedForGood() {
		return err
	}
	seen, err := w.observe()
	if err != nil {
		return err
	}
	w.now = seen
	w.promise(before.edited(startAt(seen.start)).edited(func(s state) (state, bool) {
		kept := s.keeping(func(e entry) bool { return slices.Contains(seen.records, e) })
		return kept, compactsTo(s.records, kept.records)
	}))
	return allowed.admit(seen)
}

// allowedStarts returns the offsets that retention may make the log's start.
func (w *world) allowedStarts() []int64 {
	policy := w.opts.Retention
	f, _ := readDir(w.disk.Clone(), w.dir())
	starts, bytes := []int64{w.now.start}, w.log.Stats().Bytes
	bases := f.bases()
	bases = append(bases[len(bases)-w.log.Stats().Segments:], w.now.end)
	for i, until := range bases[1:] {
		bytes -= int64(len(f[segment.Name(bases[i], segment.LogExt)]))
		young := slices.ContainsFunc(w.now.records, func(e entry) bool {
			return e.offset >= bases[i] && e.offset < until && time.Since(time.UnixMilli(e.millis)) <= policy.MaxAge
		})
		if (policy.MaxAge == 0 || young) && (policy.MaxBytes == 0 || bytes < policy.MaxBytes) {
			break
		}
		starts = append(starts, until)
	}
	return starts
}

func sleep(d time.Duration) step {
	return func(w *world) error { w.idle(d); return nil }
}

func closeLog(w *world) error { return w.close() }

// read looks up every record, so that a fault can fall on a lookup.
func read(w *world) error { return probe(w.log, w.now, w.injected) }

// holds keeps a scenario honest: undisturbed, it must reach what it is named for.
func holds(start int64, records, segments int) step {
	return func(w *world) error {
		if got := w.log.Stats().Segments; w.exact && (w.now.start != start || len(w.now.records) != records || got != segments) {
			return fmt.Errorf("the scenario reached %v in %d segments; want %d records from %d in %d", w.now, got, records, start, segments)
		}
		return nil
	}
}

// offline closes the log and lets another program change its files.
func offline(change func(files)) step {
	return func(w *world) error {
		if err := w.close(); err != nil {
			return err
		}
		f := readFiles(w.disk)
		change(f)
		w.moveTo(f.disk(), w.promised)
		return nil
	}
}

// killedAt takes a step, but the process dies just before the first call that
// matches, or else after the step.
func killedAt(matches func(vfs.Op) bool, s step) step {
	return func(w *world) error {
		var last *moment
		outer := w.hook
		w.hook = func(op vfs.Op) error {
			if last == nil && matches(op) {
				last = w.moment(op)
			}
			if last != nil || outer == nil {
				return nil
			}
			return outer(op)
		}
		err := s(w)
		synctest.Wait()
		w.hook = outer
		if last == nil {
			last = w.moment(vfs.Op{})
		}
		w.resume(last.disk, last.promised)
		w.exact = false
		return err
	}
}

// nth matches the nth call of a kind on a path that ends in suffix.
func nth(n int, kind vfs.OpKind, suffix string) func(vfs.Op) bool {
	return func(op vfs.Op) bool {
		if op.Kind == kind && strings.HasSuffix(op.Path, suffix) {
			n--
		}
		return n == 0
	}
}

// killedBefore is killedAt for a table, whose steps are taken many times.
func killedBefore(n int, kind vfs.OpKind, suffix string, s step) step {
	return func(w *world) error { return killedAt(nth(n, kind, suffix), s)(w) }
}
