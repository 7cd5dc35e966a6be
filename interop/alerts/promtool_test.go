// Package alerts_test tests the alert rules and the dashboard in deploy with Prometheus's own
// promtool, on metrics that are scraped from real brokers. It needs no Java.
package alerts_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const rulesFile, dashboardFile = "../../deploy/prometheus-alerts.yaml", "../../deploy/grafana-dashboard.json"

func TestMain(m *testing.M) {
	if _, err := exec.LookPath("promtool"); err != nil {
		fmt.Fprintln(os.Stderr, "interop: promtool is not on PATH; install Prometheus")
		os.Exit(2)
	}
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An object is part of a file for promtool. It is written as JSON, which is YAML too.
type object = map[string]any

// promtool runs a command of promtool on a file with the given contents.
func promtool(t *testing.T, contents object, command ...string) {
	t.Helper()
	text, err := json.MarshalIndent(contents, "", " ")
	check(t, err)
	file := filepath.Join(t.TempDir(), "input.yaml")
	check(t, os.WriteFile(file, text, 0o600))
	if output, err := exec.CommandContext(t.Context(), "promtool", append(command, file)...).CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, output)
	}
}
