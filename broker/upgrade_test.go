package broker_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/broker"
)

// releasedWithFlags copies a directory that the first release served with mutual TLS and
// log.retention.ms=-1. Its topic t has no settings, and one record of 1 November 2026.
func releasedWithFlags(t *testing.T, ranUntil time.Time) broker.Config {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1-with-flags")))
	must(t, os.Chtimes(filepath.Join(dir, "t-0", "kauri.mark"), ranUntil, ranUntil))
	return broker.Config{DataDir: dir, Listen: "127.0.0.1:0"}
}

func november(day int) time.Time { return time.Date(2026, time.November, day, 0, 0, 0, 0, time.UTC) }

func TestAnUpgradeThatForgetsTheRetentionDeletesNothing(t *testing.T) {
	config := releasedWithFlags(t, november(11))
	for _, given := range []string{cleanOften, "log.retention.hours=168"} {
		config.Settings = settingsOf(allowDowngrade, given)
		config.Sources = []broker.Source{{Name: "file", Settings: config.Settings}}
		if err := tryStart(t, config); err == nil || !strings.Contains(err.Error(), "t-0 that the node kept when it last ran") {
			t.Fatalf("with %s: got %v", given, err)
		}
	}
	config.Settings, config.Sources = settingsOf(allowDowngrade, "log.retention.ms=-1"), nil
	must(t, tryStart(t, config))

	config.Settings = settingsOf(cleanOften)
	b, err := broker.Start(config)
	must(t, err)
	defer b.Close()
	c := dial(t, b.Addr())
	c.awaitCleaning("witness")
	same(t, "the records", c.values("t"), []string{"0=old"})
}

func TestAnUpgradeGoesOnIfRecordsExpiredWhileTheNodeWasStopped(t *testing.T) {
	config := releasedWithFlags(t, november(7))
	config.Settings = settingsOf(allowDowngrade)
	must(t, tryStart(t, config))
}

func TestAnUpgradeTakesARetentionThatWasTyped(t *testing.T) {
	config := releasedWithFlags(t, november(11))
	config.Settings = settingsOf(allowDowngrade, "log.retention.hours=168")
	must(t, tryStart(t, config))
}

func TestAnUpgradeThatForgetsMutualTLSIsRefused(t *testing.T) {
	config := releasedWithFlags(t, november(2))
	wantRefusal(t, "a plaintext listener", tryStart(t, config), "had the listener SSL")
	config.Listen = "SASL_PLAINTEXT://127.0.0.1:0"
	must(t, tryStart(t, config))
}
