package interop_test

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/interop/kafka"
)

func TestAnImportedKafkaRefusesWhatItRefusedBefore(t *testing.T) {
	old := jvm.StartSecuredBroker(t, map[string]string{"admin": "admin-pw", "founder": "founder-pw"}, kafka.Settings{
		"sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512,PLAIN", "delete.topic.enable": "false",
		"listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule required;",
		"listener.name.sasl_plaintext.plain.sasl.jaas.config":         `org.apache.kafka.common.security.plain.PlainLoginModule required user_carol="carol-pw";`,
		"metadata.log.max.record.bytes.between.snapshots":             "2048",
	})
	secure(t, old.Addr)
	before := attemptAll(t, old.Addr)
	for _, a := range accessAttempts {
		if a.want != byRelease && before[a.name] != a.want {
			t.Errorf("on Kafka, %s: %s, want %s", a.name, before[a.name], a.want)
		}
	}
	old.Stop(t)

	data := filepath.Join(t.TempDir(), "data")
	client := filepath.Join(t.TempDir(), "client.properties")
	check(t, os.WriteFile(client, []byte("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-256\n"), 0o600))
	if output, err := exec.Command(kauriPath, "import", old.LogDir, "--config", client, "--data-dir", data).CombinedOutput(); err == nil {
		t.Fatalf("a client's file passes for the broker's:\n%s", output)
	}
	report, err := exec.Command(kauriPath, "import", old.LogDir, "--config", old.Config, "--data-dir", data).CombinedOutput()
	t.Logf("%s", report)
	if err != nil || strings.Contains(string(report), "-pw") {
		t.Fatalf("the import failed, or shows a password: %v", err)
	}

	for _, flags := range [][]string{{"--listen", old.Addr}, {"--listen", "SASL_PLAINTEXT://" + old.Addr}} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // ends a start that is wrongly taken
		output, err := exec.CommandContext(ctx, kauriPath, append([]string{"serve", "--data-dir", data}, flags...)...).CombinedOutput()
		cancel()
		if err == nil || !strings.Contains(string(output), "security.allow.downgrade") {
			t.Fatalf("a start with only %v: %v\n%s", flags, err, output)
		}
	}
	b := must(broker.Start(broker.Config{DataDir: data, Settings: shownSettings(t, string(report))}))(t)
	defer b.Close()
	if diff := cmp.Diff(before, attemptAll(t, b.Addr())); diff != "" {
		t.Errorf("-Kafka +kauri:\n%s", diff)
	}
}

// shownSettings returns the settings for access that an import's report tells the user to give.
func shownSettings(t *testing.T, report string) map[string]string {
	_, rest, found := strings.Cut(report, "docs/security.md shows:\n")
	if !found {
		t.Fatal("the report shows no settings for access")
	}
	shown := map[string]string{}
	for line := range strings.Lines(rest) {
		if !strings.HasPrefix(line, " ") {
			break
		}
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		shown[name] = value
	}
	return shown
}

func scramUser(name string) sasl.Mechanism {
	return scram.Auth{User: name, Pass: name + "-pw"}.AsSha256Mechanism()
}

// secure makes the topics, users and rules, and waits until the broker knows the last of them.
func secure(t *testing.T, addr string) {
	client := connect(t, addr, kgo.SASL(scramUser("admin")))
	defer client.Close()
	a, ctx := kadm.NewClient(client), t.Context()
	check(t, must(a.CreateTopics(ctx, 1, 1, nil, "shop-orders", "shop-salaries", "audit"))(t).Error())
	users := []kadm.UpsertSCRAM{{User: "strong", Mechanism: kadm.ScramSha512, Iterations: 8192, Password: "strong-pw"}}
	for _, name := range []string{"alice", "mallory", "local", "remote", "network"} {
		users = append(users, kadm.UpsertSCRAM{User: name, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: name + "-pw"})
	}
	check(t, must(a.AlterUserSCRAMs(ctx, []kadm.DeleteSCRAM{{User: "founder", Mechanism: kadm.ScramSha256}}, users))(t).Error())

	literal := func() *kadm.ACLBuilder { return kadm.NewACLs().ResourcePatternType(kadm.ACLPatternLiteral) }
	revoked := literal().Allow("User:alice").AllowHosts("*").Topics("audit").Operations(kadm.OpWrite)
	for _, rules := range []*kadm.ACLBuilder{
		revoked,
		kadm.NewACLs().ResourcePatternType(kadm.ACLPatternPrefixed).Allow("User:*").AllowHosts("*").Topics("shop-").Operations(kadm.OpRead, kadm.OpWrite),
		literal().Deny("User:*").DenyHosts("*").Topics("shop-salaries").Operations(kadm.OpRead),
		literal().Deny("User:mallory").DenyHosts("*").Topics("*").Operations(kadm.OpAll),
		literal().Deny("User:local").DenyHosts("127.0.0.1").Topics("shop-orders").Operations(kadm.OpWrite),
		literal().Allow("User:remote").AllowHosts("192.0.2.1").Topics("audit").Operations(kadm.OpWrite),
		literal().Allow("User:network").AllowHosts("127.0.0.0/8").Topics("audit").Operations(kadm.OpWrite),
		literal().Allow("User:alice").AllowHosts("*").Groups("billing").Operations(kadm.OpRead),
	} {
		for _, result := range must(a.CreateACLs(ctx, rules))(t) {
			check(t, result.Err)
		}
	}
	must(a.DeleteACLs(ctx, revoked))(t)
	kafka.Await(t, "the revoked rule to go", func() bool {
		return attempt(t, addr, scramUser("alice"), writing("audit")) == topicDenied && attempt(t, addr, scramUser("alice"), finding("billing")) == accepted
	})
}

