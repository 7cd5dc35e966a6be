package replica

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// longAfter is past any time for which bytes are served unchecked.
const longAfter = 20 * time.Second

// consume is one fetch by a consumer. It returns the bytes that would be sent.
func (n *node) consume(offset, maxBytes int64) ([]byte, error) {
	got, err := n.replica().Fetch(Fetch{Offset: offset, MaxBytes: maxBytes, Oversize: true, LeaderEpoch: AnyEpoch, LastEpoch: AnyEpoch})
	if err != nil || got.Records == nil {
		return nil, err
	}
	served := make([]byte, got.Records.Len())
	_, err = got.Records.ReadAt(served, 0)
	return served, errors.Join(err, got.Records.Close())
}

// checksOn reports whether a fetch reads the large batch at an offset, and not just its header.
func (n *node) checksOn(f Fetch) bool {
	n.t.Helper()
	defer n.holdChecksAhead()()
	var reads atomic.Int64
	n.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpRead && strings.HasSuffix(op.Path, ".log") {
			reads.Add(1)
		}
		return nil
	})
	defer n.disk.Intercept(nil)
	f.LeaderEpoch, f.LastEpoch = AnyEpoch, AnyEpoch
	got, err := n.replica().Fetch(f)
	n.must(err)
	if got.Records != nil {
		n.must(got.Records.Close())
	}
	const readsToFindABatch = 5
	return reads.Load() > readsToFindABatch
}

// holdChecksAhead keeps the background from reading, until release has let it finish.
func (n *node) holdChecksAhead() (release func()) {
	for range concurrentChecksAhead {
		n.manager.checksAhead <- struct{}{}
	}
	return func() {
		for range concurrentChecksAhead {
			<-n.manager.checksAhead
		}
		synctest.Wait()
	}
}

func (n *node) writeLarge(key string) { n.write(key + "=" + strings.Repeat("v", 1000<<10)) }

func TestBytesAreCheckedUnlessJustWrittenOrChecked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, a, _, _ := three(t)
		checked := func(offset int64) bool { return a.checksOn(Fetch{Offset: offset, Oversize: true}) }
		for _, key := range []string{"a", "b", "c"} {
			a.writeLarge(key)
		}
		all.converge()
		all.want("whether fresh batches are checked", []bool{checked(0), checked(1), checked(2)}, []bool{false, false, false})

		time.Sleep(longAfter)
		a.writeLarge("d")
		all.converge()
		all.want("whether one that does not fit is checked", a.checksOn(Fetch{MaxBytes: 1000}), false)
		all.want("two consumers of old batches", []bool{checked(0), checked(2)}, []bool{true, true})
		all.want("two more close behind them", []bool{checked(0), checked(2)}, []bool{false, false})
		all.want("the batch that was checked ahead, and the tail", []bool{checked(1), checked(3)}, []bool{false, false})

		time.Sleep(longAfter)
		all.want("all of them later", []bool{checked(3), checked(2), checked(1), checked(0)}, []bool{true, true, true, true})
	})
}

func TestABusyTailDoesNotKeepOldBytesTrusted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, a, _, _ := three(t)
		for range longAfter / time.Second {
			a.write("x")
			all.converge()
			time.Sleep(time.Second)
		}
		a.flip(65)
		_, err := a.consume(0, 1)
		all.wantError("the fetch", err, kerr.KafkaStorageError)
	})
}

func TestAFetchOfADamagedBatchHasTheLeaderCopiedAnew(t *testing.T) {
	for _, position := range []int64{7, 15, 16, 65} { // an offset, the leader epoch, the magic, a record
		synctest.Test(t, func(t *testing.T) {
			all, a, _, _ := three(t)
			a.write("x")
			a.write("y")
			all.converge()
			time.Sleep(longAfter)
			a.flip(position)
			_, err := a.consume(0, 1<<20)
			all.wantError("the fetch", err, kerr.KafkaStorageError)
			all.wantEverywhere("0:x", "1:y")
			all.want("leader, and replicas in sync", []any{all.role().Leader, len(all.role().ISR)}, []any{1, 3})
		})
	}
}

