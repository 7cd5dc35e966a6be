package kauri_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/testing/slow"
)

var (
	goBlock = regexp.MustCompile("(?ms)^```go\r?\n(.*?)^```")
	// declaration finds the variables that a fragment leaves for its reader to use.
	declaration = regexp.MustCompile(`(?m)^(\w+(?:, \w+)*) :=`)
)

// fragmentContext has the packages and variables that a fragment in docs may take as given.
const fragmentContext = `package main

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"` + module + `/broker/brokertest"
	"` + module + `/partition"
	"` + module + `/queue"
	"` + module + `/raftlog"
	"` + module + `/record"
	"` + module + `/repair"
	"` + module + `/retention"
)

var (
	t         *testing.T
	ctx       context.Context
	dir       string
	events    *partition.Log
	config    *raft.Config
	fsm       raft.FSM
	snapshots raft.SnapshotStore
	transport raft.Transport

	_, _, _, _ = time.Hour, partition.Open, raftlog.Open, retention.Policy{}
)
`

// goBlocks returns a page's Go code, each block with a directive that makes the
// compiler's errors name the page and the line.
func goBlocks(t *testing.T, page string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	for _, at := range goBlock.FindAllSubmatchIndex(text, -1) {
		line := 1 + strings.Count(string(text[:at[2]]), "\n")
		blocks = append(blocks, fmt.Sprintf("//line %s:%d\n%s", page, line, text[at[2]:at[3]]))
	}
	return blocks
}

// The README's program must run as it stands. The other pages' fragments are compiled
// along with it, which saves linking a second time.
func TestTheGoCodeOfTheDocumentationCompilesAndTheREADMEsRuns(t *testing.T) {
	slow.Test(t)
	readme := goBlocks(t, "README.md")
	if len(readme) == 0 {
		t.Fatal("the README has no Go code")
	}
	pages, err := filepath.Glob("docs/*.md")
	if len(pages) == 0 {
		t.Fatal("no page was found:", err)
	}
	fragments := readme[1:]
	for _, page := range append(pages, "examples/README.md") {
		fragments = append(fragments, goBlocks(t, page)...)
	}
	var wrapped strings.Builder
	wrapped.WriteString(fragmentContext)
	for _, fragment := range fragments {
		wrapped.WriteString("func _() {\n" + fragment)
		for _, declared := range declaration.FindAllStringSubmatch(fragment, -1) {
			wrapped.WriteString("_ = []any{" + declared[1] + "}\n")
		}
		wrapped.WriteString("}\n")
	}

	dir := t.TempDir()
	program := filepath.Join(dir, "readme.exe")
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", program)
	for name, source := range map[string]string{"readme.go": readme[0], "fragments.go": wrapped.String()} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(source), 0o600); err != nil {
			t.Fatal(err)
		}
		build.Args = append(build.Args, filepath.Join(dir, name))
	}
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	for _, want := range []string{"0: 17 paid\n", "1: 17 paid\n"} { // the second run finds the log of the first
		run := exec.CommandContext(t.Context(), program)
		run.Dir = dir
		if out, err := run.CombinedOutput(); err != nil || string(out) != want {
			t.Fatalf("the README's program printed %q, not %q: %v", out, want, err)
		}
	}
}
