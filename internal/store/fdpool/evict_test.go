package fdpool_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/kauri/kauri/internal/store/fdpool"
	"github.com/kauri/kauri/vfs"
)

func create(t testing.TB, fsys vfs.FS, path string) vfs.File {
	file, err := fsys.Create(path)
	must(t, err)
	t.Cleanup(func() { _ = file.Close() }) // some are closed, and some have failed
	return file
}

func write(t testing.TB, file vfs.File, text string, position int64) {
	_, err := file.WriteAt([]byte(text), position)
	must(t, err)
}

func TestEvictingAppendsAndOverwritesCostsNoSync(t *testing.T) {
	disk := vfs.NewMemory()
	var syncs, reopens atomic.Int64
	disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync {
			syncs.Add(1)
		}
		if op.Kind == vfs.OpEdit {
			reopens.Add(1)
		}
		return nil
	})
	pool := fdpool.New(disk, 1)
	segment, mark := create(t, pool, "/segment"), create(t, pool, "/mark")
	for i := range int64(100) {
		write(t, segment, "batch", 5*i)
		write(t, mark, fmt.Sprintf("%03d", i), 4096)
	}
	must(t, errors.Join(segment.Sync(), mark.Sync()))
	if syncs.Load() != 2 || reopens.Load() < 200 {
		t.Fatalf("%d syncs for %d reopens", syncs.Load(), reopens.Load())
	}
}

func TestLargeAppendsCostOneSyncEachAsDescriptorsFirstRunOut(t *testing.T) {
	const limit, fileCount, rounds = 8, 32, 10
	disk := vfs.NewMemory()
	var syncs atomic.Int64
	disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync {
			syncs.Add(1)
		}
		return nil
	})
	pool, batch := fdpool.New(disk, limit), string(make([]byte, 16<<10))
	files := make([]vfs.File, fileCount)
	for round := range int64(rounds) {
		for i := range files {
			if round == 0 {
				files[i] = create(t, pool, fmt.Sprint("/", i))
			}
			write(t, files[i], batch, round*int64(len(batch)))
			pool.Settle()
		}
	}
	if got := syncs.Load(); got != limit/2 {
		t.Fatalf("%d syncs, want one for each file that was written while descriptors were plenty", got)
	}
}

func TestAWriteThatIsLostWhileItsFileIsClosedFailsTheSync(t *testing.T) {
	losses := map[string]func(vfs.File){
		"old bytes":  func(f vfs.File) { write(t, f, "\x00", 3) },
		"old length": func(f vfs.File) { must(t, f.Truncate(3)) },
	}
	sequels := map[string]func(vfs.File){
		"nothing":           func(vfs.File) {},
		"an append":         func(f vfs.File) { write(t, f, "more", 5) },
		"a large append":    func(f vfs.File) { write(t, f, string(make([]byte, 1<<20)), 5) },
		"a write elsewhere": func(f vfs.File) { write(t, f, "more", 100) },
		"a trim":            func(f vfs.File) { must(t, f.Truncate(5)) },
		"a cut":             func(f vfs.File) { must(t, f.Truncate(4)) },
		"writeback":         func(f vfs.File) { f.StartWriteback(0, 5) },
	}
	for loss, lose := range losses {
		for sequel, goOn := range sequels {
			disk := vfs.NewMemory()
			pool := fdpool.New(disk, 1)
			file := create(t, pool, "/a")
			write(t, file, "batch", 0)
			create(t, pool, "/b")
			behind, err := disk.Edit("/a")
			must(t, err)
			lose(behind)
			goOn(file)
			for _, err := range []error{file.Sync(), file.Sync(), file.Close()} {
				if !errors.Is(err, syscall.EIO) {
					t.Errorf("%s, then %s: got %v", loss, sequel, err)
				}
			}
		}
	}
}

func TestASyncThatFailsOnTheWayOutIsNotForgotten(t *testing.T) {
	disk := vfs.NewMemory()
	pool := fdpool.New(disk, 1)
	file := create(t, pool, "/a")
	write(t, file, "x", 0)
	write(t, file, "y", 100)
	disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync {
			return syscall.EIO
		}
		return nil
	})
	create(t, pool, "/b")
	pool.Settle()
	disk.Intercept(nil)
	if synced, closed := file.Sync(), file.Close(); !errors.Is(synced, syscall.EIO) || !errors.Is(closed, syscall.EIO) {
		t.Fatalf("got %v and %v", synced, closed)
	}
}

func TestWritingOverZerosBesideASyncIsNoLoss(t *testing.T) {
	pool := fdpool.New(vfs.NewMemory(), 1)
	var work sync.WaitGroup
	for i := range 4 {
		file := create(t, pool, fmt.Sprint("/", i))
		work.Go(func() {
			for n := range int64(300) {
				write(t, file, "batch", 5*n)
				if n%7 == 0 {
					write(t, file, "\x00\x00\x00\x00\x00\x00", 5*n+5)
				}
			}
		})
		work.Go(func() {
			for range 300 {
				if err := file.Sync(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	work.Wait()
}

// hang holds the calls that match until the returned function is called, and counts them.
func hang(disk *vfs.Memory, matches func(vfs.Op) bool) (hung *atomic.Int64, release func()) {
	hung, released := new(atomic.Int64), make(chan struct{})
	disk.Intercept(func(op vfs.Op) error {
		if matches(op) {
			hung.Add(1)
			<-released
		}
		return nil
	})
	return hung, func() { close(released) }
}

func TestAStalledDiskHoldsFewCallsAndDescriptorsAndNoRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitions, limit = 1000, 64
		disk := vfs.NewMemory()
		pool := fdpool.New(disk, limit)
		_, err := pool.LockDataDir("/")
		must(t, err)
		pool.Favor("/metadata")
		var files []vfs.File
		for i := range partitions {
			must(t, pool.Mkdir(fmt.Sprint("/t-", i)))
			files = append(files, create(t, pool, fmt.Sprint("/t-", i, "/log")))
			write(t, files[i], "x", 0)
		}
		hung, release := hang(disk, func(op vfs.Op) bool { return op.Kind == vfs.OpSync && op.Path != "/metadata/log" })
		var writers sync.WaitGroup
		for _, file := range files {
			writers.Go(func() {
				write(t, file, "y", 100) // so that it cannot just be evicted
				must(t, file.Sync())
			})
		}
		synctest.Wait()
		if hung.Load() > partitions/4 || disk.OpenHandles() > partitions/2 {
			t.Errorf("%d calls hang, and %d files are open", hung.Load(), disk.OpenHandles())
		}
		for _, file := range files {
			_, err := file.ReadAt(make([]byte, 1), 0)
			must(t, err)
		}
		must(t, pool.Mkdir("/metadata"))
		metadata := create(t, pool, "/metadata/log")
		write(t, metadata, "x", 0)
		must(t, metadata.Sync())
		release()
		writers.Wait()
	})
}

func BenchmarkAppendAfterEviction(b *testing.B) {
	pool, dir := fdpool.New(vfs.OS(), 50), b.TempDir()
	files := make([]vfs.File, 200)
	for i := range files {
		files[i] = create(b, pool, filepath.Join(dir, fmt.Sprint(i)))
	}
	batch := make([]byte, 100)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		_, err := files[i%len(files)].WriteAt(batch, int64(i/len(files)*len(batch)))
		must(b, err)
	}
}
