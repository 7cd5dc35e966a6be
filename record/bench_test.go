package record

import (
	"fmt"
	"testing"
)

const benchRecords = 100

// benchBatch returns records with 100-byte values and no key.
func benchBatch() []Record {
	records := make([]Record, benchRecords)
	for i := range records {
		records[i].Value = fmt.Appendf(nil, "%-100d", i*i*7919)
	}
	return records
}

// perCodec times one pass over a batch in each codec.
func perCodec(b *testing.B, pass func(Batch) error) {
	b.Helper()
	for _, c := range allCodecs {
		b.Run(c.String(), func(b *testing.B) {
			batch := encode(b, Options{Codec: c}, benchBatch()...)
			b.ReportAllocs()
			for b.Loop() {
				if err := pass(batch); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.N)*benchRecords/b.Elapsed().Seconds(), "records/s")
		})
	}
}

func BenchmarkBuilder(b *testing.B) {
	records := benchBatch()
	var w Builder
	var buf []byte
	perCodec(b, func(like Batch) (err error) {
		w.Reset(buf[:0], 0, Options{Codec: like.Codec()})
		for i := range records {
			w.Add(&records[i], 1)
		}
		buf, err = w.Finish()
		return err
	})
}

func BenchmarkCursor(b *testing.B) {
	var c Cursor
	var r Record
	perCodec(b, func(batch Batch) error {
		for more := c.Reset(batch, DefaultLimit) == nil; more; {
			more = c.Next(&r)
		}
		return c.Err()
	})
}

func BenchmarkValidate(b *testing.B) {
	perCodec(b, func(batch Batch) error { return batch.Validate(DefaultLimit) })
}
