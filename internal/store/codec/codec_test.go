package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"go.uber.org/goleak"

	"github.com/kauri/kauri/internal/testing/slow"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	encoder func(dst, src []byte) ([]byte, error)
	decoder func(buf, src []byte, limit int) ([]byte, error)
)

// framings are ours, and those that other writers use.
var framings = []struct {
	name   string
	encode encoder
	decode decoder
}{
	{"gzip", AppendGzip, DecodeGzip},
	{"xerial snappy", AppendSnappy, DecodeSnappy},
	{"bare snappy", appendBareSnappy, DecodeSnappy},
	{"lz4", AppendLZ4, DecodeLZ4},
	{"lz4 with every option", appendFullLZ4, DecodeLZ4},
	{"zstd", AppendZstd, DecodeZstd},
	{"streamed zstd", appendStreamedZstd, DecodeZstd},
}

func appendBareSnappy(dst, src []byte) ([]byte, error) {
	return append(dst, s2.EncodeSnappy(nil, src)...), nil
}

func appendFullLZ4(dst, src []byte) ([]byte, error) {
	var out bytes.Buffer
	w := lz4.NewWriter(&out)
	err := w.Apply(lz4.BlockSizeOption(lz4.Block256Kb), lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(len(src))))
	if err != nil {
		return nil, err
	}
	return appendThrough(w, &out, dst, src)
}

// appendStreamedZstd declares a window and no size, like Kafka's Java client.
func appendStreamedZstd(dst, src []byte) ([]byte, error) {
	out := *bytes.NewBuffer(dst)
	w, err := zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(2<<20))
	if err != nil {
		return nil, err
	}
	_, err = w.Write(src)
	err = errors.Join(err, w.Flush(), w.Close())
	return out.Bytes(), err
}

// text returns n bytes that mix noise with long repeats.
func text(n int) []byte {
	rng := rand.New(rand.NewPCG(1, uint64(n)))
	b := []byte{'x'}
	for len(b) < n {
		from := rng.IntN(len(b))
		b = append(b, b[from:min(from+rng.IntN(500), len(b))]...)
		b = binary.LittleEndian.AppendUint64(b, rng.Uint64())
	}
	return b[:n]
}

func pack(tb testing.TB, encode encoder, data []byte) []byte {
	tb.Helper()
	out, err := encode([]byte("before"), data)
	out, ok := bytes.CutPrefix(out, []byte("before"))
	if err != nil || !ok {
		tb.Fatalf("error %v, prefix kept %t", err, ok)
	}
	return out
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestRoundTripAtTheLimit(t *testing.T) {
	slow.Sweep(t)
	for _, f := range framings {
		for _, size := range []int{2, 100, 4096, 32 << 10, 64<<10 + 1, 700_000, 3 << 20} {
			want := text(size)
			packed := pack(t, f.encode, want)
			for _, buf := range [][]byte{nil, make([]byte, 7), make([]byte, size), make([]byte, 2*size)} {
				// Giving up halfway must leave nothing in the pooled decoder.
				for _, limit := range []int{size - 1, size / 2} {
					if _, err := f.decode(buf, packed, limit); !errors.Is(err, ErrLimit) {
						t.Fatalf("%s, %d bytes, limit %d: got %v, want ErrLimit", f.name, size, limit, err)
					}
				}
				for _, limit := range []int{size, 1 << 30} {
					if got, err := f.decode(buf, packed, limit); err != nil || !bytes.Equal(got, want) {
						t.Fatalf("%s, %d bytes, limit %d: got %d bytes, %v", f.name, size, limit, len(got), err)
					}
				}
			}
		}
	}
}

func roundTripConcurrently(t *testing.T) {
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			want := text(10_000 + i)
			for _, f := range framings {
				packed, encodeErr := f.encode(nil, want)
				if got, err := f.decode(nil, packed, len(want)); encodeErr != nil || err != nil || !bytes.Equal(got, want) {
					t.Errorf("%s: data differs, errors %v and %v", f.name, encodeErr, err)
				}
			}
		})
	}
	wg.Wait()
}

func TestConcurrentUseInAndOutOfBubbles(t *testing.T) {
	zstdEncoders, zstdDecoders = sync.Pool{}, sync.Pool{} // so that the bubble makes its own
	synctest.Test(t, roundTripConcurrently)
	roundTripConcurrently(t)
	synctest.Test(t, roundTripConcurrently)
}

func TestWritesKafkasFraming(t *testing.T) {
	for range 2 { // a new encoder, then a pooled one
		if got := pack(t, AppendLZ4, text(100)); !bytes.HasPrefix(got, []byte("\x04\x22\x4d\x18\x60\x40\x82")) {
			t.Errorf("lz4 starts with %x", got[:7])
		}
	}
	if got := pack(t, AppendSnappy, text(100)); !bytes.HasPrefix(got, []byte("\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01")) {
		t.Errorf("snappy starts with %x", got[:16])
	}
}

