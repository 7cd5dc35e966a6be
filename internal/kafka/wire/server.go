package wire

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/store/fdpool"
)

// drainTime is how long a stopping server lets requests that have begun finish.
const drainTime = 5 * time.Second

// Config is what a server serves, and its limits.
type Config struct {
	APIs     []API // ApiVersions is added
	Features []Feature
	Logger   *slog.Logger

	// OnAnswer, if set, hears how long each request took, from its turn to its reply's last byte.
	// It must keep nothing of the reply.
	OnAnswer func(key int16, took time.Duration, reply Reply)
	// OnFailedLogin, if set, hears of each connection that a listener's [Gate] has refused.
	OnFailedLogin func(listener string)
	// Intercept is nil outside of tests.
	Intercept Interceptor

	MaxConnections   int
	MaxRequestBytes  int // of any API
	MaxBytesInFlight int64
	// IdleTime closes a connection on which nothing moves.
	IdleTime time.Duration
}

// A Feature is one that ApiVersions reports as finalized.
type Feature struct {
	Name  string
	Level int16
}

// A Server answers the connections of any number of listeners.
type Server struct {
	config   Config
	apis     map[int16]API
	versions []kmsg.ApiVersionsResponseApiKey // of those, shared by all responses
	budget   *budget

	stopping context.Context // ends when Close begins: no more requests are read, and waits are cut short
	stop     context.CancelFunc
	stopped  context.Context // ends drainTime later: sockets are closed, and handlers must return
	abort    context.CancelFunc
	running  sync.WaitGroup

	warnings rate.Sometimes

	mu      sync.Mutex
	sockets map[*net.Conn]struct{} // by pointer, since a Network's connections need not be comparable
}

// NewServer returns a server without a listener.
func NewServer(config Config) *Server {
	// The logs' files may take half of the process's descriptors and connections a third, which leaves a sixth.
	config.MaxConnections = min(config.MaxConnections, fdpool.ProcessLimit()/3)
	s := &Server{config: config, apis: map[int16]API{}, budget: newBudget(config.MaxBytesInFlight), warnings: rate.Sometimes{Interval: time.Second}}
	s.sockets = map[*net.Conn]struct{}{}
	s.stopped, s.abort = context.WithCancel(context.Background())
	s.stopping, s.stop = context.WithCancel(s.stopped)
	for _, api := range append([]API{Answer(0, maxAPIVersions, s.apiVersions)}, config.APIs...) {
		api.maxBytes = min(api.maxBytes, config.MaxRequestBytes)
		if config.Intercept != nil {
			api = config.Intercept.before(api)
		}
		s.apis[api.key] = api
	}
	s.versions = versionsOf(s.apis)
	return s
}

// Serve accepts connections in the background until Close, which closes listener.
func (s *Server) Serve(name string, listener net.Listener) {
	s.ServeBehind(context.Background(), nil, name, listener)
}

// ServeBehind is Serve for connections that must pass a gate, unless that is nil. When ctx ends,
// the listener and its connections are closed at once, and requests that have begun go unanswered.
func (s *Server) ServeBehind(ctx context.Context, gate *Gate, name string, listener net.Listener) {
	s.running.Go(func() {
		select {
		case <-s.stopping.Done():
		case <-ctx.Done():
		}
		_ = listener.Close() // which ends accept
	})
	s.running.Go(func() { s.accept(ctx, gate, name, listener) })
}

func (s *Server) accept(ctx context.Context, gate *Gate, name string, listener net.Listener) {
	for {
		socket, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // most likely out of file descriptors, for now
			s.warnOfRefusal("cannot accept a connection", slog.Any("error", err))
			retry.Sleep(s.stopped, 50*time.Millisecond)
		case !s.admit(&socket):
			s.warnOfRefusal("refused a connection: max.connections, or a third of ulimit -n, is reached", slog.Int("limit", s.config.MaxConnections))
			_ = socket.Close()
		default:
			s.running.Go(func() {
				defer s.forget(&socket)
				defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
				if c := newConn(s, name, socket); gate == nil || c.pass(gate) {
					c.serve()
				}
			})
		}
	}
}

// admit notes a new connection, if there is room for it.
func (s *Server) admit(socket *net.Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.sockets) >= s.config.MaxConnections {
		return false
	}
	s.sockets[socket] = struct{}{}
	return true
}

func (s *Server) forget(socket *net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sockets, socket)
}

// Connections returns how many are open.
func (s *Server) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.sockets)
}

// CutConnections closes those that are open. Requests that have begun go unanswered.
func (s *Server) CutConnections() {
	s.mu.Lock()
	sockets := slices.Collect(maps.Keys(s.sockets))
	s.mu.Unlock()
	for _, socket := range sockets {
		_ = (*socket).Close() // it may have just ended by itself
	}
}

// warnOfRefusal warns once a second at most, so that no client can fill the log. The rest goes to the debug level.
func (s *Server) warnOfRefusal(message string, attrs ...slog.Attr) {
	level := slog.LevelDebug
	s.warnings.Do(func() { level = slog.LevelWarn })
	s.config.Logger.LogAttrs(context.Background(), level, message, attrs...)
}

// Close reads no more requests, answers those that have begun, and returns once
// every connection has ended.
func (s *Server) Close() {
	s.stop()
	defer s.abort()
	defer time.AfterFunc(drainTime, s.abort).Stop()
	s.running.Wait()
}
