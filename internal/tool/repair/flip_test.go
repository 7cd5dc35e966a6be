package repair_test

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/tool/repair"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// holding returns a batch whose value is one that could well stand in its place.
func holding(base int64) record.Batch {
	return encode(base, record.Options{}, "first", string(encode(base+1, record.Options{}, "impostor")))
}

func varied() segments {
	return segments{
		0: {batch(0, 2), holding(2), inTransaction(4, 7)},
		5: {marker(5, 7, false), encode(6, record.Options{Codec: record.Snappy}, "a", "b")},
		8: {batch(8, 1), holding(9)},
	}
}

func compacted() segments {
	return segments{
		0:   {batch(3, 1), batch(9, 2), batch(11, 1), batch(20, 1)},
		300: {batch(302, 1)},
		600: {batch(600, 1), batch(610, 1)},
	}
}

func TestFlipEveryByte(t *testing.T) {
	slow.Sweep(t)
	kafkas := foreign(t, varied())
	kafkas.write(segment.Name(kafkas.end, kafkadir.SnapshotExt), nil)
	crashed := marked(t, varied())
	log := crashed.open()
	_, err := log.Append(record.Record{Timestamp: at(11), Value: []byte("last")})
	check(t, err)
	crashed.want[crashed.end], crashed.end = "last", crashed.end+1
	crashed = crashed.clone()
	check(t, log.Close())

	for name, c := range map[string]struct {
		sound *disk
		opts  repair.Options
	}{
		"closed":    {marked(t, varied()), keepRest},
		"truncated": {marked(t, varied()), truncate},
		"compacted": {marked(t, compacted()), keepRest},
		"Kafka's":   {kafkas, keepRest},
		"crashed":   {crashed, keepRest},
	} {
		t.Run(name, func(t *testing.T) {
			c.sound.t = t
			flipEveryByte(t, c.sound, c.opts, name == "closed" || *thorough)
		})
	}
}

func flipEveryByte(t *testing.T, sound *disk, opts repair.Options, sideFiles bool) {
	var flips, repaired, lossy int
	files := sound.files()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if !sideFiles && !strings.HasSuffix(name, segment.LogExt) {
			continue
		}
		masks := []byte{0x01}
		if *thorough {
			masks = []byte{0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40, 0x80, 0xff}
		}
		for position := range len(files[name]) {
			if rest := files[name][max(position-32, 0):]; len(rest) > 64 && strings.Trim(rest[:64], "\x00") == "" {
				continue // padding, in the mark or ahead of a writer
			}
			for _, mask := range masks {
				d := sound.clone()
				d.flip(name, position, mask)
				report, err := d.mend(opts)
				if err == nil && !opts.Truncate && lostRecords(d, report) > 2 {
					t.Errorf("%s, byte %d ^ %#x: more than one batch is lost: %+v", name, position, mask, report)
				}
				if err != nil {
					t.Fatalf("%s, byte %d ^ %#x: %v", name, position, mask, err)
				}
				flips, repaired, lossy = flips+1, repaired+min(len(report.Findings), 1), lossy+min(len(report.Lost), 1)
			}
		}
	}
	t.Logf("%d flips, %d repaired, %d with a loss", flips, repaired, lossy)
}

func lostRecords(d *disk, report repair.Report) (lost int) {
	for offset := range d.want {
		if slices.ContainsFunc(report.Lost, func(r repair.Range) bool { return r.First <= offset && offset <= r.Last }) {
			lost++
		}
	}
	return lost
}

func TestCutAndZeroEveryStretch(t *testing.T) {
	slow.Sweep(t)
	cutAndZero(t, marked(t, varied()))
	if *thorough {
		kafkas := foreign(t, varied())
		kafkas.write(segment.Name(kafkas.end, kafkadir.SnapshotExt), nil)
		cutAndZero(t, kafkas)
	}
}

func cutAndZero(t *testing.T, sound *disk) {
	tried := 0
	for base := range varied() {
		data := sound.read(logName(base))
		for position := range data {
			zeroed := slices.Clone(data)
			clear(zeroed[position:min(position+40, len(data))])
			for _, damaged := range [][]byte{data[:position], zeroed} {
				d := sound.clone()
				d.write(logName(base), damaged)
				if !d.has(manifest.MarkName) && len(damaged) < len(data) && d.plan(keepRest).Sound() {
					continue // cut between batches, which without a mark looks like compaction
				}
				if _, err := d.mend(keepRest); err != nil {
					t.Fatalf("segment %d, byte %d of %d: %v", base, position, len(damaged), err)
				}
				tried++
			}
		}
	}
	t.Logf("%d cuts and zeroed stretches", tried)
}

// FuzzMend overwrites part of a segment with any bytes. They may forge a batch,
// so it asks only that the repaired log reads and needs no second repair.
func FuzzMend(f *testing.F) {
	f.Add(uint16(70), []byte{0xff}, true, false)
	f.Add(uint16(0), []byte(batch(9, 2)), false, true)
	f.Fuzz(func(t *testing.T, position uint16, junk []byte, isMarked, cut bool) {
		d := foreign(t, varied())
		if isMarked {
			d = marked(t, varied())
		}
		name := logName([]int64{0, 5, 8}[position%3])
		data := d.read(name)
		from := int(position/3) % len(data)
		d.write(name, slices.Concat(data[:from], junk, data[min(from+len(junk), len(data)):]))
		report, err := d.apply(repair.Options{Truncate: cut}, "/backup")
		check(t, err)
		if _, _, err := d.scan(); err != nil {
			t.Fatalf("after %+v: %v", report, err)
		}
		if again := d.plan(keepRest); !again.Sound() {
			t.Fatalf("after %+v\na second repair finds %+v", report, again.Findings)
		}
	})
}

func TestADamagedLeaderEpochIsPutRightIfTheStoredSumAgrees(t *testing.T) {
	const secondBatchsEpoch = 15
	for checkpoint, restored := range map[string]bool{"0\n1\n1 0\n": true, "0\n2\n1 0\n4 7\n": false} {
		d := marked(t, plain())
		d.write(kafkadir.EpochsName, []byte(checkpoint))
		sound := d.read(logName(6))
		d.flip(logName(6), len(batch(6, 1))+secondBatchsEpoch, 0x40)
		want := d.read(logName(6))
		if restored {
			want = sound
		}
		d.expect(keepRest)
		if !bytes.Equal(d.read(logName(6)), want) {
			t.Errorf("with the checkpoint %q, the segment is not as it should be", checkpoint)
		}
	}
}
