//go:build linux

package speed

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// crowded has a node of its own, with 4,096 file descriptors, and writes to each of its partitions.
func crowded(partitions int) work {
	return work{section: "partitions", name: fmt.Sprint(partitions), nodes: 1, field: everyBuild, noWarmUp: true, setUp: func(t *testing.T, build *system) func() figures {
		s := build.startAnother(t, 1, fewDescriptors...)
		profiled := s.profile(t, *turnTime)
		n, began := s.nodes[0], time.Now()
		st := newStream(t, s, shape{100, partitions, 1}, defaults)
		creating := time.Since(began)
		profiled()
		s.awaitQuiet(t)

		// restart times an acknowledgement from the last partition, and then the end offset of every one.
		restart := func(signal syscall.Signal) (stopped, first, all float64) {
			st.producer().Close()
			began := time.Now()
			n.stop(signal)
			stopped, began = millis(time.Since(began)), time.Now()
			n.start(t)
			n.awaitListener(t)
			defer s.profile(t, *turnTime)()
			client := s.client(t, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.DefaultProduceTopic(st.topic))
			defer client.Close()
			must(t, client.ProduceSync(bounded(t), st.nextRecord()).FirstErr())
			first = millis(time.Since(began))
			ends, err := kadm.NewClient(client).ListEndOffsets(bounded(t), st.topic)
			must(t, err)
			must(t, ends.Error())
			return stopped, first, millis(time.Since(began))
		}
		return func() figures {
			const idleTime = 5 * time.Second
			f := figures{"ms to create": millis(creating)}
			f["ms to stop"], f["ms to serve after a stop"], f["ms to serve all after a stop"] = restart(syscall.SIGTERM)
			_, f["ms to serve after a kill"], f["ms to serve all after a kill"] = restart(syscall.SIGKILL)
			st.producer().Close()
			st.catchUp(figures{})
			f["resident MiB"] = s.residentMiB(t)
			s.awaitRest(t)
			cpu := s.cpuSeconds(t)
			time.Sleep(idleTime)
			f["% of a core when idle"] = 100 * (s.cpuSeconds(t) - cpu) / idleTime.Seconds()
			return f
		}
	}}
}

// atItsPeak gives the most that a new node with 4,096 descriptors holds while it is used.
func atItsPeak(name string, use func(t *testing.T, s *system)) work {
	return work{section: "limits", name: name, nodes: 1, field: thisBuildOnly, noWarmUp: true, setUp: func(t *testing.T, build *system) func() figures {
		return func() (peaks figures) {
			t.Run("turn", func(t *testing.T) { // so that the node and its files go before the next turn
				s := build.startAnother(t, 1, fewDescriptors...)
				peaks = s.nodes[0].peaksDuring(t, func() { use(t, s) })
			})
			return peaks
		}
	}}
}

// manyPartitions creates them, writes to each, and reads each.
func manyPartitions(count int) work {
	return atItsPeak(fmt.Sprint(count, " partitions"), func(t *testing.T, s *system) {
		st := newStream(t, s, shape{100, count, 1}, defaults)
		defer s.profile(t, *turnTime)()
		st.producer().Close()
		st.catchUp(figures{})
		s.awaitRest(t)
	})
}

// segmentValues fill one segment. The first is long enough for the second to get an index entry, so
// that both indexes have to be loaded.
var segmentValues = [][]byte{bytes.Repeat([]byte("a"), 4200), bytes.Repeat([]byte("b"), 100)}

// manySegments has the node adopt partitions of many segments each, and reads every record.
func manySegments(partitions, segments int) work {
	const topic = "segments"
	return atItsPeak(fmt.Sprint(partitions*segments, " segments"), func(t *testing.T, s *system) {
		original := writeSegments(t, segments)
		for i := range partitions {
			cloneLog(t, original, filepath.Join(s.nodes[0].dir, fmt.Sprint(topic, "-", i)))
		}
		admin := kadm.NewClient(s.client(t))
		defer admin.Close()
		admin.SetTimeoutMillis(120_000)
		_, err := admin.CreateTopic(bounded(t), int32(partitions), 1, map[string]*string{"retention.ms": new("-1")}, topic)
		must(t, err)
		s.awaitInSync(t, topic)

		defer s.profile(t, *turnTime)()
		consumer := s.client(t, kgo.ConsumeTopics(topic))
		defer consumer.Close()
		next := make([]int, partitions)
		for left := partitions * segments * len(segmentValues); left > 0; {
			fetches := consumer.PollFetches(bounded(t))
			must(t, fetches.Err())
			for r := range fetches.RecordsAll() {
				number := next[r.Partition]
				if binary.BigEndian.Uint64(r.Key) != uint64(number) || !bytes.Equal(r.Value, segmentValues[number%len(segmentValues)]) {
					t.Fatalf("record %d of partition %d came back wrong", number, r.Partition)
				}
				next[r.Partition]++
				left--
			}
		}
	})
}

