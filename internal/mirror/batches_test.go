package mirror

import (
	"bytes"
	"slices"
	"testing"

	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/record"
)

// Whatever a source sends, the batches that are taken from it are a prefix of it, sound and in order.
func FuzzFetchedBatches(f *testing.F) {
	first, _ := record.Encode(0, record.Options{}, record.Record{Value: []byte("a")})
	second, _ := record.Encode(5, record.Options{Codec: record.Gzip}, record.Record{Value: []byte("b")})
	f.Add([]byte(slices.Concat(first, second, first[:30])))
	f.Fuzz(func(t *testing.T, data []byte) {
		batches, _ := replica.SplitBatches(wholeBatches(data), replica.AnyEpoch, 100)
		next := int64(0)
		for _, batch := range batches {
			if !bytes.HasPrefix(data, batch) || batch.CheckCRC() != nil || batch.BaseOffset() < next || !isSameBatch(batch, batch) {
				t.Fatalf("took %x", batch)
			}
			data, next = data[len(batch):], batch.LastOffset()+1
		}
	})
}

func TestTheStartOfABatchThatFillsAResponseIsLeftOut(t *testing.T) {
	batch, _ := record.Encode(0, record.Options{}, record.Record{Value: []byte("a")})
	for cut := range batch {
		if got := wholeBatches(slices.Concat(batch, batch[:cut])); !bytes.Equal(got, batch) {
			t.Errorf("with %d bytes of a second batch, %d of %d are left", cut, len(got), len(batch))
		}
	}
}
