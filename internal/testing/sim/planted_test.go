package sim

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var planted = flag.Bool("planted", false, "plant each fault in a build of its own, and run fresh seeds until it is found")

// A plant is a fault in the production code: one piece of a source file, and what takes its place.
type plant struct {
	name           string
	file, old, new string
	// kinds are the faults that bring it to light soonest. The operator takes all its steps regardless.
	kinds string
	// want matches the verdict of the run that finds it.
	want string
}

var plants = []plant{
	// kauri once had each of these.
	{
		name: "a replica that moved away and back keeps its old files",
		file: "internal/replica/directory.go", old: "	if earlier {\n", new: "	if earlier && false {\n",
		kinds: "kill,power-cut,restart", want: "deleted key is back|replicas differ",
	},
	{
		name: "raft hears that its term was not stored, and panics",
		file: "internal/cluster/quorum/ballot.go", old: "value uint64) error {\n", new: "value uint64) error {\n	return l.Store.SetUint64(key, value)\n",
		kinds: "failing-disk,isolation", want: "panic: failed to save current term",
	},
	{
		name: "a node whose disk hangs keeps its work",
		file: "internal/cluster/quorum/withdrawal.go", old: "(sick || onProbation) && w.othersSuffice(sick)", new: "false",
		kinds: "hung-disk", want: `no progress.*\(hung-disk`,
	},
	{
		name: "a leader whose disk is full keeps its partitions",
		file: "internal/replica/sickdisk.go", old: "	m.full.Store(&ids)\n", new: "",
		kinds: "full-disk", want: `no progress.*\(full-disk`,
	},
	{
		name: "a deposed leader says that records are lost",
		file: "internal/replica/deposed.go", old: "if r.manager.config.IsCurrent() {", new: "if true {",
		kinds: "isolation,cut-link,pause,kill", want: "duplicated|reordered",
	},
	{
		name: "a scrub waits for an end that has been truncated",
		file: "internal/replica/scrub.go", old: "err != nil || next == from", new: "err != nil",
		kinds: "isolation,pause", want: "has stood still",
	},

	// Each of these takes away one rule.
	{
		name: "acks=all does not wait for the followers",
		file: "internal/replica/wait.go", old: "(!p.allReplicas || r.isr.HighWatermark > p.last)", new: "true",
		kinds: "kill,isolation", want: "lost|went back|OUT_OF_ORDER|deleted key",
	},
	{
		name: "appends are not synced",
		file: "partition/flush.go", old: "if !q.settings.NoSync || g.sync || g.gap {", new: "if g.sync || g.gap {",
		kinds: "power-cut-all", want: "lost|went back|no progress|waiting for", // a replica that sees the loss refuses to follow
	},
	{
		name: "a retried batch is appended again",
		file: "internal/replica/producers/check.go", old: "		return original, true, nil\n", new: "		return original, false, nil\n",
		kinds: "kill,isolation", want: "duplicated|reordered",
	},
	{
		name: "a replica that is out of sync is elected",
		file: "internal/cluster/metadata/partition.go", old: "m.firstUsable(p, among(p.Eligible))", new: "m.firstUsable(p, among(p.Replicas))",
		kinds: "kill,isolation,pause", want: "lost|went back|OUT_OF_ORDER|deleted key|no progress|waiting for",
	},
	{
		name: "compaction drops tombstones that a follower lacks",
		file: "internal/replica/logfiles.go", old: "return r.isr.ReplicatedEverywhere()", new: "return r.isr.HighWatermark",
		kinds: "kill,isolation", want: "deleted key is back",
	},
	{
		name: "a marker is not sent again",
		file: "internal/coordinator/txn/markers/markers.go", old: "if left == nil && coordinator.Try(", new: "if coordinator.Try(",
		kinds: "kill,isolation", want: "torn transaction|aborted read|lost|the end of the last transaction|stands still",
	},
}

// apply returns the path of the plant's file, and its text with the fault in it.
func (p plant) apply(t *testing.T) (path, text string) {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("../../..", p.file))
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if count := strings.Count(string(source), p.old); count != 1 {
		t.Fatalf("%s has %q %d times, so the plant %q must be brought up to date", p.file, p.old, count, p.name)
	}
	return path, strings.Replace(string(source), p.old, p.new, 1)
}

// build returns a test binary of this package with the fault in it. The source tree stays as it is.
func (p plant) build(t *testing.T) (program string) {
	t.Helper()
	dir := t.TempDir()
	changed, overlay, program := filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "sim.test")
	path, text := p.apply(t)
	replacements, err := json.Marshal(map[string]any{"Replace": map[string]string{path: changed}})
	if err != nil {
		t.Fatal(err)
	}
	for name, data := range map[string][]byte{changed: []byte(text), overlay: replacements} {
		if err := os.WriteFile(name, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if output, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-tags=synctests", "-overlay", overlay, "-o", program).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return program
}

func TestEveryPlantStillFitsTheSource(t *testing.T) {
	for _, p := range plants {
		p.apply(t)
	}
}

func TestPlantedFaultsAreFound(t *testing.T) {
	if !*planted {
		t.Skip("needs -planted")
	}
	const mostFaults = 10_000
	for _, p := range plants {
		t.Run(p.name, func(t *testing.T) {
			c := campaign{program: p.build(t), kinds: p.kinds, runLength: *runLength, nextSeed: freshSeed, faults: mostFaults}
			passed, failures := c.run(t.Context())
			if failures == nil {
				t.Fatalf("not found by %s", passed.summary())
			}
			found := failures[0].String()
			if !regexp.MustCompile(p.want).MatchString(found) {
				t.Fatalf("%s\nfound something else: %s", failures[0].story, found)
			}
			t.Logf("found after %d runs that passed: %.300s", passed.Runs, found)
		})
	}
}
