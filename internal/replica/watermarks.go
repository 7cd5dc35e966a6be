package replica

import (
	"encoding/json"
	"fmt"
	"maps"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/retry"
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

func (m *Manager) noteWatermarkMoved() {
	select {
	case m.watermarksMoved <- struct{}{}:
	default:
	}
}

// keepSavingWatermarks saves them an interval after one has moved, until Close. So an idle broker has no timer for it.
func (m *Manager) keepSavingWatermarks() {
	for {
		select {
		case <-m.watermarksMoved:
			m.noteWatermarkMoved() // the signal stays until they are saved, which may be by Close
		case <-m.running.Done():
		}
		if !retry.Sleep(m.running, m.config.Broker.Cluster.WatermarkInterval) {
			return
		}
		m.saveWatermarks()
	}
}

// saveWatermarks stores the high watermarks of the partitions that have other replicas. Calls must not overlap.
func (m *Manager) saveWatermarks() {
	select {
	case <-m.watermarksMoved:
	default:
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
		m.noteWatermarkMoved()
		m.warnSeldom(m.config.Logger, "could not save the high watermarks", err)
		return
	}
	m.watermarks.Store(&now)
}
