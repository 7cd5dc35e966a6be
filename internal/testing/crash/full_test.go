package crash

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

const smallDisk = 4 << 20

func TestAFullDiskStopsAppendsAndNothingElse(t *testing.T) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		disk := vfs.NewMemory()
		disk.SetCapacity(smallDisk)
		fillAndFree(t, disk, "/")
	})
	t.Run("tmpfs", func(t *testing.T) {
		fillAndFree(t, vfs.OS(), mountSmall(t, "-t", "tmpfs", "-o", fmt.Sprint("size=", smallDisk), "tmpfs"))
	})
	t.Run("ext4", func(t *testing.T) {
		image := filepath.Join(t.TempDir(), "image")
		needMount(t)
		must(t, os.WriteFile(image, make([]byte, 2*smallDisk), 0o600))
		runOrSkip(t, "mkfs.ext4", "-q", "-m", "0", image)
		fillAndFree(t, vfs.OS(), mountSmall(t, "-o", "loop", image))
	})
}

func needMount(t *testing.T) {
	if !*mount || runtime.GOOS != "linux" {
		t.Skip("mounts a file system, so it runs only with -mount, as root on Linux")
	}
}

func runOrSkip(t *testing.T, name string, args ...string) {
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		t.Skipf("%s: %v: %s", name, err, out)
	}
}

func mountSmall(t *testing.T, args ...string) string {
	needMount(t)
	dir := t.TempDir()
	runOrSkip(t, "mount", append(args, dir)...)
	t.Cleanup(func() {
		if out, err := exec.Command("umount", dir).CombinedOutput(); err != nil {
			t.Errorf("umount: %v: %s", err, out)
			_ = exec.Command("umount", "--lazy", dir).Run() // the failure is reported
		}
	})
	return dir
}

// fillAndFree fills a disk again and again, and makes room in a different way each time.
func fillAndFree(t *testing.T, disk vfs.FS, root string) {
	opts := partition.Options{FS: disk, SegmentBytes: 256 << 10}
	var l *partition.Log
	reopen := func() {
		if l != nil {
			must(t, l.Close())
		}
		var err error
		l, err = partition.Open(filepath.Join(root, "log"), opts)
		must(t, err)
	}
	reopen()
	defer func() {
		if l != nil {
			_ = l.Close() // only so that the disk can be unmounted
		}
	}()

	var want state
	for _, free := range []func() error{
		func() error { return l.TruncateBefore((want.start + want.end) / 2) },
		func() error { return l.TruncateBefore(want.end) },
		func() error {
			opts.Retention = retention.Policy{MaxBytes: smallDisk / 4}
			reopen()
			err := l.Clean()
			opts.Retention = retention.Policy{}
			reopen()
			return err
		},
		func() error { return l.Reset(want.end) },
	} {
		end := want.end
		if want = appendUntilFull(t, l, want); want.end-end < 10 {
			t.Fatalf("only %d records fitted", want.end-end)
		}
		removeBallast := takeTheRest(t, disk, filepath.Join(root, "ballast"))
		must(t, shows(l, want))
		reopen()
		must(t, shows(l, want))
		must(t, free())
		want, _ = startAt(l.StartOffset())(want)
		must(t, shows(l, want))
		removeBallast()
	}
	appendUntilFull(t, l, want)
}

func appendUntilFull(t *testing.T, l *partition.Log, want state) state {
	for size := 40_000; size > 100; {
		entries := []entry{{key: fmt.Sprint(want.end), value: strings.Repeat("v", size), millis: 1}}
		switch err := l.AppendAt(want.end, recordsOf(entries)...); {
		case err == nil:
			want = want.plus(want.end, entries)
		case vfs.IsFull(err) && l.Stats().Err == nil:
			size /= 4
		default:
			t.Fatal(err)
		}
	}
	return want
}

// takeTheRest fills the last free bytes, as another program might.
func takeTheRest(t *testing.T, disk vfs.FS, path string) (remove func()) {
	file, err := disk.Create(path)
	if vfs.IsFull(err) {
		return func() {}
	}
	must(t, err)
	for position := int64(0); err == nil; position += 512 {
		_, err = file.WriteAt(make([]byte, 512), position)
	}
	if closeErr := file.Close(); !vfs.IsFull(err) || closeErr != nil {
		t.Fatal(errors.Join(err, closeErr))
	}
	return func() { must(t, disk.Remove(path)) }
}
