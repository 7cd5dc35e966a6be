package wire

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/kauri/kauri/internal/security/auth"
)

// encrypt puts TLS under the connection. A certificate names the caller, unless SASL will.
func (c *conn) encrypt(ctx context.Context, g *Gate) error {
	secured := tls.Server(&patient{Conn: c.Conn, socket: &c.socket}, g.TLS())
	if err := secured.HandshakeContext(ctx); err != nil {
		return err
	}
	c.Conn = abrupt{secured}
	c.in.Reset(secured)
	chains := secured.ConnectionState().VerifiedChains
	if len(chains) == 0 || g.Mechanisms != nil {
		return nil
	}
	user, err := g.Names.User(auth.Subject(chains[0][0]))
	c.call.Principal = "User:" + user
	return err
}

// patient lies under TLS, which a write that times out would break for good. So
// it is here that a slow client is waited for, or given up.
type patient struct {
	net.Conn
	socket *socket
	due    time.Time // the end of this tick, which spans many of TLS's records
	moved  int64     // in this tick
}

func (p *patient) SetWriteDeadline(time.Time) error { return nil }

func (p *patient) Write(b []byte) (sent int, err error) {
	err = p.socket.persist(p.renew, func() (int64, error) {
		n, err := p.Conn.Write(b[sent:])
		sent, p.moved = sent+n, p.moved+int64(n)
		return p.moved, err
	})
	return sent, err
}

func (p *patient) renew(due time.Time) error {
	if time.Now().Before(p.due) {
		return nil
	}
	p.due, p.moved = due, 0
	return p.Conn.SetWriteDeadline(due)
}

// abrupt closes without TLS's farewell, for which a stalled client would keep us waiting.
type abrupt struct{ *tls.Conn }

func (a abrupt) Close() error { return a.NetConn().Close() }

func (a abrupt) CloseWrite() error {
	if tcp, ok := a.NetConn().(*patient).Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return net.ErrClosed
}
