// Package eventstore keeps many streams of events in one log.
//
// A writer loads a stream, decides, and appends at the version it loaded. If
// the stream has moved on it gets ErrConflict and decides again. A projection
// follows all streams in the order they were stored.
package eventstore

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// ErrConflict reports that a stream is not at the version a writer expected.
var ErrConflict = errors.New("the stream is at another version")

// An Event is one stored fact.
type Event struct {
	Offset int64 // its place among the events of all streams
	Stream string
	Data   []byte
}

// A Store is safe for concurrent use.
type Store struct {
	log *partition.Log

	mu      sync.Mutex
	indexed int64              // streams covers the log below this offset
	streams map[string][]int64 // the offsets of each stream's events
}

// Open opens the store in dir, or creates it. The first Load or Append reads
// the whole log to index it.
func Open(dir string) (*Store, error) {
	log, err := partition.Open(dir, partition.Options{})
	if err != nil {
		return nil, err
	}
	return &Store{log: log, streams: map[string][]int64{}}, nil
}

// Load returns a stream's events, oldest first. Their number is its version.
func (s *Store) Load(stream string) ([]Event, error) {
	offsets, _, err := s.locate(stream)
	if err != nil {
		return nil, err
	}
	events := make([]Event, len(offsets))
	for i, offset := range offsets {
		r, err := s.log.Get(offset)
		if err != nil {
			return nil, err
		}
		events[i] = eventOf(r)
	}
	return events, nil
}

// Append durably adds events to a stream that is at version, all or none.
// A new stream is at version 0.
func (s *Store) Append(stream string, version int, events ...[]byte) error {
	records := make([]record.Record, len(events))
	for i, data := range events {
		records[i] = record.Record{Key: []byte(stream), Value: data}
	}
	for {
		offsets, end, err := s.locate(stream)
		if err != nil {
			return err
		}
		if len(offsets) != version {
			return fmt.Errorf("%w: %q is at %d, not %d", ErrConflict, stream, len(offsets), version)
		}
		// The check holds for a log that ends at end, so append only to that one.
		// If someone came first, perhaps on another stream, look again.
		if err := s.log.AppendAt(end, records...); !errors.Is(err, partition.ErrConflict) {
			return err
		}
	}
}

// Latest yields the events of all streams, newest first. It reads only as far
// back as the loop goes.
func (s *Store) Latest() iter.Seq2[Event, error] { return eventsOf(s.log.ScanBack(partition.Newest)) }

// Follow yields the durable events of all streams from an offset on, and waits
// for more. It ends with an error: ctx's, or partition.ErrClosed after Close.
// A projection resumes at the Offset of the last event it applied, plus one.
func (s *Store) Follow(ctx context.Context, from int64) iter.Seq2[Event, error] {
	return eventsOf(s.log.Follow(ctx, from))
}

// Backup makes dir a copy that Open accepts, while appends go on. Again into the
// same dir, it copies only what is new.
func (s *Store) Backup(ctx context.Context, dir string) error {
	_, err := s.log.Backup(ctx, dir)
	return err
}

// Close releases the directory.
func (s *Store) Close() error { return s.log.Close() }

// locate returns the offsets of a stream's events, and the log's end as of
// that answer.
func (s *Store) locate(stream string) (offsets []int64, end int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	end = s.log.EndOffset()
	err = s.log.Visit(s.indexed, end, func(r *record.Record) error {
		s.streams[string(r.Key)] = append(s.streams[string(r.Key)], r.Offset)
		s.indexed = r.Offset + 1
		return nil
	})
	return s.streams[stream], end, err
}

func eventsOf(records iter.Seq2[record.Record, error]) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for r, err := range records {
			if !yield(eventOf(r), err) {
				return
			}
		}
	}
}

func eventOf(r record.Record) Event {
	return Event{Offset: r.Offset, Stream: string(r.Key), Data: r.Value}
}
