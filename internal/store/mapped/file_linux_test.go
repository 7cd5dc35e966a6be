package mapped_test

import (
	"errors"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"testing"

	"github.com/kauri/kauri/internal/store/mapped"
	"github.com/kauri/kauri/vfs"
)

const size = 64 << 20

// ready maps a file that starts with "kauri". The rest is a hole, and so not in the page cache.
func ready(t *testing.T) (*mapped.File, vfs.File) {
	t.Helper()
	if strconv.IntSize < 64 {
		t.Skip("files are mapped only in a 64-bit process")
	}
	file, err := vfs.OS().Create(filepath.Join(t.TempDir(), "file"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	_, err = file.WriteAt([]byte("kauri"), 0)
	if err := errors.Join(err, file.Truncate(size)); err != nil {
		t.Fatal(err)
	}
	f := new(mapped.File)
	t.Cleanup(f.Close)
	const lookupsThatPayForItsFaults = 4096
	for range lookupsThatPayForItsFaults {
		if f.Ready(file, size, false) {
			t.Fatal("the file was mapped too soon")
		}
	}
	if !f.Ready(file, size, false) {
		t.Fatal("the file was not mapped")
	}
	return f, file
}

func TestAFileThatIsCutShortIsAnError(t *testing.T) {
	f, file := ready(t)
	text := make([]byte, 5)
	if _, err := f.ReadAt(text, 0); err != nil || string(text) != "kauri" {
		t.Fatalf("read %q, %v", text, err)
	}
	if err := file.Truncate(0); err != nil {
		t.Fatal(err)
	}
	if _, err := f.ReadAt(text, 0); !errors.Is(err, mapped.ErrFault) {
		t.Errorf("got %v", err)
	}
	if debug.SetPanicOnFault(false) {
		t.Error("the caller's own faults would now panic")
	}
}

func TestOneColdLookupEndsTheTrustInThePageCache(t *testing.T) {
	f, _ := ready(t)
	asked := 0
	warm := func() (int64, int64) { asked++; return 0, 5 }
	cold := func() (int64, int64) { return size - 5, size }
	const lookups = 10_000
	for range lookups {
		if !f.Cached(warm) {
			t.Fatal("bytes that were just written are not cached")
		}
	}
	if asked > lookups/10 {
		t.Errorf("the kernel was asked %d times", asked)
	}
	for missed := 0; f.Cached(cold); missed++ {
		if missed == lookups {
			t.Fatal("the cold pages were never noticed")
		}
	}
	for range 100 {
		if !f.Cached(warm) || f.Cached(cold) {
			t.Fatal("a lookup went unchecked")
		}
	}
}

func TestGuardPassesOnOtherPanics(t *testing.T) {
	defer func() {
		if cause := recover(); cause != "a bug" {
			t.Errorf("recovered %v", cause)
		}
	}()
	_ = mapped.Guard(func() { panic("a bug") })
}
