package quorum

import (
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/cluster/metadata"
)

// machine is the state machine as raft sees it.
type machine struct {
	image   atomic.Pointer[metadata.Image]
	mu      sync.Mutex
	changed chan struct{} // closed at the next image; made only for a waiter
	halt    func(error)
	halted  error
}

// outcome is what applying a command gave.
type outcome struct {
	image *metadata.Image
	err   error
}

func (m *machine) publish(image *metadata.Image) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.image.Store(image); m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// watch returns the latest image, and a channel that closes when there is a later.
func (m *machine) watch() (*metadata.Image, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.changed == nil {
		m.changed = make(chan struct{})
	}
	return m.image.Load(), m.changed
}

// Apply stops for good at a command it cannot read. To skip one would be to
// serve metadata that the other nodes do not have.
func (m *machine) Apply(entry *raft.Log) any {
	command, err := metadata.DecodeCommand(entry.Data)
	if err != nil && m.halted == nil {
		m.halted = fmt.Errorf("entry %d of the metadata log: %w", entry.Index, err)
		m.halt(m.halted)
	}
	if m.halted != nil {
		return outcome{err: m.halted}
	}
	image, err := m.image.Load().Apply(entry.Index, command)
	m.publish(image)
	return outcome{image, err}
}

func (m *machine) Snapshot() (raft.FSMSnapshot, error) { return snapshot{m.image.Load()}, m.halted }

func (m *machine) Restore(from io.ReadCloser) error {
	data, err := io.ReadAll(from)
	if err != nil {
		return err
	}
	image, err := metadata.DecodeImage(data)
	if err == nil {
		m.publish(image)
	}
	return err
}

type snapshot struct{ image *metadata.Image }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	return json.NewEncoder(sink).Encode(s.image)
}

func (snapshot) Release() {}
