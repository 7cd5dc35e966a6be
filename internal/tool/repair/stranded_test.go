package repair_test

import (
	"io"
	"log/slog"
	"maps"
	"slices"
	"testing"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/repair"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// rottenAboveTheMark returns a crashed log whose mark ends at offset 19. Three batches
// follow, and a bit has flipped at the given byte of the first.
func rottenAboveTheMark(t *testing.T, position int) *disk {
	d := marked(t, plain())
	log := d.open()
	_, err := log.Append(record.Record{Timestamp: at(18), Value: []byte("last")})
	check(t, err)
	check(t, log.Sync())
	d.want[18], d.end = "last", 19
	d = d.on(d.memory.Crash(1))
	check(t, log.Close())
	stored := d.read(logName(12))[:log.Stats().Bytes-int64(len(d.read(logName(0)))+len(d.read(logName(6))))]
	d.write(logName(12), slices.Concat(stored, batch(19, 1), batch(20, 2), batch(22, 1)))
	d.flip(logName(12), len(stored)+position, 1)
	check(t, d.Sync())
	return d
}

func (d *disk) asideFiles() map[string]string {
	files := d.files()
	maps.DeleteFunc(files, func(name, _ string) bool { return !manifest.IsAside(name) })
	return files
}

func TestSoundBatchesAboveTheMarkAreSetAsideAsOpenDoes(t *testing.T) {
	const leaderEpochStart, leaderEpochEnd = 12, 16 // nothing above the mark vouches for those bytes
	for position := range len(batch(19, 1)) {
		if position >= leaderEpochStart && position < leaderEpochEnd {
			continue
		}
		rotten := rottenAboveTheMark(t, position)
		opened := rotten.clone()
		log, err := partition.Open(logPath, partition.Options{FS: opened.memory, Logger: slog.New(slog.NewTextHandler(io.Discard, nil))})
		check(t, err)
		check(t, log.Close())
		want := opened.asideFiles()

		alsoBelow := rotten.clone()
		alsoBelow.flip(logName(6), 140, 1)
		for d, opts := range map[*disk]repair.Options{rotten.clone(): keepRest, rotten: truncate, alsoBelow: keepRest} {
			_, err := d.mend(opts)
			check(t, err)
			if got := d.asideFiles(); len(got) != 1 || !maps.Equal(got, want) {
				t.Fatalf("byte %d: the repair set aside %q, and Open %q", position, got, want)
			}
		}
	}
}
