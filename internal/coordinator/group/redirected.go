package group

// A consumer that is redirected from a mirror's source still takes itself for a member of its group, and goes on
// fetching here. Kafka would tell such a stranger that it is unknown, and refuse its commits. It would then join anew and
// read those records again, and under the consumer protocol Java's client would fail for good.
//
// So until the group has first formed here, a stranger is led through an orderly rebalance instead: it is asked to give up its
// partitions, its commit is accepted, and only then is it told to join. Nothing is stored for it.

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// redirectionTime is for how long after a promotion such consumers are expected.
const redirectionTime = 24 * time.Hour

// expectsRedirected reports whether a member that a group does not know may come from a mirror's source.
func (m *Machine) expectsRedirected(now time.Time, id string) bool {
	image, g := m.config.Image(), m.groups[id]
	hasFormed := g != nil && (g.consumer != nil || g.classic != nil && g.classic.generation > 0)
	return !hasFormed && (image.Mirror != nil || image.PromotedAt > 0 && now.Sub(time.UnixMilli(image.PromotedAt)) < redirectionTime)
}

// revokeRedirected answers the heartbeat of such a member of the consumer protocol.
func (m *Machine) revokeRedirected(q *kmsg.ConsumerGroupHeartbeatRequest, response *kmsg.ConsumerGroupHeartbeatResponse) error {
	if q.Topics != nil && len(ownedIn(q)) == 0 {
		return errUnknownMember
	}
	response.MemberID, response.MemberEpoch = &q.MemberID, q.MemberEpoch
	response.HeartbeatIntervalMillis = int32(m.config.ConsumerHeartbeat.Milliseconds())
	response.Assignment = new(kmsg.ConsumerGroupHeartbeatResponseAssignment)
	return nil
}
