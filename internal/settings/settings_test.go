package settings

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/text/encoding/unicode"
)

const clean = `# The usual start of a file.
process.roles=broker,controller
node.id=7
listeners=PLAINTEXT://:9092,\
    CONTROLLER://:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL
num.io.threads=8
log.retention.hours=48
auto.create.topics.enable=false
`

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"clean":       clean,
		"CRLF":        strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":         "\ufeff" + clean[strings.Index(clean, "process"):],
		"UTF-16":      utf16,
		"Latin-1":     "# caf\xe9\n" + clean,
		"capitals":    strings.ToUpper(clean),
		"spaces":      "\n\n" + strings.NewReplacer("=", " = ", "8\n", "8 \t\n\n").Replace(clean),
		"no last LF":  strings.TrimSpace(clean),
		"given twice": "node.id=1\n" + clean,
	} {
		path := filepath.Join(t.TempDir(), "server.properties")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		values, err := ReadFile(path)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		b, warnings, err := ResolveBroker(values)
		topic, _ := ResolveTopic(nil, Layers{{Values: values}})
		if err != nil || b.NodeID != 7 || b.AutoCreateTopics || topic.RetentionAge != 48*time.Hour ||
			!cmp.Equal(b.Listeners, []Listener{{"PLAINTEXT", "", 9092}}) ||
			len(warnings) != 0 {
			t.Errorf("%s: %+v, %q, %v", name, b, warnings, err)
		}
	}
}

func TestWhatStopsTheStart(t *testing.T) {
	for file, want := range map[string]string{
		"listeners=SSL://:9093": "needs ssl.keystore.location",
		"listeners=SSL://:1\nssl.keystore.location=k\nssl.client.auth=required":  "needs ssl.truststore.location",
		"listener.name.ssl.ssl.client.auth=required":                             "not among the listeners",
		"listener.name.plaintext.ssl.keystore.type=JKS":                          "only PEM",
		"listener.name.x.plain.sasl.jaas.config=a":                               "no JAAS",
		"sasl.enabled.mechanisms=GSSAPI":                                         "one of",
		"super.users=User:a,User:b":                                              "semicolons",
		"sasl.initial.user=a":                                                    "go together",
		"controller.listener.names=C\nlistener.security.protocol.map=C:SASL_SSL": "make it SSL",
		"controller.listener.names=SSL\nssl.keystore.location=k":                 "controller.node.subjects",
		"listeners=OUT://:1\nlistener.security.protocol.map=OUT:SSL":             "needs ssl.keystore.location",
		"listeners=OUT://:1":                                                     "does not give the protocol",
		"listeners=:1,:2":                                                        "two listeners",
		"listeners=localhost":                                                    "not HOST:PORT",
		"listeners=":                                                             "no listener",
		"advertised.listeners=PLAINTEXT://0.0.0.0:1":                             "no client can connect",
		"authorizer.class.name=com.example.Mine":                                 "no Java classes",
		"controller.quorum.voters=1@a:1,1@b:1":                                   "node 1 twice",
		"controller.quorum.bootstrap.servers=a:1,b:1":                            "a cluster of its own",
		"log.dirs=/a,/b":                                                         "one directory",
		"num.partitions=3 # for now":                                             `num.partitions cannot be "3 # for now"`,
		"log.retention.hours=1d":                                                 `log.retention.hours cannot be "1d"`,
		"log.retention.ms=5\nlog.retention.hours=x":                              "log.retention.hours",
		"log.cleanup.policy=compacted":                                           "delete, compact",
		"log.cleaner.min.cleanable.ratio=NaN":                                    "from 0 to 1",
		"Node.Id=1\nnode.id=2":                                                   "two spellings",
		strings.Repeat("#", maxFileBytes+1):                                      "at most",
	} {
		values, err := parseFile([]byte(file))
		if err == nil {
			_, _, err = ResolveBroker(values)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", file, err, want)
		}
	}
}

func TestTheStrongestSourceWins(t *testing.T) {
	static := Layer{kmsg.ConfigSourceStaticBrokerConfig, Values{"log.retention.hours": "1", "log.retention.minutes": "2"}}
	dynamic := Layer{kmsg.ConfigSourceDynamicDefaultBrokerConfig, Values{"log.retention.ms": "3"}}
	for _, c := range []struct {
		own    Values
		layers Layers
		want   time.Duration
	}{
		{nil, nil, 7 * 24 * time.Hour},
		{nil, Layers{static}, 2 * time.Minute},
		{nil, Layers{dynamic, static}, 3 * time.Millisecond},
		{nil, Layers{{Values: Values{"log.retention.hours": "-1"}}}, Forever},
		{nil, Layers{{Values: Values{"log.retention.hours": "2147483647"}}}, Forever},
		{Values{"retention.ms": " 4 "}, Layers{dynamic, static}, 4 * time.Millisecond},
		{Values{"retention.ms": maxLong}, nil, Forever},
	} {
		if got, err := ResolveTopic(c.own, c.layers); err != nil || got.RetentionAge != c.want {
			t.Errorf("%v over %v: %v, %v", c.own, c.layers, got.RetentionAge, err)
		}
	}
}

func FuzzSettingsFile(f *testing.F) {
	f.Add([]byte(clean))
	f.Fuzz(func(t *testing.T, data []byte) {
		values, err := parseFile(data)
		if err != nil {
			return
		}
		if b, _, err := ResolveBroker(values); err == nil && len(b.Listeners) == 0 {
			t.Error("it starts without a listener")
		}
	})
}
