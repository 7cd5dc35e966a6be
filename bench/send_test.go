package bench

import (
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"testing"

	"github.com/kauri/kauri/bench/internal/rig"
	"github.com/kauri/kauri/partition"
)

// BenchmarkSend sends ranges of a log to a loopback socket. Only on Linux is
// there sendfile, and only from 32 KiB up. cpu-ms/GiB is the sender's time.
func BenchmarkSend(b *testing.B) {
	const size, perCall = 1 << 10, 16
	log := filledLog(b, size, perCall)
	for _, rangeBytes := range []int{64 << 10, 256 << 10, 1 << 20} {
		b.Run("sendfile/"+sizeName(rangeBytes), func(b *testing.B) {
			send(b, log, rangeBytes, loopback(b))
		})
		b.Run("copy/"+sizeName(rangeBytes), func(b *testing.B) {
			send(b, log, rangeBytes, struct{ io.Writer }{loopback(b)}) // hides the socket
		})
	}
}

func send(b *testing.B, log *partition.Log, rangeBytes int, to io.Writer) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	b.ReportAllocs()
	// Ranges end with their segment, so the bytes are counted as they go.
	var sent, offset int64
	before := rig.ThreadCPU()
	for b.Loop() {
		batches, _, err := log.ReadBatches(offset, log.EndOffset(), int64(rangeBytes))
		must(b, err)
		n, err := batches.WriteTo(to)
		must(b, errors.Join(err, batches.Close()))
		sent += n
		offset = (offset + int64(rangeBytes>>10)) % log.EndOffset()
	}
	b.SetBytes(sent / int64(b.N))
	if cpu := rig.ThreadCPU() - before; cpu > 0 {
		b.ReportMetric(cpu.Seconds()*1000/(float64(sent)/(1<<30)), "cpu-ms/GiB")
	}
}

// loopback returns a socket whose peer discards all that it is sent.
func loopback(b *testing.B) net.Conn {
	listener, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	must(b, err)
	sender, err := new(net.Dialer).DialContext(b.Context(), "tcp", listener.Addr().String())
	must(b, err)
	receiver, err := listener.Accept()
	must(b, errors.Join(err, listener.Close()))
	drained := make(chan error)
	go func() {
		// io.Discard would read 8 KiB at a time, and be the bottleneck.
		buffer := make([]byte, 256<<10)
		for {
			if _, err := receiver.Read(buffer); err != nil {
				drained <- receiver.Close()
				return
			}
		}
	}()
	b.Cleanup(func() { must(b, errors.Join(sender.Close(), <-drained)) })
	return sender
}

// BenchmarkCheck is what a fetch of old batches costs before they are sent, from the page cache.
func BenchmarkCheck(b *testing.B) {
	const rangeBytes = 1 << 20
	for _, batch := range []struct{ size, records int }{{100, 1}, {1 << 10, 16}, {1 << 10, 900}} {
		b.Run(fmt.Sprintf("%s/records=%d", sizeName(batch.size), batch.records), func(b *testing.B) {
			log := filledLog(b, batch.size, batch.records)
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			b.ReportAllocs()
			var checked, offset int64
			before := rig.ThreadCPU()
			for b.Loop() {
				batches, span, err := log.ReadCheckedBatches(offset, log.EndOffset(), rangeBytes, partition.Checks{})
				must(b, err)
				must(b, batches.Close())
				checked, offset = checked+span.Bytes, span.Next%log.EndOffset()
			}
			b.SetBytes(checked / int64(b.N))
			if cpu := rig.ThreadCPU() - before; cpu > 0 {
				b.ReportMetric(cpu.Seconds()*1000/(float64(checked)/(1<<30)), "cpu-ms/GiB")
			}
		})
	}
}
