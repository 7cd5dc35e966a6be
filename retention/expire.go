package retention

import "time"

// Segment is what a decision needs to know of a segment.
type Segment struct {
	Base   int64     // its lowest possible offset
	End    int64     // the next segment's Base, or the log's end
	Bytes  int64     // the size of its .log file
	Newest time.Time // its largest timestamp, or the file's time if no record has one
}

// Expired returns how many segments may go, from the front. segments is the
// whole log, oldest first; the last may go too, unless it is empty. below is a cap,
// such as the high watermark: no segment goes that holds an offset at or above it.
func (p Policy) Expired(segments []Segment, now time.Time, below int64) int {
	var total int64
	for _, s := range segments {
		total += s.Bytes
	}
	for i, s := range segments {
		total -= s.Bytes
		tooLarge := p.MaxBytes > 0 && total >= p.MaxBytes
		tooOld := p.MaxAge > 0 && (s.Bytes == 0 || now.Sub(s.Newest) > p.MaxAge)
		if !tooLarge && !tooOld || s.End > below || s.End == s.Base {
			return i
		}
	}
	return len(segments)
}
