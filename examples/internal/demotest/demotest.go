// Package demotest has what the tests of the Kafka examples share.
package demotest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/examples/internal/demo"
)

// Patience bounds a wait that normally takes a second or two.
const Patience = time.Minute

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Context ends with the test, or after [Patience].
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Connect returns a client that is closed with the test.
func Connect(t testing.TB, address string, options ...kgo.Opt) *demo.Cluster {
	t.Helper()
	cluster, err := demo.Connect(address, options...)
	Must(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

// WantLines checks that out has each of the lines.
func WantLines(t testing.TB, out string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains("\n"+out, "\n"+line+"\n") {
			t.Errorf("no line %q in:\n%s", line, out)
		}
	}
}

const roleVariable = "KAURI_EXAMPLE_ROLE"

// Main is a TestMain. In a process made by [Start] it plays a role and runs no test.
func Main(m *testing.M, roles map[string]func(args []string) error) {
	role, ok := roles[os.Getenv(roleVariable)]
	if !ok {
		os.Exit(m.Run())
	}
	go func() {
		// The input ends with the test, however that dies, so nothing is left running.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	fmt.Fprintln(os.Stderr, role(os.Args[1:]))
	os.Exit(1)
}

// A Process is the test's own binary, playing a role.
type Process struct {
	process *os.Process
	ended   chan struct{}
}

// Start starts a process, which is killed when the test ends. Its errors go to
// the test's log, and each line of its output to hear.
func Start(t testing.TB, hear func(line string), role string, args ...string) *Process {
	t.Helper()
	binary, err := os.Executable()
	Must(t, err)
	command := exec.Command(binary, args...)
	command.Env = append(os.Environ(), roleVariable+"="+role)
	command.Stderr = t.Output()
	_, err = command.StdinPipe()
	Must(t, err)
	out, err := command.StdoutPipe()
	Must(t, err)
	Must(t, command.Start())

	p := &Process{process: command.Process, ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			hear(lines.Text())
		}
		_ = command.Wait() // a role never ends well
	}()
	t.Cleanup(p.Kill)
	return p
}

// Kill sends SIGKILL, and returns once all that the process said has been heard.
func (p *Process) Kill() {
	_ = p.process.Kill() // it may have ended already
	<-p.ended
}

// Ended reports whether the process is gone.
func (p *Process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}
