package differential

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/record"
)

func encode(opts record.Options, records ...record.Record) []byte {
	batch, err := record.Encode(0, opts, records...)
	if err != nil {
		panic(err)
	}
	return batch
}

func dated(millis int64) record.Record {
	return record.Record{Key: []byte("k"), Value: []byte("v"), Timestamp: time.UnixMilli(millis)}
}

func recordsOf(values ...string) (records []record.Record) {
	for _, value := range values {
		records = append(records, record.Record{Key: []byte("k"), Value: []byte(value), Timestamp: time.UnixMilli(past)})
	}
	return records
}

func batchOf(values ...string) []byte { return encode(record.Options{}, recordsOf(values...)...) }

// Positions in a batch.
const (
	atLength, atMagic, atCRC, atFlags      = 8, 16, 17, 22
	atLastDelta, atMaxTime, atCount, atRec = 23, 35, 57, 61
)

// forge overwrites bytes of a batch, and then mends its length and CRC.
func forge(batch []byte, at int, bytes ...byte) []byte {
	copy(batch[at:], bytes)
	binary.BigEndian.PutUint32(batch[atLength:], uint32(len(batch)-12))
	binary.BigEndian.PutUint32(batch[atCRC:], crc32.Checksum(batch[atCRC+4:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

func produce(v int16, t topic, partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: v, Acks: -1, TimeoutMillis: timeoutMillis, Topics: []kmsg.ProduceRequestTopic{
		{Topic: t.name, TopicID: t.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}},
	}}
}

func producing(s *script) {
	t := s.create("produced", 2)
	zstd := func() []byte { return encode(record.Options{Codec: record.Zstd}, recordsOf("z")...) }
	acks := func(n int16, q *kmsg.ProduceRequest) *kmsg.ProduceRequest { q.Acks = n; return q }
	for _, v := range versions(0, 2) {
		s.ask("too old", produce(v, t, 0, batchOf("a")))
	}
	for _, v := range versions(3, 13) {
		s.ask("write", produce(v, t, 0, batchOf("a", "b")))
		s.ask("zstd", produce(v, t, 1, zstd()))
		s.ask("an unknown topic", produce(v, absent, 0, batchOf("a")))
		s.ask("an unknown partition", produce(v, t, 2, batchOf("a")))
	}
	s.ask("a negative partition", produce(9, t, -1, batchOf("a")))
	s.ask("a bad name", produce(9, topic{name: "a/b"}, 0, batchOf("a")))
	s.ask("acks=1", acks(1, produce(9, t, 0, batchOf("a"))))
	s.ask("acks=2", acks(2, produce(9, t, 0, batchOf("a"))))
	s.ask("nothing", &kmsg.ProduceRequest{Version: 9, Acks: 1})
	s.ask("one bad partition", with(produce(9, t, 0, batchOf("a")), func(q *kmsg.ProduceRequest) {
		q.Topics[0].Partitions = append(q.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: 1, Records: forge(batchOf("a"), atFlags, 0x20)})
	}))
	for _, to := range []topic{t, absent} {
		next := listOffset(7, t, 0, latest)
		s.client.Send(acks(0, produce(9, to, 0, batchOf("unanswered"))), next)
		s.note("after acks=0 to "+to.name, next, s.receive(s.client, next))
	}
	for _, codec := range []record.Codec{record.Gzip, record.Snappy, record.LZ4} {
		s.ask("compressed", produce(9, t, 1, encode(record.Options{Codec: codec}, recordsOf("a", "b")...)))
	}
	s.ask("what was stored", fetch(12, t, 0, 0))

	for i, text := range []string{"compression.type=gzip", "compression.type=uncompressed", "message.timestamp.type=LogAppendTime", "min.insync.replicas=2"} {
		t := s.create(named("shaped", int16(i)), 1, text)
		s.ask("write with "+text, produce(9, t, 0, batchOf("a", "b")))
		s.ask("write with "+text, produce(9, t, 0, zstd()))
		s.ask("read with "+text, fetch(12, t, 0))
	}
	s.ask("a partition twice", with(produce(9, t, 0, batchOf("a")), func(q *kmsg.ProduceRequest) { q.Topics = append(q.Topics, q.Topics[0]) }))
}

func badBatches(s *script) {
	t := s.create("strict", 1, "message.timestamp.before.max.ms=86400000")
	two := func() []byte { return batchOf("a", "b") }
	gzip := func() []byte { return encode(record.Options{Codec: record.Gzip}, recordsOf("a", "b")...) }
	legacy := []byte{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 15, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 1, 'a'}
	binary.BigEndian.PutUint32(legacy[12:], crc32.ChecksumIEEE(legacy[16:]))
	day := (24 * time.Hour).Milliseconds()
	for _, c := range []struct {
		label string
		batch []byte
	}{
		{"empty", []byte{}}, // to null, Kafka gives no answer at all
		{"ten bytes", two()[:10]},
		{"cut short", two()[:70]},
		{"two batches", slices.Concat(two(), two())},
		{"a bad CRC", with(two(), func(b []byte) { b[len(b)-2]++ })},
		{"a tiny length", with(two(), func(b []byte) { b[atLength+3] = 5 })},
		{"format v0", legacy},
		{"format v3", forge(two(), atMagic, 3)},
		{"a base offset", forge(two(), 7, 5)},
		{"no records", forge(two()[:atRec], atCount+3, 0)},
		{"a count that is not the offsets'", forge(two(), atCount+3, 3)},
		{"more records than counted", forge(forge(two(), atCount+3, 1), atLastDelta+3, 0)},
		{"fewer records than counted", forge(forge(two(), atCount+3, 3), atLastDelta+3, 2)},
		{"bytes after the records", forge(append(two(), 0, 0), 0)},
		{"a record beyond the batch", forge(two(), atRec, 0x7e)},
		{"the control flag", forge(two(), atFlags, 0x20)},
		{"an unknown codec", forge(two(), atFlags, 5)},
		{"a broken gzip stream", forge(gzip(), atRec, 0)},
		{"a negative sequence", encode(record.Options{Producer: &record.Producer{ID: 1 << 40, BaseSequence: -1}}, recordsOf("a")...)},
		{"a transaction without an id", encode(record.Options{Producer: &record.Producer{ID: 1 << 40}, Transactional: true}, recordsOf("a")...)},
		{"too large", batchOf(strings.Repeat("x", 1<<20))},
		{"too old", encode(record.Options{}, dated(past), dated(past-day), dated(past))},
		{"too new", encode(record.Options{}, dated(past+day), dated(past+day))},
		{"LogAppendTime", forge(two(), atFlags, 0x08)},
	} {
		s.ask(c.label, produce(9, t, 0, c.batch))
	}
	s.ask("a wrong largest time", produce(9, t, 0, forge(two(), atMaxTime+2, 0)))
	s.ask("what was stored", fetch(12, t, 0))
	s.ask("bytes after the batch", produce(9, t, 0, append(two(), 1, 2, 3)))
	s.ask("offsets out of order", produce(9, t, 0, forge(two(), atRec+3, 2)))
	s.ask("the delete horizon's flag", produce(9, t, 0, forge(two(), atFlags, 0x40)))

	compacted := s.create("keyed", 1, "cleanup.policy=compact", "segment.bytes=1048576", "max.message.bytes=2000000")
	for _, v := range []int16{7, 8} {
		s.ask("no key", produce(v, compacted, 0, encode(record.Options{}, dated(past), record.Record{Timestamp: time.UnixMilli(past)})))
	}
	s.ask("larger than a segment", produce(9, compacted, 0, batchOf(strings.Repeat("x", 1<<20))))
}

func sequenced(p producer, sequence int32, transactional bool, values ...string) []byte {
	from := &record.Producer{ID: p.id, Epoch: p.epoch, BaseSequence: sequence}
	return encode(record.Options{Producer: from, Transactional: transactional}, recordsOf(values...)...)
}

func idempotence(s *script) {
	s.needCoordinators()
	t := s.create("sequenced", 2)
	p := s.initProducer("a producer", 4, nil, noProducer)
	write := func(label string, p producer, sequence int32, values ...string) {
		s.ask(label, produce(9, t, 0, sequenced(p, sequence, false, values...)))
	}
	for i := range int32(6) {
		write("in order", p, 2*i, "a", "b")
	}
	write("the last again", p, 10, "a", "b")
	write("the fifth last again", p, 2, "a", "b")
	write("the sixth last again", p, 0, "a", "b")
	write("part of the last", p, 10, "a")
	write("a gap", p, 13, "a")
	write("a new epoch that does not start at 0", p.plus(1), 12, "a")
	write("a new epoch", p.plus(1), 0, "a")
	write("the old epoch", p, 12, "a")
	other := s.initProducer("another", 4, nil, noProducer)
	write("a stranger starts anywhere", other, math.MaxInt32-1, "a", "b", "c")
	write("the sequence has wrapped", other, 1, "a")
	write("a retry across the wrap", other, math.MaxInt32-1, "a", "b", "c")
	s.ask("producers", describeProducers(t.name, 0, 1))
	s.ask("producers of no partition", describeProducers(t.name, 2))
	s.ask("producers of no topic", describeProducers(absent.name, 0))
	s.ask("producers of a bad name", describeProducers("a/b", 0))
	s.ask("what was stored", fetch(12, t, 0))
	s.ask("delete the records", deleteRecords(2, t, 0, latest))
	write("the producer outlives them", p.plus(1), 1, "a")
	s.ask("a stranger on an empty partition", produce(9, t, 1, sequenced(p, 7, false, "a")))
}

// fetch reads from one offset in each of the first partitions.
func fetch(v int16, t topic, offsets ...int64) *kmsg.FetchRequest {
	q := kmsg.NewPtrFetchRequest()
	q.Version, q.MinBytes, q.SessionEpoch = v, 1, -1
	for i, offset := range offsets {
		if i == 0 {
			q.Topics = []kmsg.FetchRequestTopic{{Topic: t.name, TopicID: t.id}}
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(i), offset, 1<<20
		q.Topics[0].Partitions = append(q.Topics[0].Partitions, p)
	}
	return q
}

func committedOnly(q *kmsg.FetchRequest) *kmsg.FetchRequest {
	q.IsolationLevel = 1
	return q
}

// An epoch of -2 is older than a new partition's, and is not the -1 that skips the check.
// Fetch alone skips it for any negative one.
var leaderEpochs = []int32{-2, 0, 1}

func fetching(s *script) {
	type request = *kmsg.FetchRequest
	t := s.create("fetched", 3)
	for _, partition := range []int32{0, 0, 0, 1} {
		s.ask("write", produce(9, t, partition, batchOf("a", "b")))
	}
	size := int32(len(batchOf("a", "b")))
	first := func(q request) *kmsg.FetchRequestTopicPartition { return &q.Topics[0].Partitions[0] }
	for _, v := range versions(4, 18) {
		s.ask("read", fetch(v, t, 3, 0, 0))
		s.ask("read committed", committedOnly(fetch(v, t, 0, 2, 0)))
		s.ask("out of range", fetch(v, t, 7, -1))
		s.ask("an unknown topic", fetch(v, absent, 0))
		s.ask("an unknown partition", fetch(v, t, 6, 2, 0, 0))
		for _, epoch := range leaderEpochs {
			s.ask("a leader epoch", with(fetch(v, t, 4), func(q request) { first(q).CurrentLeaderEpoch = epoch }))
		}
	}
	s.ask("nothing", with(fetch(12, t), func(q request) { q.MaxWaitMillis = math.MaxInt32 }))
	s.ask("an error does not wait", with(fetch(12, t, 6, 9), func(q request) { q.MaxWaitMillis = math.MaxInt32 }))
	s.ask("an error, when committed", committedOnly(fetch(12, t, 7)))
	s.ask("too little comes", with(fetch(12, t, 4), func(q request) { q.MaxWaitMillis, q.MinBytes = 20, 1000 }))
	for _, limit := range []int32{0, 1, size, 2 * size} {
		s.ask("a limit on the response", with(fetch(12, t, 0, 0), func(q request) { q.MaxBytes = limit }))
		s.ask("a limit on the partition", with(fetch(12, t, 0, 0), func(q request) { first(q).PartitionMaxBytes = limit }))
	}
	s.ask("a negative limit", with(fetch(12, t, 0), func(q request) { q.MaxBytes = -1 }))
	s.ask("a limit inside a batch", with(fetch(12, t, 0), func(q request) { q.MaxBytes = size + 30 }))
	s.ask("a later partition's small limit", with(fetch(12, t, 0, 0), func(q request) { q.Topics[0].Partitions[1].PartitionMaxBytes = 1 }))
	s.ask("the log agrees", with(fetch(12, t, 4), func(q request) { first(q).LastFetchedEpoch = 0 }))
	s.ask("the log has diverged", with(fetch(12, t, 9), func(q request) { first(q).LastFetchedEpoch = 0 }))
	s.ask("an epoch that never was", with(fetch(12, t, 4), func(q request) { first(q).LastFetchedEpoch = 3 }))
	s.ask("a partition twice", with(fetch(12, t, 0, 4), func(q request) { q.Topics[0].Partitions[1].Partition = 0 }))
	s.ask("a stranger as a follower", with(fetch(12, t, 4), func(q request) { q.ReplicaID = 7 }))
	woken := s.park("a write ends the wait", with(fetch(12, t, 6), func(q request) { q.MaxWaitMillis = timeoutMillis }))
	s.ask("write", produce(9, t, 0, batchOf("c")))
	woken()

	zstd := s.create("zstd", 1, "compression.type=zstd")
	s.ask("write", produce(9, zstd, 0, batchOf("a")))
	s.ask("zstd in a version before it", fetch(9, zstd, 0))
	s.ask("zstd", fetch(10, zstd, 0))
}

func fetchSessions(s *script) {
	for i, v := range []int16{7, 12, 18} {
		t := s.create(named("session", v), 2)
		var id int32
		in := func(label string, epoch int32, q *kmsg.FetchRequest) {
			q.SessionID, q.SessionEpoch = id, epoch
			if r := s.ask(label, q).(*kmsg.FetchResponse); r.SessionID != 0 {
				id = r.SessionID
			}
		}
		s.ask("write", produce(9, t, 0, batchOf("a")))
		in("no such session", 1, fetch(v, t, 0))
		in("open", 0, fetch(v, t, 0, 0))
		in("move on", 1, fetch(v, t, 1))
		in("no news", 2, fetch(v, t))
		s.ask("write", produce(9, t, 1, batchOf("b")))
		in("news", 3, fetch(v, t))
		in("a wrong epoch", 3, fetch(v, t))
		forget := func(partitions ...int32) *kmsg.FetchRequest {
			return with(fetch(v, t), func(q *kmsg.FetchRequest) {
				q.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: t.name, TopicID: t.id, Partitions: partitions}}
			})
		}
		in("forget one", 4, forget(1))
		in("an error", 5, fetch(v, t, 9))
		in("the error again", 6, fetch(v, t))
		in("forget the last", 7, forget(0))
		in("that closed it", 8, fetch(v, t))
		in("open", 0, fetch(v, t, 1, 1))
		in("close", -1, fetch(v, t, 1))
		in("it is closed", 1, fetch(v, t))
		in("open", 0, fetch(v, t, 1, 1))
		in("names in place of ids, or the reverse", 1, fetch([]int16{13, 13, 12}[i], t, 1))
	}
	s.ask("open with nothing", with(fetch(12, absent), func(q *kmsg.FetchRequest) { q.SessionEpoch = 0 }))
}

