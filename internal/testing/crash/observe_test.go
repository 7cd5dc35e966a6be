package crash

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kauri/kauri/partition"
)

// observe reads the whole log.
func observe(l *partition.Log) (state, error) {
	seen := state{start: l.StartOffset(), end: l.EndOffset()}
	for r, err := range l.Scan(partition.Oldest) {
		if err != nil {
			return seen, fmt.Errorf("scan: %w", err)
		}
		seen.records = append(seen.records, entryOf(r))
	}
	return seen, nil
}

// probe holds Get and OffsetAt against want, at and beside every record. It
// passes over the errors that excused accepts, which may be nil.
func probe(l *partition.Log, want state, excused func(error) bool) error {
	offsets, times := []int64{want.start - 1, want.start, want.end - 1, want.end}, []int64{0}
	for _, e := range want.records {
		offsets, times = append(offsets, e.offset-1, e.offset, e.offset+1), append(times, e.millis, e.millis+1)
	}
	slices.Sort(offsets)
	slices.Sort(times)
	for _, offset := range slices.Compact(offsets) {
		if err := probeGet(l, want, offset); err != nil && (excused == nil || !excused(err)) {
			return fmt.Errorf("Get(%d): %w", offset, err)
		}
	}
	for _, millis := range slices.Compact(times) {
		if err := probeTime(l, want, millis); err != nil && (excused == nil || !excused(err)) {
			return fmt.Errorf("OffsetAt(%d): %w", millis, err)
		}
	}
	return nil
}

func probeGet(l *partition.Log, want state, offset int64) error {
	r, err := l.Get(offset)
	i := slices.IndexFunc(want.records, func(e entry) bool { return e.offset == offset })
	switch {
	case offset < want.start || offset >= want.end:
		return expect(err, partition.ErrOutOfRange)
	case i < 0:
		return expect(err, partition.ErrNotFound)
	case err == nil && entryOf(r) != want.records[i]:
		return fmt.Errorf("got %v, want %v", entryOf(r), want.records[i])
	}
	return err
}

func probeTime(l *partition.Log, want state, millis int64) error {
	offset := want.end
	if i := slices.IndexFunc(want.records, func(e entry) bool { return e.millis >= millis }); i >= 0 {
		offset = want.records[i].offset
	}
	got, err := l.OffsetAt(time.UnixMilli(millis))
	if err == nil && got != offset {
		return fmt.Errorf("got %d, want %d", got, offset)
	}
	return err
}

// expect returns nil if err is want.
func expect(err, want error) error {
	switch {
	case errors.Is(err, want):
		return nil
	case err == nil:
		return fmt.Errorf("succeeded, want %q", want.Error())
	}
	return fmt.Errorf("%w; want %q", err, want.Error())
}

// shows checks that a log holds exactly want, however it is read.
func shows(l *partition.Log, want state) error {
	seen, err := observe(l)
	if err != nil {
		return err
	}
	if err := (model{want}).admit(seen); err != nil {
		return err
	}
	return probe(l, want, nil)
}
