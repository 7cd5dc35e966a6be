package broker_test

import (
	"crypto/tls"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/security/auth/authtest"
	"github.com/kauri/kauri/vfs"
)

func dialInProcess(t testing.TB, b *broker.Broker, address string) client {
	t.Helper()
	conn, err := b.Dial(t.Context(), "tcp", address)
	must(t, err)
	return client{wiretest.Over(t, conn), t}
}

func TestDialMeetsTheRulesOfTheListenerThatItsAddressNames(t *testing.T) {
	r := &rig{disk: vfs.NewMemory(), settings: settingsOf(
		"listeners=PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0", "advertised.listeners=PLAINTEXT://open.test:1,SASL_PLAINTEXT://guarded.test:2",
		"sasl.enabled.mechanisms=PLAIN", "sasl.initial.user=admin", "sasl.initial.password.file="+authtest.Write(t, password),
		"authorizer.class.name=StandardAuthorizer", "super.users=User:admin")}
	config := r.config()
	config.Listen = ""
	b, err := broker.Start(config)
	must(t, err)
	defer b.Close()

	_, port, _ := net.SplitHostPort(b.Addr())
	for _, open := range []string{"open.test:1", b.Addr(), "localhost:" + port} {
		wantCode(t, "a stranger's topic", dialInProcess(t, b, open).tryCreate("t", 1).ErrorCode, kerr.TopicAuthorizationFailed)
	}
	r.log.want(t, "host=127.0.0.1")
	stranger := dialInProcess(t, b, "guarded.test:2")
	stranger.Send(creation("t", 1))
	stranger.ExpectHangup()
	admin := dialInProcess(t, b, "guarded.test:2")
	wantCode(t, "a login", admin.logIn("admin", password).ErrorCode, nil)
	admin.create("t", 1)

	_, err = b.Dial(t.Context(), "tcp", "open.test:2")
	wantErrorSaying(t, "another address", err, "serves clients at open.test:1 and guarded.test:2")
	_, err = b.Dial(t.Context(), "udp", b.Addr())
	wantErrorSaying(t, "another network", err, "unknown network udp")

	must(t, b.Close())
	admin.ExpectHangup()
	_, err = b.Dial(t.Context(), "tcp", b.Addr())
	wantErrorSaying(t, "a closed broker", err, "is closed")
	wantError(t, err, syscall.ECONNREFUSED)
}

func TestDialNeedsTLSWhereASocketDoes(t *testing.T) {
	authority := authtest.NewAuthority(t)
	b, _ := startWith(t, "SSL", "ssl.keystore.location="+authority.Issue("broker"))
	plain := dialInProcess(t, b, b.Addr())
	plain.Send(creation("t", 1))
	if _, err := plain.TryReceive(creation("t", 1)); err == nil {
		t.Error("a client without TLS was answered")
	}
	secured := tls.Client(dialInProcess(t, b, b.Addr()).Conn, loadTLS(t, auth.Files{Trust: authority.File}))
	client{wiretest.Over(t, secured), t}.create("t", 1)
}

func TestDialCountsAgainstMaxConnections(t *testing.T) {
	b, _ := startWith(t, "PLAINTEXT", "max.connections=1")
	dial(t, b.Addr()).create("t", 1)
	dialInProcess(t, b, b.Addr()).ExpectHangup()
}

func TestAClientOfDialMayWriteMuchBeforeItReads(t *testing.T) {
	b, _ := startWith(t, "PLAINTEXT")
	c := dialInProcess(t, b, b.Addr())
	c.create("t", 1)
	const requests = 1000 // far more than the broker begins before it must answer
	for range requests {
		c.Send(production("t", 0, batchOf(strings.Repeat("v", 100))))
	}
	for i := range int64(requests) {
		same(t, "the offset", c.produced().BaseOffset, i)
	}
}

func TestDialOutlastsARunWhoseMetadataFailed(t *testing.T) {
	r := &rig{disk: vfs.NewMemory()}
	b, err := broker.Start(r.config())
	must(t, err)
	defer b.Close()
	producer := franz(t, b.Addr(), kgo.Dialer(b.Dial), kgo.DisableIdempotentWrite())
	c := dialInProcess(t, b, b.Addr())
	c.create("t", 1)

	r.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync {
			return syscall.EIO
		}
		return nil
	})
	c.Send(creation("lost", 1))
	eventually(t, "the failure", func() bool { return strings.Contains(r.log.String(), "cannot use its files") })
	r.disk.Intercept(nil)
	eventually(t, "the next run", func() bool { return strings.Contains(r.log.String(), "has started again") })
	must(t, producer.ProduceSync(patient(t), &kgo.Record{Topic: "t"}).FirstErr())
}
