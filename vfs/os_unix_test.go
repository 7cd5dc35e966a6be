//go:build unix

package vfs

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// holdVariable makes the test binary a child that locks the path it names.
const holdVariable = "KAURI_TEST_HOLD_LOCK"

func TestMain(m *testing.M) {
	path := os.Getenv(holdVariable)
	if path == "" {
		os.Exit(m.Run())
	}
	lock, err := takeLock(path)
	fmt.Println(err)
	if err == nil {
		_, _ = io.Copy(io.Discard, os.Stdin) // until the parent is gone
		_ = lock.Close()
	}
}

// takeLock locks a .lock file as Kafka does, and anything else as we do.
func takeLock(path string) (io.Closer, error) {
	if filepath.Base(path) != ".lock" {
		return OS().Lock(path)
	}
	f, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	return f, unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
}

func TestLockHeldByAnotherProcess(t *testing.T) {
	for name, held := range map[string]string{"kafka": ".lock", "kauri": "orders-0"} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			dir := filepath.Join(root, "orders-0")
			self, err := os.Executable()
			must(t, err, OS().Mkdir(dir))
			child := exec.CommandContext(t.Context(), self)
			child.Env = append(os.Environ(), holdVariable+"="+filepath.Join(root, held))
			stdin, inErr := child.StdinPipe()
			stdout, outErr := child.StdoutPipe()
			must(t, inErr, outErr, child.Start())
			defer func() { _ = stdin.Close() }()
			line, err := bufio.NewReader(stdout).ReadString('\n')
			must(t, err)
			wantText(t, line, "<nil>\n")
			wantError(t, errorOf(OS().Lock(dir)), ErrLocked)

			must(t, child.Process.Kill())
			_ = child.Wait() // reports the kill
			lock, err := OS().Lock(dir)
			must(t, err)
			must(t, lock.Close())
		})
	}
}

func TestOpenDoesNotWaitOnANamedPipe(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	must(t, unix.Mkfifo(path, 0o600))
	if f, err := OS().Open(path); err == nil {
		must(t, f.Close())
	}
}
