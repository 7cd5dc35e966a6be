package replica

import (
	"math"
	"testing"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/record"
)

func firstBatchAt(id int64, sequence int32) record.Batch {
	return batchOf(&record.Producer{ID: id, BaseSequence: sequence}, record.Record{})
}

func TestABatchThatWasTurnedAwayUnderItsTopicsIDIsNotOvertakenWhereSequencesWrap(t *testing.T) {
	all, a, _, _ := three(t)
	a.manager.TurnAway("", topicID, 0, firstBatchAt(5, math.MaxInt32))
	_, err := a.tryAppend(firstBatchAt(5, 0), true)
	all.wantError("the one behind it", err, ErrOvertakes)
	for _, sequence := range []int32{math.MaxInt32, 0} {
		_, err = a.tryAppend(firstBatchAt(5, sequence), true)
		all.must(err)
	}
}

func TestOnlySoManyProducersThatWereTurnedAwayAreRemembered(t *testing.T) {
	all, a, _, _ := three(t)
	const last = 2 * maxTurnedAway
	for id := range int64(last + 1) {
		a.manager.TurnAway("t", metadata.ID{}, 0, firstBatchAt(id, 0))
	}
	_, oldest := a.tryAppend(firstBatchAt(0, 1), true)
	_, recent := a.tryAppend(firstBatchAt(last-1, 1), true)
	all.want("the oldest and a recent one", []error{oldest, recent}, []error{nil, ErrOvertakes})
}
