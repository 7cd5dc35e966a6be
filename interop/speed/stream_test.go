//go:build linux

package speed

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

type shape struct{ size, partitions, replicas int }

func (s shape) String() string {
	return fmt.Sprintf("%d B, %d partition(s), %d replica(s)", s.size, s.partitions, s.replicas)
}

type syncMode string

const (
	neitherSyncs syncMode = "neither syncs"
	bothSync     syncMode = "both sync"
	defaults     syncMode = "only kauri syncs"
)

// A stream is numbered records that go round the partitions of a topic, as keyed ones would.
type stream struct {
	shape
	t      *testing.T
	system *system
	topic  string
	value  []byte
	text   []byte // if set, each value is another piece of this

	sent, read uint64
	next       []uint64 // the number due from each partition
}

func newStream(t *testing.T, s *system, shape shape, mode syncMode) *stream {
	st := &stream{shape: shape, t: t, system: s, value: make([]byte, shape.size)}
	st.topic = s.createTopic(t, shape.partitions, mode == bothSync || mode == defaults && s.name != realKafka)
	_, _ = rand.Read(st.value)
	st.rewind()
	return st
}

// rewind makes every record unread.
func (st *stream) rewind() {
	st.read, st.next = 0, nil
	for i := range uint64(st.partitions) {
		st.next = append(st.next, i)
	}
}

func (st *stream) valueOf(number uint64) []byte {
	if st.text == nil {
		return st.value
	}
	return st.text[number*uint64(st.size)%uint64(len(st.text)-st.size):][:st.size]
}

// producer is idempotent and asks for every replica, as by default.
func (st *stream) producer(opts ...kgo.Opt) *kgo.Client {
	producer := st.system.client(st.t, append([]kgo.Opt{
		kgo.DefaultProduceTopic(st.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MaxBufferedRecords(100_000), kgo.MaxBufferedBytes(32 << 20),
	}, opts...)...)
	st.t.Cleanup(producer.Close) // which may be called twice
	for range st.partitions {    // to connect
		st.send(producer)
	}
	must(st.t, producer.Flush(bounded(st.t)))
	st.system.loadedAt = time.Now()
	return producer
}

func (st *stream) nextRecord() *kgo.Record {
	r := &kgo.Record{Partition: int32(st.sent % uint64(st.partitions)), Key: binary.BigEndian.AppendUint64(nil, st.sent), Value: st.valueOf(st.sent)}
	st.sent++
	return r
}

func (st *stream) send(producer *kgo.Client) {
	producer.Produce(st.t.Context(), st.nextRecord(), st.acknowledged)
}

func (st *stream) acknowledged(_ *kgo.Record, err error) {
	if err != nil {
		st.t.Error(err)
	}
}

// flood sends as fast as it can for a time, and returns how many.
func (st *stream) flood(producer *kgo.Client, length time.Duration) float64 {
	first := st.sent
	for began := time.Now(); time.Since(began) < length; {
		for range 100 {
			st.send(producer)
		}
	}
	must(st.t, producer.Flush(bounded(st.t)))
	return float64(st.sent - first)
}

// consumer starts at what has not been read.
func (st *stream) consumer() *kgo.Client {
	from := map[int32]kgo.Offset{}
	for i, next := range st.next {
		from[int32(i)] = kgo.NewOffset().At(int64(next) / int64(st.partitions))
	}
	return st.system.client(st.t, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{st.topic: from}))
}

// check reads until so many records have been read in all, and compares each.
func (st *stream) check(consumer *kgo.Client, until uint64, each func(number uint64, arrived time.Time)) {
	for ctx := bounded(st.t); st.read < until; {
		fetches := consumer.PollFetches(ctx)
		must(st.t, fetches.Err())
		arrived := time.Now()
		for r := range fetches.RecordsAll() {
			number := st.next[r.Partition]
			if binary.BigEndian.Uint64(r.Key) != number || !slices.Equal(r.Value, st.valueOf(number)) {
				st.t.Fatalf("record %d came back wrong", number)
			}
			st.next[r.Partition], st.read = number+uint64(st.partitions), st.read+1
			if each != nil {
				each(number, arrived)
			}
		}
	}
}

