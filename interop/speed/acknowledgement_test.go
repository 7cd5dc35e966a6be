//go:build linux

package speed

import (
	"fmt"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// steadyLeadIn covers the start of the load, in which kauri's logs join its journal.
func steadyLeadIn() time.Duration { return min(2*time.Second, *steadyTime) }

// acknowledging has each broker on its defaults, under a light and steady load.
func acknowledging(partitions int) work {
	shape := shape{1 << 10, partitions, 1}
	return work{section: "acknowledgement", name: shape.String(), nodes: 1, noWarmUp: true, length: afterLeadIn(*steadyTime, steadyLeadIn()),
		setUp: func(t *testing.T, s *system) func() figures { return newStream(t, s, shape, defaults).steadily() }}
}

// slowSyncs is a wrapper for a node's command. It holds the thread of every sync for 2 ms, and stops
// the node for no other system call. With -D the node keeps the process id that was started.
var slowSyncs = []string{
	"strace", "-D", "-f", "--seccomp-bpf", "-qq", "-o", "/dev/null",
	"-e", "trace=fsync,fdatasync,syncfs", "-e", "inject=fsync,fdatasync,syncfs:delay_enter=2000",
}

// withSlowSyncs is the same on a node whose syncs take as long as those of a network disk.
func withSlowSyncs(partitions int) work {
	return work{section: "slow syncs", name: fmt.Sprint(partitions), nodes: 1, field: everyBuild, noWarmUp: true, length: afterLeadIn(*steadyTime, steadyLeadIn()),
		setUp: func(t *testing.T, build *system) func() figures {
			if _, err := exec.LookPath(slowSyncs[0]); err != nil {
				t.Skip(err)
			}
			s := build.startAnother(t, 1, slowSyncs...)
			return newStream(t, s, shape{1 << 10, partitions, 1}, defaults).steadily()
		}}
}

// steadily returns a turn that offers 10,000 records a second without linger, and times each from when
// it was due until it is acknowledged. The lead-in's longest wait is a figure of its own.
func (st *stream) steadily() func() figures {
	const rate = 10_000
	producer := st.producer(kgo.ProducerLinger(0))
	return func() figures {
		leading := int(rate * steadyLeadIn().Seconds())
		waits := make([]float64, leading+int(rate*steadyTime.Seconds()))
		f := figures{}
		st.metered(f, func() float64 {
			defer st.system.profile(st.t, steadyLeadIn()+*steadyTime)()
			cpu, offered := st.system.cpuSeconds(st.t), 0
			offer(time.Now(), rate, func(uint64) bool { return offered < len(waits) }, func(due time.Time) {
				wait := &waits[offered]
				offered++
				producer.Produce(st.t.Context(), st.nextRecord(), func(r *kgo.Record, err error) {
					st.acknowledged(r, err)
					*wait = millis(time.Since(due))
				})
			})
			must(st.t, producer.Flush(bounded(st.t)))
			f["broker's ns"] = (st.system.cpuSeconds(st.t) - cpu) * 1e9 / float64(len(waits))
			return float64(len(waits))
		})
		st.expectRecords(producer, int(st.sent))
		f["longest ms at the start"] = slices.Max(waits[:leading])
		for _, percent := range []float64{50, 99, 99.9} {
			f[fmt.Sprintf("p%v ms", percent)] = quantile(waits[leading:], percent/100)
		}
		return f
	}
}
