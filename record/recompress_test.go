package record

import (
	"bytes"
	"testing"
)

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
