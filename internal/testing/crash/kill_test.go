package crash

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// With these set, the test binary is the process that gets killed.
const (
	victimDirEnv    = "KAURI_PROOF_VICTIM"
	victimNoSyncEnv = "KAURI_PROOF_NOSYNC"
)

// runVictim writes until it is killed, and prints each promise that it gets.
func runVictim(dir string) {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1) // the test is gone
	}()
	l, err := partition.Open(dir, partition.Options{SegmentBytes: crowdSegment, NoSync: os.Getenv(victimNoSyncEnv) == "true"})
	if err == nil {
		err = runCrowd(context.Background(), l, func(p promise) { fmt.Println(p.kind, p.offset, p.call) })
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func TestSIGKILLLosesNothingAndFreesTheLock(t *testing.T) {
	t.Parallel()
	for _, noSync := range []bool{false, true} {
		t.Run(fmt.Sprintf("NoSync=%v", noSync), func(t *testing.T) {
			t.Parallel()
			dir, random := t.TempDir(), rand.New(rand.NewPCG(*seed, 0))
			var promises []promise
			for round := range effort(8, 250) {
				promises = append(promises, killAfter(t, dir, noSync, random.IntN(120), random.IntN(2000))...)
				tried.sigkills.Add(1)
				// Every other victim has to recover for itself.
				l, err := partition.Open(dir, partition.Options{ReadOnly: round%2 == 0})
				must(t, err)
				must(t, checkCrowd(l, promises))
				must(t, l.Close())
			}
		})
	}
}

// killAfter kills a victim some microseconds after its nth promise, and returns all that it made.
func killAfter(t *testing.T, dir string, noSync bool, n, micros int) (promises []promise) {
	self, err := os.Executable()
	must(t, err)
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env = append(os.Environ(), victimDirEnv+"="+dir, fmt.Sprint(victimNoSyncEnv, "=", noSync))
	cmd.Stderr = &stderr
	_, err = cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		var p promise
		_, err := fmt.Sscan(lines.Text(), &p.kind, &p.offset, &p.call)
		must(t, err)
		if promises = append(promises, p); len(promises) == n+1 {
			_, err := partition.Open(dir, partition.Options{})
			must(t, expect(err, partition.ErrLocked))
			time.Sleep(time.Duration(micros) * time.Microsecond)
			must(t, cmd.Process.Kill())
		}
	}
	if err := cmd.Wait(); len(promises) <= n || stderr.Len() > 0 {
		t.Fatalf("the victim ended by itself: %v: %s", err, &stderr)
	}
	return promises
}

// Here goroutines race freely, through rolls and truncations.
func TestPowerCutsUnderACrowdOfWriters(t *testing.T) {
	t.Parallel()
	disk := vfs.NewMemory()
	l, err := partition.Open(logDir, partition.Options{FS: disk, SegmentBytes: crowdSegment})
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()

	type cut struct {
		disk     *vfs.Memory
		promises []promise
	}
	var mu sync.Mutex
	var promises []promise
	var cuts []cut
	disk.Intercept(func(op vfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if len(cuts) == effort(300, 5000) {
			cancel()
		} else if op.Kind.Mutates() {
			cuts = append(cuts, cut{disk.Crash(*seed + uint64(len(cuts))), promises})
		}
		return nil
	})
	must(t, expect(runCrowd(ctx, l, func(p promise) {
		mu.Lock()
		defer mu.Unlock()
		promises = append(promises, p)
	}), context.Canceled))
	must(t, l.Close())

	for _, c := range cuts {
		tried.crashes.Add(1)
		l, err := partition.Open(logDir, partition.Options{FS: c.disk})
		must(t, err)
		must(t, checkCrowd(l, c.promises))
		must(t, l.Close())
	}
}
