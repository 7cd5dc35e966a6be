package journal

import (
	"cmp"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// A Place is how far a log has come. Unlike its end offset, that never goes back.
type Place struct {
	Cuts int64 // how often the log's end was truncated
	Base int64 // of the last segment
	Size int64 // of the batches in that segment
}

// PlaceOf returns the place of a log that has this mark, and whose last segment is tail.
func PlaceOf(mark manifest.Mark, tail segment.Summary) Place {
	return Place{mark.Cuts, tail.Base, tail.Size}
}

func (p Place) before(other Place) bool {
	return cmp.Or(cmp.Compare(p.Cuts, other.Cuts), cmp.Compare(p.Base, other.Base), cmp.Compare(p.Size, other.Size)) < 0
}

// sameSegment reports whether a position means the same bytes at both places.
func (p Place) sameSegment(other Place) bool { return p.Cuts == other.Cuts && p.Base == other.Base }
