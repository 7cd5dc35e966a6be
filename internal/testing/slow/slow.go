// Package slow lets a test say that it is slow, so that go test -short stays quick and
// nothing else needs a list of names.
package slow

import (
	"runtime/debug"
	"slices"
	"testing"
)

// Test skips a test under -short. It is for one that takes more than about half a second.
func Test(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("slow: run without -short")
	}
}

// Sweep is Test for one that repeats a workload at every call or byte. It is skipped under the
// race detector too, where it would take minutes and start no goroutine that other tests do not.
func Sweep(t testing.TB) {
	t.Helper()
	Test(t)
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("a sweep: run without -race")
	}
}
