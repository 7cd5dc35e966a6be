package group

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// librdkafka gives up on a heartbeat after one interval. An assignment is sent only
// once, so one whose answer comes later than that leaves its partitions without a reader.
func TestAMemberThatWaitsForPartitionsKeepsTheConfiguredInterval(t *testing.T) {
	w := newWorld(t)
	for _, member := range []string{"holds all", "waits for some"} {
		var response *kmsg.ConsumerGroupHeartbeatResponse
		w.Do(func(m *Machine) {
			response = m.ConsumerHeartbeat(w.Now, Client{}, &kmsg.ConsumerGroupHeartbeatRequest{
				Version: 1, Group: "g", MemberID: member, RebalanceTimeoutMillis: 1000,
				SubscribedTopicNames: []string{"t"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
			})
		})
		wantCode(t, member, response.ErrorCode, nil)
		same(t, "the interval of the member that "+member, response.HeartbeatIntervalMillis, 5000)
	}
	same(t, "state", w.state(), "Reconciling")
}

// These are the requests of librdkafka 2.16 when it unsubscribes during a revocation
// and then subscribes again.
func TestAMemberThatHasLeftJoinsAgainWithOnlyItsSubscription(t *testing.T) {
	w := newWorld(t)
	send := func(q kmsg.ConsumerGroupHeartbeatRequest) (response *kmsg.ConsumerGroupHeartbeatResponse) {
		t.Helper()
		q.Version, q.Group, q.MemberID = 1, "g", "a"
		w.Do(func(m *Machine) { response = m.ConsumerHeartbeat(w.Now, Client{}, &q) })
		wantCode(t, "heartbeat", response.ErrorCode, nil)
		return response
	}
	send(kmsg.ConsumerGroupHeartbeatRequest{
		RebalanceTimeoutMillis: 1000, SubscribedTopicNames: []string{"t"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	})
	send(kmsg.ConsumerGroupHeartbeatRequest{MemberEpoch: leaveEpoch, RebalanceTimeoutMillis: -1})
	joined := send(kmsg.ConsumerGroupHeartbeatRequest{RebalanceTimeoutMillis: -1, SubscribedTopicNames: []string{"t"}, SubscribedTopicRegex: new("")})
	same(t, "partitions", joined.Assignment.Topics[0].Partitions, []int32{0, 1, 2, 3, 4, 5, 6})
}
