package mirror_test

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/mirror"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/security/auth/authtest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/vfs"
)

const password = "open-sesame"

// A securedBroker has TLS, SASL and ACLs, the super user admin, and the user alice.
type securedBroker struct {
	*side // as admin
	login auth.Login

	mu  sync.Mutex
	log bytes.Buffer
}

func (b *securedBroker) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.log.Write(line)
}

func startSecured(t *testing.T) *securedBroker {
	authority, b := authtest.NewAuthority(t), new(securedBroker)
	started, err := broker.Start(broker.Config{
		DataDir: "/data", FS: vfs.NewMemory(), Listen: "SASL_SSL://127.0.0.1:0", Logger: slog.New(slog.NewTextHandler(b, &slog.HandlerOptions{Level: slog.LevelDebug})),
		Settings: map[string]string{
			"ssl.keystore.location": authority.Issue("broker"), "authorizer.class.name": "StandardAuthorizer", "super.users": "User:admin",
			"sasl.initial.user": "admin", "sasl.initial.password.file": authtest.Write(t, password), "offsets.topic.num.partitions": "1",
		},
	})
	must(t, err)
	t.Cleanup(func() { _ = started.Close() })
	trust, err := os.ReadFile(authority.File)
	must(t, err)
	b.login = auth.Login{TLS: true, Trust: string(trust), Mechanism: auth.SHA512.String(), Password: password}
	b.side = &side{t: t, addresses: []string{started.Addr()}}
	b.side = b.as("admin")
	b.addUser("alice")
	return b
}

func (b *securedBroker) addUser(name string) {
	_, err := b.admin.AlterUserSCRAMs(b.ctx, nil, []kadm.UpsertSCRAM{{User: name, Mechanism: kadm.ScramSha512, Iterations: 4096, Password: password}})
	must(b.t, err)
}

func (b *securedBroker) start(user string) *mirror.Start {
	start := &mirror.Start{Source: b.addresses, Login: b.login}
	start.Login.User = user
	return start
}

func (b *securedBroker) as(user string) *side {
	login := b.start(user).Login
	secure, err := login.TLSConfig()
	must(b.t, err)
	mechanism, err := login.SASL()
	must(b.t, err)
	return connect(b.t, b.addresses, kgo.DialTLSConfig(secure), kgo.SASL(mechanism))
}

func allow(user string, topic string, operations ...kadm.ACLOperation) *kadm.ACLBuilder {
	return kadm.NewACLs().Allow("User:" + user).AllowHosts("*").Topics(topic).ResourcePatternType(kadm.ACLPatternLiteral).Operations(operations...)
}

func (s *side) grant(rules *kadm.ACLBuilder) {
	s.t.Helper()
	_, err := s.admin.CreateACLs(s.ctx, rules)
	must(s.t, err)
}

// rules lists the ACLs of topics as PRINCIPAL TOPIC.
func (s *side) rules() (rules map[string]bool) {
	s.t.Helper()
	described, err := s.admin.DescribeACLs(s.ctx, kadm.NewACLs().Topics().ResourcePatternType(kadm.ACLPatternAny).Allow().AllowHosts().Operations())
	must(s.t, err)
	rules = map[string]bool{}
	for _, rule := range described[0].Described {
		rules[rule.Principal+" "+rule.Name] = true
	}
	return rules
}

