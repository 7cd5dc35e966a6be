package peer

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/security/auth"
)

// Trust makes a port speak mutual TLS, and only with nodes.
type Trust struct {
	TLS func() *tls.Config
	// Nodes are the subjects of their certificates. An authority's word is not
	// enough, since it may sign those of clients too.
	Nodes  []string
	Logger *slog.Logger

	warned atomic.Int64 // when, in Unix seconds
}

// secure shakes hands as the end that dialled address, or with "" as the other.
// Without trust the connection stays bare.
func (t *Trust) secure(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
	if t == nil {
		return conn, nil
	}
	config, end := t.TLS(), tls.Server
	config.ClientAuth, config.VerifyConnection = tls.RequireAndVerifyClientCert, t.verify
	if address != "" {
		config.ServerName, _, _ = net.SplitHostPort(address) // it has been dialled
		end = tls.Client
	}
	secured := end(conn, config)
	err := secured.HandshakeContext(ctx)
	const quietSeconds = 10
	if last, now := t.warned.Load(), time.Now().Unix(); err != nil && ctx.Err() == nil && now-last >= quietSeconds && t.warned.CompareAndSwap(last, now) {
		t.Logger.Warn("TLS failed on the port between nodes", "other", conn.RemoteAddr().String(), "error", err)
	}
	return abrupt{secured}, err
}

func (t *Trust) verify(state tls.ConnectionState) error {
	if subject := auth.Subject(state.PeerCertificates[0]); !slices.Contains(t.Nodes, subject) {
		return fmt.Errorf("%q is not among controller.node.subjects", subject)
	}
	return nil
}

// abrupt closes without TLS's farewell, for which a silent node would keep us waiting.
type abrupt struct{ net.Conn }

func (a abrupt) Close() error { return a.Conn.(*tls.Conn).NetConn().Close() }

// Steadfast returns a listener whose TLS connections let a write wait for up to
// patience, whatever its deadline: TLS cannot go on after a write that timed out.
func Steadfast(l net.Listener, patience time.Duration) net.Listener {
	return steadfastListener{l, patience}
}

type steadfastListener struct {
	net.Listener
	patience time.Duration
}

func (l steadfastListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if _, secured := conn.(abrupt); secured {
		conn = steadfast{conn, l.patience}
	}
	return conn, err
}

type steadfast struct {
	net.Conn
	patience time.Duration
}

func (s steadfast) Write(b []byte) (int, error) {
	if err := s.SetWriteDeadline(time.Now().Add(s.patience)); err != nil {
		return 0, err
	}
	n, err := s.Conn.Write(b)
	if err != nil { // not as a timeout, after which the caller would try again
		return n, fmt.Errorf("%w: %s", net.ErrClosed, err.Error())
	}
	return n, nil
}
