package broker_test

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/security/auth/authtest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/vfs"
)

const password = "open sesame"

// startWith starts a broker with one listener, and returns it with its log.
func startWith(t testing.TB, protocol string, settings ...string) (*broker.Broker, *logBuffer) {
	t.Helper()
	r := &rig{disk: vfs.NewMemory(), settings: settingsOf(settings...)}
	config := r.config()
	config.Listen = protocol + "://127.0.0.1:0"
	b, err := broker.Start(config)
	must(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b, &r.log
}

// startWithACLs starts a broker with SASL and ACLs, and the users admin and alice.
func startWithACLs(t testing.TB, settings ...string) (admin, alice client, log *logBuffer) {
	t.Helper()
	b, log := startWith(t, "SASL_PLAINTEXT", append(settings, "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256", "sasl.initial.user=admin",
		"sasl.initial.password.file="+authtest.Write(t, password+"\r\n"), "authorizer.class.name=StandardAuthorizer", "super.users=User:admin",
		"offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1")...)
	users := kadm.NewClient(franz(t, b.Addr(), kgo.SASL(scram.Auth{User: "admin", Pass: password}.AsSha256Mechanism())))
	_, err := users.AlterUserSCRAMs(patient(t), nil, []kadm.UpsertSCRAM{{User: "alice", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}})
	must(t, err)
	admin, alice = dial(t, b.Addr()), dial(t, b.Addr())
	wantCode(t, "admin's login", admin.logIn("admin", password).ErrorCode, nil)
	wantCode(t, "alice's login", alice.logIn("alice", password).ErrorCode, nil)
	return admin, alice, log
}

func (c client) logIn(user, password string) *kmsg.SASLAuthenticateResponse {
	c.t.Helper()
	ask[kmsg.Response](c, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	return ask[*kmsg.SASLAuthenticateResponse](c, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("\x00" + user + "\x00" + password)})
}

func TestLogins(t *testing.T) {
	admin, _, log := startWithACLs(t, "ssl.keystore.password="+password)
	again := func() client { return dial(t, admin.RemoteAddr().String()) }
	c := again()
	wrong := c.logIn("admin", password+"!")
	wantCode(t, "a wrong password", wrong.ErrorCode, kerr.SaslAuthenticationFailed)
	c.ExpectHangup()
	same(t, "an unknown user", *again().logIn("nobody", password).ErrorMessage, *wrong.ErrorMessage)
	wantCode(t, "a mechanism that is off",
		ask[*kmsg.SASLHandshakeResponse](again(), &kmsg.SASLHandshakeRequest{Mechanism: "SCRAM-SHA-512"}).ErrorCode, kerr.UnsupportedSaslMechanism)
	wantCode(t, "a second login", admin.logIn("alice", password).ErrorCode, kerr.IllegalSaslState)

	old, token := again(), "\x00admin\x00"+password
	ask[kmsg.Response](old, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
	old.SendBytes(append(binary.BigEndian.AppendUint32(nil, uint32(len(token))), token...))
	_, err := io.ReadFull(old, make([]byte, 4))
	must(t, err)
	old.create("t", 1)

	described := ask[*kmsg.DescribeConfigsResponse](admin, &kmsg.DescribeConfigsRequest{
		Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"}},
	})
	if told := log.String() + string(described.AppendTo(nil)); strings.Contains(told, password) || !strings.Contains(told, "super.users") {
		t.Errorf("the log and the settings say: %q", told)
	}
}

func TestALoginIsSmallAndQuick(t *testing.T) {
	b, _ := startWith(t, "SASL_PLAINTEXT", "connections.max.login.ms=3600000")
	c := dial(t, b.Addr())
	c.SendBytes([]byte{0, 1, 0, 0})
	c.ExpectHangup()
	b, _ = startWith(t, "SASL_PLAINTEXT", "connections.max.login.ms=20")
	dial(t, b.Addr()).ExpectHangup()
}

func loadTLS(t testing.TB, files auth.Files) *tls.Config {
	t.Helper()
	config, err := files.Load()
	must(t, err)
	config.ServerName = "127.0.0.1"
	return config
}

func TestMutualTLS(t *testing.T) {
	slow.Test(t)
	authority := authtest.NewAuthority(t)
	keystore := authority.Issue("first")
	b, log := startWith(t, "SSL", "ssl.keystore.location="+keystore, "ssl.truststore.location="+authority.File, "listener.name.ssl.ssl.client.auth=required",
		"authorizer.class.name=StandardAuthorizer", "super.users=User:admin", "ssl.principal.mapping.rules=RULE:CN=(.*)/$1/L", "message.max.bytes=30000000")
	with := func(chain string) (client, *tls.Conn) {
		c := dial(t, b.Addr())
		secured := tls.Client(c.Conn, loadTLS(t, auth.Files{Chain: chain, Trust: authority.File}))
		c.Conn = secured
		must(t, secured.Handshake())
		return c, secured
	}
	for _, chain := range []string{"", authtest.NewAuthority(t).Issue("Admin")} {
		c, _ := with(chain)
		c.ExpectHangup()
	}
	other, _ := with(authority.Issue("other"))
	wantCode(t, "another subject", other.tryCreate("t", 1).ErrorCode, kerr.TopicAuthorizationFailed)

	// A reader that pauses must not break the stream.
	chain := authority.Issue("Admin")
	admin, _ := with(chain)
	admin.create("t", 1)
	admin.produce("t", batchOf(strings.Repeat("v", 20<<20)))
	request := fetching("t", 0)
	admin.Send(request)
	time.Sleep(1500 * time.Millisecond)
	if got := wiretest.Receive[*kmsg.FetchResponse](admin.Client, request).Topics[0].Partitions[0].RecordBatches; len(got) < 20<<20 {
		t.Fatalf("fetched %d bytes", len(got))
	}

	shown := func() string {
		_, secured := with(chain)
		defer secured.Close()
		return secured.ConnectionState().PeerCertificates[0].Subject.CommonName
	}
	must(t, os.WriteFile(keystore, []byte("half"), 0o600))
	eventually(t, "a warning", func() bool {
		same(t, "the certificate beside a bad file", shown(), "first")
		return strings.Contains(log.String(), "old ones stay")
	})
	must(t, os.Rename(authority.Issue("second"), keystore))
	eventually(t, "the new certificate", func() bool { return shown() == "second" })
}

func TestASecuredCluster(t *testing.T) {
	slow.Test(t)
	authority := authtest.NewAuthority(t)
	node, options := authority.Issue("node"), []brokertest.Option{brokertest.Topic("t", 1)}
	for name, value := range map[string]string{
		"controller.listener.names": "C", "listener.security.protocol.map": "C:SSL", "controller.node.subjects": "CN=node",
		"ssl.keystore.location": node, "ssl.truststore.location": authority.File, "min.insync.replicas": "3",
		"sasl.initial.user": "admin", "sasl.initial.password.file": authtest.Write(t, password),
	} {
		options = append(options, brokertest.Setting(name, value))
	}
	cluster := brokertest.StartCluster(t, 3, options...)
	must(t, franz(t, cluster.Addrs()[0]).ProduceSync(patient(t), &kgo.Record{Topic: "t"}).FirstErr())

	last := dial(t, cluster.Addrs()[2])
	same(t, "the users", ask[*kmsg.DescribeUserSCRAMCredentialsResponse](last, new(kmsg.DescribeUserSCRAMCredentialsRequest)).Results[0].User, "admin")
	voters := last.brokerSetting(3, "controller.quorum.voters")
	address := voters[strings.LastIndex(voters, "@")+1:]
	for _, chain := range []string{node, authority.Issue("client"), authtest.NewAuthority(t).Issue("node"), ""} {
		var trust *peer.Trust
		if chain != "" {
			config := loadTLS(t, auth.Files{Chain: chain, Trust: authority.File})
			trust = &peer.Trust{TLS: config.Clone, Nodes: []string{"CN=node"}, Logger: slog.New(slog.DiscardHandler)}
		}
		conn, err := peer.NewPort(network.OS(), nil, 9, [16]byte{9}, trust).Dial(patient(t), peer.Target{Address: address}, peer.Control)
		same(t, fmt.Sprintf("whether %q is taken for a node (%v)", chain, err), err == nil, chain == node)
		if err == nil {
			must(t, conn.Close())
		}
	}
}

func TestAnOpenNodePortMustBeAskedFor(t *testing.T) {
	slow.Test(t)
	voters := "1@" + peertest.FreeAddress(t)
	err := tryStart(t, broker.Config{DataDir: "/data", FS: vfs.NewMemory(), Listen: "SASL_PLAINTEXT://127.0.0.1:0", Controllers: voters})
	wantErrorSaying(t, "an open node port", err, "controller.allow.plaintext")
	_, log := startWith(t, "SASL_PLAINTEXT", "controller.quorum.voters="+voters, "controller.allow.plaintext=true")
	log.want(t, "has no authentication")
}

// FuzzLogin sends bytes in place of a login. They must never earn an answer to Metadata.
func FuzzLogin(f *testing.F) {
	b, _ := startWith(f, "SASL_PLAINTEXT", "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256")
	for _, version := range []int16{0, 1} {
		f.Add(append(wiretest.Frame(&kmsg.SASLHandshakeRequest{Version: version, Mechanism: "SCRAM-SHA-256"}, 1),
			wiretest.Frame(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=a,r=b")}, 2)...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c := dial(t, b.Addr())
		_, _ = c.Write(append(slices.Clip(data), wiretest.Frame(new(kmsg.MetadataRequest), 3)...)) // it may have hung up
		_ = c.Conn.(*net.TCPConn).CloseWrite()
		if answers, _ := io.ReadAll(c); bytes.Contains(answers, []byte("\x00\x09127.0.0.1")) {
			t.Fatal("it was served")
		}
	})
}
