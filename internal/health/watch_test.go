package health

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/replica"
)

var start = time.Unix(1e9, 0)

func after(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }

func TestAProblemIsLoggedAtItsBeginningSeldomAndAtItsEnd(t *testing.T) {
	var text strings.Builder
	log := Log{logger: slog.New(slog.NewTextHandler(&text, nil))}
	var logged []string
	for second := range 800 {
		var report Report
		isBlip, isGap := second < 2, second%50 == 0
		if isBlip || second >= 10 && second < 700 && !isGap {
			report.Problems = []Problem{newProblem(Leaderless, "")}
		}
		text.Reset()
		log.note(report, after(second))
		if _, message, found := strings.Cut(text.String(), "a problem "); found {
			logged = append(logged, fmt.Sprint(second, " ", message[:strings.Index(message, `"`)]))
		}
	}
	if want := []string{"13 has begun", "313 goes on", "613 goes on", "702 has ended"}; !slices.Equal(logged, want) {
		t.Errorf("got %q, want %q", logged, want)
	}
}

func TestANodeIsStaleOnlyIfItStaysBehind(t *testing.T) {
	const session = 2 * time.Second
	var c contact
	for second := range 20 { // always one behind a busy controller
		if why := c.whyStale(uint64(second), uint64(second+1), after(second), after(second), session); why != "" {
			t.Fatal(why)
		}
	}
	if why := c.whyStale(19, 30, after(25), after(25), session); !strings.HasPrefix(why, "behind") {
		t.Errorf("a node that applies nothing: %q", why)
	}
	if why := c.whyStale(30, 30, after(25), after(27), session); !strings.HasPrefix(why, "out of touch") {
		t.Errorf("a node that hears nothing: %q", why)
	}
}

// surveyEachSecond returns the survey of one leader after some seconds.
func surveyEachSecond(seconds int, progress func(second int64) replica.Progress) *replicaSurvey {
	var second int
	only := new(replica.Replica)
	s := &replicaSurvey{progress: func(yield func(*replica.Replica, replica.Progress) bool) {
		p := progress(int64(second))
		p.Leads, p.CanCommit = true, true
		yield(only, p)
	}}
	for second = range seconds + 1 {
		s.at(after(second))
	}
	return s
}

func TestRecordsAreUncommittedOnlyIfTheSameOnesWait(t *testing.T) {
	for name, c := range map[string]struct {
		progress func(second int64) replica.Progress
		stuck    bool
	}{
		"always busy":        {func(s int64) replica.Progress { return replica.Progress{Committed: s * 100, Given: s*100 + 150} }, false},
		"standing still":     {func(int64) replica.Progress { return replica.Progress{Given: 1} }, true},
		"creeping":           {func(s int64) replica.Progress { return replica.Progress{Committed: s, Given: 1000} }, true},
		"truncated and anew": {func(s int64) replica.Progress { return replica.Progress{Term: uint64(s / 8), Given: 1} }, false},
	} {
		if s := surveyEachSecond(15, c.progress); (s.problems != nil) != c.stuck {
			t.Errorf("%s: %v", name, s.problems)
		}
	}
}

func TestAHangingTransactionAgesWithoutACoordinator(t *testing.T) {
	s := surveyEachSecond(60, func(s int64) replica.Progress { return replica.Progress{Stable: 5, Committed: s + 6, Given: s + 6} })
	if s.longestUnstable != time.Minute {
		t.Errorf("it is %v old", s.longestUnstable)
	}
}

func TestAProblemNamesOnlyItsFirstPartitions(t *testing.T) {
	var a affected
	for index := int32(999); index >= 0; index-- {
		a.add("t", index*7%1000)
	}
	p := a.as(Leaderless, "no leader")[0]
	if p.String() != "leaderless: no leader: t-0, t-1, t-2 and 997 more" || len(p.Partitions) != mostNamed || p.Partitions[mostNamed-1].Index != mostNamed-1 {
		t.Errorf("got %v with %v", p, p.Partitions)
	}
}