const latest, earliest = -1, -2

func listOffset(v int16, t topic, partition int32, at int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{Version: v, ReplicaID: -1, TimeoutMillis: timeoutMillis, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: t.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: at}}},
	}}
}

func endOfEpoch(v int16, t topic, partition, epoch, current int32) *kmsg.OffsetForLeaderEpochRequest {
	return &kmsg.OffsetForLeaderEpochRequest{Version: v, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: t.name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: current, LeaderEpoch: epoch}}},
	}}
}

func listingOffsets(s *script) {
	type request = *kmsg.ListOffsetsRequest
	t := s.create("listed", 2)
	s.ask("write", produce(9, t, 0, encode(record.Options{}, dated(past+100), dated(past+300), dated(past+200))))
	s.ask("write", produce(9, t, 0, encode(record.Options{Codec: record.Gzip}, dated(past+250), dated(past+400), dated(past+400))))
	for _, v := range versions(1, 10) {
		for _, at := range []int64{latest, earliest, -3, -4, -5, -6, 0, past + 150, past + 350, past + 401} {
			s.ask("look up", listOffset(v, t, 0, at))
			s.ask("look up in an empty partition", listOffset(v, t, 1, at))
		}
		s.ask("an unknown topic", listOffset(v, absent, 0, latest))
		s.ask("an unknown partition", listOffset(v, t, 2, latest))
		for _, epoch := range leaderEpochs {
			s.ask("a leader epoch", with(listOffset(v, t, 0, latest), func(q request) { q.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch }))
		}
	}
	s.ask("twice", with(listOffset(7, t, 0, latest), func(q request) { q.Topics[0].Partitions = slices.Repeat(q.Topics[0].Partitions, 2) }))
	for _, v := range versions(2, 4) {
		for _, epoch := range []int32{-1, 0, 1} {
			s.ask("an epoch's end", endOfEpoch(v, t, 0, epoch, -1))
			s.ask("an epoch's end in an empty partition", endOfEpoch(v, t, 1, epoch, -1))
		}
		for _, current := range leaderEpochs {
			s.ask("an epoch's end, under a leader epoch", endOfEpoch(v, t, 0, 0, current))
		}
		s.ask("an epoch's end in no topic", endOfEpoch(v, absent, 0, 0, -1))
	}
}

