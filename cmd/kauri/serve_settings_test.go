//go:build unix

package main

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/security/auth/authtest"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/testing/slow"
)

// serveWith runs serve in a new directory, with a server.properties of the given words.
func serveWith(t *testing.T, file string, variables []string, args ...string) *server {
	t.Helper()
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "server.properties"), []byte(strings.Join(strings.Fields(file), "\n")), 0o600))
	return startCommand(t, dir, variables, append([]string{"kauri", "serve", "--config", "server.properties"}, args...)...)
}

func (s *server) setting(t *testing.T, name string) string {
	t.Helper()
	if s.address == "" {
		t.Fatal(s.said)
	}
	resource := kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1", ConfigNames: []string{name}}
	request := &kmsg.DescribeConfigsRequest{Version: 1, Resources: []kmsg.DescribeConfigsRequestResource{resource}}
	return *wiretest.Ask[*kmsg.DescribeConfigsResponse](wiretest.Dial(t, s.address), request).Resources[0].Configs[0].Value
}

func (s *server) wantRefused(t *testing.T, want string) {
	t.Helper()
	if s.address != "" || s.Wait() == nil || !strings.Contains(s.said, want) || strings.Contains(s.said, "hidden") {
		t.Errorf("want a refusal with %q and no secret, and got:\n%s", want, s.said)
	}
}

func (s *server) wantLoginAsked(t *testing.T) {
	t.Helper()
	if s.address == "" {
		t.Fatal(s.said)
	}
	c, request := wiretest.Dial(t, s.address), &kmsg.MetadataRequest{}
	_, _ = c.Write(wiretest.Frame(request, 1)) // the read tells
	if _, err := c.TryReceive(request); err == nil {
		t.Errorf("a client without a login is served after:\n%s", s.said)
	}
}

// deployedVariables returns those that each way of deploying sets. Their data goes
// to dataDir, and their listeners to free ports on loopback.
func deployedVariables(t *testing.T, dataDir string) map[string][]string {
	image := readDeployFile(t, "Dockerfile").all(t, "ENV (.*)")
	deployed := map[string][]string{
		"image":   image,
		"compose": slices.Concat(image, readDeployFile(t, "compose.yaml").all(t, " +(KAURI_.*)")),
		"unit":    readDeployFile(t, "kauri.service").all(t, "Environment=(.*)"),
	}
	local := strings.NewReplacer("://:9092", "://127.0.0.1:0", "://:19092", "://127.0.0.1:0", "=/data", "="+dataDir, "=/var/lib/kauri", "="+dataDir, ": ", "=")
	for _, variables := range deployed {
		for i := range variables {
			variables[i] = local.Replace(variables[i])
		}
	}
	return deployed
}

const loopbackListener = "listeners=PLAINTEXT://127.0.0.1:0 "

