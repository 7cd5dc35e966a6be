package record

import (
	"bytes"
	"math"
	"slices"
	"testing"
)

func TestLiesAreCorrupt(t *testing.T) {
	plain := func(offsetDelta int64) []byte { return rawRecord(0, offsetDelta, -1, -1, 0) }
	overflowing := rawBatch(None, 1, 1, plain(0))
	overflowing.SetBaseOffset(math.MaxInt64)
	for name, tc := range map[string]struct {
		batch Batch
		cause string
	}{
		"count too high":      {rawBatch(None, 2, 1, plain(0)), "count is 1 more"},
		"count huge":          {rawBatch(None, math.MaxInt32, math.MaxInt32, plain(0)), "more than the records"},
		"count too low":       {rawBatch(None, 1, 1, plain(0), plain(1)), "after the last record"},
		"count zero":          {rawBatch(None, 0, 0, plain(0)), "after the last record"},
		"count negative":      {rawBatch(None, -1, 0), "impossible count"},
		"count above offsets": {rawBatch(None, 2, 0, plain(0), plain(1)), "impossible count"},
		"last delta negative": {rawBatch(None, 0, -1), "last offset delta"},
		"last offset wraps":   {overflowing, "last offset delta"},
		"unknown codec":       {rawBatch(5, 1, 0, plain(0)), "unknown codec 5"},
		"not compressed":      {rawBatch(Gzip, 1, 0, plain(0)), "gzip"},
		"record too long":     {rawBatch(None, 1, 0, varints(math.MaxInt32), plain(0)), "record length"},
		"record negative":     {rawBatch(None, 1, 0, varints(-2), plain(0)), "record length"},
		"record null":         {rawBatch(None, 1, 0, varints(-1)), "no readable offset"},
		"record empty":        {rawBatch(None, 1, 0, varints(0)), "no readable offset"},
		"length padded":       {rawBatch(None, 1, 0, []byte{0x8c, 0x80, 0x80, 0x80, 0x80, 0}, plain(0)[1:]), "record length"},
		"length endless":      {rawBatch(None, 1, 0, bytes.Repeat([]byte{0xff}, 20)), "record length"},
		"offset repeats":      {rawBatch(None, 2, 5, plain(1), plain(1)), "offset 11: offsets do not rise"},
		"offset negative":     {rawBatch(None, 1, 0, plain(-1)), "do not rise"},
		"offset too high":     {rawBatch(None, 1, 1, plain(2)), "offset 12: past"},
		"key too long":        {rawBatch(None, 1, 0, rawRecord(0, 0, 3, -1, 0)), "key or value"},
		"key negative":        {rawBatch(None, 1, 0, rawRecord(0, 0, -2, -1, 0)), "key or value"},
		"value in neighbour":  {rawBatch(None, 2, 1, rawRecord(0, 0, -1, 4, 0), plain(1)), "key or value"},
		"no header count":     {rawBatch(None, 1, 0, rawRecord(0, 0, -1, -1)), "header count"},
		"headers huge":        {rawBatch(None, 1, 0, rawRecord(0, 0, -1, -1, math.MaxInt32)), "header count"},
		"headers negative":    {rawBatch(None, 1, 0, rawRecord(0, 0, -1, -1, -1)), "header count"},
		"header too long":     {rawBatch(None, 1, 0, rawRecord(0, 0, -1, -1, 1, 0, 9)), "header does not fit"},
		"header key null":     {rawBatch(None, 1, 0, rawRecord(0, 0, -1, -1, 1, -1, 0)), "key is null"},
		"record has a tail":   {rawBatch(None, 1, 0, rawRecord(0, 0, -1, -1, 0, 0)), "after the last header"},
	} {
		t.Run(name, func(t *testing.T) { wantRefused(t, tc.batch, DefaultLimit, ErrCorrupt, tc.cause) })
	}
}

func TestGapsAndEmptyBatchesAreSound(t *testing.T) {
	wantRecords(t, rawBatch(None, 1, 9, rawRecord(0, 4, -1, -1, 0)), []Record{{Offset: 14, Timestamp: at(0)}})
	for _, c := range allCodecs {
		wantRecords(t, rawBatch(c, 0, 9), nil)
	}
}

func TestWrongMaxTimestampIsMendedByRewrite(t *testing.T) {
	b := rawBatch(None, 1, 0, rawRecord(5, 0, -1, -1, 0))
	wantError(t, b.Validate(DefaultLimit), ErrCorrupt, "above the batch's max timestamp")
	wantRecords(t, rewrite(t, b, Rewrite{}), []Record{{Offset: 10, Timestamp: at(5)}})
}

