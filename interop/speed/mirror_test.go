//go:build linux

package speed

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/interop/kafka"
)

// The section "mirror" times the first copy of a topic from one Kafka node to a new kauri node: by 'kauri mirror',
// and in Kafka's turn by MirrorMaker 2, once as shipped and once tuned. All three read the same records from the
// source's page cache, and write to a target that syncs. The clock runs from the first record at the target
// to the last, so the time to start stands apart. Each copy is then read, and compared record by record.

const (
	// mirrorMakerVersion is the newest for which connect-mirror could be fetched.
	mirrorMakerVersion = "4.3.0"
	mirroredPartitions = 8
	// sourceBatchBytes is the Java producer's default. Larger batches would favour kauri, which copies them whole.
	sourceBatchBytes = 16 << 10
)

// A backlog is what the source holds before a copy starts.
type backlog struct {
	size, records int
	codec         string // Kafka's name for it
}

var codecs = map[string]kgo.CompressionCodec{"none": kgo.NoCompression(), "lz4": kgo.Lz4Compression()}

func mirrorWorks() (works []work) {
	for _, codec := range []string{"none", "lz4"} {
		works = append(works, backlog{1 << 10, shrunk(2_000_000), codec}.work(), backlog{100, shrunk(6_000_000), codec}.work())
	}
	return works
}

func (b backlog) work() work {
	var source *stream // the systems share it
	name := fmt.Sprintf("%d records of %d B with compression %s", b.records, b.size, b.codec)
	return work{section: "mirror", name: name, noWarmUp: true, setUp: func(t *testing.T, kind *system) func() figures {
		if source == nil {
			source = b.fill(t)
		}
		if kind.name != realKafka {
			return func() figures { return source.timeCopy(t, kind.binary, "", source.startMirror) }
		}
		release, binary := kafka.FetchRelease(t, mirrorMakerVersion, "mirror"), buildKauri(t)
		return func() figures {
			f := source.timeCopy(t, binary, "", source.mirrorMaker(release, nil))
			maps.Copy(f, source.timeCopy(t, binary, "tuned: ", source.mirrorMaker(release, b.tuning())))
			return f
		}
	}}
}

// fill starts the source, and reads its records once so that the first copy does not meet a cold JVM.
func (b backlog) fill(t *testing.T) *stream {
	s, voters := newSystem(t, realKafka, 1)
	s.disposable = true
	s.configureKafka(t, voters)
	st := newStream(t, s.launch(t), shape{b.size, mirroredPartitions, 1}, defaults)
	st.text = events()
	producer := st.producer(kgo.ProducerBatchCompression(codecs[b.codec]), kgo.ProducerBatchMaxBytes(sourceBatchBytes))
	for st.sent < uint64(b.records) {
		st.send(producer)
	}
	must(t, producer.Flush(bounded(t)))
	st.checkAllAt(t, s)
	syscall.Sync()
	return st
}

// events returns text that compresses about as an application's JSON does.
func events() (text []byte) {
	random := rand.New(rand.NewPCG(1, 2))
	actions := strings.Fields("viewed added removed ordered paid shipped returned")
	for len(text) < 16<<20 {
		text = fmt.Appendf(text, `{"customer":%d,"action":%q,"item":"%08x","cents":%d,"currency":"EUR"}`,
			random.IntN(100_000), actions[random.IntN(len(actions))], random.Uint32(), random.IntN(10_000))
	}
	return text
}

// checkAllAt reads the stream's topic at a system, which must hold every record, in order, and no other.
func (st *stream) checkAllAt(t *testing.T, s *system) {
	copied := *st
	copied.t, copied.system = t, s
	copied.rewind()
	consumer := copied.consumer()
	defer consumer.Close()
	copied.check(consumer, st.sent, nil)
	copied.expectRecords(consumer, int(st.sent))
}

// A copier starts to copy a stream to a target, and returns the process that does the work.
type copier func(t *testing.T, target *system) *node