func deleteRecords(v int16, t topic, partition int32, before int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{Version: v, TimeoutMillis: timeoutMillis, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: t.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: before}}},
	}}
}

func deletingRecords(s *script) {
	t := s.create("trimmed", 1)
	s.ask("write", produce(9, t, 0, batchOf("a", "b", "c", "d", "e")))
	for _, v := range versions(0, 2) {
		s.ask("delete", deleteRecords(v, t, 0, int64(v)+1))
		s.ask("below the start", fetch(12, t, int64(v)))
		s.ask("at the start", fetch(12, t, int64(v)+1))
	}
	s.ask("less than before", deleteRecords(2, t, 0, 1))
	s.ask("beyond the end", deleteRecords(2, t, 0, 6))
	s.ask("a negative offset", deleteRecords(2, t, 0, -2))
	s.ask("an unknown topic", deleteRecords(2, absent, 0, 0))
	s.ask("an unknown partition", deleteRecords(2, t, 1, 0))
	s.ask("a compacted topic", deleteRecords(2, s.create("kept", 1, "cleanup.policy=compact"), 0, 0))
	s.ask("the first by time", listOffset(7, t, 0, 0))
	s.ask("everything", deleteRecords(2, t, 0, latest))
	for _, at := range []int64{earliest, latest, 0} {
		s.ask("an emptied partition", listOffset(7, t, 0, at))
	}
	s.ask("write", produce(9, t, 0, batchOf("f")))
}
