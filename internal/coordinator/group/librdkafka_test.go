package group

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// These are the requests of librdkafka 2.16 when it unsubscribes during a revocation
// and then subscribes again.
func TestAMemberThatHasLeftJoinsAgainWithOnlyItsSubscription(t *testing.T) {
	w := newWorld(t, nil)
	send := func(q kmsg.ConsumerGroupHeartbeatRequest) (response *kmsg.ConsumerGroupHeartbeatResponse) {
		t.Helper()
		q.Version, q.Group, q.MemberID = 1, "g", "a"
		w.Do(func(m *Machine) { response = m.ConsumerHeartbeat(w.Now, Client{}, &q) })
		same(t, "error code", response.ErrorCode, 0)
		return response
	}
	send(kmsg.ConsumerGroupHeartbeatRequest{
		RebalanceTimeoutMillis: 1000, SubscribedTopicNames: []string{"t"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	})
	send(kmsg.ConsumerGroupHeartbeatRequest{MemberEpoch: leaveEpoch, RebalanceTimeoutMillis: -1})
	joined := send(kmsg.ConsumerGroupHeartbeatRequest{RebalanceTimeoutMillis: -1, SubscribedTopicNames: []string{"t"}, SubscribedTopicRegex: new("")})
	same(t, "partitions", joined.Assignment.Topics[0].Partitions, []int32{0, 1, 2, 3, 4, 5, 6})
}
