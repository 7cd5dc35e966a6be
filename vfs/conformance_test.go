package vfs

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func must(t rapid.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantError(t rapid.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("error = %v, want %v", err, want)
	}
}

func errorOf[T comparable](_ T, err error) error { return err }

func write(f File, text string, position int64) error {
	return errorOf(f.WriteAt([]byte(text), position))
}

func create(t *testing.T, fsys FS, path, text string) File {
	t.Helper()
	f, err := fsys.Create(path)
	must(t, err)
	t.Cleanup(func() { _ = f.Close() }) // some tests close it themselves
	must(t, write(f, text, 0))
	return f
}

func contents(t rapid.TB, f File) string {
	t.Helper()
	size, err := f.Size()
	p := make([]byte, size)
	must(t, err, errorOf(f.ReadAt(p, 0)))
	return string(p)
}

func readFile(t rapid.TB, fsys FS, path string) string {
	t.Helper()
	f, err := fsys.Open(path)
	must(t, err)
	defer func() { _ = f.Close() }()
	return contents(t, f)
}

func wantText(t rapid.TB, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got %d bytes %.80q, want %d bytes %.80q", len(got), got, len(want), want)
	}
}

// conform runs test on both file systems. at gives paths in an empty directory.
func conform(t *testing.T, test func(t *testing.T, fsys FS, at func(string) string)) {
	t.Helper()
	t.Run("os", func(t *testing.T) {
		dir := t.TempDir()
		test(t, OS(), func(name string) string { return filepath.Join(dir, name) })
	})
	t.Run("memory", func(t *testing.T) {
		m := NewMemory()
		must(t, m.Mkdir("/dir"))
		test(t, m, func(name string) string { return filepath.Join("dir", name) })
	})
}

func TestReadWriteTruncate(t *testing.T) {
	conform(t, func(t *testing.T, fsys FS, at func(string) string) {
		f := create(t, fsys, at("f"), "hello")
		must(t, write(f, "!", 7), write(f, "J", 0), write(f, "", 99), f.Reserve(0, 1<<16), f.Sync())
		f.StartWriteback(0, 8)
		wantText(t, contents(t, f), "Jello\x00\x00!")
		must(t, f.Truncate(2), f.Truncate(4))
		wantText(t, contents(t, f), "Je\x00\x00")

		for _, c := range []struct {
			position, length, n int
			err                 error
		}{{0, 4, 4, nil}, {2, 4, 2, io.EOF}, {4, 1, 0, io.EOF}, {9, 1, 0, io.EOF}, {9, 0, 0, nil}} {
			if n, err := f.ReadAt(make([]byte, c.length), int64(c.position)); n != c.n || err != c.err { //nolint:errorlint // io.EOF must come bare
				t.Errorf("%d bytes at %d: %d, %v", c.length, c.position, n, err)
			}
		}
		if errorOf(f.ReadAt(make([]byte, 1), -1)) == nil || write(f, "x", -1) == nil || f.Truncate(-1) == nil {
			t.Error("a negative position was accepted")
		}
		create(t, fsys, at("f"), "new")
		wantText(t, contents(t, f), "new")
	})
}

func TestNames(t *testing.T) {
	conform(t, func(t *testing.T, fsys FS, at func(string) string) {
		must(t, create(t, fsys, at("c"), "one").Close(), create(t, fsys, at("a"), "three").Close())
		must(t, fsys.Mkdir(at("b")), create(t, fsys, at("b/f"), "").Close())
		must(t, fsys.Rename(at("a"), at("c")), fsys.Rename(at("c"), at("c")), fsys.SyncDir(at("")))
		if names, err := fsys.List(at("")); err != nil || !slices.Equal(names, []string{"b", "c"}) {
			t.Errorf("List = %v, %v", names, err)
		}
		if info, err := fsys.Stat(at("c")); err != nil || info.Size != 5 || info.IsDir || time.Since(info.ModTime).Abs() > time.Minute {
			t.Errorf("Stat of a file = %v, %v", info, err)
		}
		if info, err := fsys.Stat(at("b")); err != nil || !info.IsDir {
			t.Errorf("Stat of a directory = %v, %v", info, err)
		}
		if space, err := fsys.Space(at("b")); err != nil || space.Free <= 0 {
			t.Errorf("Space = %v, %v", space, err)
		}
		wantError(t, fsys.Mkdir(at("b")), fs.ErrExist)
		_, listErr := fsys.List(at("c"))
		for i, err := range []error{
			listErr, fsys.Remove(at("b")), fsys.Rename(at("c"), at("b")), fsys.Mkdir(at("c")),
			errorOf(fsys.Create(at("b"))), errorOf(fsys.Create(at("c/f"))),
		} {
			if err == nil {
				t.Errorf("call %d confused a file and a directory", i)
			}
		}
		must(t, fsys.Rename(at("b"), at("d")), fsys.Remove(at("d/f")), fsys.Remove(at("d")))
	})
}

