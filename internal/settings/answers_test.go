package settings

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"
)

func valuesOf(words string) Values {
	values := Values{}
	for _, setting := range strings.Fields(words) {
		name, value, _ := strings.Cut(setting, "=")
		values[name] = value
	}
	return values
}

// The settings of the files that Kafka ships for one node, and of its usual containers.
const (
	stockTuning = `num.network.threads=3 num.io.threads=8 socket.send.buffer.bytes=102400 socket.receive.buffer.bytes=102400
		socket.request.max.bytes=104857600 log.dirs=/tmp/logs num.partitions=1 num.recovery.threads.per.data.dir=1
		offsets.topic.replication.factor=1 transaction.state.log.replication.factor=1 transaction.state.log.min.isr=1
		log.retention.hours=168 log.segment.bytes=1073741824 log.retention.check.interval.ms=300000 `
	stockListeners = `process.roles=broker,controller node.id=1 listeners=PLAINTEXT://:9092,CONTROLLER://:9093
		inter.broker.listener.name=PLAINTEXT advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
		controller.listener.names=CONTROLLER
		listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL `
	stockKRaft4 = stockTuning + stockListeners + `controller.quorum.bootstrap.servers=localhost:9093
		share.coordinator.state.topic.replication.factor=1 share.coordinator.state.topic.min.isr=1 `
	stockZooKeeper = stockTuning + `broker.id=0 zookeeper.connect=localhost:2181 zookeeper.connection.timeout.ms=18000
		group.initial.rebalance.delay.ms=0 `
	container = `listeners=PLAINTEXT://broker:29092,CONTROLLER://broker:29093,PLAINTEXT_HOST://0.0.0.0:9092
		advertised.listeners=PLAINTEXT://broker:29092,PLAINTEXT_HOST://localhost:9092 controller.listener.names=CONTROLLER
		listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT
		inter.broker.listener.name=PLAINTEXT offsets.topic.replication.factor=1 transaction.state.log.min.isr=1 `
)

func TestUsualFilesStart(t *testing.T) {
	for name, c := range map[string]struct {
		file     string
		warnings int
	}{
		"4.4":                       {file: stockKRaft4},
		"4.4 with --listen":         {file: stockKRaft4 + "listeners=127.0.0.1:0"},
		"3.9 with KRaft":            {file: stockTuning + stockListeners + "controller.quorum.voters=1@localhost:9093"},
		"3.9 with ZooKeeper":        {file: stockZooKeeper},
		"a container":               {file: container + "process.roles=controller,broker controller.quorum.bootstrap.servers=broker:29093"},
		"a container and ZooKeeper": {container + "broker.id=1 zookeeper.connect=zookeeper:2181", 1},
		"a vendor's container": {container + `controller.quorum.voters=1@broker:29093 confluent.balancer.topic.replication.factor=1
			metric.reporters=io.confluent.metrics.reporter.ConfluentMetricsReporter confluent.metrics.reporter.sasl.jaas.config=x`, 1},
		"a broker with --join":        {file: "process.roles=broker node.id=2 controller.quorum.bootstrap.servers=a:1,b:1 controller.join=a:1"},
		"a broker with --controllers": {file: "broker.id=2 zookeeper.connect=a:1,b:1 controller.quorum.voters=1@a:1,2@b:1"},
		"Kafka's heartbeat":           {file: "broker.heartbeat.interval.ms=2000"},
		"plug-ins that are off":       {file: "remote.log.storage.manager.impl.prefix=my. my.bucket=b rlmm.config.sasl.jaas.config=x metrics.context.team=a"},
	} {
		if _, warnings, err := ResolveBroker(valuesOf(c.file)); err != nil || len(warnings) != c.warnings {
			t.Errorf("%s: %v, with the warnings %q", name, err, warnings)
		}
	}
}

func TestAStockFileForASecondNodeFoundsNoCluster(t *testing.T) {
	for _, file := range []string{
		stockKRaft4 + "node.id=2 listeners=PLAINTEXT://:9094,CONTROLLER://:9095",
		stockKRaft4 + "node.id=2 listeners=127.0.0.1:9094",
		stockKRaft4 + "controller.quorum.bootstrap.servers=first.invalid:9093",
		stockKRaft4 + "process.roles=Broker",
		stockZooKeeper + "broker.id=2",
		stockZooKeeper + "node.id=2",
		stockZooKeeper + "zookeeper.connect=a:2181,b:2181,c:2181/kafka",
	} {
		if _, _, err := ResolveBroker(valuesOf(file)); err == nil || !strings.Contains(err.Error(), "a cluster of its own") {
			t.Errorf("...%s: got %v", file[len(file)-50:], err)
		}
	}
}

func TestEveryRefusalCanBeMetAndSparesTheDefault(t *testing.T) {
	for _, r := range refusals {
		try := func(value string) (err error) {
			if _, ofTopic := topicNames[r.name]; ofTopic {
				_, err = ResolveTopic(Values{r.name: value}, nil)
			} else if r.name == listenerLimit.name {
				_, _, err = ResolveBroker(Values{"listener.name.plaintext." + r.name: value})
			} else {
				_, _, err = ResolveBroker(Values{r.name: value})
			}
			return err
		}
		met := false
		for _, value := range []string{"true", "false", "0", "1", "controller"} {
			met = met || strings.Contains(fmt.Sprint(try(value)), r.lack)
		}
		if !met {
			t.Errorf("no value of %s is refused", r.name)
		}
		for _, d := range append(DescribeTopic(nil, nil), DescribeBroker(nil)...) {
			if d.Name == r.name && !Acts(d.Name) && try(d.Value) != nil {
				t.Errorf("the default of %s is refused: %v", r.name, try(d.Value))
			}
		}
	}
}

