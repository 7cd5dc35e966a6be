package kafka

import (
	"fmt"
	"net"
	"strings"
	"testing"
)

const clusterID = "a2F1cmktaW50ZXJvcC0wMQ"

var brokerDefaults = Settings{
	"process.roles":                  "broker,controller",
	"node.id":                        "1",
	"controller.listener.names":      "CONTROLLER",
	"listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT",
	"auto.create.topics.enable":      "false",
	"log.retention.ms":               "-1",

	"offsets.topic.num.partitions":             "1",
	"offsets.topic.replication.factor":         "1",
	"transaction.state.log.num.partitions":     "1",
	"transaction.state.log.replication.factor": "1",
	"transaction.state.log.min.isr":            "1",

	// A small heap, and no idle waits.
	"log.cleaner.dedupe.buffer.size":   "4194304",
	"log.cleaner.backoff.ms":           "50",
	"log.segment.delete.delay.ms":      "0",
	"broker.heartbeat.interval.ms":     "100",
	"group.initial.rebalance.delay.ms": "0",
}

// A Broker is a Kafka cluster of one node on loopback, with a client for it.
type Broker struct {
	Client
	// LogDir is the broker's log.dirs, which holds its partition directories.
	LogDir string
	// Config is its server.properties, but for the ports.
	Config string

	settings Settings
	running  bool
}

// StartBroker formats a new log directory and starts a broker on it, which
// stops with the test. settings may be nil.
func (j *JVM) StartBroker(t testing.TB, settings Settings) *Broker {
	t.Helper()
	b := j.newBroker(t, settings)
	b.format(t, b.onFreePorts(t))
	b.Start(t)
	return b
}

// StartSecuredBroker starts a broker whose one listener for clients is SASL_PLAINTEXT, and which
// checks ACLs. Its storage is formatted with SCRAM-SHA-256 users, whose passwords are given by
// name. One must be admin, who may do everything. The broker cannot be started a second time.
func (j *JVM) StartSecuredBroker(t testing.TB, passwords map[string]string, settings Settings) *Broker {
	t.Helper()
	b := j.newBroker(t, Settings{
		"listener.security.protocol.map":       "CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
		"inter.broker.listener.name":           "SASL_PLAINTEXT",
		"sasl.enabled.mechanisms":              "SCRAM-SHA-256",
		"sasl.mechanism.inter.broker.protocol": "SCRAM-SHA-256",
		"authorizer.class.name":                "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                          "User:admin;User:ANONYMOUS", // the broker is anonymous to the controller

		"listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": fmt.Sprintf(
			`org.apache.kafka.common.security.scram.ScramLoginModule required username="admin" password=%q;`, passwords["admin"]),
	}.with(settings))
	all := b.onFreePorts(t)
	for _, list := range []string{"listeners", "advertised.listeners"} {
		all[list] = strings.Replace(all[list], "PLAINTEXT://", "SASL_PLAINTEXT://", 1)
	}
	var users []string
	for name, password := range passwords {
		users = append(users, "--add-scram", fmt.Sprintf("SCRAM-SHA-256=[name=%s,password=%s]", name, password))
	}
	b.format(t, all, users...)
	j.must(t, request{Op: "startBroker", Name: b.LogDir, Settings: all})
	b.running = true
	return b
}

// newBroker returns a broker that has not started, and that is stopped with the test.
func (j *JVM) newBroker(t testing.TB, settings Settings) *Broker {
	b := &Broker{Client: Client{jvm: j}, LogDir: t.TempDir()}
	b.settings = brokerDefaults.with(settings).with(Settings{"log.dirs": b.LogDir})
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(j.LogTail())
		}
		b.Stop(t)
	})
	return b
}

// format writes the broker's server.properties, and runs 'kafka-storage format' with more flags.
func (b *Broker) format(t testing.TB, settings Settings, more ...string) {
	t.Helper()
	b.Config = settings.Write(t)
	out := b.jvm.Tool(t, "kafka.tools.StorageTool", append([]string{"format", "--cluster-id", clusterID, "--config", b.Config}, more...)...)
	if out.Status != 0 {
		t.Fatalf("formatting %s: %s%s", b.LogDir, out.Stdout, out.Stderr)
	}
}

// Start starts a stopped broker again, at a new address.
func (b *Broker) Start(t testing.TB) {
	t.Helper()
	var err error
	// Another process can take a free port before Kafka binds it.
	for range 3 {
		_, err = b.jvm.call(t, request{Op: "startBroker", Name: b.LogDir, Settings: b.onFreePorts(t)})
		if err == nil || !strings.Contains(err.Error(), "BindException") {
			break
		}
	}
	Check(t, err)
	b.running = true
}

// Stop shuts the broker down cleanly, if it is running.
func (b *Broker) Stop(t testing.TB) {
	t.Helper()
	if b.running {
		b.running = false
		b.jvm.must(t, request{Op: "stopBroker", Name: b.LogDir})
	}
}

func (b *Broker) onFreePorts(t testing.TB) Settings {
	t.Helper()
	var addrs [2]string
	for i := range addrs {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		Check(t, err)
		defer func() { Check(t, listener.Close()) }() // held until both are chosen, so that they differ
		addrs[i] = listener.Addr().String()
	}
	b.Addr = addrs[0]
	return b.settings.with(Settings{
		"listeners":                "PLAINTEXT://" + addrs[0] + ",CONTROLLER://" + addrs[1],
		"advertised.listeners":     "PLAINTEXT://" + addrs[0],
		"controller.quorum.voters": "1@" + addrs[1],
	})
}
