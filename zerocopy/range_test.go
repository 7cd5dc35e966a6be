package zerocopy

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	_ "github.com/kauri/kauri/internal/testing/seeded"
	"github.com/kauri/kauri/vfs"
)

var errStale = errors.New("the bytes changed")

// testPin goes stale after a number of good checks, or never if that is negative.
type testPin struct{ good, released int }

func (p *testPin) Release() { p.released++ }

func (p *testPin) Check() error {
	if p.good == 0 {
		return errStale
	}
	p.good--
	return nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// randomFile returns an open file of size random bytes, and those bytes.
func randomFile(t testing.TB, fs vfs.FS, path string, size int) (vfs.File, []byte) {
	t.Helper()
	data := make([]byte, size)
	_, err := rand.NewChaCha8([32]byte{}).Read(data)
	must(t, err)
	file, err := fs.Create(path)
	must(t, err)
	t.Cleanup(func() { _ = file.Close() }) // some tests close it themselves
	_, err = file.WriteAt(data, 0)
	must(t, err)
	return file, data
}

// stallingWriter takes room bytes, and then fails as a missed deadline does.
type stallingWriter struct {
	got  []byte
	room int
}

func (w *stallingWriter) Write(p []byte) (int, error) {
	n := min(len(p), w.room)
	w.got, w.room = append(w.got, p[:n]...), w.room-n
	if n < len(p) {
		return n, os.ErrDeadlineExceeded
	}
	return n, nil
}

func TestCopyResumesWhereverItStalls(t *testing.T) {
	file, data := randomFile(t, vfs.NewMemory(), "f", 3*copyBytes)
	rapid.Check(t, func(t *rapid.T) {
		start := rapid.IntRange(0, len(data)).Draw(t, "start")
		want := data[start : len(data)-rapid.IntRange(0, len(data)-start).Draw(t, "rest")]
		r := NewRange(file, int64(start), int64(len(want)), nil)
		var w stallingWriter
		var total int64
		for _, w.room = range append(rapid.SliceOf(rapid.IntRange(0, 2*copyBytes)).Draw(t, "stalls"), len(want)) {
			n, err := r.WriteTo(&w)
			if total += n; (err == nil) != (total == r.Len()) {
				t.Fatalf("after %d of %d bytes: %v", total, r.Len(), err)
			}
		}
		if !bytes.Equal(w.got, want) {
			t.Fatalf("the %d bytes written are not the range's %d", len(w.got), len(want))
		}
	})
}

func TestReadAt(t *testing.T) {
	file, data := randomFile(t, vfs.NewMemory(), "f", 1000)
	r := NewRange(file, 100, 300, nil)
	must(t, iotest.TestReader(io.NewSectionReader(r, 0, 300), data[100:400]))
	p := make([]byte, 50)
	if n, err := r.ReadAt(p, 280); !errors.Is(err, io.EOF) || !bytes.Equal(p[:n], data[380:400]) {
		t.Errorf("across the end: %d, %v", n, err)
	}
	if n, err := r.ReadAt(p, -1); n != 0 || !errors.Is(err, os.ErrInvalid) {
		t.Errorf("before the start: %d, %v", n, err)
	}
	if n, err := NewRange(file, 990, 50, nil).ReadAt(p, 0); n != 10 || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("across the file's end: %d, %v", n, err)
	}
}

func TestEmptyRangeNeedsNoFile(t *testing.T) {
	r := NewRange(nil, 0, 0, nil)
	sender, _ := connect(t)
	if n, err := r.WriteTo(sender); n != 0 || err != nil {
		t.Errorf("WriteTo = %d, %v", n, err)
	}
	if n, err := r.ReadAt(make([]byte, 1), 0); n != 0 || !errors.Is(err, io.EOF) {
		t.Errorf("ReadAt = %d, %v", n, err)
	}
	must(t, r.Close())
}

func TestBytesThatChangeDuringTheReadAreWithheld(t *testing.T) {
	fs := vfs.NewMemory()
	file, _ := randomFile(t, fs, "f", 100)
	pin := &testPin{good: -1}
	fs.Intercept(func(vfs.Op) error {
		pin.good = 0
		return nil
	})
	r := NewRange(file, 0, 200, pin) // the pin's error must win over the early end
	var w bytes.Buffer
	if n, err := r.WriteTo(&w); n != 0 || w.Len() != 0 || !errors.Is(err, errStale) {
		t.Errorf("WriteTo = %d, %v, and wrote %d bytes", n, err, w.Len())
	}
	pin.good = -1
	if n, err := r.ReadAt(make([]byte, 10), 0); n != 0 || !errors.Is(err, errStale) {
		t.Errorf("ReadAt = %d, %v", n, err)
	}
}

type lazyWriter struct{}

func (lazyWriter) Write([]byte) (int, error) { return 0, nil }

func TestWriterThatTakesNothingIsAnError(t *testing.T) {
	file, _ := randomFile(t, vfs.NewMemory(), "f", 10)
	if _, err := NewRange(file, 0, 10, nil).WriteTo(lazyWriter{}); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("WriteTo: %v", err)
	}
}

func TestCloseReleasesOnce(t *testing.T) {
	file, _ := randomFile(t, vfs.NewMemory(), "f", 10)
	pin := &testPin{good: -1}
	r := NewRange(file, 0, 10, pin)
	must(t, r.Close())
	_, writeErr := r.WriteTo(io.Discard)
	_, readErr := r.ReadAt(make([]byte, 1), 0)
	for _, err := range []error{writeErr, readErr, r.Close()} {
		if !errors.Is(err, os.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	}
	if pin.released != 1 {
		t.Errorf("released %d times", pin.released)
	}
}
