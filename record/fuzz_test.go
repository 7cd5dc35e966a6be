package record

import (
	"errors"
	"slices"
	"testing"
)

const fuzzLimit = 1 << 16

// checkDecoders holds every way of reading b to the same answer.
func checkDecoders(t *testing.T, b Batch) {
	t.Helper()
	if size, err := SizeOf(b); err == nil && len(b) >= min(size, HeaderSize) {
		fieldsOf(b[:min(size, HeaderSize)])
	}
	b.Marker()
	var c Cursor
	if c.Reset(b, fuzzLimit) == nil {
		c.SkipTo(b.LastOffset())
	}

	invalid := b.Validate(fuzzLimit)
	records, err := collect(b, fuzzLimit)
	for _, err := range []error{invalid, err, c.Err()} {
		if err != nil && errors.Is(err, ErrCorrupt) == errors.Is(err, ErrTooLarge) {
			t.Fatalf("error is of no one kind: %v", err)
		}
	}
	if err != nil {
		if invalid == nil {
			t.Fatalf("valid, but unreadable: %v", err)
		}
		return
	}
	var r Record
	if n := len(records); c.Next(&r) != (n > 0 && records[n-1].Offset == b.LastOffset()) {
		t.Fatalf("SkipTo and Next disagree: %v", c.Err())
	}

	out := rewrite(t, b, Rewrite{})
	again, err := collect(out, 0)
	if err = errors.Join(err, out.Validate(0)); err != nil || !sameRecords(records, again) || out.LastOffset() != b.LastOffset() {
		t.Fatalf("rewriting changed the batch, error %v", err)
	}
}

func FuzzBatch(f *testing.F) {
	f.Add([]byte(EncodeMarker(1, Producer{}, Marker{Commit: true}, at(1))))
	f.Add([]byte(legacyEntry(0, 0, sample()[0])))
	f.Add([]byte(legacyEntry(1, 0, sample()[0])))
	for _, c := range allCodecs {
		f.Add([]byte(encode(f, Options{Codec: c}, sample()[:3]...)))
	}
	f.Add([]byte(wrappedSample(f, 0, LZ4)))
	f.Fuzz(func(t *testing.T, data []byte) {
		checkDecoders(t, data)
		checkDecoders(t, reseal(slices.Clone(data)))
	})
}

// FuzzWrapper changes what is inside a wrapper, which FuzzBatch cannot reach
// through the compression and the inner CRCs.
func FuzzWrapper(f *testing.F) {
	for magic := range byte(2) {
		f.Add(magic, []byte(legacyEntry(magic, 0, sample()[0])), []byte(legacyEntry(magic, 0, sample()[1])))
	}
	f.Fuzz(func(t *testing.T, magic byte, first, second []byte) {
		checkDecoders(t, legacyWrapper(t, magic%2, Snappy, first, second))
		checkDecoders(t, legacyWrapper(t, magic%2, Snappy, reseal(slices.Clone(first)), reseal(slices.Clone(second))))
	})
}