func TestACLsFollowAndTheLoginStaysSecret(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	source, target := startSecured(t), startSecured(t)
	source.addUser("bob")
	source.create("t", 1)
	source.produce("t", "a")
	target.create("own", 1)
	for _, rule := range [][2]string{{"alice", "t"}, {"bob", "t"}, {"carol", "t"}, {"alice", "own"}} {
		source.grant(allow(rule[0], rule[1], kadm.OpRead))
	}
	target.grant(allow("carol", "t", kadm.OpRead))

	_, err := target.as("alice").call(mirror.Request{Start: source.start("admin")})
	says(t, err, "this takes ALTER on the cluster")
	started := target.mustCall(mirror.Request{Start: source.start("admin")}).Status
	says(t, started.Notes, "has given them passwords: bob.")
	says(t, started.Notes, "ACLs for this cluster's own topics")
	same(t, "rules", target.rules(), map[string]bool{"User:alice t": true, "User:bob t": true, "User:carol t": true})
	same(t, "what alice reads", target.as("alice").committedValues("t", 1), []string{"a"})
	_, err = target.as("alice").call(mirror.Request{})
	says(t, err, "this takes DESCRIBE on the cluster")

	for _, user := range []string{"bob", "carol"} {
		_, err = source.admin.DeleteACLs(source.ctx, allow(user, "t", kadm.OpRead))
		must(t, err)
	}
	promotion := target.promote()
	same(t, "rules", target.rules(), map[string]bool{"User:alice t": true, "User:carol t": true})

	said, err := json.Marshal([]mirror.Response{{Status: started, Promotion: promotion}})
	must(t, err)
	target.mu.Lock()
	defer target.mu.Unlock()
	if all := string(said) + target.log.String(); strings.Contains(all, password) || !strings.Contains(all, "the mirror has started") {
		t.Errorf("the password was told, or nothing was:\n%s", all)
	}
}

func TestALoginWithFewRightsIsToldWhatItMisses(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	source, target := startSecured(t), startSecured(t)
	for topic, operations := range map[string][]kadm.ACLOperation{
		"whole": {kadm.OpRead, kadm.OpDescribeConfigs}, "no-settings": {kadm.OpRead}, "no-records": {kadm.OpDescribe, kadm.OpDescribeConfigs},
	} {
		source.create(topic, 1)
		source.produce(topic, "a")
		source.grant(allow("alice", topic, operations...))
	}
	started := target.mustCall(mirror.Request{Start: source.start("alice")}).Status
	says(t, started.Notes, "The ACLs are not copied")
	says(t, started.Problems, "cannot mirror no-settings: the login lacks a right")
	target.awaitProblem("cannot copy no-records-0: the login lacks a right")
	says(t, target.tryPromote().Waiting, "cannot mirror no-settings")
	same(t, "records", target.committedValues("whole", 1), []string{"a"})
}

func TestAWrongLoginNamesItsCauseAndChangesNothing(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	source, target := startSecured(t), startSecured(t)
	for want, spoil := range map[string]func(*auth.Login){
		"the password is wrong":         func(l *auth.Login) { l.Password = "guess" },
		"give its authority":            func(l *auth.Login) { l.Trust = target.login.Trust },
		"signed by unknown authority":   func(l *auth.Login) { l.Trust, l.AnyHost = target.login.Trust, true },
		"needs another security":        func(l *auth.Login) { l.TLS = false },
		"needs another security.protoc": func(l *auth.Login) { l.Mechanism = "" },
	} {
		start := source.start("admin")
		spoil(&start.Login)
		_, err := target.call(mirror.Request{Start: start})
		says(t, err, want)
	}
	same(t, "state", target.status().State, mirror.None)
}

// loopbackOnly lets a broker take itself for one that listens on every interface.
type loopbackOnly struct{ network.Network }

func (l loopbackOnly) Listen(ctx context.Context, kind, _ string) (net.Listener, error) {
	return l.Network.Listen(ctx, kind, "127.0.0.1:0")
}

func TestASecuredSourceIsNotCopiedToAnOpenClusterBySlip(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	source := startSecured(t)
	open, err := broker.Start(broker.Config{
		DataDir: "/data", FS: vfs.NewMemory(), Listen: "0.0.0.0:0", Network: loopbackOnly{network.OS()}, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	t.Cleanup(func() { _ = open.Close() })
	target, start := connect(t, []string{open.Addr()}), source.start("admin")
	call := func() error {
		_, err := mirror.Call(target.ctx, target.SeedBrokers()[0], mirror.Request{Start: start})
		return err
	}
	says(t, call(), "the source asks for a login, and this cluster has a listener beyond loopback that does not")
	start.AllowOpen = true
	must(t, call())
}
