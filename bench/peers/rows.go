package main

// A table is rows that share their columns. The first column is kauri's.
type table struct {
	title   string // Markdown that goes before it
	columns []*contestant
	rows    []row
}

// A row is one kind of work.
type row struct {
	id, title string
	work      work
	size      int             // if set, in place of -sizes
	absent    []*contestant   // those that cannot do it
	against   [][]*contestant // a ratio is shown to the fastest of each list
}

func only(c ...*contestant) []*contestant { return c }

var peers = only(tidwall, raftWAL, pebbleDB)

var tables = []table{{
	columns: only(kauri, tidwall, raftWAL, pebbleDB, raw),
	rows: []row{{
		id: "single", title: "one record a call, no sync",
		work:    writing{perCall: 1, writers: 1, durability: unsynced},
		absent:  only(raftWAL),
		against: [][]*contestant{peers, only(tidwall)},
	}, {
		id: "batch", title: "100 records a call, no sync",
		work:    writing{perCall: 100, writers: 1, durability: unsynced},
		absent:  only(raftWAL),
		against: [][]*contestant{peers, only(tidwall)},
	}, {
		id: "sync", title: "one writer, sync",
		work:    writing{perCall: 1, writers: 1, durability: synced},
		against: [][]*contestant{only(raw), peers},
	}, {
		id: "enqueue", title: "durable `Enqueue`; the others do not sync",
		work:    writing{perCall: 1, writers: 1, durability: unsynced, pipelines: kauri},
		absent:  only(raftWAL, raw),
		against: [][]*contestant{peers},
	}, {
		id: "writers", title: "64 writers, sync",
		work:    writing{perCall: 1, writers: 64, durability: synced},
		absent:  only(raw),
		against: [][]*contestant{peers},
	}, {
		id: "large", title: "large appends, no sync", size: 1 << 20,
		work:    writing{perCall: 1, writers: 1, durability: unsynced},
		absent:  only(raftWAL),
		against: [][]*contestant{only(raw)},
	}, {
		id: "scan", title: "scan",
		work:    reading{perCall: 16},
		absent:  only(raw),
		against: [][]*contestant{peers},
	}, {
		id: "get", title: "random `Get`, log larger than the peers' caches",
		work:    reading{perCall: 16, random: true},
		absent:  only(raw),
		against: [][]*contestant{peers},
	}, {
		// A peer that holds the whole log in its own memory reads without a system call.
		id: "get-cached", title: "random `Get`, log within the peers' caches",
		work:    reading{perCall: 16, random: true, cacheAll: true},
		absent:  only(raw),
		against: [][]*contestant{peers},
	}},
}, {
	title:   "\n### raftlog\n",
	columns: only(raftLog, raftBolt, raftWAL),
	rows: []row{{
		id: "raft-one", title: "`StoreLogs`, one entry",
		work:    writing{perCall: 1, writers: 1, durability: synced},
		against: raftPeers,
	}, {
		id: "raft-many", title: "`StoreLogs`, 64 entries",
		work:    writing{perCall: 64, writers: 1, durability: synced},
		against: raftPeers,
	}, {
		id: "raft-read", title: "`GetLog` in order",
		work:    reading{perCall: 64},
		against: raftPeers,
	}},
}}

var raftPeers = [][]*contestant{only(raftBolt), only(raftWAL)}
