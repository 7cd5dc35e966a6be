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
	jvm         *kafka.JVM
	logdumpPath string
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
	logdumpPath = filepath.Join(bin, "logdump")
	if output, err := exec.Command("go", "build", "-C", "..", "-o", logdumpPath, "./cmd/logdump").CombinedOutput(); err != nil {
		return fmt.Errorf("building logdump: %w\n%s", err, output)
	}
	if jvm, err = kafka.StartJVM(); err != nil {
		return err
	}
	m.Run()
	return jvm.Close()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
