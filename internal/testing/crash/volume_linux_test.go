package crash

// These tests check what package fdpool assumes of Linux, on file systems in an image file.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kauri/kauri/internal/store/fdpool"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

var formats = map[string][]string{
	"ext4":                   {"mkfs.ext4", "-q", "-b", "4096"},
	"ext4 without a journal": {"mkfs.ext4", "-q", "-b", "4096", "-O", "^has_journal"},
	"xfs":                    {"mkfs.xfs", "-q"},
}

func makeImage(t *testing.T, dir string, format []string) string {
	const leastForXFS = 320 << 20
	needMount(t)
	image := filepath.Join(dir, "image")
	must(t, errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, leastForXFS)))
	runOrSkip(t, format[0], append(format[1:], image)...)
	return image
}

func inParallel(n int, do func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { do(i) })
	}
	all.Wait()
}

func TestWhatACrowdHasSyncedIsInTheImage(t *testing.T) {
	const logs = 500
	for name, format := range formats {
		t.Run(name, func(t *testing.T) {
			image := makeImage(t, t.TempDir(), format)
			root, pool := mountSmall(t, "-o", "loop", image), fdpool.New(vfs.OS(), logs/4)
			lock, err := pool.LockDataDir(root)
			must(t, err)
			defer lock.Close()
			inParallel(logs, func(i int) {
				dir := manifest.Dir{FS: pool, Path: filepath.Join(root, fmt.Sprint("t-", i))}
				if err := errors.Join(dir.Make(), pool.SyncDir(root), dir.Replace("file", fmt.Append(nil, i)), dir.Sync()); err != nil {
					t.Error(err)
				}
			})

			cut := filepath.Join(t.TempDir(), "cut")
			runOrSkip(t, "cp", "--sparse=always", image, cut)
			options := "loop"
			if name == "xfs" {
				options += ",nouuid"
			}
			after := mountSmall(t, "-o", options, cut)
			for i := range logs {
				if data, err := os.ReadFile(filepath.Join(after, fmt.Sprint("t-", i), "file")); string(data) != fmt.Sprint(i) {
					t.Fatalf("file %d holds %q: %v", i, data, err)
				}
			}
		})
	}
}

// The image is sparse and lies on a tmpfs, so a write to a new block fails while that is full.
func TestAWriteThatFailsWhileItsFileIsEvictedFailsItsSync(t *testing.T) {
	const files = 200
	for _, kernel := range []string{"keeps the inodes", "drops the inodes"} {
		t.Run(kernel, func(t *testing.T) {
			backing := mountSmall(t, "-t", "tmpfs", "-o", "size=64m", "tmpfs")
			image := makeImage(t, backing, formats["ext4"])
			root, pool := mountSmall(t, "-o", "loop", image), fdpool.New(vfs.OS(), 1)
			if kernel == "keeps the inodes" {
				lock, err := pool.LockDataDir(root) // so that the syncs try to share
				must(t, err)
				defer lock.Close()
			}
			var written []vfs.File
			for i := range files + 1 {
				file, err := pool.Create(filepath.Join(root, fmt.Sprint(i)))
				must(t, err)
				defer file.Close()
				written = append(written, file)
			}
			last, written := written[files], written[:files]
			// The journal needs room in the image to outlast the failures.
			runOrSkip(t, "sync", "-f", root)
			runOrSkip(t, "fallocate", "-o", "128M", "-l", "40M", image)
			for _, file := range written {
				_, err := file.WriteAt([]byte(strings.Repeat("x", 5000)), 0)
				must(t, err)
			}
			_, err := last.Size()
			must(t, errors.Join(err, last.Close()))

			filler := filepath.Join(backing, "filler")
			if err := os.WriteFile(filler, make([]byte, 64<<20), 0o600); !vfs.IsFull(err) {
				t.Fatalf("filling the disk: %v", err)
			}
			dir, err := os.Open(root)
			must(t, err)
			if unix.Syncfs(int(dir.Fd())) == nil {
				t.Error("no write failed")
			}
			must(t, errors.Join(dir.Close(), os.Remove(filler)))
			if kernel == "drops the inodes" {
				runOrSkip(t, "umount", root)
				runOrSkip(t, "mount", "-o", "loop", image, root)
			}
			inParallel(files, func(i int) {
				err := written[i].Sync()
				if i == 0 {
					t.Log(err)
				}
				if err == nil {
					t.Errorf("file %d was synced", i)
				}
			})
		})
	}
}
