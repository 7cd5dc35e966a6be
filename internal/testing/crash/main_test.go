// Package crash shows that a log keeps what it acknowledged, through power cuts,
// kills, failing calls and rot. It holds only tests; docs/testing.md is the guide.
package crash

import (
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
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

var tried tally

type tally struct {
	queueCrashes, kills, faults, flips, setFlips, syncs, sigkills atomic.Int64

	mu      sync.Mutex
	crashes map[crashKind]crashCount
}

type crashKind struct {
	test  string
	inSet bool
}

// A crashCount counts as distinct the states that are new to their scenario. A Set's
// random tokens make that so of every state that another pass leaves.
type crashCount struct{ all, distinct int }

func (t *tally) crash(test string, inSet, distinct bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	test, _, _ = strings.Cut(test, "/")
	kind := crashKind{test, inSet}
	count := t.crashes[kind]
	count.all++
	if distinct {
		count.distinct++
	}
	if t.crashes == nil {
		t.crashes = map[crashKind]crashCount{}
	}
	t.crashes[kind] = count
}

func (t *tally) total(inSet bool) (total crashCount) {
	for kind, count := range t.crashes {
		if kind.inSet == inSet {
			total.all, total.distinct = total.all+count.all, total.distinct+count.distinct
		}
	}
	return total
}

func (t *tally) print() {
	var lines []string
	for kind, count := range t.crashes {
		of := map[bool]string{false: "a log", true: "a Set"}[kind.inSet]
		lines = append(lines, fmt.Sprintf("%s: %d crash states of %s (%d distinct)", kind.test, count.all, of, count.distinct))
	}
	slices.Sort(lines)
	alone, inSets := t.total(false), t.total(true)
	fmt.Println(strings.Join(lines, "\n"))
	fmt.Printf("crash states of a log %d (%d distinct), of a Set %d (%d distinct), of a queue %d, kills %d, injected faults %d, flips in a log %d, in a Set %d, syncs removed %d, SIGKILLs %d\n",
		alone.all, alone.distinct, inSets.all, inSets.distinct, t.queueCrashes.Load(), t.kills.Load(), t.faults.Load(), t.flips.Load(), t.setFlips.Load(), t.syncs.Load(), t.sigkills.Load())
}

func TestMain(m *testing.M) {
	if dir := os.Getenv(victimDirEnv); dir != "" {
		runVictim(dir)
	}
	flag.Parse()
	seedRapid()
	// The quick run keeps little in memory, and would spend a quarter of its time collecting garbage.
	debug.SetGCPercent(effort(400, 100))
	slog.SetDefault(slog.New(slog.DiscardHandler)) // thousands of recoveries set bytes aside, and say so
	code := m.Run()
	if testing.Verbose() || *long {
		tried.print()
	}
	const promised = 100_000
	if *long && code == 0 && flag.Lookup("test.run").Value.String() == "" && tried.total(false).distinct < promised {
		fmt.Printf("the long run must reach %d distinct crash states of a log\n", promised)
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
