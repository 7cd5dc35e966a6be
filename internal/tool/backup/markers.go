package backup

// This file ends the transactions in a restored log as its cutoff says.

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/recovery"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// A restoredLog is what a restore has found in a log, and has done to it.
type restoredLog struct {
	end, bytes      int64
	highest         recovery.Highest
	commits, aborts int
	rewound         []string
}

// A logCompleter changes a log that begins as an exact copy of its original.
type logCompleter struct {
	cutoff *cutoff
	// isMirrored leaves open transactions open. They are the source's, and a promotion ends them.
	isMirrored bool
	amend      amender // or nil

	restoredLog
	log       *partition.Log
	state     *replica.RebuiltState
	open      map[int64]openTransaction // by producer id
	lastEpoch int32
	// rewriting says that the log has been truncated at a marker that was turned, and so needs each later batch again.
	rewriting bool
}

type openTransaction struct {
	producer record.Producer
	first    int64
}

// run readies the copy of original in dir for a broker.
func (l *logCompleter) run(ctx context.Context, original *partition.Log, dir manifest.Dir) (err error) {
	if l.log, err = partition.Open(dir.Path, partition.Options{FS: dir.FS, NoSync: true, NoRecordCheck: true, Logger: quiet}); err != nil {
		return err
	}
	l.end, l.bytes, l.open = original.EndOffset(), original.Stats().Bytes, map[int64]openTransaction{}
	l.state, err = replica.RebuildState(original, func(batch record.Batch) error { return cmp.Or(ctx.Err(), l.take(batch)) })
	if err == nil && !l.isMirrored {
		err = l.endOpenTransactions()
	}
	if err == nil && l.amend != nil {
		err = l.appendAmendment()
	}
	if err = errors.Join(err, l.log.Close()); err != nil {
		return err
	}
	return l.state.Store(dir, l.end)
}

// take is given each batch of the original.
func (l *logCompleter) take(batch record.Batch) error {
	l.lastEpoch = batch.LeaderEpoch()
	_ = l.highest.NoteBatch(batch) // it never fails
	producer := batch.Producer()
	began, isOpen := l.open[producer.ID]
	switch {
	case !batch.Transactional():
	case batch.Control():
		delete(l.open, producer.ID)
		if isOpen {
			return l.takeMarker(batch, began)
		}
	case isOpen:
		l.open[producer.ID] = openTransaction{producer, began.first}
	default:
		l.open[producer.ID] = openTransaction{producer, batch.BaseOffset()}
	}
	return l.copyIfRewriting(batch)
}

func (l *logCompleter) takeMarker(batch record.Batch, began openTransaction) error {
	own, offset := l.cutoff.of(began.producer.ID), batch.BaseOffset()
	marker, ok := batch.Marker()
	if !ok || l.cutoff.MarkersStand || offset < own.Offset || marker.Commit == own.commits(began.first) {
		return l.copyIfRewriting(batch)
	}
	if !l.rewriting {
		if err := l.log.TruncateFrom(offset); err != nil {
			return err
		}
		l.rewriting = true
	}
	marker.Commit = !marker.Commit
	l.count(marker)
	turned := record.EncodeMarker(offset, batch.Producer(), marker, time.UnixMilli(batch.MaxTimestamp()))
	turned.SetLeaderEpoch(batch.LeaderEpoch())
	return l.log.EnqueueCopy(turned)
}

func (l *logCompleter) copyIfRewriting(batch record.Batch) error {
	if !l.rewriting {
		return nil
	}
	return l.log.EnqueueCopy(batch)
}

func (l *logCompleter) count(marker record.Marker) {
	if marker.Commit {
		l.commits++
	} else {
		l.aborts++
	}
}

func (l *logCompleter) endOpenTransactions() error {
	for _, id := range slices.Sorted(maps.Keys(l.open)) {
		began := l.open[id]
		marker := record.Marker{Commit: l.cutoff.of(id).commits(began.first)}
		l.count(marker)
		if err := l.append(record.EncodeMarker(l.end, began.producer, marker, time.Time{})); err != nil {
			return err
		}
	}
	return nil
}

func (l *logCompleter) appendAmendment() error {
	const recordsInBatch = 100
	if err := l.log.Sync(); err != nil { // so that the markers can be read
		return err
	}
	amendment, err := l.amend(l.log)
	if err != nil {
		return err
	}
	l.rewound = amendment.rewound
	for some := range slices.Chunk(amendment.records, recordsInBatch) {
		batch, err := record.Encode(l.end, record.Options{}, some...)
		if err == nil {
			err = l.append(batch)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *logCompleter) append(batch record.Batch) error {
	batch.SetLeaderEpoch(l.lastEpoch)
	l.state.Add(batch)
	l.end = batch.LastOffset() + 1
	return l.log.EnqueueCopy(batch)
}
