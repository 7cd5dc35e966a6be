package main

import (
	"errors"
	"io"
	"slices"

	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/internal/tool/terminal"
	"github.com/kauri/kauri/record"
)

// A listing prints one log batch by batch, for records or batches.
type listing struct {
	log      *inspect.Log
	reader   *inspect.Reader
	outcomes *inspect.Outcomes
	origin   origin
	source   terminal.Source
	to       int64

	damaged bool
	// undecided is a batch that waits for its transaction to end.
	undecided *inspect.Batch
}

func newListing(log *inspect.Log, logs []*inspect.Log, bounds inspect.Bounds) *listing {
	source := terminal.Source{Label: labelOf(log, logs), Topic: log.Topic, Partition: log.Partition}
	return &listing{log: log, reader: log.NewReader(bounds), outcomes: log.NewOutcomes(), origin: originOf(log), source: source, to: bounds.To}
}

func (l *listing) next() (inspect.Batch, error) {
	if batch := l.undecided; batch != nil {
		l.undecided = nil
		return *batch, nil
	}
	return l.reader.Next()
}

// drain shows batches up to the log's end, or while wanted says so. It reports
// whether the listing can go on when there are more.
func (l *listing) drain(out *output, v *verdict, skipDamaged bool, wanted func() bool, show func(inspect.Batch) error) bool {
	defer l.reader.Close()
	defer l.outcomes.Close()
	alive := true
	for alive && out.Err() == nil && wanted() {
		batch, err := l.next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = show(batch)
		}
		if errors.Is(err, inspect.ErrUndecided) {
			batch.Batch = slices.Clone(batch.Batch)
			l.undecided = &batch
			return true
		}
		if err != nil {
			v.warn(out, err)
			damaged := errors.Is(err, record.ErrCorrupt)
			l.damaged, alive = l.damaged || damaged, damaged && skipDamaged
		}
	}
	if !alive && l.damaged {
		out.Warn("stopped at the damage; --skip-damaged reads on")
	}
	for _, fault := range l.reader.Unreported() {
		v.warn(out, fault)
		l.damaged = true
	}
	if l.damaged && l.log.Dir() != "" {
		out.Warn(repairAdvice(l.log))
	}
	l.damaged = false
	return alive && !l.reader.Finished()
}
