package mirror

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// Findings are what a mirror has to tell its operator, each as a sentence.
type Findings struct {
	// Problems keep something from being copied, until someone acts or the source is back.
	Problems []string `json:"problems,omitempty"`
	// Notes say what is left out on purpose.
	Notes []string `json:"notes,omitempty"`
}

func (f *Findings) problem(format string, args ...any) {
	f.Problems = append(f.Problems, fmt.Sprintf(format, args...))
}

// noteOf adds a note that lists names in place of its %s, unless there are none.
func (f *Findings) noteOf(format string, names []string) {
	if len(names) > 0 {
		f.add(Findings{Notes: []string{fmt.Sprintf(format, listed(names))}})
	}
}

// add leaves out repeats, since several nodes may find the same.
func (f *Findings) add(more Findings) {
	union := func(a, b []string) []string { return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b)))) }
	f.Problems, f.Notes = union(f.Problems, more.Problems), union(f.Notes, more.Notes)
}

// listed names the first few of some names, in order.
func listed(names []string) string {
	const mostNamed = 10
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > mostNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:mostNamed], ", "), len(names)-mostNamed)
	}
	return strings.Join(names, ", ")
}

// A findingsBoard has the findings of the latest pass of one loop.
type findingsBoard struct {
	latest      atomic.Pointer[Findings]
	lastSuccess time.Time // only the loop uses it
}

// post replaces the findings, and logs those that are new. The failure of a whole pass
// becomes a problem only once it has outlasted an election.
func (b *findingsBoard) post(logger *slog.Logger, found Findings, failure error) {
	if failure == nil || b.lastSuccess.IsZero() {
		b.lastSuccess = time.Now()
	}
	if failure != nil && time.Since(b.lastSuccess) >= troublePatience {
		found.problem("%v", failure)
	}
	was := b.read()
	b.latest.Store(&found)
	for _, problem := range found.Problems {
		if !slices.Contains(was.Problems, problem) {
			logger.Warn("the mirror has a problem", "problem", problem)
		}
	}
	for _, note := range found.Notes {
		if !slices.Contains(was.Notes, note) {
			logger.Info("the mirror leaves something out", "note", note)
		}
	}
}

func (b *findingsBoard) read() Findings {
	if found := b.latest.Load(); found != nil {
		return *found
	}
	return Findings{}
}
