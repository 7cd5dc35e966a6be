package broker_test

import (
	"strings"
	"testing"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/vfs"
)

// startWithSettings returns the error of a start without a logger, and stops a broker that did start.
func startWithSettings(t *testing.T, lines string) error {
	t.Helper()
	config := broker.Config{DataDir: "/data", Listen: "127.0.0.1:0", FS: vfs.NewMemory(), Settings: map[string]string{}}
	for line := range strings.SplitSeq(lines, "\n") {
		name, value, _ := strings.Cut(line, "=")
		config.Settings[name] = value
	}
	b, err := broker.StartContext(patient(t), config)
	if err == nil {
		must(t, b.Close())
	}
	return err
}

func TestASlipInANameStopsTheStart(t *testing.T) {
	for given, meant := range map[string]string{
		"retention.ms=-1":                                  "log.retention.ms",
		"cleanup.policy=compact":                           "log.cleanup.policy",
		"segment.jitter.ms=1":                              "log.roll.jitter.ms",
		"log.retension.ms=-1":                              "log.retention.ms",
		"LOG_RETENTION_HOURS=-1":                           "log.retention.hours",
		"authorizer.class=StandardAuthorizer":              "authorizer.class.name",
		"listener.name.plaintext.ssl.client.aut=required":  "listener.name.plaintext.ssl.client.auth",
		"listeners.name.plaintext.ssl.client.auth=require": "listener.name.plaintext.ssl.client.auth",
	} {
		if err := startWithSettings(t, given); err == nil || !strings.Contains(err.Error(), meant) {
			t.Errorf("%s: got %v, want an error that names %s", given, err, meant)
		}
	}
}

func TestSettingsActWhateverTheirCaseAndBlanks(t *testing.T) {
	r := startRig(t, " Log.Retention.MS\t= -1 ")
	r.create("t", 1)
	same(t, "retention.ms", describedSettings(r.client, topicKind, "t")["retention.ms"], "-1")

	err := startWithSettings(t, "log.retention.ms=-1\nLOG.RETENTION.MS=5")
	if err == nil || !strings.Contains(err.Error(), "two spellings") {
		t.Errorf("two values for one setting: got %v", err)
	}
}

func TestANodeOfAnotherClusterFoundsNoneOfItsOwn(t *testing.T) {
	for _, file := range []string{
		"process.roles=broker\nnode.id=2\ncontroller.quorum.bootstrap.servers=localhost:9093",
		"process.roles=broker\nnode.id=1",
		"process.roles=broker,controller\nnode.id=2\ncontroller.quorum.bootstrap.servers=kafka-1.invalid:9093",
		"zookeeper.connect=localhost:2181\nbroker.id=2",
		"zookeeper.connect=localhost:2181\nbroker.id=1",
		"zookeeper.connect=localhost:2181",
	} {
		if err := startWithSettings(t, file); err == nil || !strings.Contains(err.Error(), "a cluster of its own") {
			t.Errorf("%q: got %v, want a refusal to form a cluster", file, err)
		}
	}
}

func TestWhatWouldNotHoldStopsTheStart(t *testing.T) {
	for _, setting := range []string{
		"log.cleaner.threads=0",    // Kafka then compacts nothing
		"max.connections.per.ip=0", // with overrides, this is how Kafka admits only some addresses
		"client.quota.callback.class=Any",
		"config.providers=file",
		"log.retention.hours=0", // Kafka refuses it, and here it would delete everything
		"num.io.threads=many",
	} {
		name, _, _ := strings.Cut(setting, "=")
		if err := startWithSettings(t, setting); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v, want an error that names it", setting, err)
		}
	}
}
