package broker

import (
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/settings"
)

// unbound only claims an address.
type unbound struct {
	net.Listener
	ip net.IP
}

func (u unbound) Addr() net.Addr { return &net.TCPAddr{IP: u.ip} }

func TestAnOpenListenerBeyondLoopbackIsWarnedOf(t *testing.T) {
	for _, c := range []struct {
		ip    net.IP
		p     settings.Protection
		warns bool
	}{
		{net.IPv6loopback, settings.Protection{}, false},
		{net.IPv4zero, settings.Protection{}, true},
		{net.IPv4zero, settings.Protection{TLS: true}, true},
		{net.IPv4zero, settings.Protection{SASL: true}, false},
		{net.IPv4zero, settings.Protection{SASL: true, Mechanisms: []string{"PLAIN"}}, true},
	} {
		var log strings.Builder
		b := &Broker{logger: slog.New(slog.NewTextHandler(&log, nil))}
		b.settings.Security.ByListener = map[string]settings.Protection{"L": c.p}
		if b.warnIfExposed("L", unbound{ip: c.ip}); log.Len() > 0 != c.warns {
			t.Errorf("%+v: %q", c, log.String())
		}
	}
}
