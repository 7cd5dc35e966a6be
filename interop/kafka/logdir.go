package kafka

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// A Checkpoint is a file in a log directory that holds an offset per partition.
type Checkpoint string

// The checkpoints that tests read or change.
const (
	RecoveryPoint Checkpoint = "recovery-point-offset-checkpoint"
	LogStart      Checkpoint = "log-start-offset-checkpoint"
	CleanedUpTo   Checkpoint = "cleaner-offset-checkpoint"
)

// Dir returns the directory of a topic's partition 0.
func (b *Broker) Dir(topic string) string { return filepath.Join(b.LogDir, topic+"-0") }

// Install replaces the files of a new, empty topic with those in dir. The
// broker must be stopped. It trusts the indexes in dir unless
// [Broker.ForceRecovery] follows.
func (b *Broker) Install(t testing.TB, topic, dir string) {
	t.Helper()
	// Without its own topic id Kafka sets the directory aside as a stray.
	metadata := filepath.Join(b.Dir(topic), "partition.metadata")
	id, err := os.ReadFile(metadata)
	Check(t, err)
	Check(t, os.RemoveAll(b.Dir(topic)))
	Check(t, os.CopyFS(b.Dir(topic), os.DirFS(dir)))
	Check(t, os.WriteFile(metadata, id, 0o600))
}

// ForceRecovery makes a stopped broker check and index these topics from their
// first byte when it next starts.
func (b *Broker) ForceRecovery(t testing.TB, topics ...string) {
	t.Helper()
	Check(t, os.Remove(filepath.Join(b.LogDir, ".kafka_cleanshutdown")))
	zeros := map[string]int64{}
	for _, topic := range topics {
		zeros[topic] = 0
	}
	b.SetOffsets(t, RecoveryPoint, zeros)
}

// Offsets reads a checkpoint, by topic. Every topic must have one partition.
func (b *Broker) Offsets(t testing.TB, c Checkpoint) map[string]int64 {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(b.LogDir, string(c)))
	if !errors.Is(err, fs.ErrNotExist) {
		Check(t, err)
	}
	offsets := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) == 3 {
			offsets[fields[0]], err = strconv.ParseInt(fields[2], 10, 64)
			Check(t, err)
		}
	}
	return offsets
}

// SetOffsets changes or adds lines in a stopped broker's checkpoint.
func (b *Broker) SetOffsets(t testing.TB, c Checkpoint, changes map[string]int64) {
	t.Helper()
	offsets := b.Offsets(t, c)
	maps.Copy(offsets, changes)
	text := fmt.Appendf(nil, "0\n%d\n", len(offsets))
	for topic, offset := range offsets {
		text = fmt.Appendf(text, "%s 0 %d\n", topic, offset)
	}
	Check(t, os.WriteFile(filepath.Join(b.LogDir, string(c)), text, 0o600))
}
