package replica

import (
	"encoding/json"
	"fmt"
	"maps"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/store/manifest"
)

// kauri.watermarks holds the high watermarks, by topic id and partition. They only let consumers
// read sooner after a start, so a file that is old or unreadable does no harm.
const (
	watermarksName     = "kauri.watermarks"
	watermarksMagic    = "kaurihwm"
	maxWatermarksBytes = 1 << 30
)

func watermarkKey(ref metadata.Ref) string { return fmt.Sprintf("%s-%d", ref.Topic, ref.Index) }

func readWatermarks(dir manifest.Dir) (saved map[string]int64) {
	block, err := dir.Read(watermarksName, maxWatermarksBytes)
	if err == nil {
		block, err = dir.Unseal(watermarksName, watermarksMagic, block)
	}
	if err != nil || json.Unmarshal(block, &saved) != nil {
		return nil
	}
	return saved
}

// saveWatermarks stores the high watermarks of the partitions that have other replicas. Calls must not overlap.
func (m *Manager) saveWatermarks() {
	if !m.watermarksMoved.Swap(false) {
		return
	}
	now := make(map[string]int64, len(*m.watermarks.Load()))
	for r := range m.replicas() {
		r.mu.Lock()
		if r.isr.Replicated() && r.isr.HighWatermark > 0 {
			now[watermarkKey(r.ref)] = r.isr.HighWatermark
		}
		r.mu.Unlock()
	}
	if maps.Equal(now, *m.watermarks.Load()) {
		return
	}
	body, err := json.Marshal(now)
	if err == nil {
		err = m.config.Data.Root().Replace(watermarksName, manifest.Seal(watermarksMagic, body))
	}
	if err != nil {
		m.watermarksMoved.Store(true)
		m.warnSeldom(m.config.Logger, "could not save the high watermarks", err)
		return
	}
	m.watermarks.Store(&now)
}