func TestErrorsShowNoSecretAndNoControlCharacter(t *testing.T) {
	for _, name := range []string{
		"ssl.key.password", "ssl.keystore.pasword", "delegation.token.secret.key", "listener.name.\x1b[2J.plain.sasl.jaas.config", "\x1b[2J",
	} {
		_, _, err := ResolveBroker(Values{name: "open-sesame"})
		if err == nil || strings.Contains(err.Error(), "sesame") || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%q: got %q", name, err)
		}
	}
}

func TestOnlySCRAMsJAASIsHarmless(t *testing.T) {
	const scram = "org.apache.kafka.common.security.scram.ScramLoginModule required"
	const plain = `org.apache.kafka.common.security.plain.PlainLoginModule required user_a="b";`
	for jaas, harmless := range map[string]bool{scram + ";": true, scram + ` username="a" password="b;c";`: true, plain: false, scram + "; " + plain: false} {
		if _, _, err := ResolveBroker(Values{"listener.name.a.scram-sha-512.sasl.jaas.config": jaas}); (err == nil) != harmless {
			t.Errorf("%s: got %v", jaas, err)
		}
	}
}

func TestNearest(t *testing.T) {
	for name, want := range map[string]string{
		"log.retention.hour": "log.retention.hours", "retention.hours": "log.retention.hours", "retention.ms": "log.retention.ms",
		"log.segment.ms": "log.roll.ms", "log.retention.seconds": "log.retention.hours", "super.user": "super.users",
		"authorizer.class": "authorizer.class.name", "listener.name.out.ssl.clientauth": "listener.name.out.ssl.client.auth",
	} {
		if got, near := Nearest(name); got != want || !near {
			t.Errorf("%s: got %s, near: %t; want %s", name, got, near, want)
		}
	}
	for _, name := range []string{"", "home", "opts", "heap.opts", "version", "jmx.port", "cluster.id", "log4j.loggers", strings.Repeat("x.", 1<<19)} {
		if got, near := Nearest(name); near || !IsBrokerSetting(got) {
			t.Errorf("%.20q: got %q, near: %t", name, got, near)
		}
	}
}

func TestNoNameIsInTwoTables(t *testing.T) {
	var ofBrokers []string
	for _, d := range DescribeBroker(nil) {
		ofBrokers = append(ofBrokers, d.Name)
	}
	for _, s := range inertBrokerSettings {
		if s.traits&unlisted != 0 {
			ofBrokers = append(ofBrokers, s.name)
		}
	}
	seen := map[string]bool{}
	for _, name := range ofBrokers {
		if seen[name] {
			t.Errorf("%s is defined twice", name)
		}
		seen[name] = true
	}
}

func TestKafka3sBoundOnTimesStandsForThoseNotSet(t *testing.T) {
	for _, c := range []struct {
		own, broker  string
		past, future time.Duration
	}{
		{"", "", Forever, time.Hour},
		{"message.timestamp.difference.max.ms=5", "", 5 * time.Millisecond, 5 * time.Millisecond},
		{"message.timestamp.after.max.ms=7", "log.message.timestamp.difference.max.ms=5", 5 * time.Millisecond, 7 * time.Millisecond},
		{"", "log.message.timestamp.difference.max.ms=" + maxLong, Forever, Forever},
	} {
		got, err := ResolveTopic(valuesOf(c.own), Layers{{Values: valuesOf(c.broker)}})
		if err != nil || got.MaxPast != c.past || got.MaxFuture != c.future {
			t.Errorf("%q over %q: %v and %v, %v", c.own, c.broker, got.MaxPast, got.MaxFuture, err)
		}
	}
}

func TestVendorsSettingsAreBounded(t *testing.T) {
	values := Values{}
	for i := range maxForeignSettings {
		values[fmt.Sprint("confluent.", i)] = "x"
	}
	tooMany := maps.Clone(values)
	tooMany["confluent.more"] = "x"
	for _, c := range []struct {
		values Values
		fits   bool
	}{{values, true}, {tooMany, false}, {Values{"confluent." + strings.Repeat("x", maxNameBytes): "x"}, false}} {
		_, topicErr := ResolveTopic(c.values, nil)
		if brokerErr := CheckDynamic(c.values); (topicErr == nil) != c.fits || (brokerErr == nil) != c.fits {
			t.Errorf("%d settings: %v for a topic, %v for a broker", len(c.values), topicErr, brokerErr)
		}
	}
}

func TestWhatTheFirstReleaseTakes(t *testing.T) {
	for setting, want := range map[string]bool{
		"retention.ms=-1": true, "log.segment.bytes=1048576": true,
		"segment.bytes=1048575": false, "log.segment.bytes=14": false, "segment.jitter.ms=1": false, "no.sync=true": false,
	} {
		if name, value, _ := strings.Cut(setting, "="); FitsVersion1(name, value) != want {
			t.Errorf("%s: want %t", setting, want)
		}
	}
}

func BenchmarkResolveTopic(b *testing.B) {
	own, layers := valuesOf("cleanup.policy=compact retention.ms=-1"), Layers{{}, {}, {Values: valuesOf(stockKRaft4)}}
	for b.Loop() {
		if _, err := ResolveTopic(own, layers); err != nil {
			b.Fatal(err)
		}
	}
}
