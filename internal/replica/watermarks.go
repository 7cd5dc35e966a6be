package replica

import (
	"encoding/json"
	"fmt"
	"maps"
	"sync"

	"github.com/kauri/kauri/internal/store/manifest"
)

const (
	watermarksName     = "kauri.watermarks"
	watermarksMagic    = "kaurihwm"
	maxWatermarksBytes = 1 << 30
)

// watermarks are the high watermarks as last saved. They only let consumers read
// sooner after a start, so a file that is old or unreadable does no harm.
type watermarks struct {
	mu    sync.Mutex
	saved map[string]int64
}

func watermarkKey(r *Replica) string { return fmt.Sprintf("%s-%d", r.topicID, r.index) }

func (w *watermarks) of(r *Replica) int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.saved[watermarkKey(r)]
}

func (m *Manager) readWatermarks() (saved map[string]int64) {
	dir := m.config.Data.Root()
	block, err := dir.Read(watermarksName, maxWatermarksBytes)
	if err == nil {
		block, err = dir.Unseal(watermarksName, watermarksMagic, block)
	}
	if err != nil || json.Unmarshal(block, &saved) != nil {
		return nil
	}
	return saved
}

// SaveWatermarks stores those of the partitions that have other replicas.
func (m *Manager) SaveWatermarks() {
	w := &m.watermarks
	w.mu.Lock()
	defer w.mu.Unlock()
	now := map[string]int64{}
	for r := range m.replicas() {
		r.mu.Lock()
		if len(r.role.Replicas) > 1 && r.highWatermark > 0 {
			now[watermarkKey(r)] = r.highWatermark
		}
		r.mu.Unlock()
	}
	if maps.Equal(now, w.saved) {
		return
	}
	body, err := json.Marshal(now)
	if err == nil {
		err = m.config.Data.Root().Replace(watermarksName, manifest.Seal(watermarksMagic, body))
	}
	if err != nil {
		m.warnSeldom(m.config.Logger, "could not save the high watermarks", err)
		return
	}
	w.saved = now
}
