package clients_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/record"
)

// Two of these do not fit in a segment. So each starts one, and compaction
// cannot merge those.
func boulder(key string) record.Record { return text(key, strings.Repeat("x", 530<<10)) }

func (b *broker) createSmallSegments(t testing.TB) string {
	t.Helper()
	return b.createTopicWith(t, "topic", 1, map[string]*string{"segment.bytes": new("1048576")})
}

// compact has the broker compact a topic until only the newest record of each
// key is left, and returns those.
func (b *broker) compact(t testing.TB, topic string) (kept []record.Record) {
	t.Helper()
	stored := func() []record.Record { return recordsIn(t, slices.Concat(b.segments(t, topic)...)) }
	all := stored()
	for i, r := range all {
		if !slices.ContainsFunc(all[i+1:], func(later record.Record) bool { return bytes.Equal(later.Key, r.Key) }) {
			kept = append(kept, r)
		}
	}
	b.configure(t, topic, kafka.Settings{"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0"})
	// The files may change a moment before the broker serves the new ones.
	served := func() []record.Record { return franz{}.consume(t, source{addr: b.addr, topic: topic}, len(kept)) }
	for _, look := range []func() []record.Record{stored, served} {
		await(t, func() error {
			if got, want := offsetsOf(look()), offsetsOf(kept); !slices.Equal(got, want) {
				return fmt.Errorf("compaction has left offsets %v, want %v", got, want)
			}
			return nil
		})
	}
	return kept
}

func TestCompactionGaps(t *testing.T) {
	b := startBroker(t)
	topic := b.createSmallSegments(t)
	old := func(key string) record.Record { return text(key, "old") }
	keep := func(key string) record.Record { return text(key, "new") }

	b.fill(t, topic, 0, boulder("first"))              // 0
	b.fill(t, topic, 0, keep("a"), old("u"), old("v")) // 1-3
	// An idempotent producer's last batch stays, as a bare header.
	franz{}.produce(t, b.addr, topic, record.None, []record.Record{old("w"), old("x")}) // 4-5
	b.fill(t, topic, 0, keep("b"))                                                      // 6
	b.fill(t, topic, 0, old("y"), old("z"))                                             // 7-8
	b.fill(t, topic, 0, boulder("second"))                                              // 9
	b.fill(t, topic, 0, keep("u"), keep("v"), keep("w"), keep("x"), keep("y"), keep("z"))
	b.fill(t, topic, 0, boulder("newest"))
	kept := b.compact(t, topic)

	var layout []string
	for _, batch := range b.segments(t, topic)[0] {
		layout = append(layout, fmt.Sprintf("%d-%d holds %d", batch.BaseOffset(), batch.LastOffset(), batch.Count()))
	}
	same(t, "the first segment", []string{"0-0 holds 1", "1-3 holds 1", "4-5 holds 0", "6-6 holds 1"}, layout)

	starts := []struct {
		name   string
		offset int64
	}{{"start", 0}, {"end of a batch", 3}, {"empty batch", 5}, {"end of a segment", 7}}
	for _, c := range clients {
		for _, start := range starts {
			t.Run(c.name+"/"+start.name, func(t *testing.T) {
				want := kept[slices.IndexFunc(kept, func(r record.Record) bool { return r.Offset >= start.offset }):]
				got := c.consume(t, source{addr: b.addr, topic: topic, offset: start.offset}, len(want))
				same(t, "records", whole(want), whole(got))
			})
		}
	}
}

func TestCompactedSnappy(t *testing.T) {
	b := startBroker(t)
	topic := b.createSmallSegments(t)
	// Even half of such a batch spans several of xerial's 32 KiB blocks.
	framed, raw := series("framed", 500), series("raw", 500)
	java{}.produce(t, b.addr, topic, record.Snappy, framed)
	franz{}.produce(t, b.addr, topic, record.Snappy, raw)

	// The magic, then version 1 and oldest version 1, both big-endian.
	xerial := []byte("\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01")
	var framing []bool
	for _, batch := range b.segments(t, topic)[0] {
		framing = append(framing, bytes.HasPrefix(batch[record.HeaderSize:], xerial))
	}
	same(t, "which batches have xerial's framing", []bool{true, false}, framing)

	var newer []record.Record
	for i := 0; i < len(raw); i += 2 {
		newer = append(newer, framed[i], raw[i])
	}
	b.fill(t, topic, 0, newer...)
	b.fill(t, topic, 0, boulder("first"))
	b.fill(t, topic, 0, boulder("newest"))
	kept := b.compact(t, topic)

	for _, batch := range b.segments(t, topic)[0][:2] {
		if batch.Codec() != record.Snappy || !bytes.HasPrefix(batch[record.HeaderSize:], xerial) {
			t.Errorf("the rewritten batch at offset %d is %v, and starts %.16q", batch.BaseOffset(), batch.Codec(), batch[record.HeaderSize:])
		}
	}
	for _, c := range clients {
		t.Run(c.name, func(t *testing.T) {
			same(t, "records", whole(kept), whole(c.consume(t, source{addr: b.addr, topic: topic}, len(kept))))
		})
	}
}
