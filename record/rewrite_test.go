package record

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func keepOffsets(offsets ...int64) func(*Record) bool {
	return func(r *Record) bool { return slices.Contains(offsets, r.Offset) }
}

func rewrite(t *testing.T, b Batch, how Rewrite) Batch {
	t.Helper()
	out, kept, err := b.Rewrite([]byte("before"), DefaultLimit, how)
	out, ok := bytes.CutPrefix(out, []byte("before"))
	if err != nil || !ok || kept != int(Batch(out).Count()) {
		t.Fatalf("Rewrite: error %v, prefix kept %t, %d records kept", err, ok, kept)
	}
	return out
}

func TestRewriteKeepsTheBatchsIdentity(t *testing.T) {
	for _, c := range allCodecs {
		b := encode(t, Options{Codec: c, Producer: &Producer{1, 2, 3}, Transactional: true}, sample()...)
		b.SetLeaderEpoch(8)
		if got := rewrite(t, b, Rewrite{}); !bytes.Equal(got, b) {
			t.Errorf("%s: keeping everything changed the batch", c)
		}

		want := fieldsOf(b)
		want.Count, want.BaseMillis, want.MaxMillis = 1, 1000, 1000
		got := rewrite(t, b, Rewrite{Keep: keepOffsets(11)})
		wantFields(t, got, want)
		wantRecords(t, got, sample()[1:2])

		want.Count, want.Codec, want.BaseMillis, want.MaxMillis = 0, None, NoTimestamp, 9000
		got = rewrite(t, b, Rewrite{Keep: keepOffsets(), DeleteHorizon: 5})
		wantFields(t, got, want)
		wantRecords(t, got, nil)
		if again := rewrite(t, got, Rewrite{}); len(got) != HeaderSize || !bytes.Equal(again, got) {
			t.Errorf("%s: bare header is %x, and %x when rewritten", c, []byte(got), []byte(again))
		}
	}
}

func TestRewriteKeepsLogAppendTime(t *testing.T) {
	b := rewrite(t, encode(t, Options{LogAppendTime: true}, sample()...), Rewrite{Keep: keepOffsets(11), DeleteHorizon: 5})
	want := sample()[1:2]
	want[0].Timestamp = at(9000)
	wantRecords(t, b, want)
	if !b.LogAppendTime() {
		t.Error("the flag is gone")
	}
}

func TestDeleteHorizonIsSetOnce(t *testing.T) {
	b := encode(t, Options{}, sample()...)
	for _, horizon := range []int64{50_000, 70_000, 0} {
		b = rewrite(t, b, Rewrite{DeleteHorizon: horizon})
		wantRecords(t, b, sample())
		if got, ok := b.DeleteHorizon(); !ok || got != 50_000 || b.MaxTimestamp() != 9000 {
			t.Fatalf("after %d: horizon %d, %t, max timestamp %d", horizon, got, ok, b.MaxTimestamp())
		}
	}

	want := Marker{Commit: true, CoordinatorEpoch: 3}
	b = rewrite(t, EncodeMarker(10, Producer{}, want, at(1)), Rewrite{DeleteHorizon: 9})
	if got, ok := b.Marker(); !ok || got != want {
		t.Fatalf("marker became %+v, %t", got, ok)
	}
}

func TestRewriteEnd(t *testing.T) {
	b := encode(t, Options{}, sample()...)
	for _, end := range []int64{12, 13, 20, 11 + math.MaxInt32} {
		got := rewrite(t, b, Rewrite{Keep: keepOffsets(10, 11), End: end})
		wantRecords(t, got, sample()[:2])
		if got.LastOffset() != end-1 {
			t.Errorf("end %d: last offset is %d", end, got.LastOffset())
		}
	}
	if got := rewrite(t, b, Rewrite{Keep: keepOffsets(), End: 11}); got.LastOffset() != 10 {
		t.Errorf("bare header: last offset is %d, want 10", got.LastOffset())
	}
	for _, how := range []Rewrite{{End: 13}, {End: 10, Keep: keepOffsets()}, {End: 12 + math.MaxInt32}} {
		if out, kept, err := b.Rewrite([]byte("dst"), 0, how); err == nil || kept != 0 || string(out) != "dst" {
			t.Errorf("end %d: got %q, %d, %v, want dst and an error", how.End, out, kept, err)
		}
	}
}

func TestRewriteDoesNotLaunderDamage(t *testing.T) {
	b := encode(t, Options{}, sample()...)
	b[len(b)-5]++
	wantRefused(t, b, 0, ErrCorrupt, "CRC")
}

func TestRewriteKeepsAnySubset(t *testing.T) {
	for seed := range propertySeeds {
		b := encode(t, Options{Codec: allCodecs[seed%len(allCodecs)]}, rapid.SliceOfN(genRecord(), 1, 8).Example(seed)...)
		mask := rapid.Uint8().Example(seed)
		keep := func(r *Record) bool { return mask>>(r.Offset-10)&1 == 1 }
		all, err := collect(b, 0)
		must(t, err)
		want := append([]Record(nil), slices.DeleteFunc(all, func(r Record) bool { return !keep(&r) })...)
		out := rewrite(t, b, Rewrite{Keep: keep, DeleteHorizon: rapid.Int64().Example(seed)})
		got, err := collect(out, 0)
		if err != nil || out.Validate(0) != nil || !sameRecords(want, got) || out.LastOffset() != b.LastOffset() {
			t.Fatalf("seed %d: records differ, error %v", seed, err)
		}
	}
}

func TestRecompressAndRestampGiveWhatEncodeWould(t *testing.T) {
	made := func(codec Codec, logAppendTime bool) Batch {
		return encode(t, Options{Codec: codec, Producer: &Producer{ID: 3}, LogAppendTime: logAppendTime},
			Record{Timestamp: at(5), Value: bytes.Repeat([]byte("abc"), 100)})
	}
	for _, from := range allCodecs {
		for _, to := range allCodecs {
			got, err := made(from, false).Recompress(to, 0)
			if err != nil || !bytes.Equal(got, made(to, false)) {
				t.Fatalf("%v to %v: %x, %v", from, to, got, err)
			}
			got.SetMaxTimestamp(5, true)
			if !bytes.Equal(got, made(to, true)) {
				t.Errorf("%v with LogAppendTime: %x", to, got)
			}
		}
	}
}
