package group

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator/coordinatortest"
	"github.com/kauri/kauri/internal/coordinator/statemachine"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/settings"
	_ "github.com/kauri/kauri/internal/testing/seeded"
)

const (
	session          = 45 * time.Second
	rebalanceTimeout = 5 * time.Minute
)

func same[T any](t rapid.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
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
	// answered sees each response as a client gets it.
	answered func(client string, response kmsg.Response)
}

// newWorld has the topic t, with seven partitions, and Kafka's default settings but for
// the initial rebalance delay.
func newWorld(t rapid.TB, overrides settings.Values) *world {
	values := settings.Values{"group.initial.rebalance.delay.ms": "0"}
	maps.Copy(values, overrides)
	broker, _, err := settings.ResolveBroker(values)
	if err != nil {
		t.Fatalf("%v", err)
	}
	w, ids := &world{answered: func(string, kmsg.Response) {}}, 0
	w.create("t", 7)
	w.World = coordinatortest.New(func(effects *statemachine.Effects) *Machine {
		return New(Config{
			Groups: broker.Groups, Effects: effects, OffsetRetention: func() time.Duration { return broker.Expiry.Offsets },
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

// A classicClient keeps the last answers that it got. One is nil while it waits.
type classicClient struct {
	*world
	name       string
	request    kmsg.JoinGroupRequest
	generation int32
	joined     *kmsg.JoinGroupResponse
	synced     *kmsg.SyncGroupResponse
	abandon    func(time.Time)
}

func (w *world) classic() *classicClient {
	return &classicClient{world: w, name: "c", request: kmsg.JoinGroupRequest{
		Version: 9, Group: "g", ProtocolType: "consumer", Protocols: protocols("range", 0),
		SessionTimeoutMillis: int32(session.Milliseconds()), RebalanceTimeoutMillis: int32(rebalanceTimeout.Milliseconds()),
	}}
}

// protocols subscribes to t under each name of a comma-separated list.
func protocols(names string, userDataBytes int) (all []kmsg.JoinGroupRequestProtocol) {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{"t"}, UserData: make([]byte, userDataBytes)}
	for name := range strings.SplitSeq(names, ",") {
		all = append(all, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return all
}

func (c *classicClient) joinOnce() {
	c.joined = nil
	c.Do(func(m *Machine) {
		c.abandon = m.JoinGroup(c.Now, Client{ID: c.name}, new(c.request), func(r *kmsg.JoinGroupResponse) {
			c.joined = r
			c.answered(c.name, r)
			if r.ErrorCode == 0 || r.ErrorCode == kerr.MemberIDRequired.Code {
				c.request.MemberID, c.generation = r.MemberID, r.Generation
			}
		})
	})
}

func (c *classicClient) join() *classicClient {
	c.joinOnce()
	if c.joined != nil && c.joined.ErrorCode == kerr.MemberIDRequired.Code {
		c.joinOnce()
	}
	return c
}

// sync sends SyncGroup. A leader assigns the seven partitions round-robin.
func (c *classicClient) sync() *classicClient {
	q := &kmsg.SyncGroupRequest{Group: "g", Generation: c.generation, MemberID: c.request.MemberID, InstanceID: c.request.InstanceID}
	for i, m := range c.joined.Members {
		assigned := kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID}
		for p := i; p < 7; p += len(c.joined.Members) {
			assigned.MemberAssignment = append(assigned.MemberAssignment, byte(p))
		}
		q.GroupAssignment = append(q.GroupAssignment, assigned)
	}
	c.synced = nil
	reply := func(r *kmsg.SyncGroupResponse) {
		c.synced = r
		c.answered(c.name, r)
	}
	c.Do(func(m *Machine) { m.SyncGroup(c.Now, q, reply) })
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
		c.answered(c.name, m.LeaveGroup(c.Now, &kmsg.LeaveGroupRequest{Group: "g", MemberID: c.request.MemberID}))
	})
}
