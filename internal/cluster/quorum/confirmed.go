package quorum

import "time"

// Confirmed returns where a controller last said that the metadata ends, and when it was asked.
// Each heartbeat renews that. It waits for nothing.
func (n *Node) Confirmed() (index uint64, asked time.Time) {
	if n.self.Address == "" {
		return 0, time.Now() // a lone node is its own controller
	}
	if c := n.confirmed.Load(); c != nil {
		return c.index, c.asked
	}
	return 0, time.Time{}
}
