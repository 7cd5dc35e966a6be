package queue_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/queue"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/repair"
	"github.com/kauri/kauri/vfs"
)

func unattended(maxBytes int64) queue.Options {
	return queue.Options{Readers: readers("a"), MaxBytes: maxBytes, SetAsideDamage: true}
}

// drain returns the offsets up to the queue's end, and acknowledges them. It needs a synctest bubble.
func drain(t *testing.T, r *queue.Reader) (offsets []int64) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	for {
		records, err := r.Next(ctx, 100)
		if errors.Is(err, context.DeadlineExceeded) {
			return offsets
		}
		must(t, err)
		for _, got := range records {
			if offsets = append(offsets, got.Offset); !bytes.Equal(got.Value, valueAt(got.Offset)) {
				t.Fatalf("offset %d has the value %.20q", got.Offset, got.Value)
			}
		}
		must(t, r.Ack(offsets[len(offsets)-1]+1))
	}
}

func TestByDefaultDamageStopsTheReaderAndChangesNothing(t *testing.T) {
	disk := vfs.NewMemory()
	q := open(t, disk, queue.Options{Readers: readers("a")})
	put(t, q, 10)
	rot(t, disk, 4)
	r := reader(t, q, "a")
	wantNext(t, r, 10, 0, 4)
	for range 2 {
		_, err := r.Next(t.Context(), 10)
		wantError(t, err, queue.ErrCorrupt, "offset 4", "logdump repair")
	}
	put(t, q, 1)
	if stats := q.Stats(); stats.Repairs+stats.SetAsideBytes+r.Missed() > 0 || stats.Lag["a"] != 11 {
		t.Errorf("the queue has %+v", stats)
	}
}

func TestDamageCostsOnlyTheDamagedRecordsAndIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var news strings.Builder
		disk, opts := vfs.NewMemory(), unattended(4<<20)
		opts.Logger = slog.New(slog.NewTextHandler(&news, nil))
		holdTo(t, disk, opts.MaxBytes)
		q := open(t, disk, opts)
		end := fill(t, q)
		rotten := []int64{4, 5, 700, end - 1}
		rot(t, disk, rotten...)
		r := reader(t, q, "a")
		got := drain(t, r)
		stats := q.Stats()
		if slices.ContainsFunc(got, func(offset int64) bool { return slices.Contains(rotten, offset) }) ||
			int64(len(got)) != end-4 || r.Missed() != 4 || stats.Damaged != 4 || stats.Repairs != 3 || stats.Lag["a"] != 0 {
			t.Errorf("of %d records it got %d and missed %d, with %+v", end, len(got), r.Missed(), stats)
		}
		if !strings.Contains(news.String(), "first=4 last=5") {
			t.Errorf("the log says: %s", &news)
		}
		names, err := disk.List(dir)
		must(t, err)
		if original := contents(t, disk, dir+"/"+names[0]+"/originals/00000000000000000000.log"); !bytes.Contains(original, valueAt(4)[1:]) {
			t.Error("the damaged record was not kept")
		}
		if again := fill(t, q) - end; again < end*95/100 {
			t.Errorf("the queue held %d records, and now holds %d", end, again)
		}
	})
}

func TestAFullQueueKeepsItsSoundRecordsAndItsCapHoweverMuchIsDamaged(t *testing.T) {
	for _, maxBytes := range []int64{256 << 10, smallCap} {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMemory()
			holdTo(t, disk, maxBytes)
			q := open(t, disk, unattended(maxBytes))
			r, from := reader(t, q, "a"), int64(0)
			var rotten []int64
			for _, every := range []int64{1000, 10} {
				end, before := fill(t, q), len(rotten)
				for offset := from + 1; offset < end; offset += every {
					rotten = append(rotten, offset)
				}
				rot(t, disk, rotten[before:]...)
				got := drain(t, r)
				if lost := int64(len(rotten)); r.Missed() != lost || q.Stats().Damaged != lost || len(got) != int(end-from)-len(rotten[before:]) {
					t.Fatalf("with every %dth of %d records damaged, it got %d and has missed %d, with %+v", every, end-from, len(got), r.Missed(), q.Stats())
				}
				from = end
			}
		})
	}
}

func TestARepairReadsOnlyTheDamagedSegment(t *testing.T) {
	disk := vfs.NewMemory()
	q := open(t, disk, unattended(smallCap))
	put(t, q, 300)
	rot(t, disk, 0)
	segments := filesOf(t, disk, ".log")
	disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpRead && slices.Contains(segments[1:], op.Path) {
			t.Errorf("it reads %s", op.Path)
		}
		return nil
	})
	wantNext(t, reader(t, q, "a"), 1, 1, 2)
}

