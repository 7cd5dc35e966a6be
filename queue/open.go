package queue

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"math"
	"time"

	"github.com/kauri/kauri/internal/tool/repair"
	"github.com/kauri/kauri/partition"
)

// Open opens the queue in dir, or creates it if dir is empty or does not exist. While it is
// open, a second Open gets [ErrLocked].
func Open(dir string, opts Options) (*Queue, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	if err := checkNamesFit(opts.Readers); err != nil {
		return nil, err
	}
	q := &Queue{closing: make(chan struct{}), readers: map[string]*Reader{}}
	if q.dir, err = openDirectory(dir, opts); err != nil {
		return nil, err
	}
	if err := q.open(opts); err != nil {
		_ = q.release() // the first error says more
		return nil, err
	}
	q.background.Go(func() { q.deleter.run(q.closing) })
	return q, nil
}

// open connects the parts, and opens the files.
func (q *Queue) open(opts Options) error {
	logger := cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)).With("queue", q.dir.Path)
	budget := budgetFor(opts)
	q.store = store{path: q.dir.records().Path, logger: logger, options: partition.Options{
		SegmentBytes: budget.segmentBytes,
		SegmentAge:   math.MaxInt64, // records with scattered timestamps must not each start a segment
		FileMode:     opts.FileMode,
		Logger:       opts.Logger,
		FS:           q.dir.FS,
	}}
	if opts.SetAsideDamage {
		q.store.mender = &mender{dir: q.dir, acks: &q.acks, logger: logger, room: budget.forDamage, counted: map[repair.Range]bool{}}
		if !logger.Enabled(context.Background(), slog.LevelError) { // a loss is too grave to discard
			q.store.mender.logger = slog.Default().With("queue", q.dir.Path)
		}
	}
	q.deleter = deleter{store: &q.store, acks: &q.acks, logger: logger}
	q.deleter.dropNews.Interval = time.Minute
	if opts.MaxBytes > 0 {
		q.room = &room{budget: budget, whenFull: opts.WhenFull, dir: q.dir, store: &q.store, acks: &q.acks, deleter: &q.deleter, closing: q.closing}
	}
	if err := q.openFiles(); err != nil {
		return err
	}
	return q.acks.setReaders(opts, q.store.log.StartOffset())
}

// openFiles opens the acknowledgements and the log. A new queue's log is made before its
// acknowledgements, and gets no record until both are durable. So the loss of either shows.
func (q *Queue) openFiles() error {
	acksErr := q.acks.open(q.dir.Dir)
	missing := errors.Is(acksErr, fs.ErrNotExist)
	var err error
	switch {
	case acksErr != nil && !missing:
		err = q.store.tolerate(acksErr)
	case acksErr == nil && !q.dir.had(recordsName):
		err = q.store.tolerate(damage(q.store.path + " is missing"))
	}
	if err != nil {
		return err
	}
	q.store.end.Store(q.acks.highest())
	if err := q.store.open(); err != nil || acksErr == nil {
		return err
	}
	if missing && q.store.end.Load() > 0 {
		if err := q.store.tolerate(damage(q.dir.File(acksName) + " is missing")); err != nil {
			return err
		}
	}
	// Without their acknowledgements, the readers start at the oldest record.
	if err := createAcks(q.dir.Dir); err != nil {
		return err
	}
	return q.acks.open(q.dir.Dir)
}
