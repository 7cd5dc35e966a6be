package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/internal/testing/slow"
)

var (
	faultCount = flag.Int("faults", 0, "run fresh seeds until they have met this many faults")
	duration   = flag.Duration("duration", 0, "run fresh seeds for this long, or until interrupted")
	seed       = flag.Uint64("seed", 0, "run this seed in place of fresh ones: once, or again and again under -faults or -duration")
	kindNames  = flag.String("kinds", "", "the kinds of fault, as a,b or, for all but some, as -a,-b")
	runLength  = flag.Int("run-faults", 40, "the faults of one run")
	workers    = flag.Int("workers", runtime.GOMAXPROCS(0), "how many runs go side by side")
	keepGoing  = flag.String("keep-going", "", "go on after a run has failed, and put its story in this directory")
	verbose    = flag.Bool("verbose", false, "add raft's, the clients' and routine messages to the stories, and the goroutines to a failure")
)

const tallyPrefix = "TALLY: "

func chosenKinds() ([]*kind, error) {
	if *kindNames == "" {
		return kinds, nil
	}
	leavesOut := strings.HasPrefix(*kindNames, "-")
	var named []*kind
	for name := range strings.SplitSeq(*kindNames, ",") {
		i := slices.IndexFunc(kinds, func(k *kind) bool { return k.name == strings.TrimPrefix(name, "-") })
		if i < 0 {
			return nil, fmt.Errorf("-kinds: %q is no kind of fault; faults_test.go lists them", name)
		}
		named = append(named, kinds[i])
	}
	return slices.DeleteFunc(slices.Clone(kinds), func(k *kind) bool { return slices.Contains(named, k) == leavesOut }), nil
}

// TestOneRun is what each process of a campaign runs. Call it directly for a profile or a debugger.
func TestOneRun(t *testing.T) {
	if *seed == 0 {
		t.Skip("needs -seed")
	}
	kinds, err := chosenKinds()
	if err != nil {
		t.Fatal(err)
	}
	story := &story{seed: *seed}
	go story.watchClock(t.Context())
	var result tally
	synctest.Test(t, func(*testing.T) { result = simulate(story, kinds, *runLength) })
	encoded, err := json.Marshal(result)
	if err != nil {
		t.Fatal(err)
	}
	fmt.Printf("%s%s\n", tallyPrefix, encoded)
}

// TestClusters runs two short seeds, unless the flags ask for more.
func TestClusters(t *testing.T) {
	slow.Test(t)
	if _, err := chosenKinds(); err != nil {
		t.Fatal(err)
	}
	c := campaign{program: os.Args[0], kinds: *kindNames, runLength: *runLength, faults: *faultCount, keepIn: *keepGoing}
	if c.keepIn != "" {
		if err := os.MkdirAll(c.keepIn, 0o750); err != nil {
			t.Fatal(err)
		}
	}
	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt)
	defer stop()
	if *duration > 0 {
		ctx, stop = context.WithTimeout(ctx, *duration)
		defer stop()
	}
	switch isLong := *faultCount > 0 || *duration > 0; {
	case isLong && *seed != 0:
		c.nextSeed = func() uint64 { return *seed }
	case isLong:
		c.nextSeed = freshSeed
	case *seed != 0:
		c.nextSeed = seedsInTurn(*seed)
	default:
		c.nextSeed, c.runLength = seedsInTurn(1, 2), 12
	}
	total, failures := c.run(ctx)
	for _, f := range failures {
		if c.keepIn == "" {
			fmt.Printf("the story of seed %d:\n%s\n", f.seed, f.story)
		}
		t.Errorf("%s\nto try it again: go test ./internal/testing/sim -tags synctests -run Clusters -seed %d -run-faults %d -kinds=%s -duration 1m", f, f.seed, c.runLength, c.kinds)
	}
	fmt.Print(&total)
}

func freshSeed() uint64 { return 1 + rand.Uint64N(1e9) }

func seedsInTurn(seeds ...uint64) func() uint64 {
	return func() (next uint64) {
		if len(seeds) > 0 {
			next, seeds = seeds[0], seeds[1:]
		}
		return next
	}
}

// A campaign gives each run a process of its own. So a panic or a frozen clock is pinned on its
// seed, and a run that fails need not be cleaned up.
type campaign struct {
	program   string // a test binary of this package
	kinds     string
	runLength int
	nextSeed  func() uint64 // returns 0 when there are no more
	faults    int           // how many are enough, or 0
	keepIn    string        // the directory for the stories of failures; without one, the first ends the campaign
}

type failure struct {
	seed  uint64
	story []byte
}

var verdict = regexp.MustCompile(`(?m)(` + failurePrefix + `|^panic: |^fatal error: |DATA RACE).*`)

func (f failure) String() string { return fmt.Sprintf("seed %d: %s", f.seed, verdict.Find(f.story)) }

// run counts only the runs that have passed.
func (c *campaign) run(ctx context.Context) (total tally, failures []failure) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	total = newTally()
	var mu sync.Mutex
	reported := time.Now()
	next := func() uint64 {
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() != nil || c.faults > 0 && sum(total.Faults) >= c.faults {
			return 0
		}
		if time.Since(reported) > time.Minute {
			reported = time.Now()
			fmt.Println("so far:", total.summary())
		}
		return c.nextSeed()
	}
	var working sync.WaitGroup
	for range *workers {
		working.Go(func() {
			for seed := next(); seed != 0; seed = next() {
				result, story, err := c.runSeed(ctx, seed)
				mu.Lock()
				if err == nil {
					total.add(result)
				} else if ctx.Err() == nil && !wasInterrupted(err) {
					failures = append(failures, failure{seed, story})
					if !c.keep(failure{seed, story}) {
						stop()
					}
				}
				mu.Unlock()
			}
		})
	}
	working.Wait()
	return total, failures
}

// wasInterrupted is for Ctrl-C, which may reach a run before it reaches the campaign.
func wasInterrupted(err error) bool { return strings.Contains(err.Error(), os.Interrupt.String()) }

// keep reports whether it has saved a failure's story.
func (c *campaign) keep(f failure) bool {
	if c.keepIn == "" {
		return false
	}
	name := filepath.Join(c.keepIn, fmt.Sprintf("%d-%s.txt", f.seed, time.Now().Format("150405.0"))) // a seed may fail more than once
	if err := os.WriteFile(name, f.story, 0o600); err != nil {
		fmt.Printf("%s\n%v\n", f.story, err)
		return false
	}
	fmt.Printf("%s; see %s\n", f, name)
	return true
}

func (c *campaign) runSeed(ctx context.Context, seed uint64) (result tally, story []byte, err error) {
	cmd := exec.CommandContext(ctx, c.program, "-test.run=^TestOneRun$", fmt.Sprint("-seed=", seed),
		fmt.Sprint("-run-faults=", c.runLength), "-kinds="+c.kinds, fmt.Sprint("-verbose=", *verbose))
	// One thread is the fastest, since a simulation seldom has two goroutines to run. Some seeds get two, for true races.
	threads := 1
	if seed%8 == 0 {
		threads = 2
	}
	cmd.Env = append(os.Environ(), fmt.Sprint("GOMAXPROCS=", threads), "GOGC=400")
	story, err = cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() == voidStatus {
		return tally{Void: 1}, story, nil
	}
	if err != nil {
		return result, fmt.Appendf(story, "%s%v\n", failurePrefix, err), err
	}
	_, encoded, _ := bytes.Cut(story, []byte(tallyPrefix))
	err = json.NewDecoder(bytes.NewReader(encoded)).Decode(&result)
	result.CPU = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	return result, story, err
}
