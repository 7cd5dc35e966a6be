// Package crash shows that a log keeps what it acknowledged, through power cuts,
// kills, failing calls and rot. It holds only tests; docs/testing.md is the guide.
package crash

import (
	"flag"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"
)

var (
	long  = flag.Bool("long", false, "try every combination, and at least 100,000 distinct crash states")
	seed  = flag.Uint64("seed", 0, "shift every random choice of the sweeps")
	mount = flag.Bool("mount", false, "mount a small file system and fill it; needs root on Linux")
)

// effort picks a setting for the quick run or the long one.
func effort(quick, thorough int) int {
	if *long {
		return thorough
	}
	return quick
}

var tried struct {
	crashes, distinct, kills, faults, flips, syncs, sigkills atomic.Int64
}

func TestMain(m *testing.M) {
	if dir := os.Getenv(victimDirEnv); dir != "" {
		runVictim(dir)
	}
	flag.Parse()
	seedRapid()
	slog.SetDefault(slog.New(slog.DiscardHandler)) // thousands of recoveries set bytes aside, and say so
	code := m.Run()
	if testing.Verbose() || *long {
		fmt.Printf("crash states %d (%d distinct), kills %d, injected faults %d, flips %d, syncs removed %d, SIGKILLs %d\n",
			tried.crashes.Load(), tried.distinct.Load(), tried.kills.Load(), tried.faults.Load(),
			tried.flips.Load(), tried.syncs.Load(), tried.sigkills.Load())
	}
	const promised = 100_000
	if *long && code == 0 && flag.Lookup("test.run").Value.String() == "" && tried.distinct.Load() < promised {
		fmt.Printf("the long run must reach %d distinct crash states\n", promised)
		code = 1
	}
	os.Exit(code)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
