package clients_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// need returns the path of a program that the tests do not install.
func need(t testing.TB, program, what string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		t.Fatalf("%s is not on PATH; install %s", program, what)
	}
	return path
}

// python returns the command that runs a script with the pinned packages.
func python(t testing.TB, script string) *exec.Cmd {
	t.Helper()
	interpreter := need(t, "python3", "Python 3 with pip")
	// Compiled wheels suit only one version of Python.
	version, err := exec.CommandContext(bounded(t), interpreter, "--version").Output()
	check(t, err)
	dir := installed(t, "testdata/python/requirements.txt", version,
		interpreter, "-m", "pip", "install", "--quiet", "--target", "packages", "--requirement", "requirements.txt")
	cmd := exec.Command(interpreter, "-B", filepath.Join("testdata", "python", script))
	cmd.Env = append(os.Environ(), "PYTHONPATH="+filepath.Join(dir, "packages"))
	return cmd
}

// node returns the command that runs a script with the pinned packages.
func node(t testing.TB, script string) *exec.Cmd {
	t.Helper()
	dir := installed(t, "testdata/node/package.json", nil,
		need(t, "npm", "Node.js with npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund")
	cmd := exec.Command(need(t, "node", "Node.js"), filepath.Join("testdata", "node", script))
	cmd.Env = append(os.Environ(), "NODE_PATH="+filepath.Join(dir, "node_modules"))
	return cmd
}

// installed returns a directory of the user's cache in which install has run
// beside a copy of manifest. Another manifest or variant gets another directory.
func installed(t testing.TB, manifest string, variant []byte, install ...string) string {
	t.Helper()
	pins, err := os.ReadFile(manifest)
	check(t, err)
	sum := sha256.Sum256(slices.Concat(pins, variant))
	cache := cacheDir(t)
	dir := filepath.Join(cache, fmt.Sprintf("%s-%x", filepath.Base(filepath.Dir(manifest)), sum[:6]))
	if exists(dir) {
		return dir
	}

	// An interrupted download must not pass for a whole one.
	partial, err := os.MkdirTemp(cache, "partial.")
	check(t, err)
	defer os.RemoveAll(partial)
	check(t, os.WriteFile(filepath.Join(partial, filepath.Base(manifest)), pins, 0o600))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, install[0], install[1:]...)
	cmd.Dir = partial
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("installing the packages of %s with %s: %v\n%s", manifest, cmd, err, output)
	}
	if err := os.Rename(partial, dir); !exists(dir) { // another run may have been faster
		t.Fatal(err)
	}
	return dir
}

// cacheDir is where interop/run keeps Kafka's jars.
func cacheDir(t testing.TB) string {
	t.Helper()
	base := os.Getenv("XDG_CACHE_HOME")
	if base == "" {
		home, err := os.UserHomeDir()
		check(t, err)
		base = filepath.Join(home, ".cache")
	}
	dir := filepath.Join(base, "kauri-interop")
	check(t, os.MkdirAll(dir, 0o750))
	return dir
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
