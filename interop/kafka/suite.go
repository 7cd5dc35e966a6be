package kafka

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// A Suite is what the tests of a package share: a JVM, and the paths of kauri's commands.
type Suite struct {
	JVM            *JVM
	Kauri, Logdump string
}

// WithSuite is the body of a TestMain. It builds the commands of the module in root, starts a JVM,
// and removes both once runTests has returned.
func WithSuite(root string, runTests func(Suite)) {
	if err := withSuite(root, runTests); err != nil {
		fmt.Fprintln(os.Stderr, "interop:", err)
		os.Exit(2)
	}
}

func withSuite(root string, runTests func(Suite)) (err error) {
	bin, err := os.MkdirTemp("", "kauri-bin-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(bin)) }()

	// Built in the root module, so that this one needs none of its dependencies.
	if output, err := exec.Command("go", "build", "-C", root, "-o", bin, "./cmd/...").CombinedOutput(); err != nil {
		return fmt.Errorf("building the commands: %w\n%s", err, output)
	}
	jvm, err := StartJVM()
	if err != nil {
		return err
	}
	runTests(Suite{JVM: jvm, Kauri: filepath.Join(bin, "kauri"), Logdump: filepath.Join(bin, "logdump")})
	return jvm.Close()
}
