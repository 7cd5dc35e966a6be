package broker_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// forged changes a batch and gives it a right CRC.
func forged(batch record.Batch, change func(b []byte) []byte) record.Batch {
	batch = change(slices.Clone(batch))
	binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)-12))
	batch.SetMaxTimestamp(batch.MaxTimestamp(), batch.LogAppendTime())
	return batch
}

func TestABadBatchGetsKafkasCodeAndWritesNothing(t *testing.T) {
	r := startRig(t)
	r.create("t", 1, "cleanup.policy=compact", "max.message.bytes=2000000", "segment.bytes=1048576", "message.timestamp.before.max.ms=60000")
	keyed := record.Record{Key: []byte("k"), Value: []byte("v")}
	with := func(change func(*record.Record)) record.Batch {
		changed := keyed
		change(&changed)
		return encode(record.Options{}, keyed, changed)
	}
	sound := encode(record.Options{}, keyed, keyed)
	flipped := slices.Clone(sound)
	flipped[len(flipped)-2] ^= 1
	bomb := encode(record.Options{Codec: record.Zstd}, record.Record{Key: keyed.Key, Value: make([]byte, record.DefaultLimit+1)})
	for name, c := range map[string]struct {
		batch []byte
		want  *kerr.Error
	}{
		"null":           {nil, kerr.InvalidRecord},
		"bad CRC":        {flipped, kerr.CorruptMessage},
		"cut off":        {sound[:len(sound)-1], kerr.InvalidRecord},
		"two batches":    {slices.Concat(sound, sound), kerr.InvalidRecord},
		"bytes inside":   {forged(sound, func(b []byte) []byte { return append(b, 0) }), kerr.InvalidRecord},
		"wrong count":    {forged(sound, func(b []byte) []byte { b[60]++; return b }), kerr.InvalidRecord},
		"too few":        {forged(sound, func(b []byte) []byte { b[60]++; b[26]++; return b }), kerr.InvalidRecord},
		"has an offset":  {forged(sound, func(b []byte) []byte { b[7] = 1; return b }), kerr.InvalidRecord},
		"unknown codec":  {forged(sound, func(b []byte) []byte { b[22] |= 7; return b }), kerr.InvalidRecord},
		"marker":         {forged(sound, func(b []byte) []byte { b[22] |= 0x20; return b }), kerr.InvalidRecord},
		"no key":         {with(func(r *record.Record) { r.Key = nil }), kerr.InvalidRecord},
		"too old":        {with(func(r *record.Record) { r.Timestamp = time.Now().Add(-time.Hour) }), kerr.InvalidTimestamp},
		"too new":        {with(func(r *record.Record) { r.Timestamp = time.Now().Add(2 * time.Hour) }), kerr.InvalidTimestamp},
		"too large":      {with(func(r *record.Record) { r.Value = make([]byte, 2000000) }), kerr.MessageTooLarge},
		"over a segment": {with(func(r *record.Record) { r.Value = make([]byte, 1<<20) }), kerr.RecordListTooLarge},
		"inflates":       {bomb, kerr.MessageTooLarge},
	} {
		got := r.tryProduce("t", 0, c.batch)
		wantCode(t, name, got.ErrorCode, c.want)
		same(t, name+": offset", got.BaseOffset, -1)
		if name == "no key" {
			same(t, "the record named", got.ErrorRecords[0].RelativeOffset, 1)
		}
	}
	wantCode(t, "partition", r.tryProduce("t", 1, sound).ErrorCode, kerr.UnknownTopicOrPartition)
	old := production("t", 0, sound)
	old.Version = 2
	wantCode(t, "v2", ask[*kmsg.ProduceResponse](r.client, old).Topics[0].Partitions[0].ErrorCode, kerr.UnsupportedVersion)
	same(t, "the first offset", r.produce("t", sound), 0)
}

