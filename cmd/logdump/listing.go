package main

import (
	"errors"
	"io"
	"slices"

	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/internal/tool/terminal"
	"github.com/kauri/kauri/record"
)

// A listing walks one log for the records or the batches command, and reports its damage.
type listing struct {
	log      *inspect.Log
	reader   *inspect.Reader
	outcomes *inspect.Outcomes
	source   terminal.Source
	to       int64

	damaged bool // damage was reported, and the advice on it is still to be printed
	// undecided is a batch that waits for its transaction to end.
	undecided *inspect.Batch
}

func newListing(log *inspect.Log, logs []*inspect.Log, bounds inspect.Bounds) *listing {
	source := terminal.Source{Topic: log.Topic, Partition: log.Partition}
	if len(logs) > 1 {
		source.Label = log.Path + "  "
	}
	return &listing{log: log, reader: log.NewReader(bounds), outcomes: log.NewOutcomes(), source: source, to: bounds.To}
}

func (l *listing) next() (inspect.Batch, error) {
	if batch := l.undecided; batch != nil {
		l.undecided = nil
		return *batch, nil
	}
	return l.reader.Next()
}

// drain shows batches until the log ends, a transaction is undecided, or wanted says to
// stop. It reports whether --follow can go on with the listing.
func (l *listing) drain(out *output, skipDamaged bool, wanted func() bool, show func(inspect.Batch) error) bool {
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
			break
		}
		if err != nil {
			out.fail(err)
			corrupt := errors.Is(err, record.ErrCorrupt)
			l.damaged, alive = l.damaged || corrupt, corrupt && skipDamaged
		}
	}
	if !alive && l.damaged {
		out.Warn("stopped at the damage; --skip-damaged reads on")
	}
	for _, fault := range l.reader.Unreported() {
		out.fail(fault)
		l.damaged = true
	}
	if l.damaged && l.log.Dir() != "" {
		out.Warn(repairAdvice(l.log))
	}
	l.damaged = false
	return alive && (l.undecided != nil || !l.reader.Finished())
}
