package kauri_test

import (
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/kauri/kauri"

// parts lists the folders of the system from the bottom up. A package may import its own
// part and those before it. It belongs to the longest folder that holds it.
var parts = [][]string{
	{"internal/store", "vfs", "record", "index", "timeindex", "zerocopy", "segment", "retention", "partition", "raftlog"},
	{"internal/tool/inspect", "internal/tool/repair", "queue", "repair"}, // so they need only the library
	{"internal/security", "internal/release"},
	{"internal/settings"},
	{"internal/kafka"},
	{"internal/cluster", "internal/replica/datadir"},
	{"internal/replica"},
	{"internal/coordinator"},
	{"internal/health"},
	{"internal/mirror"},
	{"internal/api"},
	{"internal/admin"},
	{"broker"},
	{"internal/tool"},
	{"cmd", "bench"},
	{"internal/testing"},
}

// partOf returns a package's place in parts, or -1.
func partOf(name string) int {
	for ; name != "."; name = path.Dir(name) {
		if i := slices.IndexFunc(parts, func(folders []string) bool { return slices.Contains(folders, name) }); i >= 0 {
			return i
		}
	}
	return -1
}

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func TestImportsPointOneWay(t *testing.T) {
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		paths := strings.Fields(line)
		name := strings.TrimPrefix(paths[0], module+"/")
		if partOf(name) < 0 && len(paths) > 1 {
			t.Errorf("%s lies in no part of the system", name)
			continue
		}
		for _, imported := range paths[1:] {
			if imported, ours := strings.CutPrefix(imported, module+"/"); ours && partOf(imported) > partOf(name) {
				t.Errorf("%s imports %s, which is built on it", name, imported)
			}
		}
	}
}

func TestTheLibraryLinksOnlyWhatItNeeds(t *testing.T) {
	allowed := []string{
		module,
		"github.com/cespare/xxhash/v2",
		"github.com/edsrzf/mmap-go",
		"github.com/google/btree",
		"github.com/klauspost/compress",
		"github.com/pierrec/lz4/v4",
		"golang.org/x/sync",
		"golang.org/x/sys",
	}
	for _, linked := range goList(t, "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", "./partition") {
		if linked != "" && !slices.Contains(allowed, linked) {
			t.Errorf("a program that imports partition links %s", linked)
		}
	}
}

// With cgo enabled, either of these makes a program dynamic.
func TestTheLibraryLeavesAProgramStatic(t *testing.T) {
	t.Setenv("CGO_ENABLED", "1")
	for _, linked := range goList(t, "-deps", "./partition", "./queue", "./repair") {
		if linked == "net" || linked == "runtime/cgo" {
			t.Errorf("a program that imports partition, queue or repair links %s", linked)
		}
	}
}

func TestPurePackagesReachNoRaftAndNoServer(t *testing.T) {
	for _, pure := range []string{"cluster/metadata", "replica/isr", "replica/producers", "coordinator/group", "coordinator/txn", "kafka/kerrors", "kafka/records"} {
		reached := goList(t, "-deps", "./internal/"+pure)
		for _, banned := range []string{"github.com/hashicorp/raft", module + "/internal/kafka/wire", module + "/internal/cluster/peer", module + "/partition"} {
			if slices.Contains(reached, banned) {
				t.Errorf("internal/%s reaches %s", pure, banned)
			}
		}
	}
}
