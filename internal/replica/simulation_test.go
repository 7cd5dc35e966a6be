package replica

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// Brokers crash, lose disks, lag, and act on old metadata, and their requests to
// the controller come late and twice. Whatever was acknowledged or could have
// been read must stay at its offset.
func TestWhatWasCommittedOutlivesAnyOrderOfEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newCluster(t)
		defer c.close()
		type write struct {
			Pending
			key string
		}
		var waiting []write
		var committed []string
		var writes int
		append1 := func(*rapid.T) {
			for _, n := range c.up() { // each that takes itself for the leader
				writes++
				if p, err := n.tryAppend(batchOf(nil, record.Record{Key: fmt.Append(nil, writes)}), true); err == nil {
					waiting = append(waiting, write{p, fmt.Sprint(writes)})
				}
			}
		}
		check := func(t *rapid.T) {
			for _, n := range c.up() {
				visible := n.log(n.highWatermark())
				if shared := min(len(visible), len(committed)); !slices.Equal(visible[:shared], committed[:shared]) {
					t.Fatalf("broker %d has committed %v, and another %v", n.id, visible, committed)
				} else if len(visible) > shared {
					committed = visible
				}
			}
			waiting = slices.DeleteFunc(waiting, func(w write) bool {
				if acknowledged(w.Pending) && !slices.Contains(committed, fmt.Sprint(w.Offset, ":", w.key)) {
					t.Fatalf("%s was acknowledged at %d, and %v is committed", w.key, w.Offset, committed)
				}
				return acknowledged(w.Pending)
			})
			for _, n := range c.up() {
				if c.role().Trusts(n.id) && !slices.Equal(n.log(int64(len(committed))), committed) {
					t.Fatalf("broker %d could be elected with %v, and %v is committed", n.id, n.log(everything), committed)
				}
			}
		}
		events := c.events()
		events[""], events["write"], events["write again"] = check, append1, append1
		t.Repeat(events)

		c.startAll()
		for range 1 + writes/10 {
			c.converge()
		}
		check(t)
		c.want("in sync", len(c.role().ISR), 3)
		c.wantEverywhere(committed...)
	})
}

// events returns what can happen to a cluster, apart from writes.
func (c *cluster) events() map[string]func(*rapid.T) {
	var inTransit []metadata.Command
	pick := func(t *rapid.T) *node {
		if up := c.up(); len(up) > 0 {
			return up[rapid.IntRange(0, len(up)-1).Draw(t, "node")]
		}
		t.Skip()
		return nil
	}
	fetch := func(t *rapid.T) { fetchAll(rapid.IntRange(1, 4).Draw(t, "times"), pick(t)) }
	return map[string]func(*rapid.T){
		"fetch": fetch, "fetch again": fetch,
		"all fetch": func(*rapid.T) { fetchAll(2, c.up()...) },
		"learn":     func(t *rapid.T) { pick(t).learn() },
		"all learn": func(*rapid.T) { c.spread() },
		"ask": func(t *rapid.T) {
			later := rapid.SampledFrom([]time.Duration{0, time.Minute}).Draw(t, "later")
			for _, n := range c.up() {
				inTransit = append(inTransit, n.requests(later)...)
			}
		},
		"deliver": func(t *rapid.T) {
			if len(inTransit) > 0 {
				c.commit(inTransit[max(len(inTransit)-rapid.IntRange(1, 3).Draw(t, "age"), 0)])
			}
		},
		"converge": func(*rapid.T) { c.converge() },
		"fence":    func(t *rapid.T) { c.nodes[rapid.IntRange(0, 2).Draw(t, "node")].fence() },
		"unfence":  func(t *rapid.T) { pick(t).unfence() },
		"prefer":   func(*rapid.T) { c.commit(metadata.Elect{Partitions: []metadata.Ref{{Topic: topicID}}}) },
		"crash":    func(t *rapid.T) { pick(t).crash(rapid.Uint64Range(0, 9).Draw(t, "seed")) },
		"start":    func(*rapid.T) { c.startAll() },
		"wipe": func(t *rapid.T) {
			n := pick(t)
			if slices.ContainsFunc(c.nodes[:], func(other *node) bool { return other != n && c.role().Trusts(other.id) }) {
				n.stop()
				n.disk = vfs.NewMemory()
				n.start()
			}
		},
	}
}

func (c *cluster) startAll() {
	for _, n := range c.nodes {
		if n.manager == nil {
			n.start()
		}
	}
}
