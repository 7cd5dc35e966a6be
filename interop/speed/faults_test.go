//go:build linux

package speed

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// What strace is to do to each sync. A hung sync goes on when strace detaches.
const (
	syncsHang = "delay_enter=3600s"
	syncsFail = "error=EIO"
)

func syncsTake(d time.Duration) string { return fmt.Sprint("delay_enter=", d.Microseconds()) }

// tamperWithSyncs attaches strace to the running node, until lift is called. Writes to the page cache
// and reads still work. Unlike slowSyncs, this briefly stops the node at every other system call too.
func (n *node) tamperWithSyncs(t *testing.T, how string) (lift func()) {
	const syncs = "fsync,fdatasync,syncfs,msync"
	strace := exec.Command("strace", "-f", "-o", os.DevNull, "-p", fmt.Sprint(n.process.Process.Pid), "-e", "trace="+syncs, "-e", "inject="+syncs+":"+how)
	strace.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	messages, err := strace.StderrPipe()
	must(t, err)
	if err := strace.Start(); err != nil {
		t.Skip(err)
	}
	lift = sync.OnceFunc(func() {
		// SIGTERM lets strace finish a call that it is changing, but it may then wait for a node that is ending.
		impatience := time.AfterFunc(2*time.Second, func() { _ = strace.Process.Kill() })
		defer impatience.Stop()
		_, _ = strace.Process.Signal(syscall.SIGTERM), strace.Wait() // it has ended if the node has
	})
	t.Cleanup(lift)
	// The first line comes when strace has all the threads.
	if line, _ := bufio.NewReader(messages).ReadString('\n'); !strings.Contains(line, " attached") {
		t.Skip("strace cannot attach: ", line)
	}
	go func() { _, _ = io.Copy(io.Discard, messages) }()
	return lift
}

// mountOwnDisk moves the directory of a node that has not started to a new ext4 file system in a sparse file.
func (n *node) mountOwnDisk(t *testing.T) {
	image, mountPoint := filepath.Join(t.TempDir(), "disk"), n.dir
	for _, command := range [][]string{
		// No blocks are kept for root, so the disk is full for every user at once.
		{"mkfs.ext4", "-q", "-m", "0", "-E", "lazy_itable_init=1,lazy_journal_init=1", image, "8G"},
		{"mount", "-o", "loop,noinit_itable", image, mountPoint},
	} {
		if output, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Skipf("%s: %v\n%s", command[0], err, output)
		}
	}
	t.Cleanup(func() { must(t, unix.Unmount(mountPoint, unix.MNT_DETACH)) }) // which frees the loop device too
	n.dir = filepath.Join(mountPoint, "data")
	must(t, os.Mkdir(n.dir, 0o700))
}

// fillDisk gives every free block of the node's own disk to a file beside its directory, until free is called.
// The node keeps what it has reserved, and whatever it frees later.
func (n *node) fillDisk(t *testing.T) (free func()) {
	ballast, err := os.Create(filepath.Join(filepath.Dir(n.dir), "ballast"))
	must(t, err)
	defer ballast.Close()
	for size, step := int64(0), int64(1<<30); step >= 4096; {
		if err := unix.Fallocate(int(ballast.Fd()), 0, size, step); errors.Is(err, unix.ENOSPC) {
			step /= 2
		} else if !errors.Is(err, unix.EINTR) {
			must(t, err)
			size += step
		}
	}
	return func() { must(t, os.Remove(ballast.Name())) }
}

// ended tells whether the node's process is gone, or only waits to be collected.
func (n *node) ended() bool {
	_, err := n.status("VmRSS")
	return err != nil
}
