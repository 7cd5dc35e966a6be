package broker_test

import (
	"sync"
	"testing"
	"time"

	"github.com/kauri/kauri/record"
)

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
