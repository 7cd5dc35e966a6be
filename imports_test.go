package kauri_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/kauri/kauri"

// layers lists every package. Each may import only those above it.
var layers = []string{
	"internal/testing/seeded",
	"internal/store/lockfile",
	"vfs",
	"internal/store/codec",
	"record",
	"internal/store/table",
	"index",
	"timeindex",
	"zerocopy",
	"segment",
	"retention",
	"internal/store/compact",
	"internal/store/manifest",
	"internal/store/kafkadir",
	"partition",
	"internal/store/fdpool",
	"raftlog",
	"internal/kafka/records",
	"internal/tool/inspect",
	"internal/tool/repair",
	"internal/security/acl",
	"internal/security/auth",
	"internal/security/auth/authtest",
	"internal/kafka/wire",
	"internal/kafka/wire/wiretest",
	"internal/settings",
	"internal/cluster/peer",
	"internal/cluster/peer/peertest",
	"internal/cluster/quorum",
	"internal/replica",
	"internal/coordinator",
	"internal/coordinator/coordinatortest",
	"internal/coordinator/group",
	"internal/coordinator/txn",
	"internal/tool/importer/kraft",
	"internal/tool/importer",
	"broker",
	"broker/brokertest",
	"internal/tool/terminal",
	"cmd/logdump",
	"cmd/kauri",
	"bench/internal/rig",
	"bench",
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
		layer := slices.Index(layers, name)
		if layer < 0 && len(paths) > 1 {
			t.Errorf("%s has no place in the list of layers", name)
			continue
		}
		for _, path := range paths[1:] {
			if imported, ours := strings.CutPrefix(path, module+"/"); ours && slices.Index(layers, imported) > layer {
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
		"golang.org/x/sys",
	}
	for _, linked := range goList(t, "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", "./partition") {
		if linked != "" && !slices.Contains(allowed, linked) {
			t.Errorf("a program that imports partition links %s", linked)
		}
	}
}
