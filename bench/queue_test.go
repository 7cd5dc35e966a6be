package bench

import (
	"fmt"
	"sync"
	"testing"

	"github.com/kauri/kauri/bench/internal/rig"
	"github.com/kauri/kauri/queue"
	"github.com/kauri/kauri/record"
)

// BenchmarkQueue has 64 writers put one record a call, and times them until one reader has
// acknowledged the last. BenchmarkAppendWriters with 64 writers and syncs is its baseline.
func BenchmarkQueue(b *testing.B) {
	for _, c := range []struct {
		limit    int // of each Next
		maxBytes int64
	}{{1000, 0}, {1000, 1 << 30}, {1000, 64 << 20}, {1, 0}} {
		for _, size := range smallSizes {
			b.Run(fmt.Sprintf("limit=%d/cap=%dMiB/%s", c.limit, c.maxBytes>>20, sizeName(size)), func(b *testing.B) {
				inLaps(b, 1, size, func(dir scratch, calls int) {
					q, err := queue.Open(dir.path, queue.Options{Readers: []string{"reader"}, MaxBytes: c.maxBytes})
					must(b, err)
					timed(b, dir, func() { passThrough(b, q, calls, size, c.limit) })
					must(b, q.Close())
				})
				reportRecords(b, 1)
			})
		}
	}
}

func passThrough(b *testing.B, q *queue.Queue, calls, size, limit int) {
	const writers = 64
	var group sync.WaitGroup
	defer group.Wait()
	for writer := range writers {
		group.Go(func() {
			records := make([]record.Record, 1)
			for call := writer; call < calls; call += writers {
				records[0].Value = rig.Payload(int64(call), size)
				if _, err := q.Put(b.Context(), records...); err != nil {
					b.Error(err)
					_ = q.Close() // or the reader would wait for ever
					return
				}
			}
		})
	}
	reader, err := q.Reader("reader")
	must(b, err)
	for next := int64(0); next < int64(calls); {
		records, err := reader.Next(b.Context(), limit)
		must(b, err)
		next = records[len(records)-1].Offset + 1
		must(b, reader.Ack(next))
	}
}
