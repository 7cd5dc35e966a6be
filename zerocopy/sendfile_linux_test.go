package zerocopy

import (
	"bytes"
	"io"
	"net"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kauri/kauri/vfs"
)

// watchedFile notes whether any byte was read into the process.
type watchedFile struct {
	vfs.File
	copied bool
}

func (f *watchedFile) ReadAt(p []byte, position int64) (int, error) {
	f.copied = true
	return f.File.ReadAt(p, position)
}

func TestLargeRangesBypassTheProcess(t *testing.T) {
	file, data := randomFile(t, vfs.OS(), filepath.Join(t.TempDir(), "f"), maxSendfileBytes+100)
	for length, wantCopy := range map[int64]bool{32<<10 - 1: true, 32 << 10: false, maxSendfileBytes + 1: false} {
		sender, receiver := connect(t)
		watched := &watchedFile{File: file}
		got, _, err := deliver(NewRange(watched, 7, length, nil), sender, receiver)
		if err != nil || !bytes.Equal(got, data[7:7+length]) || watched.copied != wantCopy {
			t.Errorf("%d bytes: received %d, copied = %v: %v", length, len(got), watched.copied, err)
		}
	}
}

func TestCopiesWhenTheKernelRefuses(t *testing.T) {
	file, data := randomFile(t, vfs.OS(), filepath.Join(t.TempDir(), "f"), large)
	sender, receiver := connect(t)
	socket, err := sender.SyscallConn()
	must(t, err)
	// O_APPEND draws the same EINVAL as a file system without sendfile.
	must(t, socket.Control(func(fd uintptr) { _, err = unix.FcntlInt(fd, unix.F_SETFL, unix.O_APPEND|unix.O_NONBLOCK) }))
	must(t, err)
	if got, _, err := deliver(NewRange(file, 0, large, nil), sender, receiver); err != nil || !bytes.Equal(got, data) {
		t.Errorf("received %d bytes: %v", len(got), err)
	}
}

// A TCPConn has the name and the methods of the real one, and keeps what it is to write.
type TCPConn struct {
	*net.TCPConn
	kept *bytes.Buffer
}

func (c TCPConn) Write(p []byte) (int, error) { return c.kept.Write(p) }

func TestAWrapperOfAConnectionIsNotBypassed(t *testing.T) {
	file, data := randomFile(t, vfs.OS(), filepath.Join(t.TempDir(), "f"), minSendfileBytes)
	sender, _ := connect(t)
	wrapper := TCPConn{sender, new(bytes.Buffer)}
	for _, w := range []io.Writer{wrapper, &wrapper} {
		wrapper.kept.Reset()
		_, err := NewRange(file, 0, minSendfileBytes, nil).WriteTo(w)
		if err != nil || !bytes.Equal(wrapper.kept.Bytes(), data) {
			t.Errorf("a %T was given %d bytes: %v", w, wrapper.kept.Len(), err)
		}
	}
}
