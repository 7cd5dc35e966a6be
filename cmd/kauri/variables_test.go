//go:build unix

package main

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/settings"
)

func TestVariablesAreSpelledAsInKafkasImage(t *testing.T) {
	got, err := readEnvironment(strings.Fields(`KAURI_LOG_RETENTION_HOURS=1 KAURI_LISTENER_NAME_A__B___C_SSL_KEY_LOCATION=x=y KAURI_EMPTY= KAFKA_OTHER=1
		KAURI_PORT=tcp://a:1 KAURI_PORT_9092_TCP=x KAURI_PORT_9092_TCP_ADDR=x KAURI_SERVICE_HOST=x KAURI_SERVICE_PORT_KAFKA=x
		KAURI_METRICS_PORT=x KAURI_0_SERVICE_PORT=x KAURI_BROKERS=x KAURI_SASL_USER=x KAURI_SASL_PASSWORD_FILE=x KAURI_TLS_CA=x`), serveCommand().Flags(), nil)
	if want := (settings.Values{"log.retention.hours": "1", "listener.name.a_b-c.ssl.key.location": "x=y"}); err != nil || !maps.Equal(got.own, want) || got.unknown != nil {
		t.Errorf("%v, %v", got, err)
	}
}

func TestAFlagBeatsSetBeatsAVariableBeatsTheFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "server.properties")
	if err := os.WriteFile(file, []byte("node.id=1\nnum.partitions=1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ variables, args, setting, want string }{
		{"", "", "node.id", "1"},
		{"KAURI_NODE_ID=2", "", "node.id", "2"},
		{"KAURI_NODE_ID=2", "--set node.id=3", "node.id", "3"},
		{"KAURI_NODE_ID=2", "--node-id 4 --set node.id=3", "node.id", "4"},
		{"KAURI_NUM_PARTITIONS=2", "", "num.partitions", "2"},
		{"KAURI_NUM_PARTITIONS=2", "--set num.partitions=3", "num.partitions", "3"},
		{"KAURI_METRICS=a:1 KAURI_METRICS_LISTENER=b:2", "", metricsSetting, "a:1"},
		{"KAURI_PPROF=1", "", pprofSetting, "true"},
		{"KAURI_PPROF=1", "--pprof=false", pprofSetting, "false"},
	} {
		t.Run(c.variables+" "+c.args, func(t *testing.T) {
			t.Setenv("KAURI_CONFIG", file)
			for variable := range strings.FieldsSeq(c.variables) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			var f serveFlags
			cmd := f.command()
			if err := cmd.ParseFlags(strings.Fields(c.args)); err != nil {
				t.Fatal(err)
			}
			if err := f.gatherSettings(cmd); err != nil || f.Settings[c.setting] != c.want {
				t.Errorf("%v, %v", f.Settings, err)
			}
		})
	}
}

func TestForeignVariablesNeitherStopAStartNorAreLogged(t *testing.T) {
	variables := []string{"KAURI_LISTEN=127.0.0.1:0", "KAURI_PORT=tcp://hidden:1", "KAURI_SASL_USER=hidden", "KAURI_MISTYPED=hidden"}
	s := startCommand(t, t.TempDir(), variables, "kauri", "serve")
	if s.address == "" || strings.Contains(s.said, "hidden") || strings.Count(s.said, "no such setting") != 1 || !strings.Contains(s.said, "KAURI_MISTYPED") {
		t.Error(s.said)
	}
	for variable, want := range map[string]string{
		"KAURI_NO_SYNC=perhaps":    "KAURI_NO_SYNC: invalid",
		"KAURI_LOG_LEVEL=loud":     "give debug, info",
		"KAURI_LOG_FORMAT=xml":     "give text or json",
		"KAURI_TOPICS=a a/b":       `"a/b"`,
		"KAURI_TOPICS=a:0":         "number of partitions",
		"KAURI_TOPICS=a:1:compact": "name=value",
		"KAURI_TOPICS=a::no.such=": `cannot create topic "a"`,
	} {
		s := startCommand(t, t.TempDir(), append(variables[:1:1], variable), "kauri", "serve")
		if s.address != "" || s.Wait() == nil || !strings.Contains(s.said, want) {
			t.Errorf("%s: %s", variable, s.said)
		}
	}
}

func TestTheLogCanBeJSONAndHasALevel(t *testing.T) {
	var out strings.Builder
	var f serveFlags
	if err := f.command().ParseFlags([]string{"--log-format", "json", "--log-level", "warn"}); err != nil {
		t.Fatal(err)
	}
	f.log.logger(&out).Info("quiet")
	f.log.logger(&out).Warn("loud")
	var line struct{ Msg string }
	if err := json.Unmarshal([]byte(out.String()), &line); err != nil || line.Msg != "loud" {
		t.Errorf("%s: %v", &out, err)
	}
}
