package kafka

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// A Process is a server that a test may kill and start again. It is killed when the test ends.
type Process struct {
	t       testing.TB
	command []string
	logPath string
	running *exec.Cmd
}

// StartProcess starts a command. If the test fails, the end of what it printed is shown under name.
func StartProcess(t testing.TB, name string, command ...string) *Process {
	t.Helper()
	p := &Process{t: t, command: command, logPath: filepath.Join(t.TempDir(), "log")}
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			const shownBytes = 6000
			log := p.Log()
			t.Logf("%s ended with:\n%s", name, log[max(0, len(log)-shownBytes):])
		}
	})
	p.Start()
	return p
}

// Start starts a process that was killed. It does not wait until that serves.
func (p *Process) Start() {
	p.t.Helper()
	log, err := os.OpenFile(p.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	Check(p.t, err)
	defer log.Close() // the child has its own descriptor
	process := exec.Command(p.command[0], p.command[1:]...)
	process.Stdout, process.Stderr = log, log
	endWithParent(process)
	Check(p.t, process.Start())
	p.running = process
}

// Kill sends SIGKILL to a running process and waits for it. One that had ended by itself fails the test.
func (p *Process) Kill() {
	if p.running == nil {
		return
	}
	_, _ = p.running.Process.Kill(), p.running.Wait() // the state tells
	if p.running.ProcessState.Exited() {
		p.t.Errorf("%s had ended by itself: %v", p.running, p.running.ProcessState)
	}
	p.running = nil
}

// Log returns all that the process has printed, in all its runs.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logPath)
	Check(p.t, err)
	return string(log)
}
