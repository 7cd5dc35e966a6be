package mirror

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/security/auth/authtest"
	"github.com/kauri/kauri/internal/security/jaas"
	"github.com/kauri/kauri/interop/kafka"
)

const password, storePassword = "password-of-the-mirror", "password-of-the-store"

// The mirror logs in as a user with only the rights to read. The test's own clients are anonymous super users.
func TestAMirrorOfASecuredKafka(t *testing.T) {
	authority, secureAddr, metricsAddr := authtest.NewAuthority(t), peertest.FreeAddress(t), peertest.FreeAddress(t)
	source := startKafka(t, kafka.UsualRelease(), kafka.Layout{
		Nodes: 1, Voters: 1, SecureAddr: secureAddr, Format: []string{"--add-scram", "SCRAM-SHA-512=[name=mirror,password=" + password + "]"},
		Settings: kafka.Settings{
			"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:ANONYMOUS",
			"ssl.keystore.type": "PEM", "ssl.keystore.location": authority.Issue("kafka"), "sasl.enabled.mechanisms": "SCRAM-SHA-512",
			"listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": jaas.ScramModule + " required;",
		},
	})
	target := startKauri(t, 1, "--metrics", metricsAddr, "--set", "authorizer.class.name=StandardAuthorizer", "--set", "super.users=User:ANONYMOUS")
	p := pair{source, target}
	source.createTopic("orders", 1, nil)
	source.write("orders", 0, "first")
	source.await("a commit", func(ctx context.Context, admin *kadm.Client) error {
		return admin.CommitAllOffsets(ctx, "billing", kadm.Offsets{"orders": {0: {Topic: "orders", At: 1, LeaderEpoch: -1, Metadata: "note"}}})
	})
	mirrorUser := func() *kadm.ACLBuilder {
		return kadm.NewACLs().Allow("User:mirror").ResourcePatternType(kadm.ACLPatternLiteral)
	}
	source.addACLs(
		mirrorUser().Topics("*").Operations(kadm.OpRead, kadm.OpDescribeConfigs), mirrorUser().Groups("*").Clusters().Operations(kadm.OpDescribe),
		kadm.NewACLs().Deny("User:eve").DenyHosts("192.0.2.1").Topics("ord").ResourcePatternType(kadm.ACLPatternPrefixed).Operations(kadm.OpWrite),
	)

	var printed strings.Builder
	start := func(config string) kafka.Output {
		out := target.tryMirror("start", "--source", secureAddr, "--source-config", config)
		printed.WriteString(out.Stdout + out.Stderr)
		return out
	}
	jks, pkcs12 := truststore(t, authority, "JKS"), truststore(t, authority, "PKCS12")
	for cause, config := range map[string]string{
		"the password is wrong": clientConfig(t, jks, password+"-mistyped"),
		"unknown authority":     clientConfig(t, truststore(t, authtest.NewAuthority(t), "JKS"), password),
	} {
		if out := start(config); out.Status == 0 || !strings.Contains(out.Stderr, cause) {
			t.Fatalf("want a refusal with %q, got %+v", cause, out)
		}
	}
	target.await("the topics", func(ctx context.Context, admin *kadm.Client) error {
		topics, err := admin.ListTopics(ctx)
		if len(topics) > 0 {
			t.Fatalf("a start that was refused has made %v", topics.Names())
		}
		return err
	})

	// The stored login outlives a kill. A stop forgets it, and the next start brings the other kind of store.
	if out := start(clientConfig(t, jks, password)); out.Status != 0 {
		t.Fatalf("%+v", out)
	}
	target.killAll()
	source.write("orders", 0, "second")
	target.nodes[0].Start()
	target.holds("orders", "first", "second")
	printed.WriteString(target.mirror("stop"))
	target.refusesProducers("orders")
	source.write("orders", 0, "third")
	if out := start(clientConfig(t, pkcs12, password)); out.Status != 0 {
		t.Fatalf("%+v", out)
	}
	printed.WriteString(target.mirror("status", "--wait") + target.mirror("status", "--json"))
	p.sameLogs(false, "orders")
	p.sameCommits("billing")
	p.sameACLs()

	metrics := scrape(t, metricsAddr)
	if !strings.Contains(metrics, "kauri_mirror_") {
		t.Error("the metrics say nothing of the mirror")
	}
	printed.WriteString(target.mirror("promote", "--steady", "100ms"))
	for where, text := range map[string]string{"the commands' output": printed.String(), "the metrics": metrics, "the log": target.nodes[0].Log()} {
		if text == "" || strings.Contains(text, password) || strings.Contains(text, storePassword) {
			t.Errorf("%s is empty, or shows a password:\n%s", where, text)
		}
	}
}

// truststore has Java's own tool make the store.
func truststore(t *testing.T, authority *authtest.Authority, kind string) (path string) {
	path = filepath.Join(t.TempDir(), "truststore")
	kafka.Run(t, "keytool", "-importcert", "-noprompt", "-file", authority.File, "-keystore", path, "-storetype", kind, "-storepass", storePassword)
	return path
}

func clientConfig(t *testing.T, truststore, password string) (path string) {
	return kafka.Settings{
		"security.protocol": "SASL_SSL", "ssl.truststore.location": truststore, "ssl.truststore.password": storePassword,
		"sasl.mechanism": "SCRAM-SHA-512", "sasl.jaas.config": fmt.Sprintf(`%s required username="mirror" password=%q;`, jaas.ScramModule, password),
	}.Write(t)
}

func (c *cluster) addACLs(rules ...*kadm.ACLBuilder) {
	for _, rule := range rules {
		c.await("an ACL", func(ctx context.Context, admin *kadm.Client) error {
			results, err := admin.CreateACLs(ctx, rule)
			for _, result := range results {
				err = errors.Join(err, result.Err)
			}
			return err
		})
	}
}

func (p pair) sameACLs() {
	every := kadm.NewACLs().AnyResource().Allow().AllowHosts().Deny().DenyHosts().ResourcePatternType(kadm.ACLPatternAny).Operations()
	agree(p, "the ACLs", func(ctx context.Context, admin *kadm.Client) (map[string]bool, error) {
		results, err := admin.DescribeACLs(ctx, every)
		rules := map[string]bool{}
		for _, result := range results {
			err = errors.Join(err, result.Err)
			for _, rule := range result.Described {
				rules[fmt.Sprint(rule)] = true
			}
		}
		return rules, err
	})
}

func scrape(t *testing.T, address string) string {
	response, err := (&http.Client{Timeout: patience}).Get("http://" + address + "/metrics")
	check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	return string(text)
}
