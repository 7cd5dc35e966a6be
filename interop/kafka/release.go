package kafka

import (
	_ "embed"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

//go:embed release.xml
var releasePOM []byte

// A Release is a directory with the jars of one version of Kafka, for programs that need a JVM of their own.
type Release string

// UsualRelease is the one that interop/run has fetched.
func UsualRelease() Release { return Release(os.Getenv("KAFKA_LIBS")) }

// FetchRelease has Maven fetch a release, unless it is in the cache that interop/run uses.
// profiles are those of release.xml. Under -short it skips the test.
func FetchRelease(t testing.TB, version string, profiles ...string) Release {
	t.Helper()
	if testing.Short() {
		t.Skip("it downloads another release of Kafka")
	}
	cache, err := os.UserCacheDir()
	Check(t, err)
	cache = filepath.Join(cache, "kauri-interop")
	dir := filepath.Join(cache, fmt.Sprintf("kafka-%s-%08x%s", version, crc32.ChecksumIEEE(releasePOM), strings.Join(profiles, "")))
	if _, err := os.Stat(dir); err == nil {
		return Release(dir)
	}
	Check(t, os.MkdirAll(cache, 0o750))
	partial, err := os.MkdirTemp(cache, "partial.") // an interrupted download must not pass for a whole one
	Check(t, err)
	defer func() { Check(t, os.RemoveAll(partial)) }()
	pom := filepath.Join(t.TempDir(), "pom.xml")
	Check(t, os.WriteFile(pom, releasePOM, 0o600))
	args := []string{"mvn", "--quiet", "--batch-mode", "--file", pom, "dependency:copy-dependencies", "-Dkafka.version=" + version, "-DoutputDirectory=" + partial}
	for _, profile := range profiles {
		args = append(args, "-P"+profile)
	}
	Run(t, args...)
	// Another package's tests may have fetched the same release meanwhile.
	if err := os.Rename(partial, dir); !os.IsExist(err) {
		Check(t, err)
	}
	return Release(dir)
}

// Jars is the release's class path.
func (r Release) Jars() string { return filepath.Join(string(r), "*") }

// Java returns the command that runs a class in a small JVM, which starts quickly and logs only warnings.
func (r Release) Java(class string, args ...string) []string {
	return append([]string{
		"java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xlog:disable",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dlog4j2.level=WARN", "-cp", r.Jars(), class,
	}, args...)
}

// Format runs 'kafka-storage format' for the node that a server.properties describes.
func (r Release) Format(t testing.TB, config string, more ...string) {
	t.Helper()
	Run(t, r.Java("kafka.tools.StorageTool", append([]string{"format", "--cluster-id", clusterID, "--config", config}, more...)...)...)
}

// Write returns a new properties file that holds the settings.
func (s Settings) Write(t testing.TB) (path string) {
	t.Helper()
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s)) {
		fmt.Fprintf(&text, "%s=%s\n", name, filepath.ToSlash(s[name]))
	}
	path = filepath.Join(t.TempDir(), "server.properties")
	Check(t, os.WriteFile(path, []byte(text.String()), 0o600))
	return path
}

// Run runs a command to its end, which must be a success, and returns its standard output.
func Run(t testing.TB, command ...string) []byte {
	t.Helper()
	var complaints strings.Builder
	process := exec.CommandContext(t.Context(), command[0], command[1:]...)
	process.Stderr = &complaints
	output, err := process.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", process, err, output, &complaints)
	}
	return output
}
