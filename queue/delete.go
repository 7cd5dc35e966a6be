package queue

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/partition"
)

const (
	// tidyDelay is how long acknowledgements gather before they are synced, and their records deleted.
	tidyDelay = 500 * time.Millisecond
	// busyTailBytes is the size from which the last segment is worth deleting while records still come. That holds up Put for a few syncs.
	busyTailBytes = 1 << 20
)

// The deleter gives space back: in the background for records that all have acknowledged, and at once for a Put that needs it.
type deleter struct {
	store  *store
	acks   *acks
	logger *slog.Logger

	lock     iolock.Mutex // held from choosing what to delete until it is gone
	failed   bool         // a deletion has, and may have left files behind; guarded by lock
	dropped  atomic.Int64 // records that some reader had not acknowledged
	dropNews rate.Sometimes
}

// run tidies after acknowledgements until closing is closed. A queue in which nothing happens has no timer.
func (d *deleter) run(closing <-chan struct{}) {
	failures := rate.Sometimes{Interval: time.Minute}
	for {
		endBefore := d.store.end.Load()
		select {
		case <-time.After(tidyDelay):
		case <-closing:
			return
		}
		acknowledged := d.acks.changed.next()
		done, err := d.tidy(d.store.end.Load() == endBefore)
		if err != nil {
			failures.Do(func() { d.logger.Error("acknowledged records cannot be deleted; trying again", "error", err) })
		}
		if err != nil || !done {
			continue
		}
		select {
		case <-acknowledged:
		case <-closing:
			return
		}
	}
}

// tidy saves the acknowledgements, and deletes the segments that all readers are done with. Unless
// the queue is quiet it may leave the last segment for later, and then reports false.
func (d *deleter) tidy(quiet bool) (done bool, err error) {
	d.lock.Lock()
	defer d.lock.Unlock()
	if err := d.removeLeftovers(); err != nil {
		return false, errors.Join(err, d.acks.save())
	}
	acknowledged := d.acks.lowest()
	var until int64
	err = d.store.use(func(log *partition.Log) error {
		until, done = 0, true
		for segment := range log.Segments() {
			if segment.End > acknowledged || segment.Bytes == 0 && segment.Base == segment.End {
				break
			}
			if !quiet && segment.End == log.EndOffset() && segment.Bytes < busyTailBytes {
				done = false
				break
			}
			until = segment.End
		}
		return nil
	})
	if err == nil && until > 0 {
		err = d.deleteBefore(until)
	}
	return done, errors.Join(err, d.acks.save())
}

// removeLeftovers finishes a deletion that has failed, whose files still take room. The caller holds the lock.
func (d *deleter) removeLeftovers() error {
	if !d.failed {
		return nil
	}
	err := d.store.use((*partition.Log).Clean)
	d.failed = err != nil
	return err
}

// deleteBefore deletes the records below an offset, whether or not they are acknowledged. The caller holds the lock.
func (d *deleter) deleteBefore(until int64) error {
	acknowledged := d.acks.lowest()
	// After a power cut, a reader whose acknowledgement was lost would count these records as missed. That is
	// no reason to keep them if the sync fails, as it may on a full disk.
	_ = d.acks.save()
	var dropped int64
	err := d.store.use(func(log *partition.Log) error {
		first := max(log.StartOffset(), acknowledged)
		err := log.TruncateBefore(until)
		dropped += max(log.StartOffset()-first, 0) // the start may have moved in spite of an error
		return err
	})
	d.failed = err != nil
	if dropped > 0 {
		d.store.awaitUsers() // a deleted segment keeps its disk space while a reader is in it
		total := d.dropped.Add(dropped)
		d.dropNews.Do(func() { d.logger.Warn("the queue is full, and drops its oldest records", "dropped", total) })
	}
	return err
}
