package wire

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/zerocopy"
)

// appendFetch encodes a Fetch response of version 4 or later without its records, which kmsg
// would copy. The splices say where the records belong.
func appendFetch(dst []byte, f *kmsg.FetchResponse, records []*zerocopy.Range) ([]byte, []splice) {
	w := fetchWriter{out: dst, version: f.Version, flexible: f.IsFlexible()}
	w.out = kbin.AppendInt32(w.out, f.ThrottleMillis)
	if w.version >= 7 {
		w.out = kbin.AppendInt32(kbin.AppendInt16(w.out, f.ErrorCode), f.SessionID)
	}
	w.length(len(f.Topics))
	for _, topic := range f.Topics {
		switch {
		case w.version >= 13:
			w.out = kbin.AppendUuid(w.out, topic.TopicID)
		case w.flexible:
			w.out = kbin.AppendCompactString(w.out, topic.Topic)
		default:
			w.out = kbin.AppendString(w.out, topic.Topic)
		}
		w.length(len(topic.Partitions))
		for i := range topic.Partitions {
			w.partition(&topic.Partitions[i], records[0])
			records = records[1:]
		}
		w.noTags()
	}
	w.noTags()
	return w.out, w.splices
}

type fetchWriter struct {
	out      []byte
	splices  []splice
	version  int16
	flexible bool
}

// length starts an array or bytes. -1 is null.
func (w *fetchWriter) length(n int) {
	if w.flexible {
		w.out = kbin.AppendUvarint(w.out, uint32(n+1))
	} else {
		w.out = kbin.AppendInt32(w.out, int32(n))
	}
}

func (w *fetchWriter) noTags() {
	if w.flexible {
		w.out = append(w.out, 0)
	}
}

func (w *fetchWriter) partition(p *kmsg.FetchResponseTopicPartition, records *zerocopy.Range) {
	w.out = kbin.AppendInt16(kbin.AppendInt32(w.out, p.Partition), p.ErrorCode)
	w.out = kbin.AppendInt64(kbin.AppendInt64(w.out, p.HighWatermark), p.LastStableOffset)
	if w.version >= 5 {
		w.out = kbin.AppendInt64(w.out, p.LogStartOffset)
	}
	if p.AbortedTransactions == nil {
		w.length(-1)
	} else {
		w.length(len(p.AbortedTransactions))
	}
	for _, aborted := range p.AbortedTransactions {
		w.out = kbin.AppendInt64(kbin.AppendInt64(w.out, aborted.ProducerID), aborted.FirstOffset)
		w.noTags()
	}
	if w.version >= 11 {
		w.out = kbin.AppendInt32(w.out, p.PreferredReadReplica)
	}
	// The records are never null, since librdkafka would fail the whole response.
	if records == nil || records.Len() == 0 {
		w.length(0)
	} else {
		w.length(int(records.Len()))
		w.splices = append(w.splices, splice{len(w.out), records})
	}
	if w.flexible {
		w.partitionTags(p)
	}
}

func (w *fetchWriter) partitionTags(p *kmsg.FetchResponseTopicPartition) {
	count := len(w.out)
	w.out = append(w.out, 0)
	if diverging := p.DivergingEpoch; diverging.EndOffset >= 0 {
		const tag, size = 0, 4 + 8 + 1
		w.out[count]++
		w.out = kbin.AppendInt64(kbin.AppendInt32(append(w.out, tag, size), diverging.Epoch), diverging.EndOffset)
		w.noTags()
	}
	if leader := p.CurrentLeader; leader.LeaderID >= 0 {
		const tag, size = 1, 4 + 4 + 1
		w.out[count]++
		w.out = kbin.AppendInt32(kbin.AppendInt32(append(w.out, tag, size), leader.LeaderID), leader.LeaderEpoch)
		w.noTags()
	}
}
