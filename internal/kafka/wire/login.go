package wire

// This file is what happens on a connection before any API is served: the TLS handshake, and
// then SASL. A login is ApiVersions if the client likes, SaslHandshake, and then the mechanism's
// messages until they name a user. It runs on one goroutine, outside the budget, and decodes no
// other request, so a client that has not logged in can cost little.

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/security/auth"
)

// maxLoginBytes bounds each request of a client that has yet to authenticate.
const maxLoginBytes = 16 << 10

// A Gate is what a listener asks of a connection before it serves it.
type Gate struct {
	// TLS, if set, gives each connection's configuration.
	TLS   func() *tls.Config
	Names auth.NameRules
	// Mechanisms, if there are any, make SASL compulsory.
	Mechanisms []string
	Users      func() auth.Users
	// Timeout is for the TLS handshake and SASL together.
	Timeout time.Duration
}

// pass takes a connection through a gate, or closes it.
func (c *conn) pass(g *Gate) bool {
	raw := c.Conn
	ctx, cancel := context.WithTimeout(c.server.stopping, g.Timeout)
	defer cancel()
	disarm := context.AfterFunc(ctx, func() { _ = raw.Close() })
	var err error
	if g.TLS != nil {
		err = c.encrypt(ctx, g)
	}
	if err == nil && g.Mechanisms != nil {
		err = c.logIn(g)
	}
	if !disarm() {
		err = fmt.Errorf("it did not authenticate within %v", g.Timeout)
	}
	if err == nil {
		return true
	}
	if !errors.Is(err, io.EOF) && c.server.stopping.Err() == nil { // a probe of the port is no news
		c.server.warnOfRefusal("refused a connection", slog.String("client", raw.RemoteAddr().String()),
			slog.String("listener", c.call.Listener), slog.Any("reason", err))
		if onFailedLogin := c.server.config.OnFailedLogin; onFailedLogin != nil {
			onFailedLogin(c.call.Listener)
		}
	}
	c.Conn = raw
	c.linger() // so that the reply with the reason arrives
	_ = raw.Close()
	return false
}

func (c *conn) logIn(g *Gate) error {
	h, request, err := c.readLoginRequest()
	// A client whose ApiVersions is too new is refused once, and asks again in an older version.
	for range 2 {
		if err != nil || h.key != apiVersionsKey {
			break
		}
		response := unsupportedAPIVersions()
		if request != nil {
			response = c.server.apiVersions(nil, request.(*kmsg.ApiVersionsRequest))
		}
		if err = c.write(h, Reply{Message: response}); err == nil {
			h, request, err = c.readLoginRequest()
		}
	}
	if err != nil {
		return err
	}
	handshake, ok := request.(*kmsg.SASLHandshakeRequest)
	if !ok {
		return errBeforeLogin(h)
	}
	response := &kmsg.SASLHandshakeResponse{SupportedMechanisms: g.Mechanisms}
	if !slices.Contains(g.Mechanisms, handshake.Mechanism) {
		response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		err = fmt.Errorf("it asked for a mechanism other than %s", strings.Join(g.Mechanisms, ", "))
	}
	if err = errors.Join(err, c.write(h, Reply{Message: response})); err != nil {
		return err
	}
	exchange := c.exchangeWrapped
	if h.version == 0 {
		exchange = c.exchangeBare
	}
	var user string
	for login := g.Users().Begin(handshake.Mechanism); user == "" && err == nil; {
		user, err = exchange(login)
	}
	c.call.Principal = "User:" + user
	return err
}

func errBeforeLogin(h head) error {
	return fmt.Errorf("it sent %s v%d, and this listener needs SASL first", kmsg.NameForKey(h.key), h.version)
}

// exchangeWrapped answers one SaslAuthenticate request. user is empty until the login is complete.
func (c *conn) exchangeWrapped(login auth.Exchange) (user string, err error) {
	h, request, err := c.readLoginRequest()
	if err != nil {
		return "", err
	}
	message, ok := request.(*kmsg.SASLAuthenticateRequest)
	if !ok {
		return "", errBeforeLogin(h)
	}
	response := kmsg.NewPtrSASLAuthenticateResponse()
	if response.SASLAuthBytes, user, err = login(message.SASLAuthBytes); err != nil {
		response.ErrorCode, response.ErrorMessage = kerrors.Describe(kerrors.Refuse(kerr.SaslAuthenticationFailed, "Authentication failed: %v", err))
	}
	return user, errors.Join(err, c.write(h, Reply{Message: response}))
}

// exchangeBare is for after a SaslHandshake of version 0, where a message has only its size before it.
func (c *conn) exchangeBare(login auth.Exchange) (user string, err error) {
	frame, err := c.readLoginFrame()
	if err != nil {
		return "", err
	}
	answer, user, err := login(frame[sizeBytes:])
	if err != nil {
		return "", err
	}
	return user, c.send(bytes.NewReader(append(binary.BigEndian.AppendUint32(nil, uint32(len(answer))), answer...)))
}

// readLoginRequest decodes only the requests of a login. For an ApiVersions that is too new, the request is nil.
func (c *conn) readLoginRequest() (head, kmsg.Request, error) {
	frame, err := c.readLoginFrame()
	if err != nil {
		return head{}, nil, err
	}
	if len(frame) < headBytes {
		return head{}, nil, errMalformed
	}
	h := parseHead(frame)
	switch key, api := kmsg.Key(h.key), c.server.apis[h.key]; {
	case key == kmsg.ApiVersions && h.version > api.max:
		h.version = 0
		return h, nil, nil
	case key != kmsg.ApiVersions && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate, h.version < api.min, h.version > api.max:
		return h, nil, errBeforeLogin(h)
	}
	request, _, err := decode(h, frame[headBytes:])
	if err == nil && c.server.config.Intercept != nil {
		err = c.interceptLogin(h, request)
	}
	return h, request, err
}

// interceptLogin ends the login if the interceptor has a reply of its own.
func (c *conn) interceptLogin(h head, request kmsg.Request) error {
	reply := c.server.config.Intercept(request, func() Wait { return Now(nil) })(c.server.stopping)
	if reply.Message == nil && reply.Hangup == nil {
		return nil
	}
	return errors.Join(errors.New("a test has failed its login"), c.write(h, reply))
}

// readLoginFrame returns a whole frame, its size included.
func (c *conn) readLoginFrame() ([]byte, error) {
	start, err := c.in.Peek(sizeBytes)
	if err != nil {
		return nil, err
	}
	size := frameSize(start)
	if size < 0 || size > maxLoginBytes {
		return nil, fmt.Errorf("a request may have %d bytes before authentication%s", maxLoginBytes, guessProtocol(start))
	}
	frame := make([]byte, sizeBytes+size)
	_, err = io.ReadFull(c.in, frame)
	return frame, err
}