func TestAFollowerThatBecomesLeaderChecksWhatItCopiedLongAgo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, a, b, _ := three(t)
		a.write("x")
		all.converge()
		time.Sleep(longAfter)
		b.flip(65)
		a.die()
		all.want("leader", all.role().Leader, b.id)
		_, err := b.consume(0, 1<<20)
		all.wantError("the fetch", err, kerr.KafkaStorageError)
		all.wantEverywhere("0:x")
	})
}

func TestAFollowersFetchOfOldBytesIsCheckedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, a, _, c := three(t)
		all.converge()
		c.die()
		a.write("x")
		all.converge()
		time.Sleep(longAfter)
		a.flip(65)
		c.start()
		all.spread()
		c.fetch()
		all.want("whether the leader is offline", a.replica().Offline(), true)
		all.wantEverywhere("0:x")
	})
}

func TestACheckDoesNotVouchForWhatCompactionPutInItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, a, _, _ := three(t, "cleanup.policy=compact", "segment.ms=1000", "min.cleanable.dirty.ratio=0.01")
		a.write("k=old")
		a.write("k=new")
		time.Sleep(longAfter)
		a.write("other=starts a segment")
		all.converge()
		before, err := a.consume(0, 1<<20)
		all.must(err)
		synctest.Wait() // for the check ahead, which would otherwise check the compacted segment
		all.must(a.replica().use((*openLog).Clean))
		all.want("batches before, and the log after", []any{len(before) > record.Batch(before).Size(), a.log(2)}, []any{true, []string{"1:k=new"}})
		a.flip(65)
		_, err = a.consume(0, 1<<20)
		all.wantError("the fetch", err, kerr.KafkaStorageError)
	})
}

func TestACoordinatorLoadsNoBatchWithADamagedOffset(t *testing.T) {
	all, a, _, _ := three(t)
	const batches, damaged = 12, 4
	for range batches {
		a.write("k=" + strings.Repeat("v", 5000))
	}
	a.flip(damaged*a.replica().Bytes()/batches + 7)
	var loaded []int64
	err := a.replica().Replay(AnyEpoch, func(batch record.Batch) error {
		loaded = append(loaded, batch.BaseOffset())
		return nil
	})
	all.wantError("loading", err, kerr.KafkaStorageError)
	all.want("offsets loaded", loaded, []int64{0, 1, 2, 3})
}

func TestAnOpenTransactionIndexIsNotTrustedForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, a, _, _ := three(t, "segment.ms=1000")
		producer := record.Producer{ID: 7}
		aborted, err := record.Encode(0, record.Options{Producer: &producer, Transactional: true}, record.Record{Key: []byte("k")})
		all.must(err)
		guard, _ := a.replica().NeedsVerifying(producer.ID, producer.Epoch)
		_, err = a.replica().Append(Append{Batch: aborted, Verified: &guard, LeaderEpoch: AnyEpoch})
		all.must(err)
		_, err = a.tryAppend(record.EncodeMarker(0, producer, record.Marker{}, time.Time{}), true)
		all.must(err)
		time.Sleep(longAfter)
		a.write("starts a segment")
		all.converge()

		rebuildsAfterAFetch := func() int64 {
			got, err := a.replica().Fetch(Fetch{Oversize: true, Committed: true, LeaderEpoch: AnyEpoch, LastEpoch: AnyEpoch})
			all.must(err)
			all.must(got.Records.Close())
			all.want("aborted transactions", len(got.Aborted), 1)
			return a.replica().log.Stats().IndexRebuilds
		}
		all.want("rebuilds of a sound index", rebuildsAfterAFetch(), 0)
		index, err := a.disk.Edit("/data/t-0/00000000000000000000.txnindex")
		all.must(err)
		_, err = index.WriteAt([]byte{6}, 9)
		all.must(errors.Join(err, index.Close()))
		time.Sleep(longAfter)
		all.want("rebuilds of a damaged one", rebuildsAfterAFetch(), 1)
	})
}