// The outcomes of an attempt.
const (
	accepted    = "accepted"
	hungUp      = "the connection is closed"
	badLogin    = "SASL_AUTHENTICATION_FAILED"
	topicDenied = "TOPIC_AUTHORIZATION_FAILED"
	byRelease   = "" // whatever this release of Kafka does
)

// An accessAction sends one request, and returns the error in its answer.
type accessAction func(context.Context, *kgo.Client) error

var accessAttempts = []struct {
	name  string
	login sasl.Mechanism
	do    accessAction
	want  string
}{
	{"no login", nil, finding("billing"), hungUp},
	{"a wrong password", scram.Auth{User: "alice", Pass: "guess"}.AsSha256Mechanism(), finding("billing"), badLogin},
	{"an unknown user", scramUser("nobody"), finding("billing"), badLogin},
	{"a user from the format who was deleted", scramUser("founder"), finding("billing"), badLogin},
	{"a user without that hash", scramUser("strong"), finding("billing"), badLogin},
	{"a wrong PLAIN password", plain.Auth{User: "carol", Pass: "guess"}.AsMechanism(), finding("billing"), badLogin},
	{"a super user from the format", scramUser("admin"), writing("audit"), accepted},
	{"a user of SCRAM-SHA-512", scram.Auth{User: "strong", Pass: "strong-pw"}.AsSha512Mechanism(), writing("shop-orders"), accepted},
	{"a PLAIN user", plain.Auth{User: "carol", Pass: "carol-pw"}.AsMechanism(), writing("shop-orders"), accepted},
	{"a write under a prefix", scramUser("alice"), writing("shop-salaries"), accepted},
	{"a read under a prefix", scramUser("alice"), reading("shop-orders"), accepted},
	{"a denied read under it", scramUser("alice"), reading("shop-salaries"), topicDenied},
	{"a write by a revoked rule", scramUser("alice"), writing("audit"), topicDenied},
	{"a denied user", scramUser("mallory"), writing("shop-orders"), topicDenied},
	{"a denied host", scramUser("local"), writing("shop-orders"), topicDenied},
	{"a rule for another host", scramUser("remote"), writing("audit"), topicDenied},
	{"a rule for a network", scramUser("network"), writing("audit"), byRelease},
	{"an allowed group", scramUser("alice"), finding("billing"), accepted},
	{"another group", scramUser("alice"), finding("payroll"), "GROUP_AUTHORIZATION_FAILED"},
	{"a user who grants herself a right", scramUser("alice"), granting, "CLUSTER_AUTHORIZATION_FAILED"},
	{"a deletion of a topic", scramUser("admin"), deleting("audit"), "TOPIC_DELETION_DISABLED"},
}

func attemptAll(t *testing.T, addr string) map[string]string {
	outcomes := map[string]string{}
	for _, a := range accessAttempts {
		outcomes[a.name] = attempt(t, addr, a.login, a.do)
	}
	t.Log(outcomes)
	return outcomes
}

func attempt(t *testing.T, addr string, login sasl.Mechanism, do accessAction) string {
	options := []kgo.Opt{kgo.DisableIdempotentWrite(), kgo.UnknownTopicRetries(0)}
	if login != nil {
		options = append(options, kgo.SASL(login))
	}
	client := connect(t, addr, options...)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := do(ctx, client)
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		return refusal.Message
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return hungUp
	}
	check(t, err)
	return accepted
}

func writing(topic string) accessAction {
	return func(ctx context.Context, client *kgo.Client) error {
		return client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte("v")}).FirstErr()
	}
}

// reading needs a record in the topic, which an earlier attempt has written.
func reading(topic string) accessAction {
	return func(ctx context.Context, client *kgo.Client) error {
		client.AddConsumeTopics(topic)
		return client.PollFetches(ctx).Err()
	}
}

func finding(group string) accessAction {
	return func(ctx context.Context, client *kgo.Client) error {
		request := &kmsg.FindCoordinatorRequest{CoordinatorKey: group, CoordinatorKeys: []string{group}}
		response, err := request.RequestWith(ctx, client.SeedBrokers()[0])
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(response.Coordinators[0].ErrorCode); !errors.Is(err, kerr.CoordinatorNotAvailable) {
			return err
		}
		return nil // the offsets' topic is being made, which happens only for a caller who is allowed
	}
}

func granting(ctx context.Context, client *kgo.Client) error {
	rule := kadm.NewACLs().ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:alice").AllowHosts("*").Topics("audit").Operations(kadm.OpAll)
	results, err := kadm.NewClient(client).CreateACLs(ctx, rule)
	if err != nil {
		return err
	}
	return results[0].Err
}

func deleting(topic string) accessAction {
	return func(ctx context.Context, client *kgo.Client) error {
		_, err := kadm.NewClient(client).DeleteTopic(ctx, topic)
		return err
	}
}
