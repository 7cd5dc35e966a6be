package record_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/kauri/kauri/record"
)

func TestRecompressAndRestampGiveWhatEncodeWould(t *testing.T) {
	encode := func(codec record.Codec, logAppendTime bool) record.Batch {
		batch, err := record.Encode(7, record.Options{Codec: codec, Producer: &record.Producer{ID: 3}, LogAppendTime: logAppendTime},
			record.Record{Timestamp: time.UnixMilli(5), Value: bytes.Repeat([]byte("abc"), 100)})
		if err != nil {
			t.Fatal(err)
		}
		return batch
	}
	for from := record.None; from <= record.Zstd; from++ {
		for to := record.None; to <= record.Zstd; to++ {
			got, err := encode(from, false).Recompress(to, 0)
			if err != nil || !bytes.Equal(got, encode(to, false)) {
				t.Fatalf("%v to %v: %x, %v", from, to, got, err)
			}
			if got.SetMaxTimestamp(5, true); !bytes.Equal(got, encode(to, true)) {
				t.Errorf("%v with LogAppendTime: %x", to, got)
			}
		}
	}
}
