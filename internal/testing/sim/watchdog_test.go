package sim

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"time"
)

// voidStatus is the exit status of a run that has neither passed nor failed.
const voidStatus = 3

// franz-go holds mutexes across its waits, unless it is built with -tags synctests.
var clientAwaitsMutex = regexp.MustCompile(`\nsync\.\(\*(RW)?Mutex\)\.R?Lock.*\n.*\ngithub\.com/twmb/franz-go/`)

// watchClock ends the process if simulated time stands still, as it does while a goroutine spins, or
// waits for a sync.Mutex whose holder waits for the disk or the network. It runs outside the bubble.
func (s *story) watchClock(ctx context.Context) {
	const patience = 30 * time.Second
	seen, moved := s.ticks.Load(), time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * time.Second):
		}
		if ticks := s.ticks.Load(); ticks != seen {
			seen, moved = ticks, time.Now()
			continue
		}
		stacks := goroutines()
		if clientAwaitsMutex.Match(stacks) {
			fmt.Printf("a mutex of franz-go has stopped the clock of seed %d; -tags synctests prevents that\n", s.seed)
			os.Exit(voidStatus)
		}
		if time.Since(moved) > patience {
			fmt.Printf("%sthe clock of seed %d has stood still for %v; look for a goroutine that is not (durable)\n%s", failurePrefix, s.seed, patience, stacks)
			os.Exit(1)
		}
	}
}

func goroutines() []byte {
	const mostBytes = 16 << 20
	stacks := make([]byte, mostBytes)
	return stacks[:runtime.Stack(stacks, true)]
}
