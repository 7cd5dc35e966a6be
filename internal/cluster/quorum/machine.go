package quorum

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/cluster/metadata"
)

// machine is raft's state machine: the latest image, to which raft applies each committed command.
type machine struct {
	image      atomic.Pointer[metadata.Image]
	halt       func(error)  // ends [Node.Halted]
	logFailure func() error // is [failStopLog.failure]
	unreadable error        // why a command could not be read; used only on raft's goroutine

	mu      sync.Mutex
	changed chan struct{} // closed and replaced with each image
}

func newMachine() *machine {
	m := &machine{changed: make(chan struct{})}
	m.image.Store(metadata.NewImage())
	return m
}

// outcome is what applying a command gave. A refused command has both an image and an error.
type outcome struct {
	image *metadata.Image
	err   error
}

func (m *machine) publish(image *metadata.Image) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.image.Store(image)
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *machine) watch() (*metadata.Image, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.image.Load(), m.changed
}

// Apply halts the node for good at a command that it cannot read. To skip the command
// would be to serve metadata that the other nodes do not have.
func (m *machine) Apply(entry *raft.Log) any {
	if err := m.failure(); err != nil {
		return outcome{err: err}
	}
	command, err := metadata.DecodeCommand(entry.Data)
	if err != nil {
		m.unreadable = fmt.Errorf("entry %d of the metadata log: %w", entry.Index, err)
		m.halt(m.unreadable)
		return outcome{err: m.unreadable}
	}
	image, err := m.image.Load().Apply(entry.Index, command)
	m.publish(image)
	return outcome{image, err}
}

func (m *machine) Snapshot() (raft.FSMSnapshot, error) { return snapshot{m.image.Load()}, m.failure() }

// failure returns why the machine has stopped, or nil.
func (m *machine) failure() error { return cmp.Or(m.logFailure(), m.unreadable) }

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
