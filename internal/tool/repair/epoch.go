package repair

import (
	"sort"

	"github.com/kauri/kauri/internal/store/kafkadir"
)

// noEpoch is the leader epoch of a batch that no broker wrote.
const noEpoch = -1

// An epochHistory is the contents of Kafka's leader-epoch-checkpoint.
type epochHistory []kafkadir.Epoch

// at returns the leader epoch under which an offset was written, or noEpoch.
func (h epochHistory) at(offset int64) int32 {
	n := sort.Search(len(h), func(i int) bool { return h[i].Start > offset })
	if n == 0 {
		return noEpoch
	}
	return h[n-1].Number
}
