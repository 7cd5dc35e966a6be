package group

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator/statemachine"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/testing/scenario"
	"github.com/kauri/kauri/record"
)

// TestScenarios runs testdata/*.txt, whose commands testdata/README.md lists.
func TestScenarios(t *testing.T) {
	scenario.Run(t, func(script *scenario.Script) scenario.Verbs {
		s := &story{Script: script, classics: map[string]*classicClient{}, consumers: map[string]*consumerClient{}}
		s.configure()
		return scenario.Verbs{
			"join":      s.join,
			"sync":      s.sync,
			"heartbeat": func() { s.Printf("%s <- Heartbeat %s", s.Args[0], codeName(s.classics[s.Args[0]].heartbeat())) },
			"leave":     func() { s.classics[s.Args[0]].leave() },

			"consumer-heartbeat": s.consumerHeartbeat,
			"revoke":             func() { s.consumers[s.Args[0]].act() },

			"commit":       s.commit,
			"fetch":        s.fetch,
			"marker":       func() { s.Marker(int64(s.Int(s.Option("producer", ""))), s.Args[0] == "commit") },
			"describe":     s.describe,
			"delete-group": func() { s.Printf("DeleteGroups %s", codeName(kerrors.Code(s.Machine.DeleteGroup("g")))) },

			"settings":     s.configure,
			"create-topic": func() { s.create(s.Args[0], s.Int(s.Option("partitions", "1"))) },
			"delete-topic": func() { s.apply(metadata.DeleteTopic{ID: s.image.Topic(s.Args[0]).ID}) },
			"advance":      s.advance,
			"disk":         func() { s.Full = s.Args[0] == "full" },
			"crash": func() {
				s.Restart(!slices.Contains(s.Args, "uncompacted"))
				s.Printf("replayed %d record(s)", s.Records())
			},
		}
	})
}

// A story is a world whose clients a script drives by name.
type story struct {
	*scenario.Script
	*world
	classics  map[string]*classicClient
	consumers map[string]*consumerClient
}

func (s *story) configure() {
	s.world = newWorld(s, s.Options)
	s.answered = s.print
	clear(s.Options)
}

func codeName(code int16) string {
	if code == 0 {
		return "ok"
	}
	return kerr.TypedErrorForCode(code).Message
}

func (s *story) print(client string, response kmsg.Response) {
	var code int16
	var details string
	switch r := response.(type) {
	case *kmsg.JoinGroupResponse:
		code = r.ErrorCode
		details = fmt.Sprintf(" member=%s generation=%d protocol=%s leader=%s", r.MemberID, r.Generation, text(r.Protocol), r.LeaderID)
		if r.SkipAssignment {
			details += " skip-assignment"
		}
		for _, m := range r.Members {
			details += "\n       with the subscription of " + m.MemberID
		}
	case *kmsg.SyncGroupResponse:
		code, details = r.ErrorCode, fmt.Sprintf(" assignment=%d", r.MemberAssignment)
	case *kmsg.LeaveGroupResponse:
		code = r.ErrorCode
	case *kmsg.ConsumerGroupHeartbeatResponse:
		code, details = r.ErrorCode, fmt.Sprintf(" epoch=%d interval=%v", r.MemberEpoch, millis(r.HeartbeatIntervalMillis))
		if r.Assignment != nil {
			details += fmt.Sprintf(" assignment=[%s]", show([]records.Assignment{s.consumers[client].told}))
		}
	}
	if code != 0 {
		details = ""
	}
	s.Printf("%s <- %s %s%s", client, kmsg.NameForKey(response.Key()), codeName(code), details)
}

