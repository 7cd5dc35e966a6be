package mirror_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestACopiedCommitNeverPassesTheCopiedEnd(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 1)
	p.source.produce("t", "a", "b")
	p.start()
	p.target.catchUp()
	p.sourceBroker.Fail(int16(kmsg.Fetch), kerr.KafkaStorageError.Code, 1<<30)
	p.target.awaitProblem("KAFKA_STORAGE_ERROR")
	p.source.produce("t", "c", "d")
	p.source.commit("g", "t", 4)
	p.target.awaitCommit("g", "t", 2)

	p.sourceBroker.Mend()
	p.target.awaitCommit("g", "t", 4)
	p.source.commit("g", "t", 1)
	p.target.awaitCommit("g", "t", 1)
	offsets, err := p.target.admin.FetchOffsets(p.target.ctx, "g")
	must(t, err)
	same(t, "metadata", offsets["t"][0].Metadata, "note")
}

func TestAGroupThatIsInUseHereIsNeverOverwritten(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 1)
	p.source.produce("t", "a", "b", "c")
	groups := []string{"has-members", "has-committed", "idle"}
	for _, group := range groups {
		p.source.commit(group, "t", 1)
	}
	p.start()
	for _, group := range groups {
		p.target.awaitCommit(group, "t", 1)
	}
	p.target.commit("has-committed", "t", 2)
	p.targetBroker.Restart()
	member := p.target.newClient(kgo.ConsumerGroup("has-members"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(), kgo.SessionTimeout(time.Minute))
	same(t, "what a member reads", p.target.poll(member, 2), []string{"b", "c"})

	for _, group := range groups {
		p.source.commit(group, "t", 3)
	}
	p.target.awaitCommit("idle", "t", 3)
	p.target.awaitNote("keep their own offsets: has-committed, has-members.")
	same(t, "offsets", []int64{p.target.committed("has-members", "t"), p.target.committed("has-committed", "t")}, []int64{1, 2})

	_, err := p.target.admin.DeleteGroup(p.target.ctx, "has-committed")
	must(t, err)
	says(t, p.target.promote().Notes, "have kept their own offsets: has-members.")
	same(t, "offset", p.target.committed("has-committed", "t"), 3)
}
