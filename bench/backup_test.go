package bench

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kauri/kauri/bench/internal/rig"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// BenchmarkBackup copies a log of -log-mib: whole, again after each further MiB, and with cp and
// sync, which check nothing and are right only because no writer runs.
func BenchmarkBackup(b *testing.B) {
	const size, perCall = 1 << 10, 64
	count, opts := *logMiB<<20/size, partition.Options{SegmentBytes: *logMiB << 18}
	copyBytes := count*(size+framingBytes) + reservedBytes
	open := func(b *testing.B, dir string) *partition.Log {
		log, err := partition.Open(dir, opts)
		must(b, err)
		b.Cleanup(func() { must(b, log.Close()) })
		return log
	}
	backUp := func(b *testing.B, log *partition.Log, dir string) {
		_, err := log.Backup(b.Context(), dir)
		must(b, err)
	}
	eachInANewDir := func(b *testing.B, copyTo func(dir string)) {
		b.StopTimer()
		b.ResetTimer()
		b.SetBytes(count * size)
		for range b.N {
			dir := newScratch(b, copyBytes)
			timed(b, dir, func() { copyTo(dir.path) })
			dir.remove()
		}
	}

	b.Run("full", func(b *testing.B) {
		log := open(b, filled(b, opts, count, size, perCall))
		eachInANewDir(b, func(dir string) { backUp(b, log, dir) })
	})
	b.Run("cp+sync", func(b *testing.B) {
		if _, err := exec.LookPath("cp"); err != nil {
			b.Skip(err)
		}
		files, err := filepath.Glob(filepath.Join(filled(b, opts, count, size, perCall), "*"))
		must(b, err)
		eachInANewDir(b, func(dir string) {
			must(b, exec.CommandContext(b.Context(), "cp", append(files, dir)...).Run())
			must(b, rig.FlushDisk(dir))
		})
	})
	b.Run("incremental", func(b *testing.B) {
		log, dir := open(b, filled(b, opts, count, size, perCall)), newScratch(b, copyBytes)
		backUp(b, log, dir.path)
		more := make([]record.Record, 1<<20/size)
		for i := range more {
			more[i].Value = make([]byte, size)
		}
		b.StopTimer()
		b.ResetTimer()
		b.SetBytes(1 << 20)
		for range b.N {
			first, err := log.Append(more...)
			must(b, err)
			must(b, log.TruncateBefore(first+int64(len(more))-count/2)) // which keeps the disk used in bounds
			timed(b, dir, func() { backUp(b, log, dir.path) })
		}
	})
}
