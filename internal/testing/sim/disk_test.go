package sim

import (
	"errors"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/kauri/kauri/vfs"
)

const (
	dataDir = "/data"
	// Each disk holds a large file of someone else's, which takes no memory. So a disk that has been
	// filled stays nearly full, in percent and in bytes, when kauri deletes the little that it has.
	diskBytes, ballastBytes = 100 << 30, 20 << 30
)

func newDisk() *vfs.Memory {
	disk := vfs.NewMemory()
	disk.SetCapacity(diskBytes)
	ballast, err := disk.Create("/ballast")
	if err == nil {
		err = errors.Join(ballast.Reserve(0, ballastBytes), ballast.Sync(), ballast.Close(), disk.SyncDir("/"))
	}
	if err != nil {
		panic(err)
	}
	return disk
}

// An ailment comes before each call that a process makes to its disk. It may delay the call, or fail it.
type ailment func(*process, vfs.Op) error

// afflict gives the node's disk an ailment, which outlasts restarts, until mend is called.
func (n *node) afflict(a ailment) (mend func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ailments = append(slices.Clip(n.ailments), &a)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.ailments = slices.DeleteFunc(slices.Clone(n.ailments), func(other *ailment) bool { return other == &a })
	}
}

func (n *node) hasAilments() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.ailments) > 0
}

// hang holds some calls until mend is called, or their process ends.
func (n *node) hang(holds func(vfs.Op) bool) (mend func()) {
	released := make(chan struct{})
	cure := n.afflict(func(p *process, op vfs.Op) error {
		if holds(op) {
			select {
			case <-released:
			case <-p.alive.Done():
			}
		}
		return nil
	})
	return func() {
		cure()
		close(released)
	}
}

// fill leaves the disk only some bytes of room, until mend is called.
func (n *node) fill(room int64) (mend func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.fillings++
	n.disk.SetCapacity(n.disk.Used() + room)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.fillings--
		if n.fillings == 0 {
			n.disk.SetCapacity(diskBytes)
		}
	}
}

func isSync(op vfs.Op) bool   { return op.Kind == vfs.OpSync || op.Kind == vfs.OpSyncDir }
func isChange(op vfs.Op) bool { return op.Kind.Mutates() }
func isAnyCall(vfs.Op) bool   { return true }

// intercept is the hook of the process's disk. Once the process has ended, what is left of it
// runs on a disk that no longer counts, and every call fails so that it ends soon.
func (p *process) intercept(op vfs.Op) error {
	n := p.node
	n.mu.Lock()
	ailments, full := n.ailments, n.fillings > 0
	n.mu.Unlock()
	if full {
		p.refused.Store(true)
	}
	if p.alive.Err() != nil {
		return syscall.EIO
	}
	if isSync(op) {
		time.Sleep(n.syncTime/2 + rand.N(n.syncTime))
	}
	for _, a := range ailments {
		if err := (*a)(p, op); err != nil {
			p.refused.Store(true)
			return err
		}
	}
	if p.alive.Err() != nil {
		return syscall.EIO
	}
	return nil
}
