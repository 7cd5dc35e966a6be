//go:build unix

package queue_test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/kauri/kauri/queue"
)

// walk calls visit with each file and directory that a queue has, and with its own.
func walk(t *testing.T, root string, visit func(path string, info fs.FileInfo)) {
	must(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			visit(path, info)
		}
		return err
	}))
}

func TestRealFilesArePrivateAndCountedAsDuCountsThem(t *testing.T) {
	root, opts := filepath.Join(t.TempDir(), "queue"), unattended(smallCap)
	opts.WhenFull = queue.DropOldest
	q, err := queue.Open(root, opts)
	must(t, err)
	defer q.Close()
	put(t, q, 100)
	first := filepath.Join(root, "records", "00000000000000000000.log")
	data, err := os.ReadFile(first)
	must(t, err)
	must(t, os.WriteFile(first, bytes.Replace(data, valueAt(0), valueAt(1), 1), 0))
	wantNext(t, reader(t, q, "a"), 100, 1, 100)

	for range 20 {
		put(t, q, 37)
		var sizes, blocks int64
		walk(t, root, func(path string, info fs.FileInfo) {
			sizes, blocks = sizes+info.Size(), blocks+info.Sys().(*syscall.Stat_t).Blocks*512
			if info.Mode()&0o077 != 0 {
				t.Fatalf("%s has the mode %v", path, info.Mode())
			}
		})
		if stats := q.Stats(); max(sizes, blocks) > smallCap || stats.SetAsideBytes == 0 {
			t.Fatalf("the files have %d bytes in %d of blocks, with %+v", sizes, blocks, stats)
		}
	}
}