func TestWhatADeploymentSetsLosesToTheUsersFile(t *testing.T) {
	slow.Test(t)
	unused := filepath.Join(t.TempDir(), "unused")
	for name, variables := range deployedVariables(t, unused) {
		s := serveWith(t, "listeners=SASL_PLAINTEXT://127.0.0.1:0 log.dir=mine", variables)
		s.wantLoginAsked(t)
		if _, err := os.Stat(filepath.Join(s.Dir, "mine", "kauri.node")); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAFileDoesNotSilentlyLeaveTheDeploymentsDataBehind(t *testing.T) {
	dataDir := t.TempDir()
	variables := deployedVariables(t, dataDir)["image"]
	serveWith(t, "", variables).stop(t)
	serveWith(t, "log.dirs=elsewhere", variables).wantRefused(t, dataDir+" holds a node's data")
	if s := serveWith(t, "log.dirs="+dataDir+"/.", variables); s.address == "" {
		t.Error(s.said)
	}
}

func TestAForgottenFlagDoesNotLetTheFileShortenTheRetention(t *testing.T) {
	const file = loopbackListener + "log.retention.hours=24"
	kafkas := []string{"KAFKA_LOG_RETENTION_MS=-1"}
	for _, forgotten := range []string{"--set=log.retention.hours=-1", "--kafka-env"} {
		data := "--data-dir=" + t.TempDir()
		serveWith(t, file, kafkas, data, forgotten).stop(t)
		if got := serveWith(t, file, kafkas, data).setting(t, "log.retention.ms"); got != "-1" {
			t.Errorf("without %s the retention is %s", forgotten, got)
		}
	}
}

func TestSettingsThatWouldActOrGoUnnoticedAreRefused(t *testing.T) {
	serveWith(t, loopbackListener, nil, "--config", "other.properties").wantRefused(t, "only one file can be read")
	serveWith(t, loopbackListener, []string{"KAURI_FALLBACK_LOG_RETENTION_HOURS=24"}).wantRefused(t, "use KAURI_LOG_RETENTION_HOURS")
}

func TestALocalClusterAndALoneNodeShareNoDirectory(t *testing.T) {
	lone, local := t.TempDir(), t.TempDir()
	serveWith(t, loopbackListener, nil, "--data-dir", lone).stop(t)
	serveWith(t, "", nil, "--data-dir", lone, "--local-cluster", "1", "--listen", peertest.FreeAddress(t)).wantRefused(t, "holds one node's data")

	serveWith(t, loopbackListener, nil, "--data-dir", filepath.Join(local, "node1")).stop(t)
	serveWith(t, loopbackListener, nil, "--data-dir", local).wantRefused(t, "holds the nodes of a --local-cluster")
}

func TestTheFlagsForAddressesKeepTheFilesProtocol(t *testing.T) {
	const secured = "listeners=SASL_PLAINTEXT://127.0.0.1:1 "
	serveWith(t, secured, nil, "--listen", "127.0.0.1:0").wantLoginAsked(t)
	serveWith(t, secured, []string{"KAURI_LISTEN=127.0.0.1:0", "KAURI_ADVERTISE=kafka.invalid:7"}).wantLoginAsked(t)
	// Its port between nodes would be open, which a secured cluster refuses.
	if s := serveWith(t, secured, nil, "--local-cluster", "1", "--listen", peertest.FreeAddress(t)); s.address != "" {
		t.Error(s.said)
	}
}

func TestKafkasVariablesActInTheImageAndAreNamedElsewhere(t *testing.T) {
	kafkas := strings.Fields(`KAFKA_LOG_RETENTION_MS=-1 KAFKA_CFG_NUM_PARTITIONS=3 KAFKA_MESSAGE_MAX_BYTES=2000 KAURI_MESSAGE_MAX_BYTES=3000
		KAFKA_SSL_KEYSTORE_PASSWORD=hidden KAFKA_CLIENT_PASSWORDS=hidden KAFKA_OPTS=hidden KAFKA_HEAP_OPTS=hidden KAFKA_JMX_PORT=hidden
		KAFKA_LOG4J_LOGGERS=hidden KAFKA_VERSION=hidden KAFKA_PORT=tcp://hidden:1 KAFKA_SERVICE_HOST=hidden KAFKA_0_PORT_9092_TCP_ADDR=hidden`)
	s := serveWith(t, "num.partitions=2", slices.Concat(deployedVariables(t, t.TempDir())["image"], kafkas))
	for name, want := range map[string]string{"log.retention.ms": "-1", "num.partitions": "3", "message.max.bytes": "3000"} {
		if got := s.setting(t, name); got != want {
			t.Errorf("%s is %s, not %s", name, got, want)
		}
	}
	if strings.Contains(s.said, "hidden") || strings.Count(s.said, "KAFKA_") != 1 || !strings.Contains(s.said, "KAFKA_CLIENT_PASSWORDS") {
		t.Error(s.said)
	}

	s = serveWith(t, loopbackListener, kafkas)
	if s.setting(t, "log.retention.ms") == "-1" || !strings.Contains(s.said, "KAFKA_LOG_RETENTION_MS") || strings.Contains(s.said, "hidden") {
		t.Error(s.said)
	}
}

func TestListenersFollowFromKafkasAdvertisedOnesAsInItsImage(t *testing.T) {
	var f serveFlags
	cmd := f.command()
	t.Setenv("KAURI_KAFKA_ENV", "true")
	t.Setenv("KAURI_FALLBACK_LISTENERS", "PLAINTEXT://:9092")
	t.Setenv("KAFKA_ADVERTISED_LISTENERS", "SASL_SSL://kafka:9093, OUT://[::1]:29092")
	if err := f.gatherSettings(cmd); err != nil || f.Settings["listeners"] != "SASL_SSL://:9093,OUT://:29092" {
		t.Errorf("%v, %v", f.Settings, err)
	}
}

func TestAVariableThatIsNearlyARealOneStopsTheStart(t *testing.T) {
	for variables, want := range map[string]string{
		"KAURI_LOG_RETENTON_MS=hidden":                                   "KAURI_LOG_RETENTON_MS stands for nothing; the nearest is KAURI_LOG_RETENTION_MS",
		"KAURI_DATADIR=hidden":                                           "the nearest is KAURI_DATA_DIR",
		"KAURI_CONFG=hidden":                                             "the nearest is KAURI_CONFIG",
		"KAFKA_RETENTION_MS=hidden":                                      "the nearest is KAFKA_LOG_RETENTION_MS",
		"KAFKA_CFG_RETENTION_MS=hidden":                                  "the nearest is KAFKA_CFG_LOG_RETENTION_MS",
		"KAFKA_LISTENER_NAME_SASL__SSL_PLAIN_SASL_JAAS_CONFIG=hidden":    "listener.name.sasl_ssl.plain.sasl.jaas.config",
		"KAFKA_CFG_LISTENER_NAME_SASL_SSL_PLAIN_SASL_JAAS_CONFIG=hidden": "listener.name.sasl_ssl.plain.sasl.jaas.config",
		"KAFKA_LOG_RETENTION_MS=-1 KAFKA_CFG_LOG_RETENTION_MS=5":         "both stand for log.retention.ms",
	} {
		serveWith(t, loopbackListener, append(strings.Fields(variables), "KAURI_KAFKA_ENV=true")).wantRefused(t, want)
	}
}

func TestTheStrongerSourceWinsUnderAnyNameOrTheStartSaysWhyNot(t *testing.T) {
	const forever = loopbackListener + "log.retention.ms=-1"
	serveWith(t, forever, nil, "--set", "log.retention.hours=24").wantRefused(t, "log.retention.hours from --set would not act")
	serveWith(t, loopbackListener+"log.roll.ms=5", []string{"KAURI_LOG_ROLL_HOURS=1"}).wantRefused(t, "give log.roll.ms")
	serveWith(t, loopbackListener+"node.id=1", nil, "--set", "broker.id=2").wantRefused(t, "give node.id")
	for _, c := range []struct{ file, flag, setting, want string }{
		{forever, "--set=log.retention.hours=-1", "log.retention.ms", "-1"},
		{loopbackListener + "log.retention.hours=1", "--set=log.retention.ms=-1", "log.retention.ms", "-1"},
		{loopbackListener + "log.no.sync=true", "--no-sync=false", "log.no.sync", "false"},
	} {
		if got := serveWith(t, c.file, nil, c.flag).setting(t, c.setting); got != c.want {
			t.Errorf("with %s, %s is %s", c.flag, c.setting, got)
		}
	}
}

func TestVariablesAreSpelledAsInKafkasImage(t *testing.T) {
	got, err := readEnvironment(strings.Fields(`KAURI_LOG_RETENTION_HOURS=1 KAURI_LISTENER_NAME_A__B___C_SSL_KEY_LOCATION=x=y KAURI_EMPTY= KAFKA_OTHER=1
		KAURI_PORT=tcp://a:1 KAURI_PORT_9092_TCP=x KAURI_PORT_9092_TCP_ADDR=x KAURI_SERVICE_HOST=x KAURI_SERVICE_PORT_KAFKA=x
		KAURI_METRICS_PORT=x KAURI_0_SERVICE_PORT=x KAURI_BROKERS=x KAURI_SASL_USER=x KAURI_SASL_PASSWORD_FILE=x KAURI_TLS_CA=x`), serveCommand().Flags(), nil)
	if want := (settings.Values{"log.retention.hours": "1", "listener.name.a_b-c.ssl.key.location": "x=y"}); err != nil || !maps.Equal(got.own, want) || got.unknown != nil {
		t.Errorf("%v, %v", got, err)
	}
}

func TestAFlagBeatsSetBeatsAVariableBeatsTheFile(t *testing.T) {
	file := authtest.Write(t, "node.id=1\nnum.partitions=1\n")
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
			check(t, cmd.ParseFlags(strings.Fields(c.args)))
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
		startCommand(t, t.TempDir(), append(variables[:1:1], variable), "kauri", "serve").wantRefused(t, want)
	}
}

func TestTheLogCanBeJSONAndHasALevel(t *testing.T) {
	var out strings.Builder
	var f serveFlags
	check(t, f.command().ParseFlags([]string{"--log-format", "json", "--log-level", "warn"}))
	f.log.logger(&out).Info("quiet")
	f.log.logger(&out).Warn("loud")
	var line struct{ Msg string }
	if err := json.Unmarshal([]byte(out.String()), &line); err != nil || line.Msg != "loud" {
		t.Errorf("%s: %v", &out, err)
	}
}
