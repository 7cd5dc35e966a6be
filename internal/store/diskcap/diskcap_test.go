package diskcap

import (
	"errors"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/kauri/kauri/internal/testing/seeded"
	"github.com/kauri/kauri/vfs"
)

func TestTheCountCoversTheFilesAndStaysWithinTheLimit(t *testing.T) {
	const limit = 64 << 10
	refusals := 0
	rapid.Check(t, func(t *rapid.T) {
		disk := vfs.NewMemory()
		capped, err := Open(disk, "/", limit)
		if err != nil {
			t.Fatal(err)
		}
		paths, sizes := rapid.SampledFrom([]string{"/a", "/b", "/c"}), rapid.Int64Range(1, 30<<10)
		edit := func(t *rapid.T, change func(file vfs.File, position, length int64) error) {
			file, err := capped.Edit(paths.Draw(t, "path"))
			if err != nil {
				return
			}
			defer file.Close()
			before := disk.Used()
			if err := change(file, sizes.Draw(t, "position"), sizes.Draw(t, "length")); err != nil {
				if refusals++; !vfs.IsFull(err) || disk.Used() != before {
					t.Fatalf("%v, and the files went from %d bytes to %d", err, before, disk.Used())
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"create": func(t *rapid.T) {
				if file, err := capped.Create(paths.Draw(t, "path")); err == nil {
					_ = file.Close()
				}
			},
			"write": func(t *rapid.T) {
				edit(t, func(file vfs.File, position, length int64) error {
					_, err := file.WriteAt(make([]byte, length), position)
					return err
				})
			},
			"reserve":  func(t *rapid.T) { edit(t, vfs.File.Reserve) },
			"truncate": func(t *rapid.T) { edit(t, func(file vfs.File, size, _ int64) error { return file.Truncate(size) }) },
			"rename":   func(t *rapid.T) { _ = capped.Rename(paths.Draw(t, "from"), paths.Draw(t, "to")) },
			"remove":   func(t *rapid.T) { _ = capped.Remove(paths.Draw(t, "path")) },
			"": func(t *rapid.T) {
				space, err := capped.Space("/")
				if used := capped.Used(); err != nil || used < disk.Used() || used > limit || space.Free != limit-used {
					t.Fatalf("it counts %d bytes for %d, and has %d free: %v", used, disk.Used(), space.Free, err)
				}
			},
		})
		names, err := disk.List("/")
		for _, name := range names {
			err = errors.Join(err, capped.Remove("/"+name))
		}
		if empty := (entry{size: blockBytes}).bytes(); err != nil || capped.Used() != empty {
			t.Fatalf("the empty directory counts %d bytes: %v", capped.Used(), err)
		}
	})
	if refusals == 0 {
		t.Error("no call reached the limit")
	}
}
