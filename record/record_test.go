package record

import (
	"reflect"
	"testing"
	"time"
)

func TestACloneIsEqualAndSharesNothing(t *testing.T) {
	records := func() []Record {
		return []Record{
			{},
			{Key: []byte{}, Value: []byte{}, Headers: []Header{}},
			{Headers: []Header{{Key: "nil"}, {Value: []byte{}}}},
			{Offset: 7, Timestamp: time.UnixMilli(9), Key: []byte("k"), Value: []byte("v"), Headers: []Header{{"h", []byte("1")}}},
		}
	}
	for i, r := range records() {
		clone := r.Clone()
		clear(r.Key)
		clear(r.Value)
		for _, header := range r.Headers {
			clear(header.Value)
		}
		clear(r.Headers)
		if want := records()[i]; !reflect.DeepEqual(clone, want) {
			t.Errorf("the clone is %#v, want %#v", clone, want)
		}
	}
}
