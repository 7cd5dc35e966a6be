package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	_ "github.com/kauri/kauri/internal/testing/seeded"
)

func genBytes() *rapid.Generator[[]byte] {
	return rapid.OneOf(
		rapid.Just([]byte(nil)),
		rapid.Just([]byte{}),
		rapid.SliceOfN(rapid.Byte(), 1, 20),
		rapid.Map(rapid.IntRange(50, 70_000), func(n int) []byte { return bytes.Repeat([]byte{byte(n)}, n) }),
	)
}

func genRecord() *rapid.Generator[Record] {
	return rapid.Custom(func(t *rapid.T) Record {
		r := Record{Key: genBytes().Draw(t, "key"), Value: genBytes().Draw(t, "value")}
		r.Timestamp = timeOf(rapid.Int64().Draw(t, "millis"))
		for range rapid.IntRange(0, 2).Draw(t, "headers") {
			r.Headers = append(r.Headers, Header{rapid.String().Draw(t, "name"), genBytes().Draw(t, "header")})
		}
		return r
	})
}

// sameRecords compares bytes in bulk, which cmp does not, and tells nil from empty.
func sameRecords(a, b []Record) bool {
	return cmp.Equal(a, b, cmp.Comparer(func(x, y []byte) bool { return bytes.Equal(x, y) && (x == nil) == (y == nil) }))
}

// Seeds are fixed so that every run draws the same cases.
const propertySeeds = 100

func TestBuilderRoundTrips(t *testing.T) {
	for seed := range propertySeeds {
		records := rapid.SliceOfN(genRecord(), 1, 8).Example(seed)
		base := rapid.Int64Range(0, math.MaxInt64-8).Example(seed)
		c := allCodecs[seed%len(allCodecs)]

		var w Builder
		w.Reset([]byte("before"), base, Options{Codec: c})
		for i := range records {
			size := w.Size()
			w.Add(&records[i], NoTimestamp)
			slack := MaxSize(&records[i]) - (w.Size() - size)
			if slack < 0 || slack > 25+9*len(records[i].Headers) {
				t.Fatalf("seed %d: MaxSize is %d over", seed, slack)
			}
			records[i].Offset = base + int64(i)
		}
		out, err := w.Finish()
		b, ok := bytes.CutPrefix(out, []byte("before"))
		if err != nil || !ok || w.Count() != len(records) || (c == None && w.Size() != len(b)) {
			t.Fatalf("seed %d: error %v, prefix kept %t, count %d, size %d", seed, err, ok, w.Count(), w.Size())
		}
		got, err := collect(b, DefaultLimit)
		if err = errors.Join(err, Batch(b).Validate(DefaultLimit)); err != nil || !sameRecords(records, got) {
			t.Fatalf("seed %d: %s records differ, error %v", seed, c, err)
		}
	}
}

func TestEveryCodecRoundTrips(t *testing.T) {
	for _, c := range allCodecs {
		t.Run(c.String(), func(t *testing.T) { wantRecords(t, encode(t, Options{Codec: c}, sample()...), sample()) })
	}
}

func TestLogAppendTimeOverridesRecordTimes(t *testing.T) {
	want := sample()
	for i := range want {
		want[i].Timestamp = at(9000)
	}
	wantRecords(t, encode(t, Options{LogAppendTime: true}, sample()...), want)
}

func TestZeroTimestamps(t *testing.T) {
	var w Builder
	w.Reset(nil, 0, Options{})
	w.Add(&Record{}, 77)
	w.Add(&Record{}, NoTimestamp)
	w.Add(&Record{Timestamp: at(0)}, 77)
	b, err := w.Finish()
	must(t, err)
	wantRecords(t, b, []Record{{Timestamp: at(77)}, {Offset: 1}, {Offset: 2, Timestamp: at(0)}})

	before := time.Now().UnixMilli()
	if got := encode(t, Options{}, Record{}).MaxTimestamp(); got < before || got > time.Now().UnixMilli() {
		t.Fatalf("Encode stamped %d, want about %d", got, before)
	}
}

func TestFailedFinishReturnsDst(t *testing.T) {
	var w Builder
	if _, err := w.Finish(); err == nil {
		t.Error("the zero Builder finished")
	}
	w.Reset([]byte("kept"), 0, Options{})
	if out, err := w.Finish(); err == nil || string(out) != "kept" {
		t.Errorf("empty batch: got %q, %v", out, err)
	}
	w.Reset([]byte("kept"), 0, Options{Codec: 5})
	w.Add(&Record{}, 0)
	if out, err := w.Finish(); err == nil || string(out) != "kept" {
		t.Errorf("unknown codec: got %q, %v", out, err)
	}
	if b, err := Encode(0, Options{}); err == nil || b != nil {
		t.Errorf("Encode of nothing: got %x, %v", b, err)
	}
}

func TestBuilderFitsAnExactDirtyBuffer(t *testing.T) {
	records := sample()
	want := encode(t, Options{Producer: &Producer{ID: 1}}, records...)
	buf := bytes.Repeat([]byte{0xff}, len(want))[:0:len(want)]
	allocs := testing.AllocsPerRun(10, func() {
		var w Builder
		w.Reset(buf, 10, Options{Producer: &Producer{ID: 1}})
		for i := range records {
			w.Add(&records[i], 0)
		}
		if got, err := w.Finish(); err != nil || !bytes.Equal(got, want) {
			t.Errorf("got %x, %v, want %x", got, err, []byte(want))
		}
	})
	if allocs != 0 {
		t.Fatalf("%v allocations, want none", allocs)
	}
}

func TestVarintsMatchEncodingBinary(t *testing.T) {
	for shift := range 64 {
		for _, v := range []int64{1<<shift - 1, 1 << shift, -1 << shift, -1<<shift - 1} {
			want := binary.AppendVarint(nil, v)
			got := make([]byte, uvarintSize(zigzag(v)))
			putUvarint(got, 0, zigzag(v))
			if back, next := varint(want, 0, width64); !bytes.Equal(got, want) || back != v || next != len(want) {
				t.Errorf("%d: wrote %x, read %d, want %x", v, got, back, want)
			}
		}
	}
}
