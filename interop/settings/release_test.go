package settings_test

import (
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kauri/kauri/interop/kafka"
)

var must = kafka.Check

// A release is a directory with the jars of one version of Kafka.
type release string

// fetchRelease has Maven fetch a release, unless it is in the cache that interop/run uses.
// profiles are those of pom.xml.
func fetchRelease(t *testing.T, version string, profiles ...string) release {
	t.Helper()
	if testing.Short() {
		t.Skip("it downloads another release of Kafka")
	}
	pom, err := os.ReadFile("pom.xml")
	must(t, err)
	cache, err := os.UserCacheDir()
	must(t, err)
	cache = filepath.Join(cache, "kauri-interop")
	dir := filepath.Join(cache, fmt.Sprintf("kafka-%s-%08x%s", version, crc32.ChecksumIEEE(pom), strings.Join(profiles, "")))
	if _, err := os.Stat(dir); err == nil {
		return release(dir)
	}
	must(t, os.MkdirAll(cache, 0o750))
	partial, err := os.MkdirTemp(cache, "partial.") // an interrupted download must not pass for a whole one
	must(t, err)
	defer func() { must(t, os.RemoveAll(partial)) }()
	args := []string{"--quiet", "--batch-mode", "dependency:copy-dependencies", "-Dkafka.version=" + version, "-DoutputDirectory=" + partial}
	for _, profile := range profiles {
		args = append(args, "-P"+profile)
	}
	outputOf(t, exec.CommandContext(t.Context(), "mvn", args...))
	must(t, os.Rename(partial, dir))
	return release(dir)
}

func (r release) java(t *testing.T, args ...string) *exec.Cmd {
	options := []string{"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xlog:disable", "-cp", filepath.Join(string(r), "*")}
	return exec.CommandContext(t.Context(), "java", append(options, args...)...)
}

// background runs a class until the test ends, and shows its last warnings if the test has failed.
func (r release) background(t *testing.T, class string, args ...string) {
	t.Helper()
	var log strings.Builder
	process := r.java(t, append([]string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", class}, args...)...)
	process.Stderr = &log
	must(t, process.Start())
	t.Cleanup(func() {
		_ = process.Wait() // it reports the kill at the end of the test's context
		if t.Failed() {
			const shownBytes = 6000
			t.Logf("%s ended with:\n%s", class, log.String()[max(0, log.Len()-shownBytes):])
		}
	})
}

func outputOf(t *testing.T, command *exec.Cmd) []byte {
	t.Helper()
	var complaints strings.Builder
	command.Stderr = &complaints
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", command, err, output, &complaints)
	}
	return output
}
