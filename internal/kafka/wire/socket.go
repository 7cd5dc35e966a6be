package wire

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"
)

const (
	// tick is how long a read or write blocks before its patience is weighed.
	tick = time.Second
	// minBytesPerTick is the pace of a client that holds budget which others want.
	minBytesPerTick = 256 << 10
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

// persist calls move, which goes on where it left off, until it ends or the
// client has used up our patience. A call must move all that it can.
func (s *socket) persist(setDeadline func(time.Time) error, move func() (int64, error)) error {
	for lastMoved := time.Now(); ; {
		if err := setDeadline(time.Now().Add(tick)); err != nil {
			return err
		}
		moved, err := move()
		switch {
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		case moved < minBytesPerTick && s.held.Load() > 0 && s.server.budget.wanted():
			return errStalled
		case moved > 0:
			lastMoved = time.Now()
		case time.Since(lastMoved) >= s.server.config.IdleTime:
			return errIdle
		}
	}
}

func (s *socket) send(from io.WriterTo) error {
	return s.persist(s.SetWriteDeadline, func() (int64, error) { return from.WriteTo(s.Conn) })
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
