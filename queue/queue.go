package queue

// A Queue is made of parts that each own some state and the lock that guards it:
//
//	Put -> room -> store <- Reader -> acks
//	        |        ^                 |
//	        +---> deleter <------------+
//
//   - directory holds the lock, and caps all that is written.
//   - store holds the log, and opens it again after a failure. Its mender repairs damage.
//   - acks is how far each reader has acknowledged.
//   - room admits each Put, if there is a cap.
//   - deleter gives space back.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// A Queue is one directory, open.
type Queue struct {
	dir     *directory
	store   store
	acks    acks
	room    *room // nil without a cap
	deleter deleter

	closing    chan struct{}
	background sync.WaitGroup

	mu      sync.Mutex // guards readers, and the closing of closing
	readers map[string]*Reader
}

// Put stores records at the next offsets and returns the first. It returns once they are
// durable; concurrent calls share a sync. Offsets, timestamps and the limit of 64 MiB are as in
// [partition.Log.Append].
//
// ctx ends only a wait for room, so after its error nothing is stored. Nor is anything after
// [ErrFull] or [ErrTooLarge]. A full disk is ErrFull whatever [Options.WhenFull] says. After
// an error of the disk the records may be stored or not, and the queue takes the next Put.
func (q *Queue) Put(ctx context.Context, records ...record.Record) (first int64, err error) {
	if err := ctx.Err(); err != nil {
		return -1, err
	}
	if q.room != nil && len(records) > 0 {
		cost, err := q.room.costOf(records)
		if err != nil {
			return -1, err
		}
		if err := q.room.claim(ctx, cost); err != nil {
			return -1, err
		}
		defer q.room.endClaim(cost)
	}
	first, err = q.append(records)
	if errors.Is(err, ErrFull) {
		// The background may not yet have deleted what is acknowledged.
		if _, err := q.deleter.tidy(true); errors.Is(err, ErrClosed) {
			return -1, ErrClosed
		}
		first, err = q.append(records)
	}
	return first, err
}

func (q *Queue) append(records []record.Record) (first int64, err error) {
	err = q.store.use(func(log *partition.Log) (err error) {
		first, err = log.Append(records...)
		// A full disk that has ended writing showed itself at a sync, after the records were written.
		if vfs.IsFull(err) && log.Stats().Err == nil {
			return fmt.Errorf("%w: %w", ErrFull, err)
		}
		return err
	})
	if err != nil {
		return -1, err
	}
	return first, nil
}

// Reader returns a reader of one of [Options.Readers], at the first record that the name has not
// acknowledged. So calling it again reads those records again. The earlier reader's Next then
// fails with [ErrReplaced].
func (q *Queue) Reader(name string) (*Reader, error) {
	acknowledged := q.acks.all()
	next, known := acknowledged[name]
	if !known {
		return nil, fmt.Errorf("queue: there is no reader %q; the readers, from Options.Readers, are %q", name, slices.Sorted(maps.Keys(acknowledged)))
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if isClosed(q.closing) {
		return nil, ErrClosed
	}
	if earlier := q.readers[name]; earlier != nil {
		close(earlier.replaced)
	}
	q.readers[name] = newReader(q, name, next)
	return q.readers[name], nil
}

// Close makes the acknowledgements durable, deletes the segments that all readers are done with,
// and releases the directory. Calls that wait in Put or Next return [ErrClosed].
func (q *Queue) Close() error {
	q.mu.Lock()
	already := isClosed(q.closing)
	if !already {
		close(q.closing)
	}
	q.mu.Unlock()
	if already {
		return ErrClosed
	}
	q.background.Wait()
	_, err := q.deleter.tidy(true)
	return errors.Join(err, q.release())
}

func (q *Queue) release() error {
	return errors.Join(q.store.close(), q.acks.close(), q.dir.lock.Close())
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
