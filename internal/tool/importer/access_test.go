package importer_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
	"github.com/kauri/kauri/record"
)

const (
	allow, deny = kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny
	describe    = kmsg.ACLOperationDescribe

	standardAuthorizer = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"
	openByDefault      = "allow.everyone.if.no.acl.found=true"
	plainModule        = "org.apache.kafka.common.security.plain.PlainLoginModule required "
)

func (k *kafka) user(name, password string) {
	c, err := auth.FromPassword(auth.SHA256, password)
	k.check(err)
	k.record(11, slices.Concat(compact(name), []byte{byte(c.Hash)}, compact(string(c.Salt)), compact(string(c.StoredKey)),
		compact(string(c.ServerKey)), kbin.AppendInt32(nil, int32(c.Iterations))))
}

// keepOnlyAsBootstrap moves the metadata to where 'kafka-storage format' leaves it.
func (k *kafka) keepOnlyAsBootstrap() {
	snapshot, err := os.ReadFile("kraft/testdata/00000000000000000057-0000000001.checkpoint")
	k.check(err)
	footer := record.Batch(snapshot)
	for footer.Size() < len(footer) {
		footer = footer[footer.Size():]
	}
	records, err := record.Encode(0, record.Options{}, k.metadata...)
	k.check(err)
	k.write("1", "bootstrap.checkpoint", string(records)+string(footer))
	k.check(k.dir("1/" + kraft.DirName).Remove(firstLog))
}

// rule is about the topic orders.
func (k *kafka) rule(permission kmsg.ACLPermissionType, user, host string, op kmsg.ACLOperation) {
	id := [16]byte{byte(len(k.metadata))}
	k.record(18, slices.Concat(id[:], []byte{byte(kmsg.ACLResourceTypeTopic)}, compact("orders"), []byte{byte(kmsg.ACLResourcePatternTypeLiteral)},
		compact("User:"+user), compact(host), []byte{byte(op), byte(permission)}))
}

// listenWith gives both brokers one listener for clients.
func (k *kafka) listenWith(protocol string, release int16) {
	k.configure("listeners=" + protocol + "://:9092,CONTROLLER://:9093")
	k.register(1, release, protocol)
	k.register(2, release, protocol)
}

// start starts the result of an import on a copy of the disk, with each name=value.
func (k *kafka) start(protocol string, pairs ...string) (*broker.Broker, error) {
	config := broker.Config{DataDir: k.DataDir, FS: k.disk.Clone(), Listen: protocol + "://127.0.0.1:0", Settings: map[string]string{}}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		config.Settings[name] = value
	}
	b, err := broker.Start(config)
	if err == nil {
		k.Cleanup(func() { k.check(b.Close()) })
	}
	return b, err
}

// attempt logs in by PLAIN, and asks about the topic orders.
func (k *kafka) attempt(b *broker.Broker, user, password string) error {
	c := wiretest.Dial(k.T, b.Addr())
	wiretest.Ask[kmsg.Response](c, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	login := wiretest.Ask[*kmsg.SASLAuthenticateResponse](c, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("\x00" + user + "\x00" + password)})
	if login.ErrorCode != 0 {
		return kerr.ErrorForCode(login.ErrorCode)
	}
	answer := wiretest.Ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{{Topic: new("orders")}}})
	return kerr.ErrorForCode(answer.Topics[0].ErrorCode)
}