func TestTheBrokerSetsTimesAndCodecs(t *testing.T) {
	r := startRigWithTopic(t)
	then := time.Now().Add(-time.Minute)
	dated := encode(record.Options{Codec: record.Gzip}, record.Record{Timestamp: then, Value: []byte("v")})
	understated := slices.Clone(dated)
	understated.SetMaxTimestamp(-1, false)
	r.produce("t", understated)
	r.set("t", "message.timestamp.type=LogAppendTime", "compression.type=lz4")
	stamped := r.tryProduce("t", 0, dated).LogAppendTime

	got := batchesIn(t, r.fetch("t", 0).RecordBatches)
	same(t, "times", []int64{got[0].MaxTimestamp(), got[1].MaxTimestamp()}, []int64{then.UnixMilli(), stamped})
	same(t, "codecs", []record.Codec{got[0].Codec(), got[1].Codec()}, []record.Codec{record.Gzip, record.LZ4})
	same(t, "whether the time is the broker's", got[1].LogAppendTime() && stamped > then.UnixMilli(), true)
	same(t, "values", r.values("t"), []string{"0=v", "1=v"})
}

func TestAcksZeroGetsNoReplyAndKeepsItsPlace(t *testing.T) {
	r := startRigWithTopic(t)
	unacked := func(topic string) *kmsg.ProduceRequest {
		request := production(topic, 0, batchOf("v"))
		request.Acks = 0
		return request
	}
	waits := fetching("t", 0)
	waits.MaxWaitMillis = 30
	r.Send(waits, unacked("t"), &kmsg.MetadataRequest{Version: 1})
	same(t, "bytes fetched before the produce", len(wiretest.Receive[*kmsg.FetchResponse](r.Client, waits).Topics[0].Partitions[0].RecordBatches), 0)
	wiretest.Receive[*kmsg.MetadataResponse](r.Client, &kmsg.MetadataRequest{Version: 1})

	hasty := dial(t, r.broker.Addr())
	hasty.Send(unacked("t"), unacked("t"))
	must(t, hasty.Close())
	eventually(t, "all three are stored", func() bool { return r.offset("t", -1) == 3 })

	r.Send(unacked("absent"))
	r.ExpectHangup()
}

func TestRequestsAndPartitionsShareTheirSyncs(t *testing.T) {
	const requests = 40
	r := startRig(t)
	r.create("t", 2)
	both := production("t", 0, batchOf("v"))
	both.Topics[0].Partitions = append(both.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: 1, Records: batchOf("v")})
	ask[*kmsg.ProduceResponse](r.client, both)

	held, release := r.holdSyncs()
	r.Send(slices.Repeat([]kmsg.Request{both}, requests)...)
	if one, another := <-held, <-held; one == another {
		t.Error("the partitions sync in turn")
	}
	other := dial(t, r.broker.Addr())
	eventually(t, "all have their offsets", func() bool { return other.fetch("t", requests+1).ErrorCode == 0 })
	same(t, "what is readable before the sync", other.offset("t", -1), 1)
	release()
	for i := range int64(requests) {
		same(t, "offset", r.produced().BaseOffset, i+1)
	}
	if more := len(held); more > 3 {
		t.Errorf("%d more syncs", more)
	}
}

func TestANewLeadersFirstAppendsOverlapAndKeepTheirOrder(t *testing.T) {
	r := startRig(t)
	r.create("t", 2)
	request := production("t", 0, sequenced(7, 0, 0, "a"))
	request.Topics[0].Partitions = append(request.Topics[0].Partitions,
		kmsg.ProduceRequestTopicPartition{Partition: 1, Records: batchOf("x")},
		kmsg.ProduceRequestTopicPartition{Partition: 0, Records: sequenced(7, 0, 1, "b")})
	var waiting atomic.Int32
	held := make(chan struct{})
	release := sync.OnceFunc(func() { close(held) })
	defer release()
	r.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync && strings.Contains(op.Path, kafkadir.EpochsName) {
			waiting.Add(1)
			<-held
		}
		return nil
	})
	r.Send(request)
	eventually(t, "both partitions sync their epoch", func() bool { return waiting.Load() == 2 })
	release()
	var offsets []int64
	for _, p := range wiretest.Receive[*kmsg.ProduceResponse](r.Client, request).Topics[0].Partitions {
		offsets = append(offsets, p.BaseOffset)
	}
	same(t, "offsets", offsets, []int64{0, 0, 1})
}

