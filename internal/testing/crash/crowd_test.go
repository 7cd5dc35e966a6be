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

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// A crowd is writers that race, so no model can know their order. Instead each
// call's records follow from its number, and the offsets it was given are noted.

const (
	crowdSegment = 2000
	crowdKeeps   = 150 // records
)

// A promise is something that a call was about to do, or had done.
type promise struct {
	kind   string
	offset int64
	call   uint32
}

const (
	appended = "appended"
	dropping = "dropping"
	dropped  = "dropped"
)

func entriesOfCall(call uint32) []entry {
	entries := make([]entry, 1+call%3)
	for i := range entries {
		entries[i] = entry{key: fmt.Sprint(call), value: strings.Repeat(fmt.Sprint(i), 1+int(call%200)), millis: 1}
	}
	return entries
}

// runCrowd appends and truncates until ctx ends or a call fails.
func runCrowd(ctx context.Context, l *partition.Log, note func(promise)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var writers sync.WaitGroup
	for writer := range 4 {
		writers.Go(func() {
			for ctx.Err() == nil {
				if err := takeTurn(ctx, l, writer, note); err != nil {
					cancel(err)
				}
			}
		})
	}
	writers.Wait()
	return context.Cause(ctx)
}

func takeTurn(ctx context.Context, l *partition.Log, writer int, note func(promise)) error {
	if start := l.EndOffset() - crowdKeeps; writer == 0 && start > l.StartOffset()+crowdKeeps/3 {
		note(promise{kind: dropping, offset: start})
		if err := l.TruncateBefore(start); err != nil {
			return err
		}
		note(promise{kind: dropped, offset: start})
	}
	call, store := rand.Uint32(), l.Append
	if writer%2 == 1 {
		store = l.Enqueue
	}
	records := recordsOf(entriesOfCall(call))
	first, err := store(records...)
	if err == nil && writer%2 == 1 {
		err = l.WaitDurable(ctx, first+int64(len(records))-1)
	}
	if err == nil {
		note(promise{appended, first, call})
	}
	return err
}

// checkCrowd checks that a log is whole calls without a gap, and keeps the promises.
func checkCrowd(l *partition.Log, promises []promise) error {
	seen, err := observe(l)
	if err != nil {
		return err
	}
	calls, err := wholeCalls(seen)
	if err != nil {
		return err
	}
	var mayStart int64
	for _, p := range promises {
		switch call, found := calls[p.offset]; {
		case p.kind == dropping:
			mayStart = max(mayStart, p.offset)
		case p.kind == dropped && seen.start < p.offset:
			return fmt.Errorf("the log starts at %d, after a truncation to %d", seen.start, p.offset)
		case p.kind == appended && p.offset >= seen.start && (!found || call != p.call):
			return fmt.Errorf("call %d was given offset %d, and the log is %v", p.call, p.offset, seen)
		}
	}
	if seen.start > mayStart {
		return fmt.Errorf("the log starts at %d, and no truncation went past %d", seen.start, mayStart)
	}
	return nil
}

// wholeCalls returns the calls that make up a log, by their first offsets.
func wholeCalls(seen state) (map[int64]uint32, error) {
	calls, want := map[int64]uint32{}, state{end: seen.start}
	for _, e := range seen.records {
		if e.offset < want.end {
			continue
		}
		var call uint32
		if _, err := fmt.Sscan(e.key, &call); err != nil {
			return nil, fmt.Errorf("offset %d: %w", e.offset, err)
		}
		first := want.end
		if first == seen.start {
			first -= int64(e.value[0] - '0') // the start may fall inside a call
		}
		calls[first], want = call, want.plus(first, entriesOfCall(call))
	}
	want, _ = startAt(seen.start)(want)
	return calls, model{want}.admit(seen)
}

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
	run := runLogCrowd
	if os.Getenv(queueVictimEnv) == "true" {
		run = runQueueCrowd
	}
	fmt.Fprintln(os.Stderr, run(dir, func(p promise) { fmt.Println(p.kind, p.offset, p.call) }))
	os.Exit(1)
}

func runLogCrowd(dir string, note func(promise)) error {
	l, err := partition.Open(dir, partition.Options{SegmentBytes: crowdSegment, NoSync: os.Getenv(victimNoSyncEnv) == "true"})
	if err != nil {
		return err
	}
	return runCrowd(context.Background(), l, note)
}

func TestSIGKILLLosesNothingAndFreesTheLock(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	for _, noSync := range []bool{false, true} {
		t.Run(fmt.Sprintf("NoSync=%v", noSync), func(t *testing.T) {
			t.Parallel()
			dir, random := t.TempDir(), rand.New(rand.NewPCG(*seed, 0))
			env := []string{victimDirEnv + "=" + dir, fmt.Sprint(victimNoSyncEnv, "=", noSync)}
			tryOpen := func() error {
				_, err := partition.Open(dir, partition.Options{})
				return err
			}
			var promises []promise
			for round := range effort(8, 250) {
				promises = append(promises, killVictim(t, env, tryOpen, random.IntN(120), random.IntN(2000))...)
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

// killVictim kills a victim some microseconds after its nth promise, and returns all that it made.
// Just before, tryOpen must find the victim's directory locked.
func killVictim(t *testing.T, env []string, tryOpen func() error, n, micros int) (promises []promise) {
	self, err := os.Executable()
	must(t, err)
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env = append(os.Environ(), env...)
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
			must(t, expect(tryOpen(), partition.ErrLocked))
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
		tried.crash(t.Name(), false, false)
		l, err := partition.Open(logDir, partition.Options{FS: c.disk})
		must(t, err)
		must(t, checkCrowd(l, c.promises))
		must(t, l.Close())
	}
}
