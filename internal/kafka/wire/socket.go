package wire

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// stallCheck is how long a read or write blocks before the client's pace is checked.
	stallCheck = time.Second
	// minBytesPerCheck is the least pace for a client that holds budget which others wait for.
	minBytesPerCheck = 256 << 10
)

var (
	errIdle    = errors.New("nothing has moved for connections.max.idle.ms")
	errStalled = errors.New("the client is too slow while others wait for queued.max.request.bytes")
)

// socket is a connection that gives up on a client that stalls.
type socket struct {
	net.Conn
	server *Server
	held   atomic.Int64 // of the budget
}

// transfer calls move under one short deadline after another, until move has finished or the
// client is too slow. Each call of move must go on where the last left off, and move all that it can.
func (s *socket) transfer(setDeadline func(time.Time) error, move func() (int64, error)) error {
	for lastMoved := time.Now(); ; {
		if err := setDeadline(time.Now().Add(stallCheck)); err != nil {
			return err
		}
		moved, err := move()
		switch {
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		case moved < minBytesPerCheck && s.held.Load() > 0 && s.server.budget.wanted():
			return errStalled
		case moved > 0:
			lastMoved = time.Now()
		case time.Since(lastMoved) >= s.server.config.IdleTime:
			return errIdle
		}
	}
}

func (s *socket) send(from io.WriterTo) error {
	return s.transfer(s.SetWriteDeadline, func() (int64, error) { return from.WriteTo(s.Conn) })
}

func (s *socket) take(bytes int64) (int64, error) {
	taken, err := s.server.budget.take(s.server.stopping, bytes)
	s.held.Add(taken)
	return taken, err
}

func (s *socket) give(bytes int64) {
	s.held.Add(-bytes)
	s.server.budget.give(bytes)
}

// budget is queued.max.request.bytes: the memory that requests in flight share, first come first served.
type budget struct {
	total   int64
	free    *semaphore.Weighted
	waiting atomic.Int32
}

func newBudget(total int64) *budget { return &budget{total: total, free: semaphore.NewWeighted(total)} }

// take waits for bytes, or for the whole budget if that is less, and returns
// what it took.
func (b *budget) take(ctx context.Context, bytes int64) (int64, error) {
	bytes = min(bytes, b.total)
	if b.free.TryAcquire(bytes) {
		return bytes, nil
	}
	b.waiting.Add(1)
	defer b.waiting.Add(-1)
	if err := b.free.Acquire(ctx, bytes); err != nil {
		return 0, err
	}
	return bytes, nil
}

func (b *budget) give(bytes int64) {
	if bytes > 0 {
		b.free.Release(bytes)
	}
}

// wanted reports whether any request waits for the budget.
func (b *budget) wanted() bool { return b.waiting.Load() > 0 }
