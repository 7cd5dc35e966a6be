package replica

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// A Disk is what the replicas need of package diskwatch.
type Disk interface {
	// CheckRoom returns why producers are refused, or nil.
	CheckRoom() error
	// InDoubt reports whether the disk is sick, or about to count as that.
	InDoubt() bool
	// AwaitSound returns once the disk takes writes, or reports false if ctx ends first.
	AwaitSound(ctx context.Context) bool
}

// SetFullBrokers says which brokers, this one included, have no room for records. The ids are
// sorted. Each leader then shapes its ISR by them, as [isr.State.Propose] describes.
func (m *Manager) SetFullBrokers(ids []int32) {
	if slices.Equal(ids, m.fullBrokers()) {
		return
	}
	m.full.Store(&ids)
	for r := range m.replicas() {
		m.attention.add(r)
	}
}

func (m *Manager) fullBrokers() []int32 {
	if ids := m.full.Load(); ids != nil {
		return *ids
	}
	return nil
}

// fullInISR returns the members of the ISR that are full. It needs mu.
func (r *Replica) fullInISR() (ids []int32) {
	for _, id := range r.manager.fullBrokers() {
		if slices.Contains(r.isr.Role.ISR, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// mindsFullBrokers reports whether this leader may want another ISR because of them. It needs mu.
func (r *Replica) mindsFullBrokers() bool { return r.isr.Leads() && r.fullInISR() != nil }

// checkRoom refuses a client's batch if this broker has no room for it, or with allReplicas if a follower
// in the ISR has none. The producer would otherwise only time out, and never hear why. No lock may be held.
func (r *Replica) checkRoom(allReplicas bool) error {
	config := &r.manager.config
	if err := config.Disk.CheckRoom(); err != nil {
		return kerrors.Refuse(kerr.KafkaStorageError, "broker %d: %v", config.Self.ID, err)
	}
	if !allReplicas || r.manager.fullBrokers() == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range r.fullInISR() {
		if id != config.Self.ID {
			return kerrors.Refuse(kerr.KafkaStorageError, "broker %d has a replica that must store the records, and its disk is nearly full", id)
		}
	}
	return nil
}

// keepForReads reports whether a log that takes no more writes stays open for now. It does if it is the
// partition's only replica, because recovery would fail on a disk that cannot write, and consumers
// would lose what they can still read. Once the disk is sound, the log is closed and opened again.
func (f *logFiles) keepForReads(cause error, concerns func(current *openLog) bool) bool {
	r := f.r
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isr.Replicated() || r.log == nil || r.retired || !concerns(r.log) {
		return false
	}
	if r.unwritable == nil {
		r.unwritable = storageError(cause)
		r.waiters.wake()
		r.manager.warnSeldom(r.logger(), "the partition serves only reads until the disk is sound", cause)
		r.spawn(func() {
			if r.manager.config.Disk.AwaitSound(r.manager.running) {
				f.abandonIf(cause, concerns)
			}
		})
	}
	return true
}
