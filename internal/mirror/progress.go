package mirror

import (
	"maps"
	"sync"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
)

const (
	unknown = -1
	// maxSightings bounds the memory of a partition that is far behind.
	maxSightings = 32
	// troublePatience keeps the errors of an ordinary election out of the status.
	troublePatience = 3 * time.Second
)

// progress is how far one partition's copy has come, as its leader knows. It lags by the time
// since the last moment of which the copy is complete: all that the source then had is committed here.
type progress struct {
	mu        sync.Mutex
	sourceEnd int64      // the source's high watermark when it last answered, or unknown
	sightings []sighting // of ends that are not committed here yet, oldest first
	// completeAt is that moment, or zero if this node has not seen the copy complete.
	completeAt time.Time
	// emptyAt is when the copy last began from an empty log, if this node saw that.
	emptyAt time.Time
	// newest is the time of the last record copied, which stands in for a zero completeAt.
	newest time.Time

	trouble      error // why the last attempt failed
	troubleSince time.Time
}

// A sighting says that the source had nothing beyond an offset at a time.
type sighting struct {
	end int64
	at  time.Time
}

// sighted takes the source's high watermark from the answer to a request that was sent at a time.
func (p *progress) sighted(end int64, at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sourceEnd, p.trouble = end, nil
	last := len(p.sightings) - 1
	switch {
	case last >= 0 && p.sightings[last].end == end:
		p.sightings = p.sightings[:last]
	case len(p.sightings) == maxSightings: // without every other one the lag only seems a little longer
		for i := range maxSightings / 2 {
			p.sightings[i] = p.sightings[2*i]
		}
		p.sightings = p.sightings[:maxSightings/2]
	}
	p.sightings = append(p.sightings, sighting{end, at})
}

// committed takes the high watermark of the copy.
func (p *progress) committed(highWatermark int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	reached := 0
	for ; reached < len(p.sightings) && p.sightings[reached].end <= highWatermark; reached++ {
		p.completeAt = p.sightings[reached].at
	}
	p.sightings = append(p.sightings[:0], p.sightings[reached:]...)
}

func (p *progress) beganEmpty(at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.emptyAt = at
}

func (p *progress) copied(newest time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.newest = newest
}

func (p *progress) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trouble == nil {
		p.troubleSince = time.Now()
	}
	p.trouble = err
}

// tombstonesSince returns the earliest time at which the source can have begun to count delete.retention.ms for a
// tombstone that the copy needs. Such a tombstone was written after the copy was last complete. And the count begins
// only when compaction drops the deleted value, which was after the copy read that value, and so after it was last empty.
func (p *progress) tombstonesSince(topic *metadata.Topic, index int32) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.UnixMilli(max(storedTombstonesSince(topic, index), p.completeAt.UnixMilli(), p.emptyAt.UnixMilli()))
}

func storedTombstonesSince(topic *metadata.Topic, index int32) int64 {
	return max(topic.Mirrored.Created, topic.Mirrored.TombstonesSince[index])
}

// progressTable has the progress of the partitions that this node has led.
type progressTable struct {
	mu    sync.Mutex
	byRef map[metadata.Ref]*progress
}

func (t *progressTable) partition(ref metadata.Ref) *progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byRef == nil {
		t.byRef = map[metadata.Ref]*progress{}
	}
	if t.byRef[ref] == nil {
		t.byRef[ref] = &progress{sourceEnd: unknown}
	}
	return t.byRef[ref]
}

// keepOnly forgets the partitions that are no longer mirrored.
func (t *progressTable) keepOnly(image *metadata.Image) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.byRef, func(ref metadata.Ref, _ *progress) bool {
		topic := image.TopicByID(ref.Topic)
		return topic == nil || topic.Mirrored == nil
	})
}
