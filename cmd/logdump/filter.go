package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/internal/tool/terminal"
	"github.com/kauri/kauri/record"
)

// A filter picks records. All of its conditions must hold.
type filter struct {
	committed bool

	bounds   inspect.Bounds
	timed    bool   // --from or --to is a time
	before   int64  // the end of the time range, which starts at bounds.Since
	key      []byte // nil for any
	headers  []record.Header
	contains []byte
}

func newFilter() *filter { return &filter{bounds: inspect.Everything(), before: math.MaxInt64} }

func (f *filter) addRangeFlags(flags *pflag.FlagSet) {
	now := time.Now()
	boundFlag := func(name, usage string, offset, millis *int64) {
		flags.Func(name, usage, func(text string) error {
			b, err := terminal.ParseBound(text, now)
			if b.IsTime {
				*millis, f.timed = b.Value, true
			} else {
				*offset = b.Value
			}
			return err
		})
	}
	boundFlag("from", "start at this `OFFSET|TIME`", &f.bounds.From, &f.bounds.Since)
	boundFlag("to", "stop before this `OFFSET|TIME`", &f.bounds.To, &f.before)
}

func (f *filter) addContentFlags(flags *pflag.FlagSet) {
	onceFlag := func(name, usage string, value *[]byte, ifRepeated string) {
		flags.Func(name, usage, func(text string) error {
			if *value != nil {
				return errors.New(ifRepeated)
			}
			*value = append([]byte{}, text...)
			return nil
		})
	}
	onceFlag("key", "only records whose key is exactly `K`", &f.key, "a record has only one key")
	flags.Func("header", "only records with the header `K=V`, or K with any value; may be repeated", func(text string) error {
		key, value, hasValue := strings.Cut(text, "=")
		header := record.Header{Key: key}
		if hasValue {
			header.Value = append([]byte{}, value...)
		}
		f.headers = append(f.headers, header)
		return nil
	})
	onceFlag("contains", "only records with `TEXT` in the key, the value or a header", &f.contains, "give it only once")
}

func (f *filter) validate() error {
	switch {
	case f.bounds.From > f.bounds.To:
		return fmt.Errorf("--from %d is above --to %d", f.bounds.From, f.bounds.To)
	case f.bounds.Since > f.before:
		return fmt.Errorf("--from %s is after --to %s", terminal.FormatTime(f.bounds.Since), terminal.FormatTime(f.before))
	}
	return nil
}

func (f *filter) inTime(millis int64) bool {
	return !f.timed || millis != record.NoTimestamp && f.bounds.Since <= millis && millis < f.before
}

func (f *filter) matches(r *record.Record) bool {
	if f.timed && !f.inTime(inspect.Millis(r)) || f.key != nil && !isExactly(r.Key, f.key) {
		return false
	}
	for _, want := range f.headers {
		if !slices.ContainsFunc(r.Headers, func(h record.Header) bool {
			return h.Key == want.Key && (want.Value == nil || isExactly(h.Value, want.Value))
		}) {
			return false
		}
	}
	return bytes.Contains(r.Value, f.contains) || bytes.Contains(r.Key, f.contains) ||
		slices.ContainsFunc(r.Headers, func(h record.Header) bool {
			return bytes.Contains(h.Value, f.contains) || bytes.Contains([]byte(h.Key), f.contains)
		})
}

// isExactly tells null from empty: a null key or header value matches no flag.
func isExactly(have, want []byte) bool { return have != nil && bytes.Equal(have, want) }

// each calls visit, until it returns false, with the matching records of a
// batch from offset from up to offset to.
func (f *filter) each(batch inspect.Batch, outcomes *inspect.Outcomes, from, to int64, visit func(*record.Record) bool) error {
	if batch.Control() {
		return nil
	}
	if f.committed {
		if aborted, err := outcomes.Aborted(batch); aborted || err != nil {
			return err
		}
	}
	var cursor record.Cursor
	if cursor.Reset(batch.Batch, 0) == nil {
		cursor.SkipTo(from)
	}
	for r := new(record.Record); cursor.Next(r) && r.Offset < to; {
		if f.matches(r) && !visit(r) {
			break
		}
	}
	if err := cursor.Err(); err != nil {
		return batch.Blame(err)
	}
	return nil
}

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
