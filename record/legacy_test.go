package record

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"
)

func legacyEntry(magic, flags byte, r Record) Batch {
	b := binary.BigEndian.AppendUint64(nil, uint64(r.Offset))
	b = append(b, 0, 0, 0, 0, 0, 0, 0, 0, magic, flags)
	if magic == 1 {
		b = binary.BigEndian.AppendUint64(b, uint64(r.Timestamp.UnixMilli()))
	}
	for _, data := range [][]byte{r.Key, r.Value} {
		length := uint32(len(data))
		if data == nil {
			length = math.MaxUint32
		}
		b = append(binary.BigEndian.AppendUint32(b, length), data...)
	}
	return reseal(b)
}

// legacySample is the sample as an old format holds it, with a gap at offset 12.
func legacySample(magic byte) []Record {
	records := slices.Delete(sample(), 2, 3)
	if magic == 0 {
		for i := range records {
			records[i].Timestamp = time.Time{}
		}
	}
	return records
}

// legacyWrapper returns a wrapper at offset 13 and time 3000.
func legacyWrapper(tb testing.TB, magic byte, c Codec, entries ...Batch) Batch {
	tb.Helper()
	value := compress(tb, c, slices.Concat(entries...))
	if c == LZ4 && magic == 0 {
		value[6] = 0x1a // the header checksum that old Kafka wrote
	}
	return legacyEntry(magic, byte(c), Record{Offset: 13, Timestamp: at(3000), Value: value})
}

func wrappedSample(tb testing.TB, magic byte, c Codec) Batch {
	tb.Helper()
	var entries []Batch
	for _, r := range legacySample(magic) {
		if magic == 1 {
			r.Offset -= 8 // relative, and compaction took the first two
		}
		entries = append(entries, legacyEntry(magic, 0, r))
	}
	return legacyWrapper(tb, magic, c, entries...)
}

func TestLegacyEntries(t *testing.T) {
	for magic := range byte(2) {
		for _, r := range append(legacySample(magic), Record{Offset: 14, Timestamp: legacySample(magic)[0].Timestamp}) {
			b := legacyEntry(magic, 0, r)
			b.SetBaseOffset(99)
			b.SetLeaderEpoch(99)
			millis := NoTimestamp
			if magic == 1 {
				millis = r.Timestamp.UnixMilli()
			}
			want := fields{
				Magic: int8(magic), Base: r.Offset, Last: r.Offset, LeaderEpoch: -1, Count: 1,
				BaseMillis: millis, MaxMillis: millis, Producer: noProducer(),
			}
			wantFields(t, b, want)
			wantRecords(t, b, []Record{r})

			want.Magic = 2
			b = rewrite(t, b, Rewrite{})
			wantFields(t, b, want)
			wantRecords(t, b, []Record{r})
		}
	}
}

func TestLegacyWrappers(t *testing.T) {
	for magic, millis := range []int64{NoTimestamp, 3000} {
		for _, c := range []Codec{Gzip, Snappy, LZ4} {
			t.Run(fmt.Sprintf("v%d %s", magic, c), func(t *testing.T) {
				b, records := wrappedSample(t, byte(magic), c), legacySample(byte(magic))
				original := slices.Clone(b)
				want := fields{
					Magic: int8(magic), Base: 13, Last: 13, LeaderEpoch: -1, Count: -1, Codec: c,
					BaseMillis: millis, MaxMillis: millis, Producer: noProducer(),
				}
				wantFields(t, b, want)
				wantRecords(t, b, records)
				wantRefused(t, b, 100, ErrTooLarge, c.String())

				want.Magic, want.Base, want.Count = 2, 10, 1
				converted := rewrite(t, b, Rewrite{Keep: keepOffsets(13)})
				wantFields(t, converted, want)
				wantRecords(t, converted, records[2:])
				if !bytes.Equal(b, original) {
					t.Error("reading changed the wrapper")
				}
			})
		}
	}
}

func TestLegacyLogAppendTimeOverridesInnerTimes(t *testing.T) {
	b, want := wrappedSample(t, 1, Gzip), legacySample(1)
	b[posLegacyFlags] |= flagLogAppendTime
	for i := range want {
		want[i].Timestamp = at(3000)
	}
	wantRecords(t, reseal(b), want)
	wantRecords(t, rewrite(t, b, Rewrite{}), want)
}

func TestLegacyLiesAreCorrupt(t *testing.T) {
	entry := func(magic byte, offset int64) Batch {
		return legacyEntry(magic, 0, Record{Offset: offset, Timestamp: at(1), Key: []byte("key")})
	}
	rotten, longKey, farWrapper := entry(1, 0), entry(0, 0), legacyWrapper(t, 0, Gzip, entry(0, 0))
	rotten[len(rotten)-5]++
	longKey[posLegacyTimestamp] = 0x7f
	binary.BigEndian.PutUint64(farWrapper, 1<<40)
	oldLZ4 := compress(t, LZ4, entry(1, 0))
	oldLZ4[6] = 0x1a
	for name, tc := range map[string]struct {
		batch Batch
		cause string
	}{
		"key too long":      {reseal(longKey), "do not add up"},
		"tail":              {reseal(append(entry(1, 0), 0)), "do not add up"},
		"zstd":              {legacyWrapper(t, 1, Zstd, entry(1, 0)), "no zstd"},
		"unknown codec":     {legacyEntry(1, 7, Record{}), "unknown codec"},
		"null wrapper":      {legacyEntry(0, byte(LZ4), Record{}), "no entries"},
		"empty wrapper":     {legacyWrapper(t, 1, Gzip), "no entries"},
		"v0 checksum in v1": {legacyEntry(1, byte(LZ4), Record{Value: oldLZ4}), "lz4"},
		"nested":            {legacyWrapper(t, 1, Gzip, legacyWrapper(t, 1, Gzip, entry(1, 0))), "nested"},
		"inner CRC":         {legacyWrapper(t, 1, Gzip, rotten), "CRC"},
		"inner lengths":     {legacyWrapper(t, 0, Gzip, reseal(longKey)), "do not add up"},
		"inner cut":         {legacyWrapper(t, 1, Gzip, entry(1, 0)[:30]), "found 30"},
		"inner tail":        {legacyWrapper(t, 1, Gzip, entry(1, 0), Batch{0}), "entry 1"},
		"inner v0":          {legacyWrapper(t, 1, Gzip, entry(0, 0)), "v0 inside v1"},
		"inner v2":          {legacyWrapper(t, 1, Gzip, encode(t, Options{}, Record{})), "v2 inside v1"},
		"offset repeats":    {legacyWrapper(t, 1, Gzip, entry(1, 1), entry(1, 1)), "impossible offset"},
		"offset negative":   {legacyWrapper(t, 0, Gzip, entry(0, -1)), "impossible offset"},
		"offsets far apart": {legacyWrapper(t, 1, Gzip, entry(1, 0), entry(1, 1<<40)), "impossible offset"},
		"past the wrapper":  {legacyWrapper(t, 0, Gzip, entry(0, 14)), "holds offsets"},
		"below zero":        {legacyWrapper(t, 1, Gzip, entry(1, 0), entry(1, 14)), "holds offsets"},
		"far from wrapper":  {farWrapper, "holds offsets"},
	} {
		t.Run(name, func(t *testing.T) { wantRefused(t, tc.batch, DefaultLimit, ErrCorrupt, tc.cause) })
	}
}
