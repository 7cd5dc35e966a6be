package kafka

import (
	"os/exec"
	"syscall"
)

// endWithParent keeps a test that panics or times out from leaving a server behind.
func endWithParent(process *exec.Cmd) {
	process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
