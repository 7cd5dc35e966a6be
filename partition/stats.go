package partition

import "sync/atomic"

// Stats is a log's size and what it has done since Open.
type Stats struct {
	StartOffset int64
	EndOffset   int64
	Segments    int
	Bytes       int64 // of batches, without indexes

	Syncs         int64 // groups of appends that shared one
	Rolls         int64
	IndexRebuilds int64
	TornBytes     int64 // what Open cut from the end, zeros written ahead included
	// SetAsideBytes is the size of the directory's kauri.*.aside files, as Open found
	// or made them. Each holds a bad batch and the sound ones after it, which a
	// recovery took from the log's end and which may have been acknowledged.
	SetAsideBytes int64
	// EndsAtSetAside says that a writer's Open found the log to end where such bytes once followed.
	EndsAtSetAside bool

	CompactionPasses       int64 // finished ones; a run takes several if the keys outgrow the map
	CompactionReadBytes    int64
	CompactionWrittenBytes int64
	CompactedRecords       int64 // dropped, markers included

	// Err is the failure that ended writing, or nil.
	Err error
}

type counters struct {
	syncs, rolls, indexRebuilds, tornBytes, setAsideBytes atomic.Int64

	endsAtSetAside atomic.Bool

	compactionPasses, compactionRead, compactionWritten, compactedRecords atomic.Int64
}

// Stats describes the log. It takes time in proportion to the segments.
func (l *Log) Stats() Stats {
	v := l.latest()
	stats := Stats{
		StartOffset:   v.start,
		EndOffset:     v.summary.Next,
		Syncs:         l.counters.syncs.Load(),
		Rolls:         l.counters.rolls.Load(),
		IndexRebuilds: l.counters.indexRebuilds.Load(),
		TornBytes:     l.counters.tornBytes.Load(),
		SetAsideBytes: l.counters.setAsideBytes.Load(),

		EndsAtSetAside: l.counters.endsAtSetAside.Load(),
		Err:            l.failed(),

		CompactionPasses:       l.counters.compactionPasses.Load(),
		CompactionReadBytes:    l.counters.compactionRead.Load(),
		CompactionWrittenBytes: l.counters.compactionWritten.Load(),
		CompactedRecords:       l.counters.compactedRecords.Load(),
	}
	for p := range v.parts(0) {
		summary, _ := v.extent(p)
		stats.Segments++
		stats.Bytes += summary.Size
	}
	return stats
}
