package quorum

import (
	"sync"
	"time"

	"github.com/kauri/kauri/internal/cluster/diskwatch"
	"github.com/kauri/kauri/internal/cluster/metadata"
)

// A Disk is what the quorum needs of a [diskwatch.Watch].
type Disk interface {
	Status() diskwatch.Status
	InDoubt() bool
}

// An Ailment is what a node says is wrong with its disk. The zero value is none.
type Ailment struct {
	Condition diskwatch.Condition `json:",omitempty"`
	Reason    string              `json:",omitempty"`
	// Withdrawn says that the node takes no part in the cluster. It stays so for a while after its disk is well.
	Withdrawn bool `json:",omitempty"`
}

// A Bulletin is a node's word on its own disk. The first release sends none, which reads as well.
type Bulletin struct {
	Ailment
	SyncTime time.Duration `json:",omitempty"`
	// Unfit says that no other node should withdraw on the strength of this one.
	Unfit bool `json:",omitempty"`
}

// A SignedBulletin says whose it is.
type SignedBulletin struct {
	Bulletin
	From Member
}

// bulletins has the latest bulletin of each node, this one included. A bulletin lapses after a session,
// since a node that has recovered or died sends no more.
type bulletins struct {
	lifetime time.Duration

	mu          sync.Mutex
	byDirectory map[metadata.ID]heardBulletin
}

type heardBulletin struct {
	Bulletin
	heard time.Time
}

func (b *bulletins) note(from metadata.ID, bulletin Bulletin) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byDirectory == nil {
		b.byDirectory = map[metadata.ID]heardBulletin{}
	}
	b.byDirectory[from] = heardBulletin{bulletin, time.Now()}
}

// of reports false if the node has not been heard from lately.
func (b *bulletins) of(directory metadata.ID) (_ Bulletin, fresh bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	latest := b.byDirectory[directory]
	if time.Since(latest.heard) >= b.lifetime {
		delete(b.byDirectory, directory)
		return Bulletin{}, false
	}
	return latest.Bulletin, true
}

// Ailing returns, by node id, the nodes that say that their disks are not well, this one included.
func (c *consensus) Ailing() map[int32]Ailment {
	ailing := map[int32]Ailment{}
	for _, m := range c.Members() {
		if bulletin, _ := c.bulletins.of(m.Directory); bulletin.Ailment != (Ailment{}) && m.Directory != c.self.Directory {
			ailing[m.ID] = bulletin.Ailment
		}
	}
	if own := c.bulletin().Ailment; own != (Ailment{}) {
		ailing[c.self.ID] = own
	}
	return ailing
}

// bulletin describes this node now. Metadata that cannot be stored counts as a failing disk,
// whatever the probe says, since the node no longer learns what it leads.
func (c *consensus) bulletin() Bulletin {
	disk := c.config.Disk.Status()
	b := Bulletin{Ailment: Ailment{disk.Condition, disk.Reason, c.withdrawn.Load()}, SyncTime: disk.SyncTime}
	if !c.started.Load() {
		b.Unfit = true
		return b
	}
	if err := c.log.failure(); err != nil {
		b.Condition, b.Reason = diskwatch.Failing, err.Error()
	} else if disk.Condition == diskwatch.Full && c.log.lacksSpace.Load() {
		b.Condition, b.Reason = diskwatch.Failing, "it is too full even for the metadata"
	}
	b.Unfit = b.Condition.IsSick() || c.config.Disk.InDoubt()
	return b
}