// Each case has a queue of several segments, whose first is damaged and too large to repair.
func TestWithoutRoomForARepairReadersStillGetEverySoundRecord(t *testing.T) {
	for name, test := range map[string]struct {
		writtenUnder, readUnder int64
		diskIsFull              bool
	}{
		"a full disk":           {0, 0, true},
		"a full disk and a cap": {4 << 20, 4 << 20, true},
		"a cap that came later": {0, smallCap, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			const end = 700
			disk, opts := vfs.NewMemory(), queue.Options{Readers: readers("a", "b"), MaxBytes: test.writtenUnder, SetAsideDamage: true}
			q := open(t, disk, opts)
			put(t, q, end)
			must(t, q.Close())
			rot(t, disk, 10)
			spoilt := filesOf(t, disk, ".log")[0]
			overwrite(t, disk, spoilt, bytes.Index(contents(t, disk, spoilt), valueAt(20))-100, make([]byte, 100)) // with a batch's header
			if test.diskIsFull {
				disk.SetCapacity(disk.Used())
			}
			opts.MaxBytes = test.readUnder
			q = open(t, disk, opts)
			for _, who := range opts.Readers {
				r := reader(t, q, who)
				if got := drain(t, r); len(got) != end-3 || r.Missed() != 3 {
					t.Errorf("%s: %s got %d records and missed %d", name, who, len(got), r.Missed())
				}
			}
			put(t, q, 1)
			if stats := q.Stats(); stats.Damaged != 3 || stats.Repairs != 1 || stats.SetAsideBytes > 0 {
				t.Errorf("%s: the queue has %+v", name, stats)
			}
		})
	}
}

// The flipped byte may be any of a batch, also one of those that its CRC does not cover.
func TestAFlippedByteCostsAtMostItsRecordThoughTheDiskIsFull(t *testing.T) {
	const end, flips = 200, 3
	for seed := range uint64(50) {
		synctest.Test(t, func(t *testing.T) {
			random, disk := rand.New(rand.NewPCG(seed, 0)), vfs.NewMemory()
			q := open(t, disk, unattended(smallCap))
			put(t, q, end)
			segments := filesOf(t, disk, ".log")
			batchBytes, err := record.SizeOf(contents(t, disk, segments[0]))
			must(t, err)
			for _, batch := range random.Perm(10)[:flips] {
				name, at := segments[random.IntN(len(segments))], batch*batchBytes+random.IntN(record.HeaderSize+20)
				overwrite(t, disk, name, at, []byte{contents(t, disk, name)[at] ^ 1<<random.IntN(8)})
			}
			disk.SetCapacity(disk.Used())
			r := reader(t, q, "a")
			got := drain(t, r)
			if stats := q.Stats(); int64(len(got))+r.Missed() != end || r.Missed() > flips || r.Missed() != stats.Damaged {
				t.Fatalf("with seed %d it got %d records and missed %d, with %+v", seed, len(got), r.Missed(), stats)
			}
			time.Sleep(time.Minute)
			put(t, q, 1)
			wantNext(t, r, 10, end, end+1)
		})
	}
}

func TestAQueueThatDoesNotOpenGivesNothingUpToAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, opts := vfs.NewMemory(), unattended(4<<20)
		q := open(t, disk, opts)
		put(t, q, 200)
		must(t, q.Close())
		rot(t, disk, 70)
		must(t, disk.Remove(recordsDir+"/kauri.segments"))
		disk.SetCapacity(disk.Used())
		opts.FS = disk
		_, err := queue.Open(dir, opts)
		wantError(t, err, queue.ErrCorrupt, "0 B free", "nothing was changed")

		disk.SetCapacity(1 << 30)
		if got := drain(t, reader(t, open(t, disk, opts), "a")); len(got) != 199 {
			t.Errorf("once there was room it got %d records", len(got))
		}
	})
}

func TestTheLogsToolsKnowAQueuesDirectory(t *testing.T) {
	disk := vfs.NewMemory()
	q := open(t, disk, queue.Options{})
	put(t, q, 2)
	must(t, q.Close())
	rot(t, disk, 0)
	for _, readOnly := range []bool{false, true} {
		_, err := partition.Open(dir, partition.Options{FS: disk, ReadOnly: readOnly})
		wantError(t, err, nil, "its log is "+recordsDir)
	}
	report, err := repair.Log(dir, repair.Options{FS: disk})
	if wantError(t, err, nil, "its log is "+recordsDir); report.Sound {
		t.Error("a log that was not read is reported as sound")
	}
	report, err = repair.Log(recordsDir, repair.Options{FS: disk})
	if must(t, err); report.Backup != dir+".before-repair/records.1" {
		t.Errorf("the originals are in %s", report.Backup)
	}
}

// Without the segment list all segments are read, and there is no room to rewrite them all.
func TestDamageBeyondTheRoomForARepairCostsWholeSegments(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMemory()
		holdTo(t, disk, smallCap)
		q := open(t, disk, unattended(smallCap))
		end := fill(t, q)
		must(t, q.Close())
		rot(t, disk, 70, 140, 200, 260)
		must(t, disk.Remove(recordsDir+"/kauri.segments"))
		r := reader(t, open(t, disk, unattended(smallCap)), "a")
		if got := int64(len(drain(t, r))); got+r.Missed() != end || r.Missed() <= 4 || r.Missed() > 4*61 {
			t.Errorf("of %d records it got %d and missed %d", end, got, r.Missed())
		}
	})
}

