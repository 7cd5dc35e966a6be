package crash

import (
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/vfs"
)

// passOn lists the functions that sync for their callers. Each call of one
// counts as a sync of its own.
var passOn = []string{
	"manifest.Dir.Sync", "manifest.Dir.Replace", "manifest.Dir.Write", "manifest.fillAndClose",
	"manifest.Dir.RemoveAll", "manifest.Dir.RemoveIndexes", "manifest.Dir.RemoveSegment",
	"manifest.MarkWriter.writeSynced", "segment.Writer.Trim",
	"partition.directory.syncDir", "partition.directory.syncFound", "partition.directory.cutFile",
	"partition.syncParents", "partition.syncer.syncLocked",
}

// notOfTheEngine starts the one function with a sync that only other programs call.
const notOfTheEngine = "func (w *Writer) Sync()"

// pacing ends the line of a sync that promises nothing. It only spreads out the
// work of a later one.
const pacing = "// only paces the disk"

// A site is the line of the engine that asked for a sync.
type site struct {
	function string
	place    string
	kind     vfs.OpKind
}

func (s site) String() string { return fmt.Sprintf("%s in %s at %s", s.kind, s.function, s.place) }

func placeOf(file string, line int) string { return fmt.Sprintf("%s:%d", filepath.Base(file), line) }

var withoutPointer = strings.NewReplacer("(*", "", ")", "")

// callers returns the engine's part of a hook's stack, if op is a sync.
func callers(op vfs.Op) (sites []site) {
	if op.Kind != vfs.OpSync && op.Kind != vfs.OpSyncDir {
		return nil
	}
	var stack [48]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(1, stack[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		function := withoutPointer.Replace(path.Base(frame.Function))
		if pkg, _, _ := strings.Cut(function, "."); !slices.Contains([]string{"crash", "vfs", "fdpool", "runtime"}, pkg) {
			sites = append(sites, site{function, placeOf(frame.File, frame.Line), op.Kind})
		}
	}
	return sites
}

func siteOf(op vfs.Op) (site, bool) {
	for _, caller := range callers(op) {
		if !slices.Contains(passOn, caller.function) {
			return caller, true
		}
	}
	return site{}, false
}

// syncSites returns each sync that the scenarios reach, with those that reach
// it: a Set's only if no lone log does. It fails if the source has a sync that none reaches.
func syncSites(t *testing.T) map[site][]*trial {
	sites, unreached := map[site][]*trial{}, syncsInSource(t)
	for _, sc := range slices.Concat(scenarios, setScenarios) {
		tr := newTrial(t, &sc)
		tr.skip = func(op vfs.Op) error {
			s, ok := siteOf(op)
			if known := sites[s]; ok && !slices.Contains(known, tr) && (sc.set == nil || len(known) == 0 || known[0].set != nil) {
				sites[s] = append(sites[s], tr)
			}
			for _, caller := range callers(op) {
				delete(unreached, caller.place)
			}
			return nil
		}
		_, err := tr.moments()
		must(t, err)
	}
	for place := range unreached {
		t.Errorf("no scenario reaches the sync at %s", place)
	}
	return sites
}

func syncsInSource(t *testing.T) map[string]bool {
	call := regexp.MustCompile(`(\w\w|d)\.Sync\(\)|\.[sS]yncDir\(`)
	places := map[string]bool{}
	for _, pattern := range []string{"../../../partition/*.go", "../../../segment/*.go", "../../store/manifest/*.go", "../../store/journal/*.go"} {
		names, err := filepath.Glob(pattern)
		must(t, err)
		before := len(places)
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
			source, err := os.ReadFile(name)
			must(t, err)
			exempt := false
			for i, line := range strings.Split(string(source), "\n") {
				exempt = exempt && line != "}" || strings.HasPrefix(line, notOfTheEngine)
				if call.MatchString(line) && !strings.HasSuffix(line, pacing) && !exempt && !isOfBackup(filepath.Base(name)) {
					places[placeOf(name, i+1)] = true
				}
			}
		}
		if len(places) == before {
			t.Fatalf("no file that matches %s has a sync; has the package moved?", pattern)
		}
	}
	return places
}

// This shows that the checks can fail, and that no sync is there for nothing.
func TestEverySyncIsMissed(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	sites := syncSites(t)
	for _, s := range slices.SortedFunc(maps.Keys(sites), func(a, b site) int { return strings.Compare(a.String(), b.String()) }) {
		tried.syncs.Add(1)
		if err := without(s, sites[s]); err != nil {
			t.Logf("%v: missed by %.200s", s, strings.ReplaceAll(err.Error(), "\n", " "))
		} else {
			t.Errorf("%v: nothing goes wrong without it; add the check that needs it, or remove it", s)
		}
	}
}

// soonAfterASkip picks the moments at which a sync is most likely to be missed.
func soonAfterASkip() func(*moment) bool {
	left := 0
	return func(m *moment) bool {
		left--
		if m.skipped {
			left = 8
		}
		return left > 0 || m.quiet()
	}
}

// without returns the first check that fails once a sync is left out.
func without(removed site, trials []*trial) error {
	for _, sweep := range []func(*trial) error{
		func(tr *trial) error { return tr.cutWhere(1, soonAfterASkip()) },
		func(tr *trial) error { return tr.cutWhere(12, soonAfterASkip()) },
		func(tr *trial) error { return tr.cutEverywhere(40) },
		func(tr *trial) error { return tr.killEverywhere(1, 1, 1, 2) },
	} {
		for _, tr := range trials {
			tr.skip = func(op vfs.Op) error {
				if s, _ := siteOf(op); s == removed {
					return vfs.ErrSkip
				}
				return nil
			}
			if err := sweep(tr); err != nil {
				return fmt.Errorf("%q: %w", tr.name, err)
			}
		}
	}
	return nil
}
