package zerocopy

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/kauri/kauri/vfs"
)

// large is far more than the sockets of connect can buffer.
const large = 2 << 20

// connect returns the two ends of a loopback connection with small buffers.
func connect(t testing.TB) (sender, receiver *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer func() { _ = listener.Close() }()
	sender, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	must(t, err)
	receiver, err = listener.AcceptTCP()
	must(t, err)
	t.Cleanup(func() { _, _ = sender.Close(), receiver.Close() })
	limit := time.Now().Add(time.Minute)
	must(t, errors.Join(sender.SetWriteBuffer(128<<10), receiver.SetReadBuffer(128<<10),
		sender.SetDeadline(limit), receiver.SetDeadline(limit)))
	return sender, receiver
}

// deliver sends the rest of r while it reads the connection to its end.
func deliver(r *Range, sender *net.TCPConn, receiver io.Reader) (got []byte, sent int64, err error) {
	var wg sync.WaitGroup
	wg.Go(func() {
		sent, err = r.WriteTo(sender)
		err = errors.Join(err, sender.CloseWrite())
	})
	got, readErr := io.ReadAll(receiver)
	wg.Wait()
	return got, sent, errors.Join(err, readErr)
}

type fixture struct {
	fs   vfs.FS
	path string
	file vfs.File
	data []byte
}

// eachPath runs test on a real file, which Linux sends with sendfile, and on one
// in memory, which is always copied.
func eachPath(t *testing.T, test func(*testing.T, fixture)) {
	t.Helper()
	for name, f := range map[string]fixture{
		"os":     {fs: vfs.OS(), path: filepath.Join(t.TempDir(), "f")},
		"memory": {fs: vfs.NewMemory(), path: "f"},
	} {
		t.Run(name, func(t *testing.T) {
			f.file, f.data = randomFile(t, f.fs, f.path, large)
			test(t, f)
		})
	}
}

// stall sends r until the socket is full and a deadline passes.
func stall(t *testing.T, r *Range, sender *net.TCPConn) (sent int64) {
	t.Helper()
	for sent == 0 {
		must(t, sender.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
		var err error
		if sent, err = r.WriteTo(sender); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("WriteTo with no reader = %d, %v", sent, err)
		}
	}
	must(t, sender.SetWriteDeadline(time.Now().Add(time.Minute)))
	return sent
}

type slowReader struct{ io.Reader }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(100 * time.Microsecond)
	return r.Reader.Read(p[:min(len(p), 20_011)])
}

func TestSlowReader(t *testing.T) {
	eachPath(t, func(t *testing.T, f fixture) {
		sender, receiver := connect(t)
		got, sent, err := deliver(NewRange(f.file, 13, large-20, nil), sender, slowReader{receiver})
		if err != nil || sent != large-20 || !bytes.Equal(got, f.data[13:large-7]) {
			t.Errorf("sent %d bytes, received %d: %v", sent, len(got), err)
		}
	})
}

func TestResumeAfterDeadlineAndUnlink(t *testing.T) {
	eachPath(t, func(t *testing.T, f fixture) {
		sender, receiver := connect(t)
		r := NewRange(f.file, 0, large, nil)
		first := stall(t, r, sender)
		must(t, f.fs.Remove(f.path))
		got, rest, err := deliver(r, sender, receiver)
		if err != nil || first+rest != large || !bytes.Equal(got, f.data) {
			t.Errorf("sent %d and %d bytes, received %d: %v", first, rest, len(got), err)
		}
	})
}

func TestPeerCloses(t *testing.T) {
	eachPath(t, func(t *testing.T, f fixture) {
		sender, receiver := connect(t)
		var peer sync.WaitGroup
		defer peer.Wait()
		peer.Go(func() {
			_, err := io.CopyN(io.Discard, receiver, 1000)
			if err := errors.Join(err, receiver.Close()); err != nil {
				t.Error(err)
			}
		})
		n, err := NewRange(f.file, 0, large, nil).WriteTo(sender)
		if n == large || err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("WriteTo = %d, %v", n, err)
		}
	})
}

func TestFileEndsEarly(t *testing.T) {
	eachPath(t, func(t *testing.T, f fixture) {
		sender, receiver := connect(t)
		got, sent, err := deliver(NewRange(f.file, large/2, large, nil), sender, receiver)
		if !errors.Is(err, io.ErrUnexpectedEOF) || sent != int64(len(got)) || !bytes.HasPrefix(f.data[large/2:], got) {
			t.Errorf("sent %d bytes, received %d: %v", sent, len(got), err)
		}
	})
}

func TestFileClosedMeanwhile(t *testing.T) {
	eachPath(t, func(t *testing.T, f fixture) {
		sender, receiver := connect(t)
		r := NewRange(f.file, 0, large, nil)
		stall(t, r, sender)
		must(t, f.file.Close())
		if _, _, err := deliver(r, sender, receiver); !errors.Is(err, os.ErrClosed) {
			t.Errorf("WriteTo: %v", err)
		}
	})
}

func TestPinGoesStaleWhileSending(t *testing.T) {
	eachPath(t, func(t *testing.T, f fixture) {
		sender, receiver := connect(t)
		// Short enough for one system call, so only a check after it can notice.
		r := NewRange(f.file, 0, 40<<10, &testPin{good: 1})
		if _, _, err := deliver(r, sender, receiver); !errors.Is(err, errStale) {
			t.Errorf("WriteTo: %v", err)
		}
	})
}

func TestConcurrentRangesShareAFile(t *testing.T) {
	eachPath(t, func(t *testing.T, f fixture) {
		var wg sync.WaitGroup
		for i := range int64(8) {
			sender, receiver := connect(t)
			wg.Go(func() {
				start := i * 100_003
				got, _, err := deliver(NewRange(f.file, start, large/2, nil), sender, receiver)
				if err != nil || !bytes.Equal(got, f.data[start:start+large/2]) {
					t.Errorf("range %d arrived as %d other bytes: %v", i, len(got), err)
				}
			})
		}
		wg.Wait()
		if file := f.file.OSFile(); file != nil {
			if position, err := file.Seek(0, io.SeekCurrent); position != 0 || err != nil {
				t.Errorf("the file's own position is %d: %v", position, err)
			}
		}
	})
}
