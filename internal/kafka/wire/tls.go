package wire

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/kauri/kauri/internal/security/auth"
)

// encrypt does the TLS handshake. The client's certificate gives the principal, unless SASL will.
func (c *conn) encrypt(ctx context.Context, g *Gate) error {
	secured := tls.Server(&underTLS{Conn: c.Conn, socket: &c.socket}, g.TLS())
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

// underTLS lies between TLS and the network. [socket.transfer] checks on a slow client by letting
// writes time out, and one such timeout would break a TLS connection for good. So the deadlines
// from above are ignored, and the checks are made here, where TLS does not see them.
type underTLS struct {
	net.Conn
	socket *socket
	due    time.Time // the next check, before which many TLS records may be written
	moved  int64     // since the last check
}

func (u *underTLS) SetWriteDeadline(time.Time) error { return nil }

func (u *underTLS) Write(b []byte) (sent int, err error) {
	err = u.socket.transfer(u.renew, func() (int64, error) {
		n, err := u.Conn.Write(b[sent:])
		sent, u.moved = sent+n, u.moved+int64(n)
		return u.moved, err
	})
	return sent, err
}

// renew sets the next deadline, once the last has passed.
func (u *underTLS) renew(due time.Time) error {
	if time.Now().Before(u.due) {
		return nil
	}
	u.due, u.moved = due, 0
	return u.Conn.SetWriteDeadline(due)
}

// abrupt closes without TLS's close_notify, whose write a stalled client could block.
type abrupt struct{ *tls.Conn }

func (a abrupt) Close() error { return a.NetConn().Close() }

func (a abrupt) CloseWrite() error { return closeWrite(a.NetConn().(*underTLS).Conn) }