func TestWhoGetsInAfterAnImport(t *testing.T) {
	badLogin, denied := kerr.SaslAuthenticationFailed, kerr.TopicAuthorizationFailed
	allowAll := func(k *kafka) { k.rule(allow, "*", "*", describe) }
	jaas := func(listener, options string) string {
		return "listener.name." + listener + ".plain.sasl.jaas.config=" + plainModule + options + ";"
	}
	for name, c := range map[string]struct {
		prepare func(*kafka)
		user    string
		want    error
		say     string
	}{
		"a user whom a rule allows": {func(k *kafka) { k.rule(allow, "alice", "127.0.0.1", describe) }, "alice", nil, ""},
		"a user without a rule":     {func(k *kafka) { k.rule(allow, "bob", "*", describe) }, "alice", denied, ""},
		"a user whom a rule denies": {func(k *kafka) { allowAll(k); k.rule(deny, "alice", "*", describe) }, "alice", denied, ""},
		"a deleted user":            {func(k *kafka) { allowAll(k); k.record(22, append(compact("alice"), 1)) }, "alice", badLogin, ""},
		"a replaced password":       {func(k *kafka) { allowAll(k); k.user("alice", "newer") }, "alice", badLogin, ""},
		"a mechanism that was off": {func(k *kafka) {
			allowAll(k)
			k.configure("sasl.enabled.mechanisms=GSSAPI")
		}, "alice", badLogin, `SCRAM-SHA-256 credential of "alice"`},

		"a network that Kafka 4.1 did not know": {func(k *kafka) { k.rule(allow, "alice", "127.0.0.0/8", describe) }, "alice", denied, "inactive:127.0.0.0/8"},
		"a spelling that Kafka did not know":    {func(k *kafka) { k.rule(allow, "alice", "::ffff:127.0.0.1", describe) }, "alice", denied, "matched no client"},
		"a network in Kafka 4.4": {func(k *kafka) {
			k.listenWith("SASL_PLAINTEXT", kafka44)
			k.rule(allow, "alice", "127.9.9.9/8", describe)
		}, "alice", nil, ""},
		"a denied network": {func(k *kafka) { allowAll(k); k.rule(deny, "alice", "127.0.0.0/8", describe) }, "alice", denied, "now denies"},
		"a topic that only an idle rule closed": {func(k *kafka) {
			k.configure(openByDefault)
			k.rule(allow, "alice", "127.0.0.0/8", describe)
		}, "alice", denied, ""},
		"a rule for two-phase commits": {func(k *kafka) { allowAll(k); k.rule(deny, "alice", "*", 15) }, "alice", nil, "TWO_PHASE_COMMIT"},

		"a user in JAAS": {func(k *kafka) {
			allowAll(k)
			k.configure(jaas("sasl_plaintext", `username="x" password="y" user_bob="secret"`))
		}, "bob", nil, ""},
		"one in a comment there": {func(k *kafka) {
			allowAll(k)
			k.configure(jaas("sasl_plaintext", `user_x="y" /* user_bob="secret" */`))
		}, "bob", badLogin, ""},
		"one in JAAS that cannot be read": {func(k *kafka) {
			allowAll(k)
			k.configure(jaas("sasl_plaintext", `user_bob="secret" ${file:/more:users}`))
		}, "bob", badLogin, "logged in to SASL_PLAINTEXT by PLAIN"},
		"one that a callback overruled": {func(k *kafka) {
			allowAll(k)
			k.configure(jaas("sasl_plaintext", `user_bob="secret"`), "listener.name.sasl_plaintext.plain.sasl.server.callback.handler.class=Ldap")
		}, "bob", badLogin, "logged in to SASL_PLAINTEXT by PLAIN"},
		"one whom only an inner listener knew": {func(k *kafka) {
			allowAll(k)
			k.configure("listeners=SASL_PLAINTEXT://:9092,INNER://:9094", "listener.security.protocol.map=INNER:SASL_PLAINTEXT", jaas("inner", `user_bob="secret"`))
		}, "bob", badLogin, `PLAIN password of "bob"`},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKafka(t)
			k.listenWith("SASL_PLAINTEXT", kafka41)
			k.configure(standardAuthorizer, "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256", "allow.everyone.if.no.acl.found=false")
			k.user("alice", "secret")
			c.prepare(k)
			plan := k.mustRun()
			b, err := k.start("SASL_PLAINTEXT", standardAuthorizer, "sasl.enabled.mechanisms=PLAIN", "allow.everyone.if.no.acl.found="+k.file(1)["allow.everyone.if.no.acl.found"])
			k.check(err)
			if got := k.attempt(b, c.user, "secret"); !errors.Is(got, c.want) {
				t.Errorf("got %v, want %v", got, c.want)
			}
			if report := fmt.Sprint(plan.Report); !strings.Contains(report, c.say) || strings.Contains(report, "secret") {
				t.Errorf("want %q and no password in %s", c.say, report)
			}
		})
	}
}

func TestTheUsersOfAKafkaThatNeverStarted(t *testing.T) {
	k := newKafka(t)
	k.metadata = nil
	k.user("founder", "secret")
	k.keepOnlyAsBootstrap()
	for _, name := range []string{"meta.properties", "bootstrap.checkpoint"} {
		k.write("new", name, k.files("/kafka/1")["/kafka/1/"+name])
	}
	k.Sources, k.Files = []string{"/kafka/new"}, k.Files[:1]
	k.mustRun()
	b, err := k.start("SASL_PLAINTEXT", "sasl.enabled.mechanisms=PLAIN")
	k.check(err)
	if err := k.attempt(b, "founder", "secret"); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		t.Errorf("got %v", err)
	}
}

