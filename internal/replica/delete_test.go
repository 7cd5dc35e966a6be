package replica

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

// tryDeleteBefore does not wait for the followers.
func (n *node) tryDeleteBefore(offset int64) error {
	hasty, cancel := context.WithCancel(context.Background())
	cancel()
	_, err := n.replica().DeleteBefore(hasty, offset)
	return err
}

func TestADeletionWaitsForAnEligibleReplica(t *testing.T) {
	all, a, b, c := three(t)
	a.write("x")
	all.converge()
	c.die()
	b.die()
	all.want("eligible", all.role().Eligible, []int32{1})
	all.wantError("deleting, while it is down", a.tryDeleteBefore(1), kerr.RequestTimedOut)
	b.start()
	all.converge()
	all.must(a.tryDeleteBefore(1))
}

func TestADeletionWaitsForAFollowerThatIsProposedForTheISR(t *testing.T) {
	all, a, b, c := three(t)
	a.write("x")
	all.converge()
	b.die()
	b.start()
	all.spread()
	fetchAll(2, c, b)
	all.want("requests", len(a.requests(0)), 1)
	all.wantError("deleting, before any follower has", a.tryDeleteBefore(1), kerr.RequestTimedOut)
	fetchAll(2, c)
	all.wantError("deleting, before the proposed one has", a.tryDeleteBefore(1), kerr.RequestTimedOut)
	fetchAll(2, b)
	all.must(a.tryDeleteBefore(1))
}

func TestAFollowerWithDeletedRecordsStaysOutOfTheISR(t *testing.T) {
	all, a, b, c := three(t)
	a.write("x")
	all.converge()
	b.die()
	all.wantError("deleting, before the follower has", a.tryDeleteBefore(1), kerr.RequestTimedOut)
	fetchAll(2, c)
	all.must(a.tryDeleteBefore(1))

	b.start()
	all.spread()
	b.fetch() // which says where its log started before it heard the answer
	all.commit(a.requests(0)...)
	all.want("in sync, with the old start", all.role().ISR, []int32{0, 2})
	all.converge()
	all.want("in sync, with the new start", all.role().ISR, []int32{0, 2, 1})
}
