package main

import (
	"errors"
	"io"
	"math"

	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/record"
)

// boundsOfLast returns the bounds that start at a log's last n matching records, without
// holding any in memory. It counts matches back from the end, in ever wider windows of
// offsets. If the last window has too many, it reads that window again to skip the surplus.
func (f *filter) boundsOfLast(log *inspect.Log, n int64) (inspect.Bounds, error) {
	end, err := log.End()
	if err != nil {
		return f.bounds, err
	}
	// The upper bound stays, so that damage after the last sound batch is still met.
	bounds, window := f.bounds, f.bounds
	lowest := max(bounds.From, log.Start())
	window.From = min(bounds.To, end)
	for width := n; n > 0 && window.From > lowest; width = min(width, math.MaxInt64/4) * 4 {
		window.From, window.To = max(window.From-width, lowest), window.From
		if err := f.scan(log, window, func(int64) bool { n--; return true }); err != nil {
			return bounds, err
		}
	}
	bounds.From = max(window.From, lowest)
	if n < 0 {
		err = f.scan(log, window, func(offset int64) bool {
			bounds.From = offset
			n++
			return n <= 0
		})
	}
	return bounds, err
}

// scan calls visit with the offset of each matching record. It steps over damage, which the
// pass that prints will report.
func (f *filter) scan(log *inspect.Log, bounds inspect.Bounds, visit func(offset int64) bool) error {
	reader := log.NewReader(bounds)
	defer reader.Close()
	outcomes := log.NewOutcomes()
	defer outcomes.Close()
	for more := true; more; {
		batch, err := reader.Next()
		if err == nil {
			err = f.each(batch, outcomes, reader.Floor(), bounds.To, func(r *record.Record) bool {
				more = visit(r.Offset)
				return more
			})
		}
		if errors.Is(err, io.EOF) || errors.Is(err, inspect.ErrUndecided) {
			break
		}
		if err != nil && !errors.Is(err, record.ErrCorrupt) {
			return err
		}
	}
	return nil
}