// timed adds the rate of some work, the broker's time for it, and the client's share of both their times.
func (st *stream) timed(f figures, verb string, work func() (records float64)) {
	began, broker, client := time.Now(), st.system.cpuSeconds(st.t), ownCPUSeconds(st.t)
	records := work()
	took, broker, client := time.Since(began).Seconds(), st.system.cpuSeconds(st.t)-broker, ownCPUSeconds(st.t)-client
	f[verb+" a second"], f[verb+": broker's ns"], f[verb+": client's cores"] = records/took, broker*1e9/records, client/took
}

// catchUp reads what has been sent.
func (st *stream) catchUp(f figures) { st.timedCatchUp(f, "consumed") }

func (st *stream) timedCatchUp(f figures, verb string) {
	st.timed(f, verb, func() float64 {
		consumer, first := st.consumer(), st.read
		defer consumer.Close()
		st.check(consumer, st.sent, nil)
		return float64(st.read - first)
	})
	st.system.awaitQuiet(st.t)
}

// elections counts the changes of leader that the topic has seen.
func (st *stream) elections() (count float64) {
	admin := kadm.NewClient(st.system.client(st.t))
	defer admin.Close()
	topics, err := admin.ListTopics(bounded(st.t), st.topic)
	must(st.t, err)
	for _, p := range topics[st.topic].Partitions {
		count += float64(p.LeaderEpoch)
	}
	return count
}

// leadIn is the load before a turn's clock starts, so that the turn measures a steady state.
func leadIn() time.Duration { return min(time.Second, *turnTime) }

func afterLeadIn(length, leadIn time.Duration) string {
	return fmt.Sprintf("%v, after %v of the same load", length, leadIn)
}

// atFullLoad is one turn of a producer. flood returns how many records it has had acknowledged.
func (st *stream) atFullLoad(flood func(time.Duration) (records float64)) figures {
	f := figures{}
	st.metered(f, func() (records float64) {
		untimed := flood(leadIn())
		defer st.system.profile(st.t, *turnTime)()
		st.timed(f, "produced", func() float64 {
			records = flood(*turnTime)
			return records
		})
		return untimed + records
	})
	f["resident MiB"] = st.system.residentMiB(st.t)
	if st.replicas > 1 {
		f["elections"] = st.elections()
	}
	return f
}

// metered adds the bytes that reach the disk for each byte of the values that are produced. What a
// broker has left in the page cache is flushed, and counts too.
func (st *stream) metered(f figures, produce func() (records float64)) {
	before, known := st.system.diskBytesWritten(st.t)
	records := produce()
	st.system.loadedAt = time.Now()
	if after, _ := st.system.diskBytesWritten(st.t); known {
		f["disk bytes a byte"] = (after - before) / (records * float64(st.size))
	}
}

func streaming(shape shape, mode syncMode) work {
	return work{section: string(mode), name: shape.String(), nodes: shape.replicas, length: afterLeadIn(*turnTime, leadIn()), setUp: func(t *testing.T, s *system) func() figures {
		st := newStream(t, s, shape, mode)
		producer := st.producer()
		return func() figures {
			f := st.atFullLoad(func(length time.Duration) float64 { return st.flood(producer, length) })
			st.catchUp(f)
			return f
		}
	}}
}

// catchingUp has the same records consumed three times: just after they were written,
// and then twice when kauri has to check them, from the page cache and from the disk.
func catchingUp(shape shape, records int) work {
	return work{section: "catching up", name: shape.String(), nodes: shape.replicas, setUp: func(t *testing.T, s *system) func() figures {
		st := newStream(t, s, shape, neitherSyncs)
		return func() figures {
			producer := st.producer()
			for range records {
				st.send(producer)
			}
			must(t, producer.Flush(bounded(t)))
			producer.Close()

			f := figures{}
			next, read := slices.Clone(st.next), st.read
			consumeAll := func(how string) {
				st.next, st.read = slices.Clone(next), read
				st.timedCatchUp(f, how)
			}
			consumeAll("fresh")
			s.forgetWhatIsSound(t, st.topic)
			consumeAll("cached")
			s.forgetWhatIsSound(t, st.topic)
			s.dropCache(t)
			consumeAll("from disk")
			return f
		}
	}}
}

// forgetWhatIsSound restarts kauri, so that it has neither written nor checked a record.
// Kafka checks none either way, and is left running so that it keeps its compiled code.
func (s *system) forgetWhatIsSound(t *testing.T, topic string) {
	syscall.Sync()
	if s.name == realKafka {
		return
	}
	for _, n := range s.nodes {
		n.stop(syscall.SIGTERM)
		n.start(t)
		n.awaitListener(t)
	}
	s.awaitInSync(t, topic)
}

