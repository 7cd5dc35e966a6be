package crash

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/kauri/kauri/partition"
)

// A crowd is writers that race, so no model can know their order. Instead each
// call's records follow from its number, and the offsets it was given are noted.

const (
	crowdSegment = 2000
	crowdKeeps   = 150 // records
)

// A promise is something that a call was about to do, or had done.
type promise struct {
	kind   string
	offset int64
	call   uint32
}

const (
	appended = "appended"
	dropping = "dropping"
	dropped  = "dropped"
)

func entriesOfCall(call uint32) []entry {
	entries := make([]entry, 1+call%3)
	for i := range entries {
		entries[i] = entry{key: fmt.Sprint(call), value: strings.Repeat(fmt.Sprint(i), 1+int(call%200)), millis: 1}
	}
	return entries
}

// runCrowd appends and truncates until ctx ends or a call fails.
func runCrowd(ctx context.Context, l *partition.Log, note func(promise)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var writers sync.WaitGroup
	for writer := range 4 {
		writers.Go(func() {
			for ctx.Err() == nil {
				if err := takeTurn(ctx, l, writer, note); err != nil {
					cancel(err)
				}
			}
		})
	}
	writers.Wait()
	return context.Cause(ctx)
}

func takeTurn(ctx context.Context, l *partition.Log, writer int, note func(promise)) error {
	if start := l.EndOffset() - crowdKeeps; writer == 0 && start > l.StartOffset()+crowdKeeps/3 {
		note(promise{kind: dropping, offset: start})
		if err := l.TruncateBefore(start); err != nil {
			return err
		}
		note(promise{kind: dropped, offset: start})
	}
	call, store := rand.Uint32(), l.Append
	if writer%2 == 1 {
		store = l.Enqueue
	}
	records := recordsOf(entriesOfCall(call))
	first, err := store(records...)
	if err == nil && writer%2 == 1 {
		err = l.WaitDurable(ctx, first+int64(len(records))-1)
	}
	if err == nil {
		note(promise{appended, first, call})
	}
	return err
}

// checkCrowd checks that a log is whole calls without a gap, and keeps the promises.
func checkCrowd(l *partition.Log, promises []promise) error {
	seen, err := observe(l)
	if err != nil {
		return err
	}
	calls, err := wholeCalls(seen)
	if err != nil {
		return err
	}
	var mayStart int64
	for _, p := range promises {
		switch call, found := calls[p.offset]; {
		case p.kind == dropping:
			mayStart = max(mayStart, p.offset)
		case p.kind == dropped && seen.start < p.offset:
			return fmt.Errorf("the log starts at %d, after a truncation to %d", seen.start, p.offset)
		case p.kind == appended && p.offset >= seen.start && (!found || call != p.call):
			return fmt.Errorf("call %d was given offset %d, and the log is %v", p.call, p.offset, seen)
		}
	}
	if seen.start > mayStart {
		return fmt.Errorf("the log starts at %d, and no truncation went past %d", seen.start, mayStart)
	}
	return nil
}

// wholeCalls returns the calls that make up a log, by their first offsets.
func wholeCalls(seen state) (map[int64]uint32, error) {
	calls, want := map[int64]uint32{}, state{end: seen.start}
	for _, e := range seen.records {
		if e.offset < want.end {
			continue
		}
		var call uint32
		if _, err := fmt.Sscan(e.key, &call); err != nil {
			return nil, fmt.Errorf("offset %d: %w", e.offset, err)
		}
		first := want.end
		if first == seen.start {
			first -= int64(e.value[0] - '0') // the start may fall inside a call
		}
		calls[first], want = call, want.plus(first, entriesOfCall(call))
	}
	want, _ = startAt(seen.start)(want)
	return calls, model{want}.admit(seen)
}
