package partition

import (
	"errors"
	"io"
	"math"
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/store/mapped"
	"github.com/kauri/kauri/record"
)

// Get returns the record at offset. An offset that compaction took or that a
// control record used is [ErrNotFound]; one outside the log is [ErrOutOfRange].
func (l *Log) Get(offset int64) (record.Record, error) {
	var found record.Record
	err := l.read(func(v view) error { return v.get(offset, &found) })
	if err != nil {
		return noRecord, err
	}
	return found, nil
}

// noRecord is the record that is returned beside an error.
var noRecord = record.Record{Offset: -1}

func (v *view) get(offset int64, found *record.Record) error {
	if offset < v.start || offset >= v.summary.Next {
		return outOfRange(offset, v.start, v.summary.Next)
	}
	seg := v.segmentAt(offset)
	batches, err := v.open(seg)
	if err != nil {
		return err
	}
	defer batches.close()
	var batch record.Batch
	if v.isMapped(seg, &batches, offset) {
		batch, _ = batches.Lookup(offset, &batches.handle.batches)
	}
	if batch == nil { // also after a failure, of which only a read of the file tells the cause
		batch, err = batches.Lookup(offset, nil)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if err == nil && !batch.Control() {
		var records record.Cursor
		if err := records.Reset(batch, v.cache.dir.readLimit); err != nil {
			return batches.undecodable(batch, err)
		}
		records.SkipTo(offset)
		if records.Next(found) && found.Offset == offset {
			*found = found.Clone() // out of the buffer that it was read into
			return nil
		}
		if err := records.Err(); err != nil {
			return batches.undecodable(batch, err)
		}
	}
	return &NotFoundError{Offset: offset}
}

// isMapped reports whether the batch that holds offset is best copied from a mapping of
// its segment. Only Get asks. Other reads take many batches for each system call, and
// would only add their bytes to the process's resident memory.
func (v *view) isMapped(seg *logSegment, batches *segmentReader, offset int64) bool {
	summary, _ := v.extent(seg)
	mapping := &batches.handle.batches
	if batches.watched != nil || !mapping.Ready(batches.handle.file, summary.Size, seg.live) {
		return false
	}
	if summary.Size > mapping.Len() {
		v.cache.open.evict(seg) // the tail has outgrown its mapping, and the next handle makes a larger one
		return false
	}
	return mapping.Cached(func() (from, until int64) { return batches.Around(offset) })
}

// OffsetAt returns the lowest offset whose record is stamped t or later, or
// else the end offset. Timestamps need not be in order. Like timestamps, t counts in
// whole milliseconds.
func (l *Log) OffsetAt(t time.Time) (int64, error) {
	millis, ok := millisOf(t)
	if !ok && t.Unix() > 0 {
		millis = math.MaxInt64
	}
	var found int64
	err := l.read(func(v view) (err error) {
		for seg := range v.segmentsFrom(v.start) {
			if summary, _ := v.extent(seg); summary.MaxTimestamp < millis {
				continue
			}
			if found, err = v.offsetIn(seg, millis); !errors.Is(err, io.EOF) {
				return err
			}
		}
		found = v.summary.Next
		return nil
	})
	if err != nil {
		return -1, err
	}
	return found, nil
}

// millisOf returns t in Unix milliseconds, or 0 and false if no batch can hold it.
func millisOf(t time.Time) (int64, bool) {
	if seconds := t.Unix(); seconds < 0 || seconds >= math.MaxInt64/1000 {
		return 0, false
	}
	return t.UnixMilli(), true
}

// offsetIn is OffsetAt within one segment. If no record there is late enough, it
// returns io.EOF.
func (v *view) offsetIn(seg *logSegment, millis int64) (int64, error) {
	batches, err := v.open(seg)
	if err != nil {
		return 0, err
	}
	defer batches.close()
	from := v.start
	if err := mapped.Guard(func() { from = max(from, batches.indexes.TimeFloor(millis)) }); err != nil {
		return 0, err
	}
	if err := batches.SeekOffset(from); err != nil {
		return 0, err
	}
	var records record.Cursor
	for {
		batch, err := batches.Next()
		if err != nil {
			return 0, err
		}
		if batch.MaxTimestamp() < millis || batch.Control() {
			continue
		}
		if err := records.Reset(batch, v.cache.dir.readLimit); err != nil {
			return 0, batches.undecodable(batch, err)
		}
		records.SkipTo(from)
		for r := (record.Record{}); records.Next(&r); {
			if r.Timestamp.UnixMilli() >= millis {
				return r.Offset, nil
			}
		}
		if err := records.Err(); err != nil {
			return 0, batches.undecodable(batch, err)
		}
	}
}

// read runs a lookup on the current view, and again if the files changed under it.
func (l *Log) read(lookup func(view) error) error {
	if err := l.views.watcher.refresh(); err != nil {
		return err
	}
	for {
		v, err := l.readable()
		if err != nil {
			return err
		}
		err = lookup(v)
		if !l.overtaken(&v, err) {
			return err
		}
	}
}

// readable returns a view whose files can be read now.
func (l *Log) readable() (view, error) {
	for {
		v := l.views.load()
		switch {
		case v.cutting != nil:
			<-v.cutting
		case manifest.OutOfDescriptors(v.err): // a cut is unfinished
			if err := l.upkeep.finish(); err != nil {
				return v, err
			}
		default:
			return v, v.err
		}
	}
}

// overtaken reports whether a read from v that ended in err must be repeated. After a
// cut even a success may have read overwritten bytes. After any other change only an
// error is in doubt, since it may come from a file that has just gone.
func (l *Log) overtaken(v *view, err error) bool {
	if errors.Is(err, errRetired) {
		return true
	}
	if errors.Is(err, mapped.ErrFault) {
		l.RecheckIndexes() // which rebuilds the one that could not be read
		return true
	}
	l.views.watcher.recheck(err)
	return v.cut.next.Load() != nil || err != nil && l.views.version.Load() != v.version
}
