package broker

import (
	"log/slog"
	"net/netip"
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/settings"
)

func TestAnOpenListenerBeyondLoopbackIsWarnedOf(t *testing.T) {
	for _, c := range []struct {
		ip    netip.Addr
		p     settings.Protection
		warns bool
	}{
		{netip.IPv6Loopback(), settings.Protection{}, false},
		{netip.IPv4Unspecified(), settings.Protection{}, true},
		{netip.IPv4Unspecified(), settings.Protection{TLS: true}, true},
		{netip.IPv4Unspecified(), settings.Protection{SASL: true}, false},
		{netip.IPv4Unspecified(), settings.Protection{SASL: true, Mechanisms: []string{"PLAIN"}}, true},
	} {
		var log strings.Builder
		warnIfExposed(slog.New(slog.NewTextHandler(&log, nil)), "L", c.p, netip.AddrPortFrom(c.ip, 9092))
		if log.Len() > 0 != c.warns {
			t.Errorf("%+v: %q", c, log.String())
		}
	}
}