// timeCopy runs a subtest, whose end stops the processes and removes the copy. prefix goes before each unit.
func (st *stream) timeCopy(t *testing.T, binary, prefix string, start copier) (f figures) {
	t.Run("copy", func(t *testing.T) {
		target := startKauri(t, thisBuild, binary, 1)
		admin := kadm.NewClient(target.client(t))
		defer admin.Close()
		st.system.awaitQuiet(t)

		began := time.Now()
		worker := start(t, target)
		early, firstSeen := st.awaitCopied(t, admin, 1)
		all, lastSeen := st.awaitCopied(t, admin, st.sent)
		peakKiB, err := worker.status("VmHWM")
		must(t, err)
		if all == early {
			t.Fatal("the copy was too short to time")
		}
		st.checkAllAt(t, target)
		f = figures{
			prefix + "copied a second":       float64(all-early) / lastSeen.Sub(firstSeen).Seconds(),
			prefix + "s to the first record": firstSeen.Sub(began).Seconds(),
			prefix + "peak resident MiB":     peakKiB / 1024,
		}
	})
	return f
}

// awaitCopied returns how many records the target was first seen to have, once that is at least so many.
func (st *stream) awaitCopied(t *testing.T, admin *kadm.Client, least uint64) (copied uint64, seen time.Time) {
	for ctx := bounded(t); ; time.Sleep(20 * time.Millisecond) {
		ends, err := admin.ListEndOffsets(ctx, st.topic) // the topic may not be there yet
		if ctx.Err() != nil {
			t.Fatalf("%d of %d records were copied: %v", copied, st.sent, errors.Join(err, ends.Error()))
		}
		copied = 0
		ends.Each(func(end kadm.ListedOffset) { copied += uint64(max(end.Offset, 0)) })
		if copied >= least {
			return copied, time.Now()
		}
	}
}

func (st *stream) startMirror(t *testing.T, target *system) *node {
	run(t, target.binary, "mirror", "start", "--brokers", target.nodes[0].address, "--source", st.system.nodes[0].address, "--topic", st.topic)
	return target.nodes[0]
}

// mirrorMaker runs as connect-mirror-maker.sh does. Without tuning it has only the settings that single nodes
// need, and the one that keeps the topic's name.
func (st *stream) mirrorMaker(release kafka.Release, tuning kafka.Settings) copier {
	return func(t *testing.T, target *system) *node {
		settings := kafka.Settings{
			"clusters": "from,to", "from.bootstrap.servers": st.system.nodes[0].address, "to.bootstrap.servers": target.nodes[0].address,
			"from->to.enabled": "true", "from->to.topics": st.topic, "replication.factor": "1",
			"replication.policy.class": "org.apache.kafka.connect.mirror.IdentityReplicationPolicy",
		}
		for _, internal := range strings.Fields("checkpoints.topic heartbeats.topic offset-syncs.topic offset.storage status.storage config.storage") {
			settings[internal+".replication.factor"] = "1"
		}
		maps.Copy(settings, tuning)
		n := &node{command: asKafkasScripts(release, "256m", "2g", "org.apache.kafka.connect.mirror.MirrorMaker", settings.Write(t), "--clusters", "to")}
		n.start(t)
		t.Cleanup(func() { n.stop(syscall.SIGKILL) })
		return n
	}
}

// tuning gives MirrorMaker a task for each core, large fetches and batches, and several requests in flight.
// It also compresses the copy as the source is compressed, which as shipped it does not.
func (b backlog) tuning() kafka.Settings {
	return kafka.Settings{
		"tasks.max": fmt.Sprint(min(runtime.NumCPU(), mirroredPartitions)),

		"from.consumer.max.poll.records": "10000", "from.consumer.max.partition.fetch.bytes": "4194304", "from.consumer.receive.buffer.bytes": "-1",

		"to.producer.batch.size": "524288", "to.producer.linger.ms": "50", "to.producer.max.request.size": "4194304", "to.producer.send.buffer.bytes": "-1",
		"to.producer.enable.idempotence": "true", "to.producer.max.in.flight.requests.per.connection": "5", "to.producer.compression.type": b.codec,
	}
}