func TestRetriesAreStoredOnce(t *testing.T) {
	for name, interrupt := range map[string]func(*rig){
		"running":   func(*rig) {},
		"restart":   (*rig).restart,
		"power cut": (*rig).cutPower,
		"deleted":   func(r *rig) { r.deleteBefore("t", -1); r.cutPower() },
		"expired": func(r *rig) {
			r.set("t", "retention.ms=0")
			eventually(r.t, "the records expire", func() bool { return r.offset("t", -2) == 12 })
			r.cutPower()
		},
		"bad snapshot": func(r *rig) {
			must(r.t, r.broker.Close())
			flip(r.t, r.disk, "/data/t-0/00000000000000000012.snapshot", 30)
			r.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := startRigWithTopic(t, "log.retention.check.interval.ms=10")
			batch := func(i int32) record.Batch { return sequenced(7, 3, 2*i, "a", "b") }
			for i := range int32(6) {
				r.produce("t", batch(i))
			}
			interrupt(r)
			for i := int32(1); i < 6; i++ {
				same(t, "the offset of a retry", r.produce("t", batch(i)), int64(2*i))
			}
			wantCode(t, "a sixth back", r.tryProduce("t", 0, batch(0)).ErrorCode, kerr.OutOfOrderSequenceNumber)
			wantCode(t, "a gap", r.tryProduce("t", 0, batch(7)).ErrorCode, kerr.OutOfOrderSequenceNumber)
			wantCode(t, "an old epoch", r.tryProduce("t", 0, sequenced(7, 2, 0, "x")).ErrorCode, kerr.InvalidProducerEpoch)
			wantCode(t, "a new epoch midway", r.tryProduce("t", 0, sequenced(7, 4, 12, "x")).ErrorCode, kerr.OutOfOrderSequenceNumber)
			same(t, "the next", r.produce("t", batch(6)), 12)
			same(t, "a new epoch", r.produce("t", sequenced(7, 4, 0, "x")), 14)
			same(t, "without idempotence", []int64{r.produce("t", batchOf("x")), r.produce("t", batchOf("x"))}, []int64{15, 16})
		})
	}
}

func TestARetryIsAnsweredOnlyOnceTheOriginalIsDurable(t *testing.T) {
	r := startRigWithTopic(t)
	r.produce("t", batchOf("first"))
	synced := make(chan error)
	r.disk.Intercept(func(op vfs.Op) error {
		if isLog(op, vfs.OpSync) {
			r.disk.Intercept(nil)
			return <-synced
		}
		return nil
	})
	again := production("t", 0, sequenced(1, 0, 0, "v"))
	r.Send(again, again, production("t", 0, batchOf("last")))
	other := dial(t, r.broker.Addr())
	eventually(t, "all have begun", func() bool { return other.fetch("t", 3).ErrorCode == 0 })
	synced <- fmt.Errorf("the disk broke")
	wantCode(t, "the original", r.produced().ErrorCode, kerr.KafkaStorageError)
	wantCode(t, "the retry", r.produced().ErrorCode, kerr.KafkaStorageError)
}

func TestSequencesWrapAndProducersExpire(t *testing.T) {
	r := startRigWithTopic(t)
	wrapping := sequenced(1, 0, math.MaxInt32-1, "a", "b", "c")
	r.produce("t", wrapping)
	r.restart()
	same(t, "the retry", r.produce("t", wrapping), 0)
	same(t, "after the wrap", r.produce("t", sequenced(1, 0, 1, "d")), 3)

	r.settings["producer.id.expiration.ms"], r.settings["producer.id.expiration.check.interval.ms"] = "1", "5"
	r.restart()
	eventually(t, "it may go on from anywhere", func() bool { return r.tryProduce("t", 0, sequenced(1, 0, 99, "e")).ErrorCode == 0 })
}

