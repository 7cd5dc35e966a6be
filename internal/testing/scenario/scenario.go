// Package scenario runs the scripts in a package's testdata/*.txt. A script tells one
// story of a state machine, in steps that are separated by blank lines:
//
//	# A comment says what the step shows.
//	join a session=10s
//	advance 10s
//	----
//	what those two commands print
//
// A command is a verb, then arguments and name=value options. After `go test -update`
// the scripts hold what was printed, so review their diff.
package scenario

import (
	"flag"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
)

func init() {
	flag.BoolFunc("update", "rewrite the expectations in testdata/*.txt", func(value string) error {
		return flag.Set("rewrite", value) // datadriven's name for it
	})
}

// Verbs are the commands that a script may use.
type Verbs map[string]func()

// A Script is the subtest of one file. Its fields are those of the command that is running.
type Script struct {
	*testing.T
	// Args are the words after the verb, without the options.
	Args []string
	// Options are the words of the form name=value. A verb deletes each option that it
	// understands, as [Script.Option] does, and an option that is left fails the test.
	Options map[string]string

	output strings.Builder
}

// Run runs each script against the verbs that start returns for it.
func Run(t *testing.T, start func(*Script) Verbs) {
	paths, _ := filepath.Glob("testdata/*.txt") // the pattern is well formed
	if len(paths) == 0 {
		t.Fatal("no script matches testdata/*.txt")
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			s := &Script{T: t}
			verbs := start(s)
			datadriven.RunTest(t, path, func(_ *testing.T, step *datadriven.TestData) string {
				s.output.Reset()
				for line := range strings.Lines(step.FullCmd() + "\n" + step.Input) {
					s.run(verbs, step.Pos, strings.Fields(line))
				}
				return s.output.String()
			})
		})
	}
}

func (s *Script) run(verbs Verbs, position string, words []string) {
	if len(words) == 0 || verbs[words[0]] == nil {
		s.Fatalf("%s: %q is not a command", position, words)
	}
	s.Args, s.Options = nil, map[string]string{}
	for _, word := range words[1:] {
		if name, value, ok := strings.Cut(word, "="); ok {
			s.Options[name] = value
		} else {
			s.Args = append(s.Args, word)
		}
	}
	verbs[words[0]]()
	if len(s.Options) > 0 {
		s.Fatalf("%s: %s does not take %v", position, words[0], s.Options)
	}
}

// Printf adds a line to the output of the step.
func (s *Script) Printf(format string, args ...any) { fmt.Fprintf(&s.output, format+"\n", args...) }

// Option returns the value of one of the command's options, or fallback if it is not given.
func (s *Script) Option(name, fallback string) string {
	defer delete(s.Options, name)
	if value, ok := s.Options[name]; ok {
		return value
	}
	return fallback
}

// Int parses an argument or an option's value.
func (s *Script) Int(word string) int {
	n, err := strconv.Atoi(word)
	if err != nil {
		s.Fatal(err)
	}
	return n
}

// Duration parses a word such as 10s.
func (s *Script) Duration(word string) time.Duration {
	d, err := time.ParseDuration(word)
	if err != nil {
		s.Fatal(err)
	}
	return d
}
