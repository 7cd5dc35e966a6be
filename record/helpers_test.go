package record

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var allCodecs = []Codec{None, Gzip, Snappy, LZ4, Zstd}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func at(millis int64) time.Time { return time.UnixMilli(millis) }

// sample returns records at offsets 10 to 13, with every kind of nil and empty
// field and times out of order.
func sample() []Record {
	return []Record{
		{Offset: 10, Timestamp: at(2000), Key: []byte("a"), Value: []byte("one")},
		{Offset: 11, Timestamp: at(1000), Key: []byte{}, Value: []byte{}},
		{Offset: 12, Timestamp: at(9000), Headers: []Header{{"h", []byte("v")}, {"h", nil}, {"", []byte{}}}},
		{Offset: 13, Timestamp: at(3000), Value: []byte(strings.Repeat("long ", 100))},
	}
}

func encode(tb testing.TB, opts Options, records ...Record) Batch {
	tb.Helper()
	b, err := Encode(10, opts, records...)
	must(tb, err)
	return b
}

func collect(b Batch, limit int) ([]Record, error) {
	var records []Record
	for r, err := range b.Records(limit) {
		if err != nil {
			return records, err
		}
		records = append(records, r)
	}
	return records, nil
}

func wantRecords(t *testing.T, b Batch, want []Record) {
	t.Helper()
	got, err := collect(b, DefaultLimit)
	must(t, errors.Join(err, b.Validate(DefaultLimit)))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("records (-want +got):\n%s", diff)
	}
}

func wantError(t *testing.T, err, kind error, cause string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), cause) {
		t.Fatalf("got error %v, want %v with %q", err, kind, cause)
	}
}

// wantRefused checks that each way of decoding b fails alike.
func wantRefused(t *testing.T, b Batch, limit int, kind error, cause string) {
	t.Helper()
	wantError(t, b.Validate(limit), kind, cause)
	_, err := collect(b, limit)
	wantError(t, err, kind, cause)
	_, _, err = b.Rewrite(nil, limit, Rewrite{})
	wantError(t, err, kind, cause)
}

// reseal makes the length and the CRC right, so that damage reaches the decoder.
func reseal(b Batch) Batch {
	if len(b) < PrefixSize {
		return b
	}
	binary.BigEndian.PutUint32(b[posLength:], uint32(len(b)-frameSize))
	if b.legacy() {
		binary.BigEndian.PutUint32(b[posLegacyCRC:], crc32.ChecksumIEEE(b[posMagic:]))
	} else if len(b) >= posAttributes {
		binary.BigEndian.PutUint32(b[posCRC:], crc32.Checksum(b[posAttributes:], castagnoli))
	}
	return b
}

// rawBatch returns a batch at offset 10 around any body.
func rawBatch(c Codec, count int, lastDelta int64, body ...[]byte) Batch {
	b := slices.Concat(make([]byte, HeaderSize), slices.Concat(body...))
	h := header{baseOffset: 10, codec: c, count: count, lastDelta: lastDelta, producer: noProducer()}
	h.seal(b)
	return b
}

func varints(values ...int64) []byte {
	var b []byte
	for _, v := range values {
		b = binary.AppendVarint(b, v)
	}
	return b
}

// rawRecord returns a record of a true length around any fields.
func rawRecord(fields ...int64) []byte {
	rest := varints(fields...)
	return slices.Concat(varints(int64(len(rest))+1), []byte{0}, rest)
}

func compress(tb testing.TB, c Codec, data []byte) []byte {
	tb.Helper()
	out, err := codecs[c].compress(nil, data)
	must(tb, err)
	return out
}

// fields is everything that a batch's accessors tell, but for size and CRC.
type fields struct {
	Magic                                 int8
	Base, Last                            int64
	LeaderEpoch, Count                    int32
	Codec                                 Codec
	BaseMillis, MaxMillis, Horizon        int64
	LogAppendTime, Transactional, Control bool
	Producer                              Producer
}

func fieldsOf(b Batch) fields {
	b = slices.Clip(b[:min(len(b), HeaderSize)])
	horizon, _ := b.DeleteHorizon()
	baseMillis := b.MaxTimestamp()
	if !b.legacy() {
		baseMillis = b.int64At(posBaseTimestamp)
	}
	return fields{
		Magic: b.Magic(), Base: b.BaseOffset(), Last: b.LastOffset(), LeaderEpoch: b.LeaderEpoch(),
		Count: b.Count(), Codec: b.Codec(), BaseMillis: baseMillis, MaxMillis: b.MaxTimestamp(),
		Horizon: horizon, LogAppendTime: b.LogAppendTime(), Transactional: b.Transactional(),
		Control: b.Control(), Producer: b.Producer(),
	}
}

func wantFields(t *testing.T, b Batch, want fields) {
	t.Helper()
	if diff := cmp.Diff(want, fieldsOf(b)); diff != "" {
		t.Fatalf("header (-want +got):\n%s", diff)
	}
}
