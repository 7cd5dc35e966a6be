package partition

import "iter"

// A Segment is one .log file of a log. Disk space comes back a segment at a time.
type Segment struct {
	Base  int64 // its lowest possible offset
	End   int64 // the next segment's Base, or the log's end
	Bytes int64 // of its batches
}

// Segments yields the segments, oldest first, as they are when the loop starts.
// [Log.TruncateBefore] at one's End deletes it and those before it.
func (l *Log) Segments() iter.Seq[Segment] {
	return func(yield func(Segment) bool) {
		v := l.latest()
		for seg := range v.segmentsFrom(0) {
			summary, end := v.extent(seg)
			if !yield(Segment{Base: seg.Base, End: end, Bytes: summary.Size}) {
				return
			}
		}
	}
}
