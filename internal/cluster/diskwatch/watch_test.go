package diskwatch

import (
	"context"
	"log/slog"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/internal/store/fdpool"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

const stallTime = 5 * time.Second

type watched struct {
	*Watch
	t    *testing.T
	disk *vfs.Memory
}

func watching(t *testing.T, test func(w watched)) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMemory()
		w := Start(Config{Dir: manifest.Dir{FS: disk, Path: "/"}, Logger: slog.New(slog.DiscardHandler), StallTime: stallTime, Headroom: -1})
		defer w.Close()
		time.Sleep(time.Millisecond) // so that the test never wakes together with the watch
		test(watched{w, t, disk})
	})
}

func (w watched) onSync(do func(path string) error) {
	w.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync {
			return do(op.Path)
		}
		return nil
	})
}

func (w watched) after(pause time.Duration, want Condition) {
	w.t.Helper()
	time.Sleep(pause)
	if got := w.Status(); got.Condition != want || (got.Reason == "") != (want == Well) {
		w.t.Errorf("got %v (%s), want %v", got.Condition, got.Reason, want)
	}
}

func (w watched) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func TestADiskNearTheLimitDoesNotGoToAndFro(t *testing.T) {
	watching(t, func(w watched) {
		w.ProbeWhileIdle()
		for _, step := range []struct {
			sync time.Duration
			want Condition
		}{{4 * time.Second, Well}, {6 * time.Second, Stalled}, {4 * time.Second, Stalled}, {2 * time.Second, Well}} {
			w.onSync(func(string) error { time.Sleep(step.sync); return nil })
			if w.after(30*time.Second, step.want); w.Status().SyncTime != step.sync || !w.Status().Slow {
				w.t.Errorf("a sync takes %v, and not %v", step.sync, w.Status().SyncTime)
			}
		}
	})
}

func TestOnlyErrorsThatLastAreAFailingDisk(t *testing.T) {
	watching(t, func(w watched) {
		w.ProbeWhileIdle()
		for _, passing := range []error{syscall.ENOSPC, syscall.EMFILE} {
			w.onSync(func(string) error { return passing })
			w.after(3*Interval, Well)
		}
		w.onSync(func(string) error { return syscall.EIO })
		w.after(Interval, Well)
		w.after(Interval, Failing)
		ctx, cancel := context.WithTimeout(w.t.Context(), time.Minute)
		defer cancel()
		if w.AwaitSound(ctx) {
			w.t.Error("a failing disk counts as sound")
		}
		w.disk.Intercept(nil)
		w.AwaitSound(w.t.Context())
		w.after(time.Millisecond, Well)
	})
}

func TestALoneNodeProbesOnlyOnceACallIsSlow(t *testing.T) {
	watching(t, func(w watched) {
		pool, cured := fdpool.New(w.disk, 10), make(chan struct{})
		w.Track(pool)
		var probes atomic.Int32
		w.onSync(func(path string) error {
			if path == "/hung" {
				<-cured
			}
			probes.Add(1)
			return nil
		})
		if w.after(time.Minute, Well); probes.Load() > 0 {
			w.t.Error("an idle disk was probed")
		}
		file, err := pool.Create("/hung")
		w.must(err)
		synced := make(chan error)
		go func() { synced <- file.Sync() }()
		if w.after(callLimitFactor*stallTime-time.Second, Well); probes.Load() == 0 {
			w.t.Error("the disk was not probed")
		}
		w.after(2*time.Second, Stalled)
		close(cured)
		w.must(<-synced)
		w.must(file.Close())
		w.after(2*Interval, Well)
	})
}

func TestTheLastOfTheDiskGoesInSteps(t *testing.T) {
	watching(t, func(w watched) {
		const total, headroom, batch = 20 << 20, 1 << 20, 1000
		w.disk.SetCapacity(total)
		hog, err := w.disk.Create("/hog")
		w.must(err)
		for _, step := range []struct {
			free                        int64
			low                         bool
			want                        Condition
			producers, batches, markers bool
		}{
			{3 * headroom, false, Well, true, true, true},
			{headroom * 3 / 2, true, Well, true, true, true},
			{headroom + 2*batch, true, Full, false, true, true},
			{headroom, true, Full, false, false, true},
			{headroom / 2, true, Full, false, false, false},
			{headroom * 9 / 8, true, Full, true, true, true},
			{3 * headroom, false, Well, true, true, true},
		} {
			w.must(hog.Truncate(total - step.free))
			w.after(Interval, step.want)
			got := [...]bool{w.Status().Low, w.CheckRoom() == nil, !vfs.IsFull(w.CheckGrowth(batch)), !vfs.IsFull(w.CheckGrowth(markerBytes))}
			if want := [...]bool{step.low, step.producers, step.batches, step.markers}; got != want {
				w.t.Errorf("with %d bytes free: got %v, want %v", step.free, got, want)
			}
		}
		w.NoteRefusal() // as under a quota
		w.after(Interval, Full)
		w.after(refusalTime, Well)
	})
}
