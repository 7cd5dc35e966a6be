package backup_test

import (
	"flag"
	"runtime"
	"runtime/metrics"
	"sync"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	partitions = flag.Int("partitions", 0, "measure a node with so many partitions")
	mebibytes  = flag.Int("mib", 16, "the records that the measured node has, in MiB")
)

// produceAcross spreads values of 1 KiB over a topic's partitions.
func (n *node) produceAcross(topic string, count int) {
	c := n.connect(kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer c.Close()
	var outcome kgo.FirstErrPromise
	value := make([]byte, 1<<10)
	for i := range count {
		c.Produce(n.ctx, &kgo.Record{Topic: topic, Partition: int32(i * *partitions / count), Value: value}, outcome.Promise())
	}
	must(n.site, outcome.Err())
}

// measure logs how long work takes, and by how much the live heap grows at most.
func measure(t *testing.T, what string, work func()) {
	live := func() uint64 {
		samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(samples)
		return samples[0].Value.Uint64()
	}
	runtime.GC()
	before, began, done := live(), time.Now(), make(chan struct{})
	peak := before
	var watching sync.WaitGroup
	watching.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(10 * time.Millisecond):
				peak = max(peak, live())
			}
		}
	})
	func() {
		defer close(done)
		work()
	}()
	watching.Wait()
	t.Logf("%-34s %6.1f s %10s", what, time.Since(began).Seconds(), humanize.IBytes(peak-before))
}

func TestScale(t *testing.T) {
	if *partitions == 0 {
		t.Skip("it runs with -partitions")
	}
	s := onDisk(t)
	clear(s.settings)
	n := s.start("data")
	n.create("t", int32(*partitions))
	n.produceAcross("t", max(*mebibytes<<10, *partitions))
	measure(t, "the first backup", func() { s.backUp("data", "backup") })
	measure(t, "a backup with no change", func() { s.backUp("data", "backup") })
	n.produceAcross("t", *partitions)
	measure(t, "a backup of one more record in each", func() { s.backUp("data", "backup") })
	want, err := n.ListEndOffsets(n.ctx, "t")
	must(t, err)
	n.stop()

	measure(t, "the restore", func() { must(t, errorOf(s.tryRestore("restored", "backup"))) })
	n = s.start("restored")
	got, err := n.ListEndOffsets(n.ctx, "t")
	must(t, err)
	for index, end := range want["t"] {
		same(t, "a restored partition's end", got["t"][index].Offset, end.Offset)
	}
}
