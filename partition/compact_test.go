package partition_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/segment"
)

const compactDay = 24 * time.Hour

func TestCompactKeepsTheNewestValueAtItsOffset(t *testing.T) {
	for name, opts := range map[string]partition.Options{
		"one segment":         {},
		"a segment per batch": {SegmentBytes: 1},
		"compressed":          {Codec: record.Zstd, SegmentBytes: 400},
		"colliding keys":      partition.WithCollidingKeys(partition.Options{}),
		"a map of one key":    {Retention: retention.Policy{KeyMapBytes: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			l := compactManual(t, opts)
			l.put("a=1 b=1", "c=1", "a=2 =1", "c=2 c=3", "=2")
			l.clean()
			l.want("1:b=1 3:a=2 6:c=3 7:=2")
			wantError(t, errOf(l.Get(2)), partition.ErrNotFound)
			if stats := l.Stats(); stats.CompactedRecords != 4 || stats.CompactionReadBytes == 0 || stats.CompactionPasses == 0 {
				t.Errorf("stats: %+v", stats)
			}
			l.crash(0)
			l.put("b=2")
			l.clean()
			l.want("3:a=2 6:c=3 7:=2 8:b=2")
		})
	}
}

func TestCompactGoesOnWhereAFullMapStopped(t *testing.T) {
	l := compactManual(t, partition.Options{Retention: retention.Policy{KeyMapBytes: 2000}})
	var keys, want []string
	for i := range 300 {
		keys = append(keys, fmt.Sprintf("k%d=v", i))
	}
	keys[100] = strings.Repeat("x", 100_000) + "=v"
	for i, key := range keys {
		want = append(want, fmt.Sprintf("%d:%s", len(keys)+i, key))
	}
	l.put(strings.Join(keys, " "), strings.Join(keys, " "))
	l.clean()
	l.want(strings.Join(want, " "))
	if passes := l.Stats().CompactionPasses; passes < 5 || passes > 50 {
		t.Errorf("%d passes", passes)
	}
}

func TestCompactManyKeys(t *testing.T) {
	const keys, perBatch = 60_000, 150
	l := compactManual(t, partition.Options{NoSync: true, Retention: retention.Policy{KeyMapBytes: 3 << 19}})
	for n := 0; n < 2*keys; n += perBatch {
		records := make([]record.Record, perBatch)
		for i := range records {
			records[i] = record.Record{Key: fmt.Appendf(nil, "%016d", (n+i)*7%keys), Value: []byte{}}
		}
		l.must(errOf(l.Append(records...)))
	}
	l.clean()
	if words := l.words(); len(words) != keys || !strings.HasPrefix(words[0], fmt.Sprint(keys, ":")) {
		t.Errorf("%d records are left, from %s", len(words), words[0])
	}
}

func TestCompactCopiesWholeBatches(t *testing.T) {
	l := compactManual(t, partition.Options{})
	// Encoding these again would clear their record's unused attributes.
	odd := func(offset int64, text string) record.Batch {
		batch := l.encode(offset, record.Options{}, text)
		batch[record.HeaderSize+1] = 1
		return compactResealed(batch)
	}
	before, after := odd(0, "a=1"), odd(2, "b=2")
	l.copyIn(before)
	l.put("b=1")
	l.copyIn(after)
	l.clean()
	if !bytes.Equal(l.file(segment.Name(0, ".log")), slices.Concat(before, after)) {
		t.Error("the batches that stayed whole have other bytes")
	}
}

func compactResealed(batch record.Batch) record.Batch {
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

func TestCompactLeavesACleanSegmentAlone(t *testing.T) {
	l := compactManual(t, partition.Options{})
	l.put("a=1", "b=1")
	l.clean()
	if written := l.Stats().CompactionWrittenBytes; written != 0 {
		t.Errorf("wrote %d bytes", written)
	}
	l.crash(0)
	l.clean()
	if read := l.Stats().CompactionReadBytes; read != 0 {
		t.Errorf("read %d bytes of a log that was clean", read)
	}
}

func TestCompactMergesSmallSegments(t *testing.T) {
	l := compactManual(t, partition.Options{SegmentBytes: 500})
	for i := range 100 {
		l.put(fmt.Sprintf("k%d=%d", i%3, i))
	}
	l.clean()
	l.reopen()
	l.want("97:k1=97 98:k2=98 99:k0=99")
	if names := l.names(".log"); len(names) != 2 || l.StartOffset() != 0 {
		t.Errorf("the log starts at %d and has %v", l.StartOffset(), names)
	}
}

func TestCompactS13MergeStopsAtTheOffsetSpan(t *testing.T) {
	l := compactManual(t, partition.Options{SegmentBytes: 1})
	offsets := []int64{0, math.MaxInt32, math.MaxInt32 + 1, 1 << 33, 1<<33 + 1}
	for i, text := range []string{"a=1", "b=1", "c=1", "d=1", "a=2"} {
		l.copyIn(l.encode(offsets[i], record.Options{}, text))
	}
	l.opts.SegmentBytes = 0
	l.reopen()
	l.clean()
	l.reopen()
	l.want("2147483647:b=1 2147483648:c=1 8589934592:d=1 8589934593:a=2")
	for _, offset := range offsets[1:] {
		if r, err := l.Get(offset); err != nil || r.Offset != offset {
			t.Errorf("Get(%d) = %d, %v", offset, r.Offset, err)
		}
	}
}

func TestCompactS18TombstoneOutlivesItsValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := compactManual(t, partition.Options{})
		l.put("a=1 b=1", "a b=", "c=1")
		written := time.Now()
		time.Sleep(10 * compactDay) // the time counts from the compaction
		l.clean()
		l.want("2:a 3:b= 4:c=1")

		time.Sleep(compactDay - time.Millisecond)
		l.put("c=2")
		l.clean() // a new file, with a new time
		l.reopen()
		l.clean()
		l.want("2:a 3:b= 5:c=2")

		time.Sleep(time.Millisecond)
		l.clean()
		l.want("3:b= 5:c=2")
		l.wantBatches("2:data 5:data")
		if r, err := l.Get(3); err != nil || !r.Timestamp.Equal(written) {
			t.Errorf("the record beside the tombstone is dated %v, %v", r.Timestamp, err)
		}
	})
}

func TestCompactKeepsTheLastBatchAsAHeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := compactManual(t, partition.Options{})
		l.put("a=1", "a")
		l.clean()
		time.Sleep(compactDay)
		l.clean()
		l.wantBatches("1:bare")
		l.put("b=1")
		l.clean()
		l.wantBatches("2:data")
	})
}

func TestCompactStopsAtCleanBelow(t *testing.T) {
	below := int64(3)
	l := compactManual(t, partition.Options{CleanBelow: func() int64 { return below }})
	l.put("a=1 b=1", "a=2 b a=3", "a=4")
	l.clean()
	l.want("1:b=1 2:a=2 3:b 4:a=3 5:a=4")
	l.wantBatches("0:data 2:data 5:data")
	below = 6
	l.clean()
	l.want("3:b 5:a=4")
	l.wantBatches("2:data* 5:data")
}

func TestCompactDropsWhatLiesBelowTheStart(t *testing.T) {
	l := compactManual(t, partition.Options{})
	l.put("a=1", "b=1 c=1", "a")
	l.must(l.TruncateBefore(2))
	l.clean()
	l.want("2:c=1 3:a")
	l.wantBatches("1:data 3:data*")
}

func TestCompactSeesOffsetsAgainAfterTruncateFrom(t *testing.T) {
	l := compactManual(t, partition.Options{})
	l.put("a=1", "b=1", "c=1")
	l.clean()
	l.must(l.TruncateFrom(2))
	l.put("a")
	l.clean()
	l.want("1:b=1 2:a")
}

func TestCompactDropsKeylessRecordsOfAnAdoptedLog(t *testing.T) {
	l := compactOpen(t, partition.Options{})
	l.put("?=1 a=1", "?", "b=1")
	l.opts.Retention.Compact = true
	l.reopen()
	if _, err := l.Append(compactRecords("?=2")...); err == nil {
		t.Error("a record without a key was appended")
	}
	l.clean()
	l.want("1:a=1 3:b=1")
}

// compactLegacy returns a message of format v0 or v1.
func compactLegacy(magic byte, offset int64, text string) record.Batch {
	return legacyMessage(magic, record.None, offset, compactRecords(text)[0])
}

func legacyMessage(magic byte, codec record.Codec, offset int64, r record.Record) record.Batch {
	body := []byte{magic, byte(codec)}
	if magic == 1 {
		body = binary.BigEndian.AppendUint64(body, uint64(r.Timestamp.UnixMilli()))
	}
	for _, field := range [][]byte{r.Key, r.Value} {
		length := uint32(len(field))
		if field == nil {
			length = math.MaxUint32
		}
		body = append(binary.BigEndian.AppendUint32(body, length), field...)
	}
	head := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(offset)), uint32(4+len(body)))
	return append(binary.BigEndian.AppendUint32(head, crc32.ChecksumIEEE(body)), body...)
}

func TestCompactReadsOldFormats(t *testing.T) {
	for magic := range byte(2) {
		synctest.Test(t, func(t *testing.T) {
			l := compactManual(t, partition.Options{})
			for offset, text := range []string{"a=1", "b=1", "a", "b=2"} {
				l.copyIn(compactLegacy(magic, int64(offset), text))
			}
			kept := l.batches()[3]
			l.clean()
			l.want("2:a 3:b=2")
			if r, err := l.Get(2); err != nil || r.Timestamp.IsZero() != (magic == 0) {
				t.Errorf("the tombstone of format v%d is dated %v, %v", magic, r.Timestamp, err)
			}
			time.Sleep(compactDay)
			l.clean()
			if batches := l.batches(); len(batches) != 1 || !bytes.Equal(batches[0], kept) {
				t.Errorf("format v%d: the log holds %x", magic, batches)
			}
		})
	}
}

func TestCompactS14ReaderGoesOnAtTheNextSurvivor(t *testing.T) {
	l := compactManual(t, partition.Options{SegmentBytes: 1})
	l.put("a=1 b=1", "c=1", "b=2", "a=2")
	var seen []string
	for r, err := range l.Scan(0) {
		l.must(err)
		seen = append(seen, compactWord(r))
		if r.Offset == 0 {
			l.clean()
		}
	}
	if got := strings.Join(seen, " "); got != "0:a=1 2:c=1 3:b=2 4:a=2" {
		t.Errorf("the reader saw %s", got)
	}
	l.must(l.Close())
	if open := l.fs.OpenHandles(); open != 0 {
		t.Errorf("%d files are still open", open)
	}
}
