//go:build linux

package speed

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// crowded has a node of its own, with 4,096 file descriptors, and writes to each of its partitions.
func crowded(partitions int) work {
	return work{section: "partitions", name: fmt.Sprint(partitions), nodes: 1, oursOnly: true, noWarmUp: true, setUp: func(t *testing.T, _ *system) func() figures {
		s := startKauri(t, 1, "sh", "-c", `ulimit -n 4096 && exec "$@"`, "sh")
		n, began := s.nodes[0], time.Now()
		st := newStream(t, s, shape{100, partitions, 1}, defaults)
		creating := time.Since(began)

		// restart times an acknowledgement from the last partition, and then the end offset of every one.
		restart := func(signal syscall.Signal) (stopped, first, all float64) {
			st.producer().Close()
			began := time.Now()
			n.stop(signal)
			stopped, began = millis(time.Since(began)), time.Now()
			n.start(t)
			n.awaitListener(t)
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
			cpu := s.cpuSeconds(t)
			time.Sleep(idleTime)
			f["% of a core when idle"] = 100 * (s.cpuSeconds(t) - cpu) / idleTime.Seconds()
			return f
		}
	}}
}
