package broker_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/broker"
)

// releasedWithFlags copies a directory that the first release served with mutual TLS and
// log.retention.ms=-1. Its topic t has no settings, and one record of 1 November 2026.
func releasedWithFlags(t *testing.T, ranUntil time.Time) broker.Config {
	t.Helper()
	dir := copyFixture(t, "v1-with-flags")
	must(t, os.Chtimes(filepath.Join(dir, "t-0", "kauri.mark"), ranUntil, ranUntil))
	return broker.Config{DataDir: dir, Listen: "127.0.0.1:0"}
}

func november(day int) time.Time { return time.Date(2026, time.November, day, 0, 0, 0, 0, time.UTC) }

func TestAnUpgradeThatForgetsTheRetentionDeletesNothing(t *testing.T) {
	config := releasedWithFlags(t, november(11))
	for _, given := range []string{cleanOften, "log.retention.hours=168"} {
		config.Settings = settingsOf(allowDowngrade, given)
		config.Sources = []broker.Source{{Name: "file", Settings: config.Settings}}
		wantErrorSaying(t, "with "+given, tryStart(t, config), "t-0 that the node kept when it last ran")
	}
	config.Settings, config.Sources = settingsOf(allowDowngrade, "log.retention.ms=-1"), nil
	must(t, tryStart(t, config))

	config.Settings = settingsOf(cleanOften)
	c := startAndDial(t, config)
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

// testdata/v1 was written by the first release, and must never change.
func TestADataDirectoryOfVersion1Opens(t *testing.T) {
	dir := copyFixture(t, "v1")
	const century = "3155760000000" // so that nothing in it expires
	settings := settingsOf("offsets.retention.minutes="+century, "transactional.id.expiration.ms="+century)
	r := &rig{client: startAndDial(t, broker.Config{DataDir: dir, Listen: "127.0.0.1:0", Settings: settings})}

	same(t, "partitions", len(r.metadata("t")[0].Partitions), 2)
	wantCode(t, "a deleted topic", r.metadata("gone")[0].ErrorCode, kerr.UnknownTopicOrPartition)
	same(t, "committed records", r.committedValues(0), "plain idempotent committed")
	same(t, "the offset", r.committedOffset("g", true).Offset, 2)
	same(t, "a retry", r.produce("t", sequenced(900, 0, 0, "idempotent")), 1)
	x := r.transactor("x", true, 1e9)
	same(t, "the transactional producer", []int64{x.id, int64(x.epoch)}, []int64{0, 3})
	same(t, "whether a new producer id is beyond Kafka's", r.newProducerID() >= beyondKafka, true)
	wantCode(t, "the default that was changed", r.tryProduce("t", 1, batchOf(string(make([]byte, 5000)))).ErrorCode, kerr.MessageTooLarge)
}

// testdata/v1-killed is what the first release left when it was killed with a transaction of x open,
// less the empty space of kauri.reserve. It must never change.
func TestADataDirectoryOfVersion1OpensAfterAKill(t *testing.T) {
	const century = "3155760000000" // so that nothing in it expires
	settings := settingsOf("offsets.retention.minutes="+century, "transactional.id.expiration.ms="+century)
	r := &rig{client: startAndDial(t, broker.Config{DataDir: copyFixture(t, "v1-killed"), Listen: "127.0.0.1:0", Settings: settings})}

	same(t, "the producer id of x", r.transactor("x", true, 1e9).id, 1) // which aborts its transaction, unless the timeout has
	eventually(t, "the open transaction ends", func() bool { return r.lastStable() == 8 })
	same(t, "committed records", []string{r.committedValues(0), r.committedValues(1)}, []string{"plain committed last", "other"})
	same(t, "the offset", r.committedOffset("g", true).Offset, 2)
	same(t, "a new record", r.produce("t", batchOf("new")), 8)
}
