package partition

// Stats is a log's size and what it has done since Open.
type Stats struct {
	StartOffset int64
	EndOffset   int64
	Segments    int
	Bytes       int64 // of the batches in all segments, without indexes
	// LiveBytes is Bytes less the batches that lie wholly below StartOffset, which
	// stay on disk until their whole segment can go.
	LiveBytes int64
	// DiskBytes is the size of all the log's files, with the space that the last segment has reserved
	// or zeroed ahead. It leaves out a Set's journal, and the file system's rounding to blocks.
	// A ReadOnly log does not see what its writer holds ahead, or is compacting.
	DiskBytes int64

	Syncs         int64 // of the last segment; a group of appends shares one, and in a Set may need none
	Rolls         int64
	IndexRebuilds int64
	TornBytes     int64 // what Open cut of an unfinished write, up to its last byte that is not zero
	// SetAsideBytes is the size of the directory's kauri.*.aside files, as Open found
	// or made them. Each holds a bad batch and the sound ones after it, which a
	// recovery took from the log's end and which may have been acknowledged.
	SetAsideBytes int64
	// EndsAtSetAside says that a writer's Open found the log to end where such bytes once followed.
	EndsAtSetAside bool

	CompactionPasses       int64 // finished passes; a run takes several if the keys outgrow the map
	CompactionReadBytes    int64
	CompactionWrittenBytes int64
	CompactedRecords       int64 // dropped, markers included

	// Err is the failure that ended writing, or nil.
	Err error
}

// Stats describes the log. It takes time in proportion to the segments and, unless
// the log is ReadOnly, does not wait for the disk.
func (l *Log) Stats() Stats {
	v := l.latest()
	if l.dir.readOnly && v.err == nil && v.version != l.dir.usage.surveyed.Load() {
		l.dir.surveyUsage(&v)
	}
	stats := Stats{
		StartOffset:   v.start,
		EndOffset:     v.summary.Next,
		Syncs:         l.syncer.syncs.Load(),
		Rolls:         l.tail.rolls.Load(),
		IndexRebuilds: v.cache.indexRebuilds.Load(),
		TornBytes:     l.tail.tornBytes,
		SetAsideBytes: l.aside.bytes.Load(),

		EndsAtSetAside: l.aside.atEnd,
		Err:            l.dir.failed(),

		CompactionPasses:       l.cleaner.passes.Load(),
		CompactionReadBytes:    l.cleaner.readBytes.Load(),
		CompactionWrittenBytes: l.cleaner.writtenBytes.Load(),
		CompactedRecords:       l.cleaner.holds.dropped.Load(),
	}
	l.dir.usage.count(&v, &stats)
	return stats
}
