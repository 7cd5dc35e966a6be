package replica

import (
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// spoilSector fails every read of the first segment, until that file is renamed.
func (n *node) spoilSector() {
	var renamed atomic.Bool
	n.disk.Intercept(func(op vfs.Op) error {
		if op.Path != "/data/t-0/00000000000000000000.log" || renamed.Load() {
			return nil
		}
		if op.Kind == vfs.OpRead {
			return syscall.EIO
		}
		renamed.Store(op.Kind == vfs.OpRename)
		return nil
	})
}

// withOldSegment runs a test on a cluster that wrote x and y, in two segments, a while ago.
func withOldSegment(t *testing.T, test func(all *cluster, a, b, c *node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		all, a, b, c := three(t, "segment.ms=1000", "min.insync.replicas=1")
		for _, key := range []string{"x", "y"} {
			a.write(key)
			all.converge()
			time.Sleep(longAfter)
		}
		test(all, a, b, c)
	})
}

func (n *node) wantFetchRefused() {
	n.t.Helper()
	_, err := n.consume(0, 1<<20)
	n.wantError("the fetch", err, kerr.KafkaStorageError)
}

func TestAnUnreadableLeaderHandsOverAndIsCopiedAnew(t *testing.T) {
	for name, read := range map[string]func(a *node){
		"a fetch":   (*node).wantFetchRefused,
		"the scrub": func(a *node) { a.manager.scrub() },
		"a follower's fetch": func(a *node) {
			follower := &Follower{Incarnation: a.nodes[2].self()}
			_, _ = a.replica().Fetch(Fetch{Oversize: true, LeaderEpoch: a.role().LeaderEpoch, LastEpoch: AnyEpoch, Follower: follower})
		},
		"a search by time": func(a *node) { _, _ = a.replica().ListOffset(0, false, AnyEpoch) },
		"a coordinator":    func(a *node) { _ = a.replica().Replay(AnyEpoch, func(record.Batch) error { return nil }) },
	} {
		t.Run(name, func(t *testing.T) {
			withOldSegment(t, func(all *cluster, a, b, _ *node) {
				a.spoilSector()
				read(a)
				time.Sleep(longAfter)
				all.converge()
				all.want("leader, and replicas in sync", []any{all.role().Leader, len(all.role().ISR)}, []any{b.id, 3})
				all.wantEverywhere("0:x", "1:y")
			})
		})
	}
}

func TestAReplicaTooUnreadableToOpenIsCopiedAnew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, a, _, c := three(t)
		a.write("x")
		all.converge()
		c.die()
		c.spoilSector()
		c.start()
		all.converge()
		time.Sleep(longAfter)
		all.converge()
		all.want("replicas in sync", len(all.role().ISR), 3)
		all.wantEverywhere("0:x")
	})
}

func TestAPassingReadErrorOrALackOfDescriptorsTakesNothingOffline(t *testing.T) {
	for _, c := range []struct {
		call  vfs.OpKind
		err   error
		lasts time.Duration
	}{{vfs.OpRead, syscall.EIO, time.Second}, {vfs.OpOpen, syscall.EMFILE, time.Hour}} {
		withOldSegment(t, func(all *cluster, a, _, _ *node) {
			until := time.Now().Add(c.lasts)
			a.disk.Intercept(func(op vfs.Op) error {
				if op.Kind == c.call && strings.HasSuffix(op.Path, ".log") && time.Now().Before(until) {
					return c.err
				}
				return nil
			})
			for range 10 {
				a.wantFetchRefused()
			}
			time.Sleep(longAfter)
			all.want("whether it is offline", a.replica().Offline(), false)
		})
	}
}

func TestTheLastCopyServesWhatItCanRead(t *testing.T) {
	for _, othersDieFirst := range []bool{true, false} {
		withOldSegment(t, func(all *cluster, a, b, c *node) {
			b.crash(0)
			c.crash(0)
			b.fence()
			c.fence()
			if othersDieFirst { // otherwise it still takes them to be in sync
				all.spread()
			}
			a.spoilSector()
			a.wantFetchRefused()
			time.Sleep(longAfter)
			all.want("whether it went offline", a.replica().Offline(), !othersDieFirst)
			all.converge()
			a.write("z")
			served, err := a.consume(1, 1<<20)
			all.must(err)
			names, _ := a.disk.List("/data/t-0")
			all.want("whether it serves, and set files aside", []bool{len(served) > 0, slices.ContainsFunc(names, isSetAside)}, []bool{true, false})
		})
	}
}
