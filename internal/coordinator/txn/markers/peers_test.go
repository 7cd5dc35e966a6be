package markers

import (
	"slices"
	"testing"

	"github.com/kauri/kauri/internal/cluster/metadata"
)

func TestMarkersThatComeAfterTheirRetryAreNotWritten(t *testing.T) {
	var f fence
	var written []int
	for i, sent := range []stamp{
		{From: metadata.Incarnation{ID: 1, Epoch: 5}, GivenUp: 1},
		{From: metadata.Incarnation{ID: 1, Epoch: 5}},
		{From: metadata.Incarnation{ID: 2, Epoch: 3}},
		{From: metadata.Incarnation{ID: 1, Epoch: 9}},
		{From: metadata.Incarnation{ID: 1, Epoch: 5}, GivenUp: 2},
	} {
		f.unlessLate(sent, func() { written = append(written, i) })
	}
	if !slices.Equal(written, []int{0, 2, 3}) {
		t.Fatal(written)
	}
}
