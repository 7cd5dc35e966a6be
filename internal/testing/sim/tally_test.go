package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kauri/kauri/internal/testing/history"
)

// A tally is what some runs have done. A run's process prints its own as JSON.
type tally struct {
	Runs, Void     int // those that passed, and those that a client's mutex froze
	Simulated, CPU time.Duration
	Faults, Steps  map[string]int
	// Pauses has the longest wait for an acknowledgement under each promise, in runs with the default timeouts.
	Pauses map[string]time.Duration
	history.Counts
}

func newTally() tally {
	return tally{Faults: map[string]int{}, Steps: map[string]int{}, Pauses: map[string]time.Duration{}}
}

func sum(counts map[string]int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}

func (t *tally) add(other tally) {
	t.Runs += other.Runs
	t.Void += other.Void
	t.Simulated += other.Simulated
	t.CPU += other.CPU
	t.Acknowledged += other.Acknowledged
	t.Read += other.Read
	t.Committed += other.Committed
	t.Aborted += other.Aborted
	for name, count := range other.Faults {
		t.Faults[name] += count
	}
	for name, count := range other.Steps {
		t.Steps[name] += count
	}
	for name, pause := range other.Pauses {
		t.Pauses[name] = max(t.Pauses[name], pause)
	}
}

func (t *tally) summary() string {
	faults := sum(t.Faults)
	return fmt.Sprintf("%d faults in %d runs, %.2f simulated hours, %.3f CPU-seconds a fault", faults, t.Runs, t.Simulated.Hours(), t.CPU.Seconds()/float64(max(faults, 1)))
}

func (t *tally) String() string {
	var b strings.Builder
	fmt.Fprintln(&b, t.summary())
	if t.Void > 0 {
		fmt.Fprintf(&b, "%d more runs were given up, since franz-go was built without -tags synctests\n", t.Void)
	}
	fmt.Fprintf(&b, "checked %d acknowledged records, %d committed and %d aborted transactions, and %d reads\n", t.Acknowledged, t.Committed, t.Aborted, t.Read)
	writeTable(&b, "faults", t.Faults, func(count int) any { return count })
	writeTable(&b, "operator's steps that succeeded", t.Steps, func(count int) any { return count })
	writeTable(&b, "longest wait for an acknowledgement, with the default timeouts", t.Pauses, func(d time.Duration) any { return fmt.Sprintf("%.1f s", d.Seconds()) })
	return b.String()
}

func writeTable[T any](b *strings.Builder, title string, rows map[string]T, show func(T) any) {
	fmt.Fprintf(b, "%s:\n", title)
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		fmt.Fprintf(b, "  %-52s %8v\n", name, show(rows[name]))
	}
}
