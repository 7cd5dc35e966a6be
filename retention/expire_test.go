package retention_test

import (
	"math"
	"testing"
	"time"

	"github.com/kauri/kauri/retention"
)

func TestExpired(t *testing.T) {
	now := time.Unix(1e9, 0)
	// Each segment has 10 offsets and 100 bytes, and is so many hours old.
	aged := func(hours ...int) (segments []retention.Segment) {
		for i, age := range hours {
			base := int64(10 * i)
			segments = append(segments, retention.Segment{Base: base, End: base + 10, Bytes: 100, Newest: now.Add(-time.Duration(age) * time.Hour)})
		}
		return segments
	}
	emptied := aged(0, 9, 0)
	emptied[0].Bytes = 0
	const all = math.MaxInt64
	byAge := retention.Policy{MaxAge: 2 * time.Hour}

	for name, c := range map[string]struct {
		policy   retention.Policy
		segments []retention.Segment
		below    int64
		want     int
	}{
		"no segments":                  {byAge, nil, all, 0},
		"the zero policy":              {retention.Policy{}, aged(9, 9), all, 0},
		"exactly MaxAge stays":         {byAge, aged(3, 2, 1), all, 1},
		"only from the front":          {byAge, aged(3, 1, 3), all, 1},
		"the last goes too":            {byAge, aged(3, 3), all, 2},
		"an empty last stays":          {byAge, append(aged(3), retention.Segment{Base: 10, End: 10}), all, 1},
		"one that compaction emptied":  {byAge, emptied, all, 2},
		"the cap at a segment's end":   {byAge, aged(3, 3, 3), 20, 2},
		"the cap inside a segment":     {byAge, aged(3, 3, 3), 19, 1},
		"exactly MaxBytes is left":     {retention.Policy{MaxBytes: 200}, aged(0, 0, 0), all, 1},
		"less than MaxBytes is not":    {retention.Policy{MaxBytes: 201}, aged(0, 0, 0), all, 0},
		"the future holds back age":    {byAge, aged(-9, 3), all, 0},
		"size passes it, and then age": {retention.Policy{MaxAge: 2 * time.Hour, MaxBytes: 200}, aged(-9, 3, 1), all, 2},
	} {
		if got := c.policy.Expired(c.segments, now, c.below); got != c.want {
			t.Errorf("%s: %d segments expire, want %d", name, got, c.want)
		}
	}
}
