package compact

import (
	"maps"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// Config is what a pass needs besides the log.
type Config struct {
	Limit      int64 // of the run: the offset below which it cleans
	Outcomes   *Outcomes
	BatchBytes int // the largest batch that can be read, stored or inflated

	// KeepHeader, if set, says whether an emptied batch stays as a bare header.
	KeepHeader func(producer record.Producer, lastOffset int64) bool
	// KeepTombstonesFrom is the offset from which tombstones and control markers stay,
	// even past their delete horizon.
	KeepTombstonesFrom int64
	// Hash hashes keys for the key map. Nil means xxhash.
	Hash func([]byte) uint64
}

// A Pass is shown the dirty batches through [Pass.Map], and then every batch
// from the log's start through [Pass.Filter]. The caller checks their CRCs.
type Pass struct {
	config       Config
	tombstoneAge time.Duration
	start, dirty int64
	end          int64 // records from here on are left alone
	last         int64 // the offset after the last batch below the run's limit
	keys         keyMap

	now, horizon int64                // in Unix milliseconds; horizon is the delete horizon to stamp
	open         segment.Transactions // among the batches kept so far

	records record.Cursor
	warmed  int // how many of the next records the key map is ready for
	hashes  [64]uint64
	keep    []bool // for each record of the batch in hand
	rebuilt []byte
}

// NewPass starts at the log's first dirty offset.
func NewPass(l *Log, config Config) *Pass {
	p := &Pass{
		config: config, tombstoneAge: l.Policy.TombstoneAge, start: l.Start, dirty: l.Dirty, end: config.Limit,
		keys: keyMap{hash: config.Hash, bound: l.Policy.KeyMapBytes}, open: segment.Transactions{},
	}
	if p.keys.hash == nil {
		p.keys.hash = xxhash.Sum64
	}
	for i := range l.Sealed {
		if s := &l.Sealed[i]; s.Size > 0 && s.Base < config.Limit {
			p.last = min(s.Next, config.Limit)
		}
	}
	p.SetTime(l.Now)
	return p
}

// SetTime says from when new delete horizons count, and which have passed.
func (p *Pass) SetTime(now time.Time) {
	p.now, p.horizon = now.UnixMilli(), now.Add(p.tombstoneAge).Add(time.Millisecond-1).UnixMilli()
}

// Map notes the keys of the next dirty batch, and reports whether it wants more.
func (p *Pass) Map(batch record.Batch) (more bool, err error) {
	if p.beyond(batch) {
		return false, nil
	}
	if batch.Control() || p.config.Outcomes.isAborted(batch) {
		return true, nil
	}
	if err := p.read(batch); err != nil {
		return false, err
	}
	p.records.SkipTo(p.dirty)
	for r := (record.Record{}); p.next(&r); {
		if r.Offset >= p.end || r.Key != nil && !p.keys.put(r.Key, r.Offset) {
			p.end = min(p.end, r.Offset)
			return false, nil
		}
	}
	return true, p.records.Err()
}

func (p *Pass) read(batch record.Batch) error {
	p.warmed = 0
	return p.records.Reset(batch, p.config.BatchBytes)
}

// next decodes the next record, and now and then warms the key map for some more.
func (p *Pass) next(r *record.Record) bool {
	const cachedBytes = 1 << 20 // a smaller map stays in the cache anyway
	if p.warmed == 0 && p.keys.used > cachedBytes {
		for ahead := p.records; p.warmed < len(p.hashes) && ahead.Next(r); p.warmed++ {
			p.hashes[p.warmed] = p.keys.hash(r.Key)
		}
		p.keys.warm(p.hashes[:p.warmed])
	}
	p.warmed = max(p.warmed-1, 0)
	return p.records.Next(r)
}

// beyond reports whether a batch starts at or after the pass's end. It is false for
// every message of format v0 or v1, whose header may hide its first offset.
func (p *Pass) beyond(batch record.Batch) bool {
	return batch.Magic() >= 2 && batch.BaseOffset() >= p.end
}

// End returns the offset up to which the pass cleans: the run's limit, or where
// the map became full.
func (p *Pass) End() int64 { return p.end }

// Open returns the transactions that the batches kept so far leave open.
func (p *Pass) Open() segment.Transactions { return maps.Clone(p.open) }

// Skips reports whether the next segment can go unread, since its summary shows
// that the pass has nothing to take from it or to learn.
func (p *Pass) Skips(s *Segment) bool {
	return p.keys.empty() && s.Next <= p.dirty && s.Base >= p.start &&
		!s.horizonPassed(time.UnixMilli(p.now)) && s.Aborts == 0 && s.OpenSince < 0 && len(p.open) == 0
}
