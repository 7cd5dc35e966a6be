package main

import (
	"errors"
	"io"

	"github.com/kauri/kauri/internal/inspect"
	"github.com/kauri/kauri/internal/terminal"
	"github.com/kauri/kauri/record"
)

// A listing prints one log batch by batch, for records or batches.
type listing struct {
	log    *inspect.Log
	reader *inspect.Reader
	origin origin
	source terminal.Source
	to     int64

	damaged bool
}

func newListing(log *inspect.Log, logs []*inspect.Log, bounds inspect.Bounds) *listing {
	source := terminal.Source{Label: labelOf(log, logs), Topic: log.Topic, Partition: log.Partition}
	return &listing{log: log, reader: log.NewReader(bounds), origin: originOf(log), source: source, to: bounds.To}
}

// drain shows batches up to the log's end, or while wanted says so. It reports
// whether the listing can go on when there are more.
func (l *listing) drain(out *output, v *verdict, skipDamaged bool, wanted func() bool, show func(inspect.Batch) error) bool {
	defer l.reader.Close()
	alive := true
	for alive && out.Err() == nil && wanted() {
		batch, err := l.reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = show(batch)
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
