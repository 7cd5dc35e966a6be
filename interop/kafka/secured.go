package kafka

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// StartSecuredBroker starts a broker whose one listener for clients is SASL_PLAINTEXT, and which
// checks ACLs. Its storage is formatted with SCRAM-SHA-256 users, whose passwords are given by
// name. One must be admin, who may do everything. The broker cannot be started a second time.
func (j *JVM) StartSecuredBroker(t testing.TB, passwords map[string]string, settings Settings) *Broker {
	t.Helper()
	b := &Broker{Client: Client{jvm: j}, LogDir: t.TempDir(), Config: filepath.Join(t.TempDir(), "server.properties")}
	b.settings = brokerDefaults.with(Settings{
		"log.dirs":                             b.LogDir,
		"listener.security.protocol.map":       "CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
		"inter.broker.listener.name":           "SASL_PLAINTEXT",
		"sasl.enabled.mechanisms":              "SCRAM-SHA-256",
		"sasl.mechanism.inter.broker.protocol": "SCRAM-SHA-256",
		"authorizer.class.name":                "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                          "User:admin;User:ANONYMOUS", // the broker is anonymous to the controller

		"listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": fmt.Sprintf(
			`org.apache.kafka.common.security.scram.ScramLoginModule required username="admin" password=%q;`, passwords["admin"]),
	}).with(settings)
	all := b.onFreePorts(t)
	for _, list := range []string{"listeners", "advertised.listeners"} {
		all[list] = strings.Replace(all[list], "PLAINTEXT://", "SASL_PLAINTEXT://", 1)
	}
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(all)) {
		fmt.Fprintf(&text, "%s=%s\n", name, filepath.ToSlash(all[name]))
	}
	check(t, os.WriteFile(b.Config, []byte(text.String()), 0o600))

	format := []string{"format", "--cluster-id", clusterID, "--config", b.Config}
	for name, password := range passwords {
		format = append(format, "--add-scram", fmt.Sprintf("SCRAM-SHA-256=[name=%s,password=%s]", name, password))
	}
	if out := j.Tool(t, "kafka.tools.StorageTool", format...); out.Status != 0 {
		t.Fatalf("formatting %s: %s%s", b.LogDir, out.Stdout, out.Stderr)
	}
	j.must(t, request{Op: "startBroker", Name: b.LogDir, Settings: all})
	b.running = true
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(j.logTail())
		}
		b.Stop(t)
	})
	return b
}
