//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
)

// A deployFile is the text of a file in deploy. These tests run its commands with
// its variables, on loopback, and need no container engine and no systemd.
type deployFile string

func readDeployFile(t *testing.T, name string) deployFile {
	text, err := os.ReadFile(filepath.Join("..", "..", "deploy", name))
	check(t, err)
	return deployFile(text)
}

// all returns the group of each line that matches. There must be one.
func (f deployFile) all(t *testing.T, pattern string) (groups []string) {
	t.Helper()
	for _, match := range regexp.MustCompile("(?m)^"+pattern+"$").FindAllStringSubmatch(string(f), -1) {
		groups = append(groups, match[1])
	}
	if groups == nil {
		t.Fatalf("no line matches %#q", pattern)
	}
	return groups
}

// command reads a JSON array of words.
func (f deployFile) command(t *testing.T, before string) (words []string) {
	t.Helper()
	check(t, json.Unmarshal([]byte(f.all(t, before+` (\[.*\])`)[0]), &words))
	return words
}

// expect runs a command that must succeed, and print a match.
func expect(t *testing.T, variables []string, pattern string, command ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Env = append([]string{"GORACE=atexit_sleep_ms=0"}, variables...)
	if out, err := cmd.CombinedOutput(); err != nil || !regexp.MustCompile(pattern).Match(out) {
		t.Fatalf("%v: %v, and no match for %#q in\n%s", command, err, pattern, out)
	}
}

// deploy starts a server that must have nothing to say against its variables.
func deploy(t *testing.T, variables, command []string) *server {
	t.Helper()
	s := startCommand(t, t.TempDir(), variables, command...)
	if s.address == "" || strings.Contains(s.said, "ignored") {
		t.Fatal(s.said)
	}
	return s
}

func advertised(t *testing.T, address string) string {
	b := wiretest.Ask[*kmsg.MetadataResponse](wiretest.Dial(t, address), &kmsg.MetadataRequest{}).Brokers[0]
	return net.JoinHostPort(b.Host, fmt.Sprint(b.Port))
}

func TestTheUnitsCommand(t *testing.T) {
	unit, state := readDeployFile(t, "kauri.service"), t.TempDir()
	variables := []string{"KAURI_LISTEN=127.0.0.1:0"}
	for _, variable := range unit.all(t, "Environment=(.*)") {
		variables = append(variables, strings.Replace(variable, "/var/lib/"+unit.all(t, "StateDirectory=(.*)")[0], state, 1))
	}
	if !strings.Contains(strings.Join(variables, " "), state) {
		t.Fatal("the data is not in the state directory")
	}
	s := deploy(t, variables, strings.Fields(unit.all(t, "ExecStart=/usr/local/bin/(.*)")[0]))
	s.stop(t)
	if _, err := os.Stat(filepath.Join(state, "kauri.node")); err != nil {
		t.Error(err)
	}
}

func TestTheImageAndTheComposeFile(t *testing.T) {
	image, compose := readDeployFile(t, "Dockerfile"), readDeployFile(t, "compose.yaml")
	volume, command := image.all(t, "VOLUME (.*)")[0], slices.Concat(image.command(t, "ENTRYPOINT"), image.command(t, "CMD"))
	if mounted := compose.all(t, " +- data:(.*)")[0]; mounted != volume {
		t.Fatalf("the data is in %s, and the volume at %s", volume, mounted)
	}
	inside, host := peertest.FreeAddress(t), peertest.FreeAddress(t)
	published := compose.all(t, ` +- "(.*):9092"`)[0]
	// The ports that are bound move to loopback. What is advertised stays.
	relocate := func(variables []string) (moved []string) {
		local := strings.NewReplacer("://:9092", "://"+host, "://:19092", "://"+inside, "="+volume, "="+t.TempDir(), ": ", "=")
		for _, variable := range variables {
			if variable = local.Replace(variable); strings.HasPrefix(variable, "KAURI_FALLBACK_LISTENERS=") && strings.Count(variable, "://") != strings.Count(variable, "://127.0.0.1:") {
				t.Fatalf("%s has a port that this test does not know", variable)
			}
			moved = append(moved, variable)
		}
		return append(moved, "KAURI_BROKERS="+host)
	}

	variables := relocate(image.all(t, "ENV (.*)"))
	s := deploy(t, variables, command)
	expect(t, variables, "healthy", image.command(t, "HEALTHCHECK .* CMD")...)
	s.stop(t)

	variables = relocate(slices.Concat(image.all(t, "ENV (.*)"), compose.all(t, " +(KAURI_.*)")))
	s = deploy(t, variables, command)
	expect(t, variables, "healthy", compose.command(t, " +test:")[1:]...)
	if got, want := advertised(t, inside), compose.all(t, `services:\n +(\w+):`)[0]+":19092"; got != want {
		t.Errorf("containers are told %s, not %s", got, want)
	}
	if got := advertised(t, host); got != published {
		t.Errorf("the host is told %s, not %s", got, published)
	}
	topics := wiretest.Ask[*kmsg.MetadataResponse](wiretest.Dial(t, host), &kmsg.MetadataRequest{}).Topics
	if want := strings.Fields(compose.all(t, " +KAURI_TOPICS: (.*)")[0]); len(topics) != len(want) {
		t.Errorf("%+v, want %v", topics, want)
	}
	s.stop(t)
}

func TestNoAddressThatMeansEverywhereIsAdvertised(t *testing.T) {
	for _, args := range []string{
		"--advertise 0.0.0.0:9092", "--advertise [::]:9092", "--set advertised.listeners=PLAINTEXT://0.0.0.0:9092", "--controllers 1@0.0.0.0:9093",
	} {
		if s := startServer(t, t.TempDir(), strings.Fields(args)...); s.address != "" || !strings.Contains(s.said, "0.0.0.0") && !strings.Contains(s.said, "::") {
			t.Errorf("%s: %s", args, s.said)
		}
	}
	// An empty host takes the path of a listener on every interface, without binding one.
	name, _ := os.Hostname()
	if got := advertised(t, startServer(t, t.TempDir(), "--advertise", ":7").address); got != name+":7" {
		t.Errorf("clients are told %s", got)
	}
}