func TestLimitIsExact(t *testing.T) {
	plain := encode(t, Options{}, sample()...)
	size := len(plain) - HeaderSize
	for _, c := range allCodecs[1:] {
		b := encode(t, Options{Codec: c}, sample()...)
		for _, limit := range []int{size, 0, math.MaxInt} {
			if err := b.Validate(limit); err != nil {
				t.Errorf("%s with limit %d: %v", c, limit, err)
			}
		}
		wantRefused(t, b, size-1, ErrTooLarge, c.String())
	}
	if err := plain.Validate(1); err != nil {
		t.Errorf("uncompressed: %v", err)
	}
}

func TestSkipTo(t *testing.T) {
	for _, codec := range allCodecs {
		b := rewrite(t, encode(t, Options{Codec: codec}, sample()...), Rewrite{Keep: keepOffsets(10, 12, 13)})
		for target, want := range map[int64][]int64{
			math.MinInt64: {10, 12, 13}, 10: {10, 12, 13}, 11: {12, 13}, 13: {13}, 14: nil, math.MaxInt64: nil,
		} {
			var c Cursor
			must(t, c.Reset(b, DefaultLimit))
			c.SkipTo(target)
			c.SkipTo(0)
			var got []int64
			for r := (Record{}); c.Next(&r); {
				got = append(got, r.Offset)
			}
			if c.Err() != nil || !slices.Equal(got, want) {
				t.Errorf("%s to %d: got %v, %v, want %v", codec, target, got, c.Err(), want)
			}
		}
	}
}

func TestSkipToSeesDamage(t *testing.T) {
	var c Cursor
	must(t, c.Reset(rawBatch(None, 2, 5, rawRecord(0, 1, -1, -1, 0), rawRecord(0, 0, -1, -1, 0)), 0))
	c.SkipTo(15)
	wantError(t, c.Err(), ErrCorrupt, "do not rise")
}

func TestCursorAfterAFailure(t *testing.T) {
	var c Cursor
	var r Record
	c.SkipTo(1)
	if c.Next(&r) || c.Err() != nil {
		t.Fatalf("the zero Cursor is not at a sound end: %v", c.Err())
	}
	b := encode(t, Options{}, sample()...)
	wantError(t, c.Reset(b[:len(b)-1], 0), ErrCorrupt, "found")
	if c.Next(&r) {
		t.Fatal("Next is true after a failed Reset")
	}
	wantError(t, c.Err(), ErrCorrupt, "found")
	b[posCRC]++ // which a cursor does not check
	if c.Reset(b, 0) != nil || !c.Next(&r) || c.Err() != nil {
		t.Fatalf("Reset kept an error: %v", c.Err())
	}
}

func TestRecordsEndsWithItsError(t *testing.T) {
	b := encode(t, Options{}, sample()...)
	for range b.Records(0) {
		break
	}
	b[posCRC]++
	for r, err := range b.Records(0) {
		wantError(t, err, ErrCorrupt, "CRC")
		if r.Offset != -1 {
			t.Fatalf("offset beside an error is %d, want -1", r.Offset)
		}
	}
}

func TestRecordsAreTheCallersToKeep(t *testing.T) {
	for _, c := range allCodecs {
		got, err := collect(encode(t, Options{Codec: c}, sample()...), 0)
		must(t, err)
		for _, r := range got {
			_, _ = append(r.Key, "clobber"...), append(r.Value, "clobber"...)
			for _, h := range r.Headers {
				_ = append(h.Value, "clobber"...)
			}
		}
		if _, err := collect(encode(t, Options{Codec: c}, Record{Value: make([]byte, 500)}), 0); err != nil {
			t.Fatal(err)
		}
		if !sameRecords(sample(), got) {
			t.Errorf("%s: records changed to %v", c, got)
		}
	}
}

func TestReadingDoesNotAllocate(t *testing.T) {
	withHeaders, without := encode(t, Options{}, sample()...), encode(t, Options{}, sample()[:2]...)
	marker := EncodeMarker(0, Producer{}, Marker{}, at(1))
	for name, read := range map[string]func() bool{
		"CheckCRC": func() bool { return withHeaders.CheckCRC() == nil },
		"Validate": func() bool { return withHeaders.Validate(0) == nil },
		"Marker":   func() bool { _, ok := marker.Marker(); return ok },
		"Cursor": func() bool {
			var c Cursor
			var r Record
			return c.Reset(without, 0) == nil && c.Next(&r) && c.Next(&r) && !c.Next(&r)
		},
	} {
		ok := false
		if allocs := testing.AllocsPerRun(10, func() { ok = read() }); allocs != 0 || !ok {
			t.Errorf("%s: %v allocations, sound %t", name, allocs, ok)
		}
	}
}
