package clients_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/security/auth/authtest"
)

// An event is a line that VerifiableProducer or VerifiableConsumer prints.
type event struct {
	Name, Value string
	Partition   int32
	Offset      int64
	Sent, Acked int

	line string
}

const acknowledged, consumed = "producer_send_success", "record_data"

// A verifiable is one of those two tools, running.
type verifiable struct {
	*process
	ended chan struct{}

	mu     sync.Mutex
	byName map[string][]event // the lines that are no event are under ""
}

func startVerifiable(t testing.TB, class string, args ...string) *verifiable {
	t.Helper()
	p := startJava(t, "UntilInputEnds.java", append([]string{"org.apache.kafka.tools." + class}, args...)...)
	v := &verifiable{process: p, ended: make(chan struct{}), byName: map[string][]event{}}
	go func() {
		defer close(v.ended)
		for lines := bufio.NewScanner(p.stdout); lines.Scan(); {
			e := event{line: lines.Text()}
			if json.Unmarshal(lines.Bytes(), &e) != nil {
				e.Name = ""
			}
			v.mu.Lock()
			v.byName[e.Name] = append(v.byName[e.Name], e)
			v.mu.Unlock()
		}
	}()
	return v
}

func (v *verifiable) events(name string) []event {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.byName[name]
}

func (v *verifiable) awaitEvents(t testing.TB, name string, count int) {
	t.Helper()
	await(t, func() error {
		if got := len(v.events(name)); got < count {
			return fmt.Errorf("%d of %s, want %d; other output: %v", got, name, count, v.events(""))
		}
		return nil
	})
}

// finish lets the tool close its client, and waits for its last line.
func (v *verifiable) finish(t testing.TB) {
	t.Helper()
	defer time.AfterFunc(patience, v.kill).Stop()
	check(t, v.stdin.Close())
	<-v.ended
	check(t, v.cmd.Wait())
	same(t, "lines that are no event", nil, linesOf(v.events("")))
}

func linesOf(events []event) (lines []string) {
	for _, e := range events {
		lines = append(lines, e.line)
	}
	return lines
}

// valuesOf returns each partition's values, whose offsets must be 0, 1, 2 and so on.
func valuesOf(t testing.TB, events []event) map[int32][]string {
	t.Helper()
	values := map[int32][]string{}
	for _, e := range events {
		if want := int64(len(values[e.Partition])); e.Offset != want {
			t.Fatalf("want offset %d, got %s", want, e.line)
		}
		values[e.Partition] = append(values[e.Partition], e.Value)
	}
	return values
}

// awaitInSync waits until every partition has all its replicas in sync, as one
// does between the steps of a rolling restart.
func (b *broker) awaitInSync(t testing.TB) {
	t.Helper()
	ctx := bounded(t)
	await(t, func() error {
		topics, err := b.admin.ListTopicsWithInternal(ctx)
		for _, topic := range topics {
			for _, p := range topic.Partitions {
				if len(p.ISR) < len(p.Replicas) {
					return fmt.Errorf("%s-%d has only %v in sync", p.Topic, p.Partition, p.ISR)
				}
			}
		}
		return err
	})
}

func TestRollingRestart(t *testing.T) {
	const topic = "rolling"
	c, b := startCluster(t, brokertest.Topic(topic, 6), brokertest.Setting("offsets.topic.num.partitions", "3"))
	common := []string{"--bootstrap-server", strings.Join(c.Addrs(), ","), "--topic", topic}

	// The tool turns retries off, and any change of leader needs one. These are the
	// producer's own defaults, and small batches, so that it writes to every partition.
	settings := authtest.Write(t, "retries=2147483647\nenable.idempotence=true\nbatch.size=256\n")
	producer := startVerifiable(t, "VerifiableProducer",
		slices.Concat(common, []string{"--acks", "-1", "--throughput", "1000", "--producer.config", settings})...)
	consumers := map[string]*verifiable{}
	for _, protocol := range []string{"classic", "consumer"} {
		consumers[protocol] = startVerifiable(t, "VerifiableConsumer",
			slices.Concat(common, []string{"--group-id", protocol, "--group-protocol", protocol, "--reset-policy", "earliest", "--verbose"})...)
	}
	flows := func() {
		t.Helper()
		goal := len(producer.events(acknowledged)) + 300
		producer.awaitEvents(t, acknowledged, goal)
		for _, consumer := range consumers {
			consumer.awaitEvents(t, consumed, goal)
		}
	}

	flows()
	for _, node := range c.Nodes {
		node.Stop()
		flows()
		node.Restart()
		b.awaitInSync(t)
	}
	flows()
	// franz-go looks for a coordinator only once, and may do so on a connection from before a restart.
	b.admin = kadm.NewClient(connectFranz(t, b.addr))

	producer.finish(t)
	same(t, "failed sends", nil, linesOf(producer.events("producer_send_error")))
	acks, totals := producer.events(acknowledged), producer.events("tool_data")
	if len(totals) != 1 || totals[0].Acked != len(acks) {
		t.Fatalf("%d sends were acknowledged, and the producer's totals are %v", len(acks), linesOf(totals))
	}
	same(t, "values sent", len(acks), totals[0].Sent)
	want := valuesOf(t, acks)
	same(t, "partitions written to", 6, len(want))
	ends := map[int32]int64{}
	for partition, values := range want {
		ends[partition] = int64(len(values))
	}
	for protocol, consumer := range consumers {
		consumer.awaitEvents(t, consumed, len(acks))
		await(t, func() error {
			if got := b.committed(t, protocol, topic); !maps.Equal(got, ends) {
				return fmt.Errorf("%s has committed %v, want %v", protocol, got, ends)
			}
			return nil
		})
		consumer.finish(t)
		same(t, "values under "+protocol, want, valuesOf(t, consumer.events(consumed)))
	}
	t.Logf("%d values were acknowledged, and read once by each group", len(acks))
}
