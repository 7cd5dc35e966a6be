package quorum

// Raft's timeouts are of two kinds. A heartbeat touches no disk, so the time in which a silent
// controller is noticed stays a quarter of the session. A vote or an append waits for syncs, so
// the time that they are given grows with the slowest voter's disk.

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/kafka/retry"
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
	if c.config.Roster != nil {
		return rosterTimeout
	}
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

// hastenElection is for a node that finds no controller. It spares a lone voter the election timeout.
func (c *consensus) hastenElection() {
	switch {
	case c.config.Roster != nil:
		c.config.Roster.findController()
	case c.raft.State() == raft.Follower && c.isOnlyVoter():
		c.checkForLeader()
	}
}

// hastenFirstElection spares a new cluster the election timeout. Only a founder that has written the
// first entry knows the voters. Several may have, and they take turns so as not to split the vote.
func (c *consensus) hastenFirstElection() {
	const turn = 10 * time.Millisecond
	voters := c.Voters()
	if place := slices.Index(voters, c.self.ID); len(voters) > 1 && place >= 0 && retry.Sleep(c.running, time.Duration(place)*turn) {
		c.checkForLeader()
	}
}

// checkForLeader has a follower stand now, unless it has heard from a leader lately. Raft has no call
// for that, but makes the check whenever its heartbeat timeout is lowered. So this lowers the timeout
// by a nanosecond, and puts it back.
func (c *consensus) checkForLeader() {
	c.timeouts.mu.Lock()
	defer c.timeouts.mu.Unlock()
	settings := c.raft.ReloadableConfig()
	if c.isOnlyVoter() {
		settings.ElectionTimeout = max(settings.ElectionTimeout, time.Minute) // it waits only for its own disk
	}
	for _, timeout := range []time.Duration{c.heartbeatTimeout() - 1, c.heartbeatTimeout()} {
		settings.HeartbeatTimeout = timeout
		_ = c.raft.ReloadConfig(settings) // both are valid
	}
}
