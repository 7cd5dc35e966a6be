package peer

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/security/auth"
)

// Trust makes a port speak mutual TLS, and only with nodes.
type Trust struct {
	// TLS returns a new copy of the configuration for each connection.
	TLS func() *tls.Config
	// Nodes is controller.node.subjects: the subjects of the nodes' certificates. A valid
	// signature is not enough, since the same authority may sign for clients too.
	Nodes  []string
	Logger *slog.Logger
}

// secure does the TLS handshake: as the client if address was dialled, and as the server
// if address is "". Without trust the connection stays plaintext.
func (p *Port) secure(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
	t := p.trust
	if t == nil {
		return conn, nil
	}
	config, end := t.TLS(), tls.Server
	config.ClientAuth, config.VerifyConnection = tls.RequireAndVerifyClientCert, t.verify
	if address != "" {
		config.ServerName, _, _ = net.SplitHostPort(address) // the dial has shown it to be valid
		end = tls.Client
	}
	secured := end(conn, config)
	err := secured.HandshakeContext(ctx)
	if err != nil && ctx.Err() == nil {
		p.tlsWarnings.Do(func() {
			t.Logger.Warn("TLS failed on the port between nodes", "other", conn.RemoteAddr().String(), "error", err)
		})
	}
	return abrupt{secured}, err
}

func (t *Trust) verify(state tls.ConnectionState) error {
	if subject := auth.Subject(state.PeerCertificates[0]); !slices.Contains(t.Nodes, subject) {
		return fmt.Errorf("%q is not among controller.node.subjects", subject)
	}
	return nil
}

// abrupt closes without TLS's close_notify, whose write a silent node could block.
type abrupt struct{ *tls.Conn }

func (a abrupt) Close() error { return a.NetConn().Close() }

// steadfast is a TLS connection that lets a write wait for a minute, whatever its deadline.
// Package wire writes with short deadlines and then goes on, but a TLS connection is broken
// for good by a write that timed out.
type steadfast struct{ net.Conn }

func (s steadfast) Write(b []byte) (int, error) {
	if err := s.SetWriteDeadline(time.Now().Add(time.Minute)); err != nil {
		return 0, err
	}
	n, err := s.Conn.Write(b)
	if err != nil { // not as a timeout, after which the caller would try again
		return n, fmt.Errorf("%w: %s", net.ErrClosed, err.Error())
	}
	return n, nil
}