// offer calls send with the time that each record is due, at a fixed rate, however late that is.
func offer(began time.Time, rate float64, goOn func(number uint64) bool, send func(due time.Time)) {
	for number := uint64(0); goOn(number); number++ {
		due := dueTime(began, rate, number)
		time.Sleep(time.Until(due))
		send(due)
	}
}

func dueTime(began time.Time, rate float64, number uint64) time.Time {
	return began.Add(time.Duration(float64(number) / rate * 1e9))
}

// tailing offers half of Kafka's top rate, and times each record from when it was due until a consumer has it.
func tailing(shape shape) work {
	return work{section: "latency", name: shape.String(), nodes: shape.replicas, length: (2 * *turnTime).String(), setUp: func(t *testing.T, s *system) func() figures {
		top := results[[3]string{string(neitherSyncs), shape.String(), "produced a second"}]
		if top == nil || top.Theirs == nil {
			t.Skip("it needs Kafka's rate at the same work")
		}
		rate, st := median(top.Theirs)/2, newStream(t, s, shape, neitherSyncs)
		producer, consumer := st.producer(kgo.ProducerLinger(0)), st.consumer()
		t.Cleanup(consumer.Close)
		st.check(consumer, st.sent, nil)
		return func() figures {
			first, count := st.sent, uint64(2*rate*turnTime.Seconds())
			delays, began := make([]float64, 0, count), time.Now()
			var sending sync.WaitGroup
			defer sending.Wait()
			sending.Go(func() {
				offer(began, rate, func(number uint64) bool { return number < count }, func(time.Time) { st.send(producer) })
			})
			st.check(consumer, first+count, func(number uint64, arrived time.Time) {
				delays = append(delays, millis(arrived.Sub(dueTime(began, rate, number-first))))
			})
			f := figures{"offered a second": rate}
			slices.Sort(delays)
			for _, percent := range []float64{50, 90, 99, 99.9} {
				f[fmt.Sprintf("p%v ms", percent)] = delays[int(percent/100*float64(count))]
			}
			return f
		}
	}}
}

// kafkasTools is a cross-check with kafka-producer-perf-test and kafka-consumer-perf-test. Neither broker syncs.
func kafkasTools(size, count int) work {
	return work{section: "tools", name: shape{size, 1, 1}.String(), nodes: 1, noWarmUp: true, setUp: func(t *testing.T, s *system) func() figures {
		topic, address := s.createTopic(t, 1, false), s.nodes[0].address
		tool := func(pattern, class string, args ...string) float64 {
			output := run(t, "java", append([]string{"-cp", jars(), "org.apache.kafka.tools." + class, "--topic", topic}, args...)...)
			found := regexp.MustCompile(pattern).FindStringSubmatch(output)
			if found == nil {
				t.Fatal(output)
			}
			figure, err := strconv.ParseFloat(found[1], 64)
			must(t, err)
			return figure
		}
		return func() figures {
			cpu := s.cpuSeconds(t)
			f := figures{"produced a second": tool(fmt.Sprint(`(?m)^`, count, ` records sent, ([\d.]+) records/sec.*99.9th`), "ProducerPerformance",
				"--num-records", fmt.Sprint(count), "--record-size", fmt.Sprint(size), "--throughput", "-1", "--bootstrap-server", address)}
			f["produced: broker's ns"] = (s.cpuSeconds(t) - cpu) * 1e9 / float64(count)
			f["consumed a second"] = tool(`, ([\d.]+)\s*$`, "ConsumerPerformance", "--bootstrap-server", address, "--num-records", fmt.Sprint(count))
			return f
		}
	}}
}

// warmUp sends many small requests, which is what makes a JVM compile its paths.
func (s *system) warmUp(t *testing.T) {
	for _, mode := range []syncMode{neitherSyncs, bothSync} {
		st := newStream(t, s, shape{100, 64, len(s.nodes)}, mode)
		producer := st.producer(kgo.ProducerLinger(0))
		for began := time.Now(); time.Since(began) < *warmTime*time.Duration(len(s.nodes))/2; {
			st.flood(producer, *turnTime)
			st.catchUp(figures{})
		}
	}
}
