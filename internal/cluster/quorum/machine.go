package quorum

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/store/manifest"
)

// machine is the state machine as raft sees it.
type machine struct {
	image   atomic.Pointer[Image]
	mu      sync.Mutex
	changed chan struct{} // closed at the next image; made only for a waiter
	halt    func(error)
	halted  error
}

// outcome is what applying a command gave.
type outcome struct {
	image *Image
	err   error
}

func (m *machine) publish(image *Image) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.image.Store(image); m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// watch returns the latest image, and a channel that closes when there is a later.
func (m *machine) watch() (*Image, <-chan struct{}) {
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
	command, err := decodeCommand(entry.Data)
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
	image, err := decodeImage(data)
	if err == nil {
		m.publish(image)
	}
	return err
}

type snapshot struct{ image *Image }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	return json.NewEncoder(sink).Encode(s.image)
}

func (snapshot) Release() {}

type storedImage struct {
	facts
	Topics  []*Topic `json:"topics"`
	Deleted []ID     `json:"deleted"`
}

// MarshalJSON writes the image as a snapshot holds it.
func (m *Image) MarshalJSON() ([]byte, error) {
	deleted := func(yield func(ID) bool) { m.deleted.Ascend(yield) }
	return json.Marshal(storedImage{m.facts, slices.Collect(m.Topics()), slices.Collect(deleted)})
}

func decodeImage(data []byte) (*Image, error) {
	var stored storedImage
	if err := decodeStrictly(data, &stored); err != nil {
		return nil, err
	}
	if stored.RaisedTo > LatestVersion {
		return nil, fmt.Errorf("%w: metadata of version %d, and this release reads %d", manifest.ErrVersion, stored.RaisedTo, LatestVersion)
	}
	m := NewImage()
	m.facts = stored.facts
	for _, t := range stored.Topics {
		m.put(t)
	}
	for _, id := range stored.Deleted {
		m.deleted.ReplaceOrInsert(id)
	}
	return m, nil
}
