package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/kauri/kauri/bench/internal/rig"
	"github.com/kauri/kauri/partition"
)

// BenchmarkGrowth shows what ten times the data does to a random Get and to Open.
func BenchmarkGrowth(b *testing.B) {
	const size, perCall = 1 << 10, 16
	for _, mib := range []int64{40, 400, 4000} {
		b.Run(fmt.Sprint(mib), func(b *testing.B) {
			dir, count := b.TempDir(), mib<<20/size
			must(b, rig.Fill(dir, partition.Options{}, count, size, perCall))
			cost, err := rig.Reopen(dir)
			must(b, err)
			log, err := partition.Open(dir, partition.Options{})
			must(b, err)
			for random := rand.New(rand.NewPCG(1, 1)); b.Loop(); {
				offset := random.Int64N(count)
				r, err := log.Get(offset)
				must(b, err)
				must(b, rig.Check(offset, size, r.Value))
			}
			b.ReportMetric(float64(cost.Time)/float64(time.Microsecond), "open-µs")
			must(b, log.Close())
		})
	}
}
