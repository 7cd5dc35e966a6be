package replica

import (
	"slices"
	"sort"

	"github.com/kauri/kauri/internal/store/kafkadir"
)

// epochs says which leader wrote which part of a log. Numbers rise, and starts
// do not fall. Its methods leave it unchanged.
type epochs []kafkadir.Epoch

// An EpochEnd is an epoch and the offset after its last record.
type EpochEnd struct {
	Epoch int32
	End   int64
}

var unknownEpoch = EpochEnd{none, none}

func (e epochs) latest() int32 {
	if len(e) == 0 {
		return none
	}
	return e[len(e)-1].Number
}

// sameEnd reports whether two states of one log's history are equal. A history changes
// only at its end, so that is all there is to compare.
func (e epochs) sameEnd(other epochs) bool {
	return len(e) == len(other) && (len(e) == 0 || e[len(e)-1] == other[len(e)-1])
}

// with returns the history in which an epoch starts at an offset. Epochs that
// contradict it go, also those that wrote nothing.
func (e epochs) with(number int32, start int64) epochs {
	for number >= 0 && len(e) > 0 && e.latest() != number && (e.latest() > number || e[len(e)-1].Start >= start) {
		e = e[:len(e)-1]
	}
	if number < 0 || number == e.latest() {
		return e
	}
	return append(slices.Clip(e), kafkadir.Epoch{Number: number, Start: start})
}

// below returns the epochs that wrote anything below an offset.
func (e epochs) below(offset int64) epochs {
	return e[:sort.Search(len(e), func(i int) bool { return e[i].Start >= offset })]
}

// at returns the epoch that wrote an offset.
func (e epochs) at(offset int64) int32 {
	return e.below(offset + 1).latest()
}

// endOf returns the last epoch not above number, and where it ends.
func (e epochs) endOf(number int32, logEnd int64) EpochEnd {
	next := sort.Search(len(e), func(i int) bool { return e[i].Number > number })
	switch {
	case number < 0:
		return unknownEpoch
	case number == e.latest():
		return EpochEnd{number, logEnd}
	case next == len(e):
		return unknownEpoch
	case next == 0:
		return EpochEnd{number, e[0].Start}
	}
	return EpochEnd{e[next-1].Number, e[next].Start}
}
