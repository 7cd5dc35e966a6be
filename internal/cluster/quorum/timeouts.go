package quorum

// Raft's timeouts are of two kinds. A heartbeat touches no disk, so the time in which a silent
// controller is noticed stays a quarter of the session. A vote or an append waits for syncs, so
// the time that they are given grows with the slowest voter's disk.

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// syncsPerElection leaves a margin over the four that a candidate and then a voter take.
const syncsPerElection = 6

type timeouts struct {
	mu       sync.Mutex   // held to change raft's configuration
	forDisks atomic.Int64 // the time that is added, in nanoseconds
}

// allowance returns how much longer than on quick disks a vote or an append may take.
func (t *timeouts) allowance() time.Duration { return time.Duration(t.forDisks.Load()) }

func (c *consensus) heartbeatTimeout() time.Duration {
	return max(c.config.Session/4, 50*time.Millisecond)
}

// followDisks sets the timeouts by what the voters have said of their disks.
func (c *consensus) followDisks() {
	var slowest time.Duration
	for _, m := range c.Members() {
		if bulletin, _ := c.bulletins.of(m.Directory); m.Votes && !bulletin.Withdrawn {
			slowest = max(slowest, bulletin.SyncTime)
		}
	}
	c.timeouts.mu.Lock()
	defer c.timeouts.mu.Unlock()
	c.timeouts.forDisks.Store(int64(syncsPerElection * slowest))
	settings := c.raft.ReloadableConfig()
	settings.ElectionTimeout = c.heartbeatTimeout() + c.timeouts.allowance()
	_ = c.raft.ReloadConfig(settings) // it is valid
}

// electIfOnlyVoter spares a lone voter the election timeout. Raft has no call that starts
// an election, but a follower checks for a silent leader whenever its heartbeat timeout is
// lowered. So this lowers the timeout by a nanosecond, and puts it back.
func (c *consensus) electIfOnlyVoter() {
	if c.raft.State() != raft.Follower || !c.isOnlyVoter() {
		return
	}
	c.timeouts.mu.Lock()
	defer c.timeouts.mu.Unlock()
	settings := c.raft.ReloadableConfig()
	settings.ElectionTimeout = max(settings.ElectionTimeout, time.Minute) // it waits only for its own disk
	for _, timeout := range []time.Duration{c.heartbeatTimeout() - 1, c.heartbeatTimeout()} {
		settings.HeartbeatTimeout = timeout
		_ = c.raft.ReloadConfig(settings) // both are valid
	}
}
