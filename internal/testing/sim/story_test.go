package sim

import (
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A story is the faults, the operator's steps and the nodes' logs of one run, in simulated time.
// Each line is printed at once, so that a panic in a node loses none of them.
type story struct {
	seed  uint64
	began time.Time
	ticks atomic.Int64 // rises for as long as the simulated clock moves
}

func (s *story) now() string { return fmt.Sprintf("%9.3f", time.Since(s.began).Seconds()) }

func (s *story) tell(format string, args ...any) {
	fmt.Printf("%s == %s\n", s.now(), fmt.Sprintf(format, args...))
}

// fail ends the process, since a cluster that is stuck cannot be closed.
func (s *story) fail(format string, args ...any) {
	s.tell("%s%s", failurePrefix, fmt.Sprintf(format, args...))
	if *verbose {
		fmt.Printf("%s", goroutines())
	}
	os.Exit(1)
}

const failurePrefix = "FAILED: "

func (s *story) must(err error) {
	if err != nil {
		s.fail("%v", err)
	}
}

func (s *story) handlerFor(p *process) slog.Handler {
	options := &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}
	if *verbose {
		options.Level = slog.LevelDebug
	}
	return slog.NewTextHandler(processLog{s, p}, options)
}

// A processLog falls silent when its process ends.
type processLog struct {
	story   *story
	process *process
}

// routine matches the lines that come every second, and would bury the rest.
var routine = regexp.MustCompile(`^level=INFO msg=(compacted|"segments expired")`)

func (l processLog) Write(line []byte) (int, error) {
	if l.process.alive.Err() == nil && (*verbose || !routine.Match(line)) {
		fmt.Printf("%s n%d %s", l.story.now(), l.process.node.id, line)
	}
	return len(line), nil
}

// A clientLog tells when a client believes that the cluster has lost records, or goes back to an old leader.
type clientLog struct{ story *story }

var alarming = regexp.MustCompile(`OUT_OF_|data loss|lost data|truncat|went backwards`)

func (clientLog) Level() kgo.LogLevel { return kgo.LogLevelInfo }

func (l clientLog) Log(level kgo.LogLevel, message string, fields ...any) {
	if level <= kgo.LogLevelInfo && (*verbose || alarming.MatchString(message)) {
		fmt.Printf("%s client %.120s %v\n", l.story.now(), message, fields)
	}
}