func TestARuleWithAHostNameIsKeptAndPointedOut(t *testing.T) {
	k := newKafka(t)
	k.rule(deny, "bob", "build.example", describe)
	k.mustRun()
	var log bytes.Buffer
	b, admin := k.serve(broker.Config{
		DataDir: k.DataDir, FS: k.disk, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		Settings: map[string]string{"authorizer.class.name": "StandardAuthorizer", "super.users": "User:ANONYMOUS"},
	})
	results, err := admin.DeleteACLs(t.Context(), kadm.NewACLs().Deny().DenyHosts("build.example").Topics().ResourcePatternType(kadm.ACLPatternAny).Operations(kadm.OpAny))
	k.check(errors.Join(err, b.Close()))
	if len(results[0].Deleted) != 1 || !strings.Contains(log.String(), "build.example") {
		t.Errorf("deleted %+v, and logged:\n%s", results, &log)
	}
}

func TestAStartCannotCheckLessThanKafkaDid(t *testing.T) {
	type start []string // a protocol, and settings
	open, logins, rules := start{"PLAINTEXT"}, start{"SASL_PLAINTEXT"}, start{"PLAINTEXT", standardAuthorizer}
	lenient := start{"PLAINTEXT", standardAuthorizer, openByDefault}
	for name, c := range map[string]struct {
		prepare        func(*kafka)
		refused, taken start
	}{
		"SASL": {func(k *kafka) { k.listenWith("SASL_SSL", kafka41) }, open, logins},
		"certificates": {func(k *kafka) {
			k.listenWith("SSL", kafka41)
			k.configure("listener.name.ssl.ssl.client.auth=required")
		}, open, logins},
		"SASL in a dynamic setting":   {func(k *kafka) { k.set(kraft.OfBroker, "2", "listeners", "PLAINTEXT://:9092,SASL_SSL://:9094") }, open, logins},
		"SASL only in a registration": {func(k *kafka) { k.register(2, kafka41, "SASL_SSL") }, open, logins},
		"TLS only in a registration":  {func(k *kafka) { k.register(2, kafka41, "SSL") }, open, logins},
		"an authorizer":               {func(k *kafka) { k.configure(standardAuthorizer) }, lenient, rules},
		"a lenient one":               {func(k *kafka) { k.configure(standardAuthorizer, openByDefault) }, logins, lenient},
		"a custom one, on one node":   {func(k *kafka) { k.file(2)["authorizer.class.name"] = "Ranger"; k.configure(openByDefault) }, lenient, rules},
		"ACLs and no authorizer":      {func(k *kafka) { k.rule(deny, "bob", "*", describe) }, logins, rules},

		"TLS without certificates of clients": {func(k *kafka) { k.listenWith("SSL", kafka41) }, nil, open},
		"SASL between controllers":            {func(k *kafka) { k.configure("listener.security.protocol.map=CONTROLLER:SASL_SSL"); k.user("c", "x") }, nil, open},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKafka(t)
			c.prepare(k)
			k.mustRun()
			if c.refused != nil {
				if _, err := k.start(c.refused[0], c.refused[1:]...); err == nil || !strings.Contains(err.Error(), "security.allow.downgrade") {
					t.Errorf("a start with %v: %v", c.refused, err)
				}
			}
			_, err := k.start(c.taken[0], c.taken[1:]...)
			k.check(err)
		})
	}
}

func TestAnImportRemembersTLSAndTheRulesThatNamedUsers(t *testing.T) {
	k := newKafka(t)
	k.listenWith("SSL", kafka41)
	k.configure(standardAuthorizer, "ssl.client.auth=required", "ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/")
	report := k.mustRun()
	if !report.Enforced.Encrypted || !report.Enforced.MapsSubjects {
		t.Fatalf("got %+v", report.Enforced)
	}
}

func TestAProtectionThatKauriLacksStopsTheImport(t *testing.T) {
	for had, accept := range map[string]string{
		"authorizer.class.name=Ranger":         "StandardAuthorizer",
		"principal.builder.class=Groups":       "",
		"create.topic.policy.class.name=Names": "",
		"alter.config.policy.class.name=Keep":  "",
		"max.connections.per.ip=0":             "2147483647",
		"log.cleaner.threads=0":                "1",
	} {
		k := newKafka(t)
		k.rule(allow, "*", "*", describe)
		k.configure(had)
		name, _, _ := strings.Cut(had, "=")
		if _, err := k.run(k.disk); err == nil || !strings.HasSuffix(err.Error(), "--set "+name+"="+accept) {
			t.Errorf("%s: got %v", had, err)
			continue
		}
		k.Set = settings.Values{name: accept}
		k.mustRun()
	}
}