// wantTimesInOrder checks the first count offsets of t, markers included.
func (c client) wantTimesInOrder(count int64) {
	c.t.Helper()
	eventually(c.t, "all is committed", func() bool { return c.list("t", -1).Offset == count })
	for offset, newest := int64(0), int64(0); offset < count; {
		for _, batch := range batchesIn(c.t, c.fetch("t", offset).RecordBatches) {
			if batch.MaxTimestamp() < newest {
				c.t.Fatalf("offset %d is stamped %d ms before the one ahead of it", batch.BaseOffset(), newest-batch.MaxTimestamp())
			}
			must(c.t, batch.CheckCRC())
			offset, newest = batch.LastOffset()+1, batch.MaxTimestamp()
		}
	}
}

func TestLogAppendTimeFollowsTheOffsetsUnderConcurrentProducers(t *testing.T) {
	const producers, rounds = 4, 25
	r := startRig(t)
	r.create("t", 1, "message.timestamp.type=LogAppendTime")
	var all sync.WaitGroup
	for i := range producers {
		// The larger a batch is, the longer its check takes, and the more can overtake it.
		c, batch := dial(t, r.broker.Addr()), encode(record.Options{Codec: record.Gzip}, record.Record{Value: make([]byte, i<<19)})
		all.Go(func() {
			for range rounds {
				c.tryProduce("t", 0, batch)
			}
		})
	}
	all.Wait()
	r.wantTimesInOrder(producers * rounds)
}

// stampedAhead is a batch from before the clock was set back by an hour.
func stampedAhead() record.Batch {
	batch := batchOf("v")
	batch.SetMaxTimestamp(time.Now().Add(time.Hour).UnixMilli(), true)
	return batch
}

func TestLogAppendTimeWaitsForAClockThatWasSetBack(t *testing.T) {
	r := startRig(t)
	ahead := stampedAhead()
	plantLog(t, r.disk, "/data/t-0", ahead)
	r.create("t", 1, "message.timestamp.type=LogAppendTime", "retention.ms=-1")
	for _, interrupt := range []func(){func() {}, r.restart, r.cutPower, func() { r.set("t", "segment.ms=1000000") }} {
		interrupt()
		same(t, "the time in the answer", r.tryProduce("t", 0, batchOf("v")).LogAppendTime, ahead.MaxTimestamp())
		x := r.transactor("x", true, time.Minute)
		x.write(0, "k", "v")
		x.finish(true)
	}
	r.wantTimesInOrder(13)
	same(t, "the last stable offset", r.lastStable(), 13)
}

func TestANewLeaderGoesOnFromItsPredecessorsLogAppendTime(t *testing.T) {
	f := startFleet(t)
	plantLog(t, f.disk(1), "/data/t-0", stampedAhead())
	wantCode(t, "adopt", f.at(1).createOn("t", []int32{1}, "message.timestamp.type=LogAppendTime", "retention.ms=-1"), nil)
	leader := f.handToFollower()
	leader.produce("t", batchOf("v"))
	leader.wantTimesInOrder(2)
}

func TestARetryIsToldTheLogAppendTimeOfItsOriginal(t *testing.T) {
	r := startRig(t)
	r.create("t", 1, "message.timestamp.type=LogAppendTime")
	batch := sequenced(r.newProducerID(), 0, 0, "v")
	stamped := r.tryProduce("t", 0, batch).LogAppendTime
	eventually(t, "the clock has moved", func() bool { return time.Now().UnixMilli() > stamped })
	r.produce("t", batchOf("later"))
	same(t, "the time", r.tryProduce("t", 0, batch).LogAppendTime, stamped)
	r.restart()
	same(t, "the time after a restart", r.tryProduce("t", 0, batch).LogAppendTime, stamped)
}
