package metrics

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestErrorCodesAreFoundAtEveryDepth(t *testing.T) {
	for _, c := range []struct {
		response kmsg.Response
		want     []int16
	}{
		{nil, nil},
		{&kmsg.HeartbeatResponse{}, nil},
		{&kmsg.HeartbeatResponse{ErrorCode: 27}, []int16{27}},
		{&kmsg.ProduceResponse{Topics: []kmsg.ProduceResponseTopic{{Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: 6}, {}, {ErrorCode: 6}}}}}, []int16{6, 6}},
		{&kmsg.FetchResponse{ErrorCode: 70, Topics: []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{{ErrorCode: 1}}}}}, []int16{70, 1}},
		{&kmsg.MetadataResponse{Topics: []kmsg.MetadataResponseTopic{{ErrorCode: 3}, {Partitions: []kmsg.MetadataResponseTopicPartition{{ErrorCode: 5}}}}}, []int16{3, 5}},
		{&kmsg.OffsetFetchResponse{ErrorCode: 16, Groups: []kmsg.OffsetFetchResponseGroup{{ErrorCode: 16}}}, []int16{16}},
	} {
		var got []int16
		eachErrorCode(c.response, func(code int16) { got = append(got, code) })
		if !slices.Equal(got, c.want) {
			t.Errorf("%T: got %v, want %v", c.response, got, c.want)
		}
	}
}

func BenchmarkErrorCodesOfAProduce(b *testing.B) {
	response := &kmsg.ProduceResponse{Topics: []kmsg.ProduceResponseTopic{{Partitions: make([]kmsg.ProduceResponseTopicPartition, 16)}}}
	b.ReportAllocs()
	for b.Loop() {
		eachErrorCode(response, func(int16) {})
	}
}
