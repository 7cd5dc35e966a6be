package group

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/coordinatortest"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/settings"
	_ "github.com/kauri/kauri/internal/testing/seeded"
)

const (
	session          = 45 * time.Second
	rebalanceTimeout = 5 * time.Minute
	week             = 7 * 24 * time.Hour
)

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func same[T any](t failer, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func wantCode(t failer, what string, got int16, want *kerr.Error) {
	t.Helper()
	if kerr.TypedErrorForCode(got) != want {
		t.Fatalf("%s: got %v, want %v", what, kerr.ErrorForCode(got), want)
	}
}

type cluster struct{ image *metadata.Image }

func (m *cluster) apply(c metadata.Command) {
	if m.image == nil {
		m.image = metadata.NewImage()
		m.apply(metadata.RegisterBroker{})
	}
	var err error
	if m.image, err = m.image.Apply(m.image.Index+1, c); err != nil {
		panic(err)
	}
}

// create makes a topic whose id starts with its name.
func (m *cluster) create(name string, partitions int) {
	var id metadata.ID
	copy(id[:], name)
	if m.image != nil {
		id[15] = byte(m.image.Deletions())
	}
	m.apply(metadata.CreateTopic{Name: name, ID: id, Placement: metadata.Placement{Count: int32(partitions), Replicas: 1, Limit: 1 << 20}})
}

type world struct {
	*coordinatortest.World[*Machine]
	cluster
	t failer
}

// newWorld has the topic t, with seven partitions, and Kafka's default settings.
func newWorld(t failer, overrides ...string) *world {
	values := settings.Values{"group.initial.rebalance.delay.ms": "0"}
	for _, override := range overrides {
		name, value, _ := strings.Cut(override, "=")
		values[name] = value
	}
	broker, _, err := settings.ResolveBroker(values)
	if err != nil {
		t.Fatalf("%v", err)
	}
	w, ids := &world{t: t}, 0
	w.create("t", 7)
	w.World = coordinatortest.New(func(journal *coordinator.Journal) *Machine {
		return New(Config{
			Groups: broker.Groups, Journal: journal, OffsetRetention: func() time.Duration { return broker.Expiry.Offsets },
			Image: func() *metadata.Image { return w.image }, NewID: func() string { ids++; return fmt.Sprintf("%04d", ids) },
		})
	})
	return w
}

func (w *world) state() string {
	listed := w.Machine.List()
	if len(listed) == 0 {
		return "absent"
	}
	return listed[0].GroupState
}

func (w *world) commitIn(transaction *coordinator.Transaction, member string, generation int32, instance *string, offset int64) (code int16) {
	w.Do(func(m *Machine) {
		code = m.Commit(w.Now, &kmsg.OffsetCommitRequest{
			Version: 9, Group: "g", MemberID: member, Generation: generation, InstanceID: instance,
			Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}}},
		}, transaction).Topics[0].Partitions[0].ErrorCode
	})
	return code
}

func (w *world) fetch(stable bool) kmsg.OffsetFetchResponseGroupTopicPartition {
	q := &kmsg.OffsetFetchRequestGroup{Group: "g", MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: "t", Partitions: []int32{0}}}}
	return w.Machine.FetchOffsets(q, stable).Topics[0].Partitions[0]
}

// A classicClient keeps the last answers that it got. One is nil while it waits.
type classicClient struct {
	*world
	request    kmsg.JoinGroupRequest
	generation int32
	joined     *kmsg.JoinGroupResponse
	synced     *kmsg.SyncGroupResponse
	abandon    func(time.Time)
}

func (w *world) classic(protocols ...string) *classicClient {
	c := &classicClient{world: w, request: kmsg.JoinGroupRequest{
		Version: 9, Group: "g", ProtocolType: "consumer",
		SessionTimeoutMillis: int32(session.Milliseconds()), RebalanceTimeoutMillis: int32(rebalanceTimeout.Milliseconds()),
	}}
	if protocols == nil {
		protocols = []string{"range"}
	}
	for _, name := range protocols {
		subscription := kmsg.ConsumerMemberMetadata{Topics: []string{"t"}}
		c.request.Protocols = append(c.request.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return c
}

func (w *world) static(instance string) *classicClient {
	c := w.classic()
	c.request.InstanceID = &instance
	return c
}

func (c *classicClient) joinOnce() {
	c.joined = nil
	c.Do(func(m *Machine) {
		c.abandon = m.JoinGroup(c.Now, Client{ID: "c"}, new(c.request), func(r *kmsg.JoinGroupResponse) {
			if c.joined = r; r.ErrorCode == 0 || r.ErrorCode == kerr.MemberIDRequired.Code {
				c.request.MemberID, c.generation = r.MemberID, r.Generation
			}
		})
	})
}

func (c *classicClient) join() *classicClient {
	if c.joinOnce(); c.joined != nil && c.joined.ErrorCode == kerr.MemberIDRequired.Code {
		c.joinOnce()
	}
	return c
}

// sync sends, from a leader, a plan that deals seven partitions round.
func (c *classicClient) sync() *classicClient {
	q := &kmsg.SyncGroupRequest{Group: "g", Generation: c.generation, MemberID: c.request.MemberID, InstanceID: c.request.InstanceID}
	for i, m := range c.joined.Members {
		part := kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID}
		for p := i; p < 7; p += len(c.joined.Members) {
			part.MemberAssignment = append(part.MemberAssignment, byte(p))
		}
		q.GroupAssignment = append(q.GroupAssignment, part)
	}
	c.synced = nil
	c.Do(func(m *Machine) { m.SyncGroup(c.Now, q, func(r *kmsg.SyncGroupResponse) { c.synced = r }) })
	return c
}

func (c *classicClient) heartbeat() (code int16) {
	c.Do(func(m *Machine) {
		code = kerrors.Code(m.Heartbeat(c.Now, &kmsg.HeartbeatRequest{Group: "g", Generation: c.generation, MemberID: c.request.MemberID, InstanceID: c.request.InstanceID}))
	})
	return code
}

func (c *classicClient) leave() {
	c.Do(func(m *Machine) {
		m.LeaveGroup(c.Now, &kmsg.LeaveGroupRequest{Group: "g", MemberID: c.request.MemberID})
	})
}

func (c *classicClient) commit(offset int64) int16 {
	return c.commitIn(nil, c.request.MemberID, c.generation, c.request.InstanceID, offset)
}

// settle takes clients through a rebalance, the newest first.
func settle(t *testing.T, clients ...*classicClient) {
	t.Helper()
	for i := len(clients) - 1; i >= 0; i-- {
		clients[i].join()
	}
	for _, c := range clients {
		wantCode(t, "join", c.joined.ErrorCode, nil)
		c.sync()
	}
	same(t, "state", clients[0].state(), "Stable")
}

// beat lets time pass while clients heartbeat.
func (w *world) beat(d time.Duration, clients ...*classicClient) {
	for step := min(d, session/2); d > 0; d -= step {
		for _, c := range clients {
			c.heartbeat()
		}
		w.Advance(min(step, d))
	}
}
