package queue

import "github.com/kauri/kauri/partition"

// Stats is a queue's size, and what it has lost since Open.
type Stats struct {
	EndOffset int64 // that the next record gets
	DiskBytes int64 // of the whole directory, as [Options.MaxBytes] counts them

	// Lag has, for each reader, how many of the offsets that the queue holds it has not acknowledged.
	Lag map[string]int64

	Dropped int64 // records that [DropOldest] deleted before all readers had acknowledged them
	Damaged int64 // such records that damage took, as far as their offsets are known
	Repairs int64 // how often the queue went on from damage

	// SetAsideBytes is the part of DiskBytes that holds damaged files, and the ends of
	// segments that a recovery saved: see [partition.Stats.SetAsideBytes].
	SetAsideBytes int64
}

// Stats describes the queue. It takes time in proportion to the files.
func (q *Queue) Stats() Stats {
	stats := Stats{
		Lag:           q.acks.all(),
		EndOffset:     q.store.end.Load(),
		DiskBytes:     q.dir.capped.Used(),
		Dropped:       q.deleter.dropped.Load(),
		SetAsideBytes: q.dir.setAsideBytes(),
	}
	if mender := q.store.mender; mender != nil {
		stats.Damaged, stats.Repairs = mender.lost.Load(), mender.repairs.Load()
	}
	var start int64
	_, _ = q.store.try(func(log *partition.Log) error { // without a log, the readers' own offsets count
		start = log.StartOffset()
		return nil
	})
	for name, acknowledged := range stats.Lag {
		stats.Lag[name] = max(stats.EndOffset-max(acknowledged, start), 0)
	}
	return stats
}
