package fdpool_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/kauri/kauri/internal/store/fdpool"
	_ "github.com/kauri/kauri/internal/testing/seeded"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

func must(t interface{ Fatal(...any) }, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func TestFilesBehaveAsIfTheyStayedOpen(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pool := fdpool.New(vfs.NewMemory(), 2)
		systems, names := [2]vfs.FS{pool, vfs.NewMemory()}, rapid.SampledFrom([]string{"/a", "/b", "/c"})
		var files [2][]vfs.File
		both := func(t *rapid.T, do func(i int) (string, error)) {
			got, gotErr := do(0)
			if want, wantErr := do(1); got != want || (gotErr == nil) != (wantErr == nil) {
				t.Fatalf("got %q, %v; want %q, %v", got, gotErr, want, wantErr)
			}
		}
		opening := func(open func(vfs.FS, string) (vfs.File, error)) func(*rapid.T) {
			return func(t *rapid.T) {
				name := names.Draw(t, "name")
				both(t, func(i int) (string, error) {
					file, err := open(systems[i], name)
					if err == nil {
						files[i] = append(files[i], file)
					}
					return "", err
				})
			}
		}
		using := func(use func(file vfs.File, n int) (string, error)) func(*rapid.T) {
			return func(t *rapid.T) {
				if len(files[0]) > 0 {
					n := rapid.IntRange(0, 999).Draw(t, "n")
					both(t, func(i int) (string, error) { return use(files[i][n%len(files[i])], n) })
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"create": opening(vfs.FS.Create), "edit": opening(vfs.FS.Edit), "open": opening(vfs.FS.Open),
			"write": using(func(file vfs.File, n int) (string, error) {
				_, err := file.WriteAt(fmt.Append(nil, n), 0)
				return "", err
			}),
			"read": using(func(file vfs.File, _ int) (string, error) {
				data := make([]byte, 3)
				n, err := file.ReadAt(data, 0)
				return string(data[:n]), err
			}),
			"append": using(func(file vfs.File, n int) (string, error) {
				size, _ := file.Size() // the write fails too
				_, err := file.WriteAt(fmt.Append(nil, n), size)
				return "", err
			}),
			"truncate": using(func(file vfs.File, n int) (string, error) { return "", file.Truncate(int64(n / 100)) }),
			"sync":     using(func(file vfs.File, _ int) (string, error) { return "", file.Sync() }),
			"close":    using(func(file vfs.File, _ int) (string, error) { return "", file.Close() }),
			"remove": func(t *rapid.T) {
				name := names.Draw(t, "name")
				both(t, func(i int) (string, error) { return "", systems[i].Remove(name) })
			},
			"rename": func(t *rapid.T) {
				from, to := names.Draw(t, "from"), names.Draw(t, "to")
				both(t, func(i int) (string, error) { return "", systems[i].Rename(from, to) })
			},
			"": func(t *rapid.T) {
				pool.Settle()
				if _, _, queued := pool.Counts(); queued > 2 {
					t.Fatalf("%d descriptors are idle", queued)
				}
			},
		})
		for _, file := range files[0] {
			_ = file.Close() // some are closed
		}
		if open, names, _ := pool.Counts(); open != 0 || names != 0 {
			t.Fatalf("%d descriptors and %d names are left", open, names)
		}
	})
}

func TestARenameWithoutADescriptorSparesTheFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMemory()
		pool := fdpool.New(disk, 1)
		a := create(t, pool, "/a")
		create(t, pool, "/b")
		refuseOpens(disk, func() bool { return true })
		if err := pool.Rename("/a", "/c"); !errors.Is(err, syscall.EMFILE) {
			t.Errorf("got %v", err)
		}
		disk.Intercept(nil)
		must(t, pool.Rename("/a", "/c"))
		must(t, a.Sync())
	})
}

func TestAFileThatAnotherProgramReplacesIsNotWritten(t *testing.T) {
	pool, dir := fdpool.New(vfs.OS(), 1), t.TempDir()
	a, b := filepath.Join(dir, "a"), filepath.Join(dir, "b")
	file, err := pool.Create(a)
	must(t, err)
	other, err := pool.Create(b)
	must(t, err)
	must(t, errors.Join(other.Close(), os.Rename(b, a)))
	if _, err := file.WriteAt([]byte("x"), 0); err == nil {
		t.Fatal("it was written")
	}
}

