//go:build linux

package speed

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	tricklePartitions = 3   // so that each node leads one
	trickleRate       = 100 // records a second
)

// A trickle is numbered records that go round the partitions of a topic at a low rate, with acks=all.
// A record waits from when it is due until it is acknowledged. If the producer gives it up, it waits
// until a later record of its partition is acknowledged, so that failing quickly does not shorten a pause.
type trickle struct {
	topic string
	size  int // of a value, in bytes

	mu           sync.Mutex
	due          []time.Time            // by number
	oldest       [tricklePartitions]int // the number of each partition's first record that waits, or is yet to be sent
	acknowledged map[int]bool
	errors       map[string]bool // what the producer was told, whether or not it tried again
	clockStart   time.Time       // no wait counts from earlier
	longest      time.Duration   // of the waits that have ended since clockStart
}

func newTrickle(topic string, size int) *trickle {
	tr := &trickle{topic: topic, size: size, acknowledged: map[int]bool{}, errors: map[string]bool{}}
	for partition := range tr.oldest {
		tr.oldest[partition] = partition
	}
	return tr
}

// start offers records until stop is called.
func (tr *trickle) start(t *testing.T, send func(number int)) (stop func()) {
	var enough atomic.Bool
	var sending sync.WaitGroup
	sending.Go(func() {
		offer(time.Now(), trickleRate, func(uint64) bool { return !enough.Load() }, func(due time.Time) {
			tr.mu.Lock()
			number := len(tr.due)
			tr.due = append(tr.due, due)
			tr.mu.Unlock()
			send(number)
		})
	})
	stop = func() {
		enough.Store(true)
		sending.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func (tr *trickle) acknowledge(number int) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.acknowledged[number] = true
	if oldest := &tr.oldest[number%tricklePartitions]; *oldest <= number {
		tr.longest = max(tr.longest, tr.waited(*oldest))
		*oldest = number + tricklePartitions
	}
}

// waited needs the lock.
func (tr *trickle) waited(number int) time.Duration {
	return min(time.Since(tr.due[number]), time.Since(tr.clockStart))
}

func (tr *trickle) startClock() {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.clockStart, tr.longest = time.Now(), 0
}

// waits gives the longest wait that has ended, and the longest that has not.
func (tr *trickle) waits() (ended, open time.Duration) {
	for partition := range int32(tricklePartitions) {
		open = max(open, tr.openWait(partition))
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.longest, open
}

func (tr *trickle) openWait(partition int32) time.Duration {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if number := tr.oldest[partition]; number < len(tr.due) {
		return tr.waited(number)
	}
	return 0
}

// passed tells whether every partition has acknowledged a record that was due after a moment.
func (tr *trickle) passed(moment time.Time) bool {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	last := slices.Min(tr.oldest[:]) - tricklePartitions
	return last >= 0 && tr.due[last].After(moment)
}

func (tr *trickle) noteError(text string) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.errors[text] = true
}

func (tr *trickle) errorsSeen() []string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return slices.Sorted(maps.Keys(tr.errors))
}

// Level and Log make a trickle franz-go's logger, since only its log tells of the errors that it retries.
func (*trickle) Level() kgo.LogLevel { return kgo.LogLevelDebug }

var errorCodeName = regexp.MustCompile(`\(([A-Z_]+):`)

func (tr *trickle) Log(_ kgo.LogLevel, message string, keysAndValues ...any) {
	switch {
	case message == "produced":
		for _, found := range errorCodeName.FindAllStringSubmatch(fmt.Sprint(keysAndValues...), -1) {
			tr.noteError(found[1])
		}
	case strings.HasPrefix(message, "produce request failed"):
		// The error is last. What comes before its last colon names ports, which vary.
		text := fmt.Sprint(keysAndValues[len(keysAndValues)-1])
		tr.noteError(strings.TrimSpace(text[strings.LastIndex(text, ":")+1:]))
	}
}

// throughFranzGo keeps the client's timeouts: it gives the broker 10 s for a request, and leaves a silent one after 20 s.
// It asks for metadata every second, and at once after an error.
func (tr *trickle) throughFranzGo(t *testing.T, s *system) (send func(number int)) {
	producer := s.client(t, kgo.DefaultProduceTopic(tr.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.WithLogger(tr),
		kgo.MetadataMaxAge(time.Second))
	t.Cleanup(producer.Close)
	value := make([]byte, tr.size)
	return func(number int) {
		record := &kgo.Record{Partition: int32(number % tricklePartitions), Key: binary.BigEndian.AppendUint64(nil, uint64(number)), Value: value}
		producer.Produce(t.Context(), record, func(_ *kgo.Record, err error) {
			if err != nil {
				tr.noteError("given up: " + err.Error())
				return
			}
			tr.acknowledge(number)
		})
	}
}

// throughJava uses Kafka's producer on its defaults, which waits 30 s for a request. It does not tell of the errors that it retries.
func (tr *trickle) throughJava(t *testing.T, s *system) (send func(number int)) {
	var seeds []string
	for _, n := range s.nodes {
		seeds = append(seeds, n.address)
	}
	java := exec.CommandContext(t.Context(), "java", "-XX:TieredStopAtLevel=1", "-cp", jars(), "testdata/Producer.java",
		strings.Join(seeds, ","), tr.topic, fmt.Sprint(tricklePartitions), fmt.Sprint(tr.size))
	java.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	input, err := java.StdinPipe()
	must(t, err)
	output, err := java.StdoutPipe()
	must(t, err)
	java.Stderr = t.Output()
	must(t, java.Start())
	t.Cleanup(func() { _ = java.Wait() }) // the end of the test kills it
	lines := bufio.NewScanner(output)
	if !lines.Scan() || lines.Text() != "ready" {
		t.Fatal("the Java producer did not start: ", lines.Text())
	}
	go func() {
		for lines.Scan() {
			var number int
			var outcome string
			if _, err := fmt.Sscan(lines.Text(), &number, &outcome); err == nil && outcome == "ok" {
				tr.acknowledge(number)
			} else if err == nil {
				tr.noteError("given up: " + outcome)
			}
		}
	}()
	return func(number int) { _, _ = fmt.Fprintln(input, number) } // a record that is not sent is never acknowledged
}

// checkAcknowledged fails the test unless every acknowledged record can be read, and returns how many there are.
func (tr *trickle) checkAcknowledged(t *testing.T, s *system) (count int) {
	tr.mu.Lock()
	missing := maps.Clone(tr.acknowledged)
	tr.mu.Unlock()
	count = len(missing)
	consumer := s.client(t, kgo.ConsumeTopics(tr.topic))
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for len(missing) > 0 {
		if ctx.Err() != nil {
			t.Fatalf("%d of %d acknowledged records cannot be read, from number %d", len(missing), count, slices.Min(slices.Collect(maps.Keys(missing))))
		}
		for r := range consumer.PollFetches(ctx).RecordsAll() {
			if len(r.Value) == tr.size {
				delete(missing, int(binary.BigEndian.Uint64(r.Key)))
			}
		}
	}
	return count
}
