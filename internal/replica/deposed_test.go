package replica

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/record"
)

func TestOnlyALeaderThatIsCurrentTellsAClientThatRecordsAreLost(t *testing.T) {
	all, a, _, _ := three(t)
	produce := func(sequence int32) error {
		_, err := a.tryAppend(batchOf(&record.Producer{ID: 1 << 50, BaseSequence: sequence}, record.Record{}), false)
		return err
	}
	fetch := func(offset int64, lastEpoch int32) error {
		_, err := a.replica().Fetch(Fetch{Offset: offset, LeaderEpoch: AnyEpoch, LastEpoch: lastEpoch})
		return err
	}
	const laterEpoch = 7
	endOfLaterEpoch := func() error {
		_, err := a.replica().EndOfEpoch(laterEpoch, AnyEpoch)
		return err
	}
	all.must(produce(0))
	for name, test := range map[string]struct {
		ask     func() error
		verdict error
	}{
		"a later sequence":         {func() error { return produce(5) }, kerr.OutOfOrderSequenceNumber},
		"a later offset":           {func() error { return fetch(5, AnyEpoch) }, kerr.OffsetOutOfRange},
		"a later epoch":            {func() error { return fetch(1, laterEpoch) }, kerr.OffsetOutOfRange},
		"the end of a later epoch": {endOfLaterEpoch, nil},
	} {
		a.outOfTouch = false
		all.wantError(name, test.ask(), test.verdict)
		a.outOfTouch = true
		all.wantError(name+", out of touch", test.ask(), kerr.NotLeaderForPartition)
	}
	all.must(fetch(0, AnyEpoch))
}
