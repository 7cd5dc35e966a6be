package main

import (
	"errors"
	"io"
	"math"

	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/record"
)

// boundsOfLast narrows the filter's bounds to a log's last n matching records.
// It keeps none of them: it counts back from the end in ever wider windows, and
// reads the last window again for the offset to start at.
func (f *filter) boundsOfLast(log *inspect.Log, n int64) (inspect.Bounds, error) {
	end, err := log.End()
	if err != nil {
		return f.bounds, err
	}
	bounds := f.bounds
	bounds.To = min(bounds.To, end)
	lowest := max(bounds.From, log.Start())
	window := bounds
	window.From = bounds.To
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

// scan steps over damage, which the pass that prints reports.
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
