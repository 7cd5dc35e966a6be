package record

import (
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestLayoutIsKafkas(t *testing.T) {
	want, err := hex.DecodeString(strings.Join([]string{
		"000000000000000a", "00000045", "00000007", "02", "00000000", // offset, length, epoch, magic, CRC
		"0010", "00000001", "00000000000003e8", "00000000000003e8", // attributes, last delta, times
		"0000000000000005", "0006", "00000009", "00000002", // producer, count
		"10", "00", "00", "00", "026b", "0276", "00", // length, attributes, deltas, key, value, headers
		"14", "00", "8f03", "02", "01", "00", "02", "0268", "01",
	}, ""))
	must(t, err)
	binary.BigEndian.PutUint32(want[17:], crc32.Checksum(want[21:], crc32.MakeTable(crc32.Castagnoli)))
	got := encode(t, Options{Producer: &Producer{5, 6, 9}, Transactional: true},
		Record{Timestamp: at(1000), Key: []byte("k"), Value: []byte("v")},
		Record{Timestamp: at(800), Value: []byte{}, Headers: []Header{{Key: "h"}}})
	got.SetLeaderEpoch(7)
	if !slices.Equal(got, want) {
		t.Fatalf("got  %x\nwant %x", []byte(got), want)
	}
}

func TestAccessors(t *testing.T) {
	wantFields(t, encode(t, Options{}, sample()...), fields{
		Magic: 2, Base: 10, Last: 13, LeaderEpoch: -1, Count: 4,
		BaseMillis: 2000, MaxMillis: 9000, Producer: Producer{-1, -1, -1},
	})
	opts := Options{Codec: LZ4, Producer: &Producer{1, 2, 3}, Transactional: true, LogAppendTime: true}
	wantFields(t, encode(t, opts, sample()...), fields{
		Magic: 2, Base: 10, Last: 13, LeaderEpoch: -1, Count: 4, Codec: LZ4,
		BaseMillis: 2000, MaxMillis: 9000, Producer: Producer{1, 2, 3}, Transactional: true, LogAppendTime: true,
	})
}

func TestStampingKeepsTheCRC(t *testing.T) {
	b, want := encode(t, Options{}, sample()...), sample()
	b.SetBaseOffset(110)
	b.SetLeaderEpoch(4)
	for i := range want {
		want[i].Offset += 100
	}
	wantRecords(t, b, want)
	if b.LeaderEpoch() != 4 {
		t.Fatalf("leader epoch is %d, want 4", b.LeaderEpoch())
	}
}

func TestSizeOf(t *testing.T) {
	for _, tc := range []struct {
		magic  byte
		length int32
		want   int // 0 for corrupt
	}{
		{2, 49, 61}, {2, 48, 0}, {1, 22, 34}, {1, 21, 0}, {0, 14, 26}, {0, 13, 0}, {0, 0, 0},
		{2, -1, 0}, {2, math.MaxInt32 - 12, math.MaxInt32}, {2, math.MaxInt32 - 11, 0},
		{3, 100, 0}, {0xff, 100, 0},
	} {
		prefix := make([]byte, PrefixSize)
		binary.BigEndian.PutUint32(prefix[posLength:], uint32(tc.length))
		prefix[posMagic] = tc.magic
		got, err := SizeOf(prefix)
		if got != tc.want || (err == nil) != (tc.want > 0) {
			t.Errorf("magic %d, length %d: got %d, %v, want %d", tc.magic, tc.length, got, err, tc.want)
		}
		if err != nil {
			wantError(t, err, ErrCorrupt, "")
		}
	}
}

func TestCheckCRCSeesAnyFlipOrCut(t *testing.T) {
	for _, b := range []Batch{encode(t, Options{}, sample()...), legacyEntry(0, 0, sample()[0]), legacyEntry(1, 0, sample()[0])} {
		for pos := range b {
			wantError(t, b[:pos:pos].CheckCRC(), ErrCorrupt, "")
			if pos < posLength || (!b.legacy() && pos >= posLeaderEpoch && pos < posMagic) {
				continue // outside the CRC
			}
			for bit := range 8 {
				damaged := slices.Clone(b)
				damaged[pos] ^= 1 << bit
				wantError(t, damaged.CheckCRC(), ErrCorrupt, "")
			}
		}
		wantError(t, append(b, 0).CheckCRC(), ErrCorrupt, "found")
	}
}

func TestCodecString(t *testing.T) {
	for c, want := range map[Codec]string{
		None: "none", Gzip: "gzip", Snappy: "snappy", LZ4: "lz4", Zstd: "zstd", 5: "codec(5)", -1: "codec(-1)",
	} {
		if got := c.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestMarker(t *testing.T) {
	for kind, m := range []Marker{{Commit: false, CoordinatorEpoch: 7}, {Commit: true, CoordinatorEpoch: 7}} {
		b := EncodeMarker(10, Producer{ID: 1, Epoch: 2}, m, at(500))
		wantFields(t, b, fields{
			Magic: 2, Base: 10, Last: 10, LeaderEpoch: -1, Count: 1, BaseMillis: 500, MaxMillis: 500,
			Producer: Producer{1, 2, -1}, Transactional: true, Control: true,
		})
		wantRecords(t, b, []Record{{
			Offset: 10, Timestamp: at(500), Key: []byte{0, 0, 0, byte(kind)}, Value: []byte{0, 0, 0, 0, 0, 7},
		}})
		if got, ok := b.Marker(); !ok || got != m {
			t.Errorf("got %+v, %t, want %+v", got, ok, m)
		}
	}
	before := time.Now().UnixMilli()
	if got := EncodeMarker(0, Producer{}, Marker{}, time.Time{}).MaxTimestamp(); got < before {
		t.Errorf("a zero time became %d, want now", got)
	}
}

func TestNotAMarker(t *testing.T) {
	control := func(key, value []byte) Batch {
		b := encode(t, Options{}, Record{Key: key, Value: value})
		b[posFlags] |= flagControl
		return reseal(b)
	}
	marker := EncodeMarker(10, Producer{}, Marker{}, at(1))
	for name, b := range map[string]Batch{
		"nil":           nil,
		"data":          encode(t, Options{}, Record{Key: make([]byte, 4), Value: make([]byte, 6)}),
		"leader change": control([]byte{0, 0, 0, 2}, make([]byte, 6)),
		"short key":     control(make([]byte, 3), make([]byte, 6)),
		"short value":   control(make([]byte, 4), make([]byte, 5)),
		"header only":   marker[:HeaderSize],
		"emptied":       rewrite(t, marker, Rewrite{Keep: keepOffsets()}),
	} {
		if m, ok := b.Marker(); ok {
			t.Errorf("%s: got marker %+v", name, m)
		}
	}
}