func writeSegments(t *testing.T, segments int) (dir string) {
	dir = t.TempDir()
	log, err := partition.Open(dir, partition.Options{NoSync: true, SegmentBytes: 5000})
	must(t, err)
	for number := range segments * len(segmentValues) {
		_, err := log.Append(record.Record{Key: binary.BigEndian.AppendUint64(nil, uint64(number)), Value: segmentValues[number%len(segmentValues)]})
		must(t, err)
	}
	must(t, log.Close())
	if made, _ := filepath.Glob(filepath.Join(dir, "*.log")); len(made) != segments {
		t.Fatalf("the log has %d segments, and should have %d", len(made), segments)
	}
	return dir
}

// cloneLog makes hard links of the sealed segments, which nobody writes to, and copies the rest.
// That is many times quicker than writing them. The broker still opens each name by itself.
func cloneLog(t *testing.T, from, to string) {
	segments, err := filepath.Glob(filepath.Join(from, "*.log"))
	must(t, err)
	last := strings.TrimSuffix(filepath.Base(slices.Max(segments)), ".log")
	files, err := os.ReadDir(from)
	must(t, err)
	must(t, os.Mkdir(to, 0o700))
	for _, file := range files {
		original, clone := filepath.Join(from, file.Name()), filepath.Join(to, file.Name())
		if sealed := file.Name()[0] == '0' && !strings.HasPrefix(file.Name(), last); sealed {
			must(t, os.Link(original, clone))
			continue
		}
		data, err := os.ReadFile(original)
		must(t, err)
		must(t, os.WriteFile(clone, data, 0o600))
	}
}

// besideIdle compares the CPU time of some steps on two clusters, of which one also has what crowd
// makes. prepare returns the function that takes the steps and gives the milliseconds for one.
func besideIdle(name string, nodes int, crowd func(*testing.T, *system), prepare func(*testing.T, *system) func() float64) work {
	return work{section: "beside idle", name: name, nodes: 1, field: everyBuild, setUp: func(t *testing.T, build *system) func() figures {
		empty, full := build.startAnother(t, nodes), build.startAnother(t, nodes)
		crowd(t, full)
		onEmpty, onFull := prepare(t, empty), prepare(t, full)
		full.awaitRest(t)
		full.awaitQuiet(t)
		return func() figures {
			none := onEmpty()
			defer full.profile(t, *turnTime)()
			many := onFull()
			return figures{"CPU ms beside none": none, "CPU ms beside them": many, "ratio": many / none}
		}
	}}
}

// cpuMillisEach repeats a step, and counts what the nodes do until they are quiet again.
func (s *system) cpuMillisEach(t *testing.T, steps int, step func()) float64 {
	before := s.cpuSeconds(t)
	for range steps {
		step()
	}
	s.awaitQuiet(t)
	return (s.cpuSeconds(t) - before) * 1000 / float64(steps)
}

// createTopics makes topics of one partition, in one request.
func createTopics(t *testing.T, admin *kadm.Client, count int) (names []string) {
	for range count {
		names = append(names, rand.Text())
	}
	created, err := admin.CreateTopics(bounded(t), 1, 1, nil, names...)
	must(t, err)
	must(t, created.Error())
	return names
}

func newTopicBeside(topics int) work {
	const perRequest, steps = 200, 100
	newAdmin := func(t *testing.T, s *system) *kadm.Client {
		admin := kadm.NewClient(s.client(t))
		t.Cleanup(admin.Close)
		admin.SetTimeoutMillis(120_000)
		return admin
	}
	crowd := func(t *testing.T, s *system) {
		admin := newAdmin(t, s)
		for left := topics; left > 0; left -= perRequest {
			createTopics(t, admin, min(left, perRequest))
		}
	}
	return besideIdle(fmt.Sprintf("A new topic beside %d topics", topics), 1, crowd, func(t *testing.T, s *system) func() float64 {
		admin := newAdmin(t, s)
		return func() float64 {
			var names []string
			each := s.cpuMillisEach(t, steps, func() { names = append(names, createTopics(t, admin, 1)...) })
			deleted, err := admin.DeleteTopics(bounded(t), names...)
			must(t, err)
			must(t, deleted.Error())
			s.awaitQuiet(t)
			return each
		}
	})
}

func replicatedProduceBeside(partitions int) work {
	const replicas, steps = 3, 500
	crowd := func(t *testing.T, s *system) {
		newStream(t, s, shape{100, partitions, replicas}, defaults).producer().Close()
	}
	return besideIdle(fmt.Sprintf("A replicated produce beside %d partitions", partitions), replicas, crowd, func(t *testing.T, s *system) func() float64 {
		st := newStream(t, s, shape{1 << 10, 1, replicas}, defaults)
		producer := st.producer(kgo.ProducerLinger(0))
		return func() float64 {
			ctx := bounded(t)
			return s.cpuMillisEach(t, steps, func() { must(t, producer.ProduceSync(ctx, st.nextRecord()).FirstErr()) })
		}
	})
}
