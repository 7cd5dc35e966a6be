package main

// A table is rows that share their columns. The first column is ours.
type table struct {
	columns []*contestant
	rows    []row
}

// A row is one kind of work, and what is expected of us in it.
type row struct {
	id, title string
	work      work
	size      int           // if set, in place of -sizes
	absent    []*contestant // those that cannot do it
	goals     []goal
}

// A goal is a multiple of the best rate among some contestants.
type goal struct {
	against      []*contestant
	small, large float64 // at 100 B and at 1 KiB; 0 for no target
	noAllocation bool
}

// target returns the multiple that is asked for, or 0.
func (g goal) target(r *row, size int) float64 {
	switch size {
	case 100, r.size:
		return g.small
	case 1 << 10:
		return g.large
	}
	return 0
}

func only(c ...*contestant) []*contestant { return c }

var peers = only(tidwall, raftWAL, pebbleDB)

var tables = []table{{
	columns: only(kauri, tidwall, raftWAL, pebbleDB, raw),
	rows: []row{{
		id: "single", title: "one record a call, no sync",
		work:   writing{perCall: 1, writers: 1, durability: unsynced},
		absent: only(raftWAL),
		goals:  []goal{{against: peers, small: 1.3, large: 2, noAllocation: true}, {against: only(tidwall)}},
	}, {
		id: "batch", title: "100 records a call, no sync",
		work:   writing{perCall: 100, writers: 1, durability: unsynced},
		absent: only(raftWAL),
		goals:  []goal{{against: peers, small: 4, large: 4}, {against: only(tidwall)}},
	}, {
		id: "sync", title: "one writer, sync",
		work:  writing{perCall: 1, writers: 1, durability: synced},
		goals: []goal{{against: only(raw), small: 0.85, large: 0.85}, {against: peers, small: 1.2, large: 1.2}},
	}, {
		id: "enqueue", title: "durable `Enqueue`; the others do not sync",
		work:   writing{perCall: 1, writers: 1, durability: unsynced, pipelines: kauri},
		absent: only(raftWAL, raw),
		goals:  []goal{{against: peers, small: 4, large: 2}},
	}, {
		id: "writers", title: "64 writers, sync",
		work:   writing{perCall: 1, writers: 64, durability: synced},
		absent: only(raw),
		goals:  []goal{{against: peers, small: 2, large: 1.5}},
	}, {
		id: "large", title: "large appends, no sync", size: 1 << 20,
		work:   writing{perCall: 1, writers: 1, durability: unsynced},
		absent: only(raftWAL),
		goals:  []goal{{against: only(raw), small: 0.7}},
	}, {
		id: "scan", title: "scan",
		work:   reading{perCall: 16},
		absent: only(raw),
		goals:  []goal{{against: peers, small: 1, large: 3}},
	}, {
		id: "get", title: "random `Get`, log larger than the peers' caches",
		work:   reading{perCall: 16, random: true},
		absent: only(raw),
		goals:  []goal{{against: peers, small: 2.5, large: 1.5}},
	}, {
		// The other side of the last row: a peer that may hold the whole log in
		// its own memory makes no system call.
		id: "get-cached", title: "random `Get`, log within the peers' caches",
		work:   reading{perCall: 16, random: true, cacheAll: true},
		absent: only(raw),
		goals:  []goal{{against: peers}},
	}},
}, {
	columns: only(raftLog, raftBolt, raftWAL),
	rows: []row{{
		id: "raft-one", title: "`StoreLogs`, one entry",
		work:  writing{perCall: 1, writers: 1, durability: synced},
		goals: raftGoals,
	}, {
		id: "raft-many", title: "`StoreLogs`, 64 entries",
		work:  writing{perCall: 64, writers: 1, durability: synced},
		goals: raftGoals,
	}, {
		id: "raft-read", title: "`GetLog` in order",
		work:  reading{perCall: 64},
		goals: raftGoals,
	}},
}}

var raftGoals = []goal{{against: only(raftBolt), small: 2, large: 2}, {against: only(raftWAL), small: 1, large: 1}}