// However a file is spoilt, a reader gets each record or counts it, and no new record has an offset that it has passed.
func TestAnyFileMayBeSpoilt(t *testing.T) {
	spoilers := map[string]func(t *testing.T, disk *vfs.Memory, name string){
		"removed": func(t *testing.T, disk *vfs.Memory, name string) { must(t, disk.Remove(name)) },
		"zeroed": func(t *testing.T, disk *vfs.Memory, name string) {
			overwrite(t, disk, name, 0, make([]byte, len(contents(t, disk, name))))
		},
		"halved": func(t *testing.T, disk *vfs.Memory, name string) {
			file, err := disk.Edit(name)
			must(t, err)
			must(t, errors.Join(file.Truncate(int64(len(contents(t, disk, name))/2)), file.Close()))
		},
	}
	sound := vfs.NewMemory()
	q := open(t, sound, unattended(smallCap))
	put(t, q, 150)
	r := reader(t, q, "a")
	wantNext(t, r, 10, 0, 10)
	must(t, errors.Join(r.Ack(10), q.Close()))

	for how, spoil := range spoilers {
		for _, name := range append(filesOf(t, sound, ""), dir+"/kauri.readers") {
			synctest.Test(t, func(t *testing.T) {
				disk := sound.Clone()
				spoil(t, disk, name)
				q := open(t, disk, unattended(smallCap))
				r := reader(t, q, "a")
				put(t, q, 1)
				got := slices.DeleteFunc(drain(t, r), func(offset int64) bool { return offset < 10 })
				stats, losesRecords := q.Stats(), strings.HasSuffix(name, ".log")
				if got[len(got)-1] != 150 || int64(len(got))+r.Missed() != 141 || r.Missed() != stats.Damaged || (r.Missed() > 0) != losesRecords {
					t.Errorf("%s %s: it got %d records and missed %d, with %+v", name, how, len(got), r.Missed(), stats)
				}
			})
		}
	}
}

func TestALogThatHasLostItsEndGivesNoOffsetOutTwice(t *testing.T) {
	for cause, lose := range map[string]func(t *testing.T, disk *vfs.Memory){
		"is missing": func(t *testing.T, disk *vfs.Memory) { must(t, manifest.Dir{FS: disk, Path: dir}.RemoveTree("records")) },
		"ends at offset 0": func(t *testing.T, disk *vfs.Memory) {
			for _, name := range filesOf(t, disk, "") {
				must(t, disk.Remove(name))
			}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			disk, opts := vfs.NewMemory(), queue.Options{Readers: readers("ahead", "behind")}
			q := open(t, disk, opts)
			put(t, q, 10)
			drain(t, reader(t, q, "ahead"))
			must(t, q.Close())
			lose(t, disk)

			opts.FS = disk
			_, err := queue.Open(dir, opts)
			wantError(t, err, queue.ErrCorrupt, cause, "SetAsideDamage")

			opts.SetAsideDamage = true
			q = open(t, disk, opts)
			put(t, q, 1)
			for name, missed := range map[string]int64{"ahead": 0, "behind": 10} {
				r := reader(t, q, name)
				if wantNext(t, r, 10, 10, 11); r.Missed() != missed || q.Stats().Damaged != 10 {
					t.Errorf("%s has missed %d, with %+v", name, r.Missed(), q.Stats())
				}
			}
		})
	}
}

func slotOf(version int64, body []byte) []byte {
	block := manifest.SealAs(version, "kauriack", body)
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(block))), block...)
}

func TestANewerFormatIsNeverTakenForDamage(t *testing.T) {
	disk := vfs.NewMemory()
	must(t, open(t, disk, unattended(0)).Close())
	overwrite(t, disk, dir+"/kauri.readers", 4096, slotOf(2, nil))
	opts := unattended(0)
	opts.FS = disk
	_, err := queue.Open(dir, opts)
	wantError(t, err, nil, "newer release")
}

func FuzzAcknowledgements(f *testing.F) {
	f.Add([]byte(`{"sequence":9,"readers":{"a":2}}`))
	f.Add([]byte(`{"sequence":9,"readers":{"a":-2}}`))
	f.Add([]byte(`{"sequence":9223372036854775807,"readers":{"a":9223372036854775807}}`))
	f.Add([]byte(`{"sequence":9}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMemory()
			q := open(t, disk, unattended(0))
			put(t, q, 3)
			must(t, q.Close())
			overwrite(t, disk, dir+"/kauri.readers", 0, slotOf(1, body))
			opts := unattended(0)
			opts.FS = disk
			if q, err := queue.Open(dir, opts); err == nil {
				defer q.Close()
				if r := reader(t, q, "a"); len(drain(t, r)) > 3 || r.Missed() > 0 {
					t.Errorf("it has missed %d", r.Missed())
				}
			}
		})
	})
}