func TestMissingNames(t *testing.T) {
	conform(t, func(t *testing.T, fsys FS, at func(string) string) {
		path := at("missing")
		_, listErr := fsys.List(path)
		for i, err := range []error{
			listErr, errorOf(fsys.Open(path)), errorOf(fsys.Edit(path)), errorOf(fsys.Stat(path)),
			errorOf(fsys.Space(path)), errorOf(fsys.Lock(path)), errorOf(fsys.Create(at("missing/f"))),
			fsys.Remove(path), fsys.Rename(path, at("f")), fsys.Mkdir(at("missing/d")),
		} {
			if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "missing") {
				t.Errorf("call %d: %v", i, err)
			}
		}
		wantError(t, errorOf(fsys.Stat("")), fs.ErrNotExist)
	})
}

func TestHandles(t *testing.T) {
	conform(t, func(t *testing.T, fsys FS, at func(string) string) {
		must(t, create(t, fsys, at("f"), "old").Close())
		reader, err := fsys.Open(at("f"))
		must(t, err)
		editor, err := fsys.Edit(at("f"))
		must(t, err)
		if write(reader, "x", 0) == nil || reader.Truncate(0) == nil {
			t.Error("a read-only handle changed the file")
		}
		must(t, fsys.Remove(at("f")), write(editor, "er", 3))
		create(t, fsys, at("f"), "new")
		wantText(t, contents(t, reader), "older")

		must(t, reader.Close(), editor.Close())
		wantError(t, write(editor, "x", 0), fs.ErrClosed)
		wantError(t, errorOf(editor.ReadAt(make([]byte, 1), 0)), fs.ErrClosed)
		for i, err := range []error{errorOf(editor.Size()), errorOf(editor.Map()), editor.Truncate(0), editor.Sync(), editor.Close()} {
			if err == nil {
				t.Errorf("call %d worked on a closed file", i)
			}
		}
	})
}

func TestMappingOutlivesFileAndName(t *testing.T) {
	conform(t, func(t *testing.T, fsys FS, at func(string) string) {
		f := create(t, fsys, at("f"), "")
		if errorOf(f.Map()) == nil {
			t.Error("mapped an empty file")
		}
		must(t, write(f, "mapped", 0))
		mapping, err := f.Map()
		must(t, err, f.Close(), fsys.Remove(at("f")))
		wantText(t, string(mapping.Bytes()), "mapped")
		must(t, mapping.Close())
	})
}

func TestLockExcludesWithinOneProcess(t *testing.T) {
	conform(t, func(t *testing.T, fsys FS, at func(string) string) {
		must(t, fsys.Mkdir(at("a")), fsys.Mkdir(at("b")))
		first, err := fsys.Lock(at("a"))
		must(t, err)
		wantError(t, errorOf(fsys.Lock(at("a"))), ErrLocked)
		sibling, err := fsys.Lock(at("b"))
		must(t, err, first.Close())
		second, err := fsys.Lock(at("a"))
		must(t, err)
		if first.Close() == nil {
			t.Error("a lock was closed twice")
		}
		wantError(t, errorOf(fsys.Lock(at("a"))), ErrLocked)
		must(t, second.Close(), sibling.Close())
	})
}
