package partition

import (
	"context"
	"errors"
	"testing"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// An endingContext is cancelled just after it has first been found alive.
type endingContext struct {
	context.Context
	cancel context.CancelFunc
}

func (c endingContext) Err() error {
	defer c.cancel()
	return c.Context.Err()
}

// Compaction can retire a segment after a reader has taken its view and before it opens
// the segment. No file operation lies between the two, so this test retires it by hand.
func TestFollowReturnsItsContextsErrorThoughItsSegmentWasRetired(t *testing.T) {
	l, err := Open("/log", Options{FS: vfs.NewMemory()})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if _, err := l.Append(record.Record{Value: []byte("v")}); err != nil {
		t.Fatal(err)
	}
	v := l.views.load()
	v.retireFrom(0)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last error
	for _, err := range l.Follow(endingContext{ctx, cancel}, 0) {
		last = err
	}
	if !errors.Is(last, context.Canceled) {
		t.Fatalf("Follow ended with %v", last)
	}
}