func TestManyLogsShareAFewDescriptorsThroughAPowerCut(t *testing.T) {
	synctest.Test(t, shareDescriptors)
}

func shareDescriptors(t *testing.T) {
	const logs, records = 20, 30
	disk := vfs.NewMemory()
	disk.Intercept(func(vfs.Op) error { // a slow disk, so that no wait for a lock may stop the clock
		time.Sleep(time.Millisecond)
		return nil
	})
	pool := fdpool.New(disk, 4)
	var writers sync.WaitGroup
	for i := range logs {
		log, err := partition.Open(fmt.Sprint("/", i), partition.Options{FS: pool, SegmentBytes: 500})
		must(t, err)
		defer log.Close()
		writers.Go(func() {
			for n := range int64(records) {
				_, err := log.Append(record.Record{Value: []byte("v")})
				if _, getErr := log.Get(n); errors.Join(err, getErr, log.TruncateBefore(n/2)) != nil {
					t.Error(err, getErr)
				}
			}
		})
	}
	writers.Wait()
	crashed := disk.Crash(0)
	for i := range logs {
		log, err := partition.Open(fmt.Sprint("/", i), partition.Options{FS: crashed})
		must(t, err)
		if log.EndOffset() != records {
			t.Errorf("log %d ends at %d", i, log.EndOffset())
		}
		must(t, log.Close())
	}
}

func TestTheDataDirLockAndOtherWritersKeepEachOtherOut(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("each directory has its own lock")
	}
	pool, dir := fdpool.New(vfs.OS(), 10), t.TempDir()
	early, err := partition.Open(filepath.Join(dir, "early"), partition.Options{})
	must(t, err)
	defer early.Close()
	lock, err := pool.LockDataDir(dir)
	must(t, err)
	_, ours := pool.Lock(filepath.Join(dir, "early"))
	_, theirs := partition.Open(filepath.Join(dir, "late"), partition.Options{})
	if !errors.Is(ours, vfs.ErrLocked) || !errors.Is(theirs, partition.ErrLocked) {
		t.Fatalf("got %v and %v", ours, theirs)
	}
	must(t, lock.Close())
	late, err := partition.Open(filepath.Join(dir, "late"), partition.Options{})
	must(t, err)
	must(t, late.Close())
}

// refuseOpens fails each call that needs a descriptor, whenever noneFree says so.
func refuseOpens(disk *vfs.Memory, noneFree func() bool) {
	disk.Intercept(func(op vfs.Op) error {
		switch op.Kind {
		case vfs.OpOpen, vfs.OpEdit, vfs.OpCreate, vfs.OpList, vfs.OpSyncDir, vfs.OpLock:
			if noneFree() {
				return syscall.EMFILE
			}
		default:
		}
		return nil
	})
}

func TestThePoolGivesUpItsOwnDescriptorsWhenTheProcessHasNone(t *testing.T) {
	disk := vfs.NewMemory()
	refuseOpens(disk, func() bool { return disk.OpenHandles() >= 3 })
	pool := fdpool.New(disk, 100)
	var logs []*partition.Log
	for i := range 5 {
		log, err := partition.Open(fmt.Sprint("/", i), partition.Options{FS: pool, SegmentBytes: 150})
		must(t, err)
		logs = append(logs, log)
	}
	for range 5 {
		for _, log := range logs {
			_, err := log.Append(record.Record{Value: []byte("v")})
			must(t, err)
		}
	}
	for _, log := range logs {
		must(t, errors.Join(log.Reset(0), log.Close()))
	}
}

func TestAWriteWaitsForADescriptorAndAnOpenSoonGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMemory()
		pool := fdpool.New(disk, 1)
		log, err := partition.Open("/log", partition.Options{FS: pool})
		must(t, err)
		defer log.Close()
		_, err = log.Append(record.Record{})
		must(t, err)

		freed := time.Now().Add(10 * time.Second)
		refuseOpens(disk, func() bool { return time.Now().Before(freed) })
		if _, err := pool.Create("/other"); !errors.Is(err, syscall.EMFILE) {
			t.Errorf("Create returned %v", err)
		}
		_, err = log.Append(record.Record{})
		must(t, errors.Join(err, log.Stats().Err))
	})
}
