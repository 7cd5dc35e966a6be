package interop_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kauri/kauri/interop/kafka"
)

var (
	jvm                    *kafka.JVM
	logdumpPath, kauriPath string
)

func TestMain(m *testing.M) {
	if err := runSuite(m); err != nil {
		fmt.Fprintln(os.Stderr, "interop:", err)
		os.Exit(2)
	}
}

func runSuite(m *testing.M) (err error) {
	bin, err := os.MkdirTemp("", "kauri-bin-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(bin)) }()

	// Built in the root module, so that this one needs none of its dependencies.
	logdumpPath, kauriPath = filepath.Join(bin, "logdump"), filepath.Join(bin, "kauri")
	if output, err := exec.Command("go", "build", "-C", "..", "-o", bin, "./cmd/...").CombinedOutput(); err != nil {
		return fmt.Errorf("building the commands: %w\n%s", err, output)
	}
	if jvm, err = kafka.StartJVM(); err != nil {
		return err
	}
	m.Run()
	return jvm.Close()
}

var check = kafka.Check

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}