func TestCutOrPaddedStreamsFail(t *testing.T) {
	for _, f := range framings {
		packed := pack(t, f.encode, text(300))
		for cut := 1; cut < len(packed); cut++ {
			// Xerial has no end mark, so its bare header is an empty stream.
			if got, err := f.decode(nil, packed[:cut], 1<<20); err == nil && (len(got) > 0 || cut != len(xerialHeader)) {
				t.Errorf("%s: %d of %d bytes gave %d", f.name, cut, len(packed), len(got))
			}
		}
		if _, err := f.decode(nil, append(packed, "trailing bytes"...), 1<<20); err == nil {
			t.Errorf("%s: trailing bytes passed", f.name)
		}
	}
}

func TestBombsStopAtTheLimit(t *testing.T) {
	const limit = 100 << 10
	zeros := make([]byte, 16<<20)
	for _, f := range framings {
		bomb := pack(t, f.encode, zeros)
		var err error
		spent := allocatedBy(func() { _, err = f.decode(nil, bomb, limit) })
		if !errors.Is(err, ErrLimit) || spent > 2<<20 {
			t.Errorf("%s: got %v after allocating %d bytes", f.name, err, spent)
		}
	}
}

func TestDeclaredSizesAreNotTrusted(t *testing.T) {
	const (
		zstdMagic = "\x28\xb5\x2f\xfd"
		lastBlock = "\x09\x00\x00x" // stores one byte
	)
	for name, tc := range map[string]struct {
		decode decoder
		src    string
		sound  bool
	}{
		"snappy size":         {DecodeSnappy, "\x80\x80\x80\x10\x00x", false},
		"xerial block size":   {DecodeSnappy, xerialHeader + "\x00\x00\x00\x06\x80\x80\x80\x10\x00x", false},
		"xerial block length": {DecodeSnappy, xerialHeader + "\xff\xff\xff\xff\x01\x00x", false},
		"lz4 block length":    {DecodeLZ4, lz4Magic + "\x60\x40\x82\xff\xff\xff\x7fx\x00\x00\x00\x00", false},
		"zstd size":           {DecodeZstd, zstdMagic + "\xa0\x00\x00\x00\x02" + lastBlock, false},
		"zstd second size":    {DecodeZstd, zstdMagic + "\x00\x00" + lastBlock + zstdMagic + "\xa0\x00\x00\x00\x02" + lastBlock, false},
		"zstd 128 MiB window": {DecodeZstd, zstdMagic + "\x00\x88" + lastBlock, true},
		"zstd 1 TiB window":   {DecodeZstd, zstdMagic + "\x00\xf0" + lastBlock, false},
	} {
		var err error
		spent := allocatedBy(func() { _, err = tc.decode(nil, []byte(tc.src), 64<<20) })
		if (err == nil) != tc.sound || errors.Is(err, ErrLimit) || spent > 2<<20 {
			t.Errorf("%s: got %v after allocating %d bytes", name, err, spent)
		}
	}
}

func TestRefusesWhatKafkaCannotRead(t *testing.T) {
	linked := pack(t, AppendLZ4, text(100))
	linked[posLZ4Flags] &^= lz4Independent
	linked = MendLZ4Header(linked)
	if _, err := io.ReadAll(lz4.NewReader(bytes.NewReader(linked))); err != nil {
		t.Fatalf("the linked frame is unsound: %v", err)
	}
	if _, err := DecodeLZ4(nil, linked, 1<<20); err == nil {
		t.Error("linked lz4 blocks passed")
	}
	if _, err := DecodeSnappy(nil, s2.Encode(nil, make([]byte, 1000)), 1<<20); err == nil {
		t.Error("an S2 block passed as snappy")
	}
}

func TestMendLZ4Header(t *testing.T) {
	for _, encode := range []encoder{AppendLZ4, appendFullLZ4} {
		want := pack(t, encode, text(100))
		wrong := slices.Clone(want)
		wrong[lz4HeaderSize(wrong)-1]++
		if got := MendLZ4Header(wrong); !bytes.Equal(got, want) {
			t.Errorf("got %x, want %x", got, want)
		}
		if _, err := DecodeLZ4(nil, wrong, 1<<20); err == nil {
			t.Error("a wrong header checksum passed")
		}
	}
}

func FuzzDecode(f *testing.F) {
	const limit = 1 << 16
	for i, framing := range framings {
		f.Add(uint8(i), pack(f, framing.encode, text(200)))
	}
	f.Fuzz(func(t *testing.T, which uint8, src []byte) {
		framing := framings[int(which)%len(framings)]
		if got, err := framing.decode(nil, src, limit); err == nil && len(got) > limit {
			t.Fatalf("%s gave %d bytes", framing.name, len(got))
		}
		if mended := MendLZ4Header(src); len(mended) != len(src) {
			t.Fatalf("mending made %d bytes of %d", len(mended), len(src))
		}
	})
}
