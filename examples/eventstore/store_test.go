package eventstore_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/kauri/kauri/examples/eventstore"
	"github.com/kauri/kauri/partition"
)

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func noError(t *testing.T, err error) {
	t.Helper()
	wantError(t, err, nil)
}

func openStore(t *testing.T, dir string) *eventstore.Store {
	t.Helper()
	s, err := eventstore.Open(dir)
	noError(t, err)
	t.Cleanup(func() { _ = s.Close() }) // some tests have closed it
	return s
}

func wantStream(t *testing.T, s *eventstore.Store, stream string, want ...string) {
	t.Helper()
	events, err := s.Load(stream)
	noError(t, err)
	var got []string
	for _, event := range events {
		got = append(got, string(event.Data))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("stream %s holds %q, want %q", stream, got, want)
	}
}

func TestVersionsSurviveReopening(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir)
	noError(t, s.Append("a", 0, []byte("a0"), []byte("a1")))
	noError(t, s.Append("b", 0, []byte("b0")))
	noError(t, s.Close())

	s = openStore(t, dir)
	for _, wrong := range []int{-1, 0, 1, 3} {
		wantError(t, s.Append("a", wrong, []byte("x"), []byte("y")), eventstore.ErrConflict)
	}
	noError(t, s.Append("a", 2, []byte("a2")))
	wantStream(t, s, "a", "a0", "a1", "a2")
	wantStream(t, s, "b", "b0")
	wantStream(t, s, "unknown")
}

func TestABackupOpensAsTheStoreWas(t *testing.T) {
	s, backup := openStore(t, t.TempDir()), t.TempDir()
	noError(t, s.Append("a", 0, []byte("saved")))
	noError(t, s.Backup(t.Context(), backup))
	noError(t, s.Append("a", 1, []byte("later")))
	wantStream(t, openStore(t, backup), "a", "saved")
}

func TestEachVersionHasOneWinner(t *testing.T) {
	s := openStore(t, t.TempDir())
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for won := 0; won < 10; {
				events, err := s.Load("counter")
				if err == nil {
					err = s.Append("counter", len(events), []byte(strconv.Itoa(len(events))))
				}
				if err == nil {
					won++
				} else if !errors.Is(err, eventstore.ErrConflict) {
					t.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
	wantStream(t, s, "counter", countTo(40)...)
}

func TestStreamsDoNotConflictWithEachOther(t *testing.T) {
	s := openStore(t, t.TempDir())
	var writers sync.WaitGroup
	for _, stream := range countTo(4) {
		writers.Go(func() {
			for version, data := range countTo(10) {
				if err := s.Append(stream, version, []byte(data)); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
	for _, stream := range countTo(4) {
		wantStream(t, s, stream, countTo(10)...)
	}
}

func countTo(end int) []string {
	numbers := make([]string, end)
	for i := range numbers {
		numbers[i] = strconv.Itoa(i)
	}
	return numbers
}

func TestProjectionResumesAndSeesNewEvents(t *testing.T) {
	s := openStore(t, t.TempDir())
	noError(t, s.Append("a", 0, []byte("applied"), []byte("missed")))
	next, stop := iter.Pull2(s.Follow(t.Context(), 1))
	defer stop()
	wantNext := func(want string) {
		t.Helper()
		event, err, _ := next()
		noError(t, err)
		if got := fmt.Sprintf("%d %s %s", event.Offset, event.Stream, event.Data); got != want {
			t.Fatalf("got event %q, want %q", got, want)
		}
	}
	wantNext("1 a missed")
	noError(t, s.Append("b", 0, []byte("new")))
	wantNext("2 b new")

	noError(t, s.Close())
	_, err, _ := next()
	wantError(t, err, partition.ErrClosed)
}

func TestProjectionEndsWithItsContext(t *testing.T) {
	s := openStore(t, t.TempDir())
	noError(t, s.Append("a", 0, []byte("only")))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last error
	for _, last = range s.Follow(ctx, 0) {
		cancel()
	}
	wantError(t, last, context.Canceled)
}