func (s *story) join() {
	c := cmp.Or(s.classics[s.Args[0]], s.classic())
	c.name, s.classics[s.Args[0]] = s.Args[0], c
	q := &c.request
	q.Version = int16(s.Int(s.Option("version", "9")))
	q.Group, q.MemberID, q.ProtocolType = s.Option("group", "g"), s.Option("member", q.MemberID), s.Option("type", "consumer")
	q.InstanceID = nullable(s.Option("instance", text(q.InstanceID)) + strings.Repeat("x", s.Int(s.Option("instance-bytes", "0"))))
	q.Protocols = protocols(s.Option("protocols", "range"), s.Int(s.Option("metadata-bytes", "0")))
	q.SessionTimeoutMillis = int32(s.Duration(s.Option("session", session.String())).Milliseconds())
	q.RebalanceTimeoutMillis = int32(s.Duration(s.Option("rebalance-timeout", rebalanceTimeout.String())).Milliseconds())
	if c.join().joined == nil {
		s.Printf("%s waits in JoinGroup", c.name)
	}
}

func (s *story) sync() {
	if c := s.classics[s.Args[0]]; c.sync().synced == nil {
		s.Printf("%s waits in SyncGroup", c.name)
	}
}

func (s *story) consumerHeartbeat() {
	c := cmp.Or(s.consumers[s.Args[0]], s.consumer(s.Args[0], strings.Fields(s.Option("topic", ""))...))
	s.consumers[c.id] = c
	c.instance, c.regex = nullable(s.Option("instance", text(c.instance))), nullable(s.Option("regex", text(c.regex)))
	c.epoch = int32(s.Int(s.Option("epoch", fmt.Sprint(c.epoch))))
	s.print(c.id, c.beat())
}

func (s *story) commit() {
	q := &kmsg.OffsetCommitRequest{Version: 9, Group: "g", Generation: -1}
	if c := s.classics[s.Args[0]]; c != nil {
		q.MemberID, q.Generation, q.InstanceID = c.request.MemberID, c.generation, c.request.InstanceID
	} else if c := s.consumers[s.Args[0]]; c != nil {
		q.MemberID, q.Generation = c.id, c.epoch
	}
	q.Generation = int32(s.Int(s.Option("generation", s.Option("epoch", fmt.Sprint(q.Generation)))))
	offset := kmsg.OffsetCommitRequestTopicPartition{Offset: int64(s.Int(s.Option("offset", "")))}
	q.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{offset}}}
	api, transaction := "OffsetCommit", (*statemachine.Transaction)(nil)
	if id := s.Option("producer", ""); id != "" {
		api, transaction = "TxnOffsetCommit", &statemachine.Transaction{Producer: record.Producer{ID: int64(s.Int(id))}}
	}
	var code int16
	if !s.Do(func(m *Machine) { code = m.Commit(s.Now, q, transaction).Topics[0].Partitions[0].ErrorCode }) {
		code = kerr.CoordinatorNotAvailable.Code
	}
	s.Printf("%s <- %s %s", s.Args[0], api, codeName(code))
}

func (s *story) fetch() {
	q := &kmsg.OffsetFetchRequestGroup{Group: "g", MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: "t", Partitions: []int32{0}}}}
	p := s.Machine.FetchOffsets(q, slices.Contains(s.Args, "require-stable")).Topics[0].Partitions[0]
	s.Printf("OffsetFetch %s offset=%d metadata=%q", codeName(p.ErrorCode), p.Offset, *p.Metadata)
}

func (s *story) describe() {
	s.Printf("the group is %s", s.state())
	for _, g := range s.Machine.List() {
		s.Printf("  type=%s", g.GroupType)
	}
	for _, m := range s.Machine.DescribeClassic("g", 6).Members {
		s.Printf("  member=%s assignment=%v", m.MemberID, m.MemberAssignment)
	}
	for _, m := range s.Machine.DescribeConsumer("g").Members {
		s.Printf("  member=%s epoch=%d", m.MemberID, m.MemberEpoch)
	}
}

// advance lets time pass, while some clients send heartbeats whose answers are not shown.
func (s *story) advance() {
	heartbeating := strings.FieldsFunc(s.Option("heartbeating", ""), func(r rune) bool { return r == ',' })
	for left := s.Duration(s.Args[0]); left > 0; left -= session / 2 {
		for _, name := range heartbeating {
			if c := s.classics[name]; c != nil {
				c.heartbeat()
			} else {
				s.consumers[name].beat()
			}
		}
		s.Advance(min(left, session/2))
	}
}
