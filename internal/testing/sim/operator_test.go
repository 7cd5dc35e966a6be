package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/testing/history"
	"github.com/kauri/kauri/internal/testing/workload"
)

// An operator changes the cluster, one step after another, and knows nothing of the faults. So any
// step may fail, or take effect late. It never leaves fewer than three voters, nor fewer than three
// replicas of a partition whose progress is checked.
type operator struct {
	*simulation
	dice   dice
	topics *sideTopics
	client *kgo.Client
	admin  *kadm.Client
	stop   func()
	done   map[string]int // the steps that have succeeded
}

var operatorSteps = map[string]func(*operator, context.Context) error{
	"reassign":           (*operator).reassign,
	"drain":              (*operator).drain,
	"move away and back": (*operator).moveAwayAndBack,
	"elect":              (*operator).electPreferred,
	"promote or demote":  (*operator).changeVote,
	"change a setting":   (*operator).changeSetting,
	"purge":              (*operator).purge,
	"recreate a topic":   (*operator).recreateTopic,
}

// errNotApplicable is for a step that the cluster's size or state leaves no room for.
var errNotApplicable = errors.New("not applicable")

func (s *simulation) startOperator(d dice, topics *sideTopics) *operator {
	o := &operator{simulation: s, dice: d, topics: topics, client: s.clients.New(), done: map[string]int{}}
	o.admin = kadm.NewClient(o.client)
	o.admin.SetTimeoutMillis(3000)
	names := slices.Sorted(maps.Keys(operatorSteps))
	o.stop = every(d.between(500*time.Millisecond, 3*time.Second), func() {
		name := oneOf(d, names...)
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		if err := operatorSteps[name](o, ctx); err == nil {
			o.done[name]++
		} else if !errors.Is(err, errNotApplicable) {
			o.story.tell("operator: could not %s: %v", name, err)
		}
	})
	return o
}

// lengthenMetadata commits enough commands for raft to take snapshots and drop the start
// of its log. Nodes then start from a snapshot, and a wiped one is sent one.
func (s *simulation) lengthenMetadata() {
	const commands = 1100
	s.story.tell("operator: changing a setting %d times", commands)
	client := kadm.NewClient(s.clients.New())
	defer client.Close()
	for i := range commands {
		_, err := client.AlterTopicConfigs(context.Background(), []kadm.AlterConfig{{Name: "segment.ms", Value: new(fmt.Sprint(1_000_000 + i))}}, history.PlainTopic)
		s.story.must(err)
	}
}

func (o *operator) finish() (done map[string]int) {
	o.stop()
	o.client.Close()
	return o.done
}

// layout asks anew, and not the client's cache.
func (o *operator) layout(ctx context.Context) (*kmsg.MetadataResponse, error) {
	return kmsg.NewPtrMetadataRequest().RequestWith(ctx, o.client)
}

// chooseReplicas returns up to three nodes in any order, leaving one out if it is not 0.
func (o *operator) chooseReplicas(without int32) (ids []int32) {
	for _, i := range o.dice.Perm(len(o.nodes)) {
		if id := int32(o.nodes[i].id); id != without && len(ids) < workload.Replicas {
			ids = append(ids, id)
		}
	}
	return ids
}

// move cancels a partition's reassignment if its target is nil.
func (o *operator) move(ctx context.Context, moves kadm.AlterPartitionAssignmentsReq) error {
	o.story.tell("operator: moving %v", moves)
	results, err := o.admin.AlterPartitionAssignments(ctx, moves)
	return errors.Join(err, results.Error())
}

func (o *operator) reassign(ctx context.Context) error {
	topic := oneOf(o.dice, history.PlainTopic, history.AtomicTopic, keyedTopic, purgedTopic, expiringTopic, records.OffsetsTopic, records.TransactionsTopic)
	var index int32
	if topic == history.PlainTopic || topic == history.AtomicTopic {
		index = o.dice.Int32N(history.Partitions)
	}
	err := o.move(ctx, kadm.AlterPartitionAssignmentsReq{topic: {index: o.chooseReplicas(0)}})
	if err == nil && o.dice.oneIn(4) {
		_ = o.move(ctx, kadm.AlterPartitionAssignmentsReq{topic: {index: nil}}) // the move may be over already
	}
	return err
}

func (o *operator) drain(ctx context.Context) error {
	if len(o.nodes) == workload.Replicas || !o.dice.oneIn(3) { // it copies much, so it is rare
		return errNotApplicable
	}
	layout, err := o.layout(ctx)
	if err != nil {
		return err
	}
	drained, moves := int32(oneOf(o.dice, o.nodes...).id), kadm.AlterPartitionAssignmentsReq{}
	for _, topic := range layout.Topics {
		for _, p := range topic.Partitions {
			if slices.Contains(p.Replicas, drained) {
				moves.Assign(*topic.Topic, p.Partition, o.chooseReplicas(drained))
			}
		}
	}
	return o.move(ctx, moves)
}

// moveAwayAndBack takes the compacted topic from a node, preferably one that is down. It gives
// the topic back once the others have had the time to drop tombstones that the node has never seen.
func (o *operator) moveAwayAndBack(ctx context.Context) error {
	layout, err := o.layout(ctx)
	if err != nil {
		return err
	}
	away := int32(oneOf(o.dice, o.nodes...).id)
	for _, n := range o.nodes {
		if !slices.ContainsFunc(layout.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == int32(n.id) }) {
			away = int32(n.id)
		}
	}
	others := o.chooseReplicas(away)
	if o.move(ctx, kadm.AlterPartitionAssignmentsReq{keyedTopic: {0: others}}) == nil {
		time.Sleep(o.dice.between(0, 10*time.Second))
	}
	return o.clients.Retry("the move back", func(ctx context.Context) error {
		return o.move(ctx, kadm.AlterPartitionAssignmentsReq{keyedTopic: {0: {away, others[0], others[1]}}})
	})
}

func (o *operator) electPreferred(ctx context.Context) error {
	o.story.tell("operator: electing the preferred leaders")
	_, err := o.admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, nil)
	return err
}

func (o *operator) changeVote(ctx context.Context) error {
	_, voters, err := (&admin.Client{Kgo: o.client}).Quorum(ctx)
	if err != nil {
		return err
	}
	id := int32(oneOf(o.dice, o.nodes...).id)
	if !slices.Contains(voters, id) {
		o.story.tell("operator: promoting node %d beside %v", id, voters)
		request := kmsg.NewPtrAddRaftVoterRequest()
		request.VoterID, request.TimeoutMillis = id, 3000
		response, err := request.RequestWith(ctx, o.client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.ErrorCode)
	}
	// Nodes 2 to 4 never lose a vote, and node 1 does only once node 4 has one.
	// So no request, however late it arrives, leaves fewer than three voters.
	if mayLoseVote := id == 5 || id == 1 && slices.Contains(voters, 4); !mayLoseVote {
		return errNotApplicable
	}
	o.story.tell("operator: demoting node %d of %v", id, voters)
	response, err := (&kmsg.RemoveRaftVoterRequest{VoterID: id}).RequestWith(ctx, o.client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.ErrorCode)
}

// changeSetting changes nothing that lets a record go. A roll takes seven syncs in turn, so with a lower
// segment.ms a slow disk would roll at every batch.
func (o *operator) changeSetting(ctx context.Context) error {
	d := o.dice
	topic := oneOf(d, history.PlainTopic, history.AtomicTopic)
	change := oneOf(d,
		[3]string{topic, "retention.ms", oneOf(d, "-1", "86400000")},
		[3]string{topic, "segment.bytes", oneOf(d, "65536", "1048576")},
		[3]string{topic, "segment.ms", oneOf(d, "30000", "604800000")},
		[3]string{topic, "compression.type", oneOf(d, "producer", "snappy")},
		[3]string{topic, "message.timestamp.type", oneOf(d, "CreateTime", "LogAppendTime")},
		[3]string{purgedTopic, "min.insync.replicas", oneOf(d, "2", "3")},
		[3]string{oneOf(d, records.OffsetsTopic, records.TransactionsTopic), "segment.ms", oneOf(d, "30000", "40000")},
		[3]string{"", "log.retention.ms", oneOf(d, "-1", "172800000")},
	)
	o.story.tell("operator: setting %q", change)
	configs := []kadm.AlterConfig{{Name: change[1], Value: &change[2]}}
	var results kadm.AlterConfigsResponses
	var err error
	if change[0] == "" {
		results, err = o.admin.AlterBrokerConfigs(ctx, configs)
	} else {
		results, err = o.admin.AlterTopicConfigs(ctx, configs, change[0])
	}
	for _, result := range results {
		err = errors.Join(err, result.Err)
	}
	return err
}

func (o *operator) purge(ctx context.Context) error {
	below := max(o.topics.acknowledgedEnd(purgedTopic)-oneOf[int64](o.dice, 0, 1, 5), o.topics.purgeAsked.Load())
	o.story.tell("operator: purging below offset %d", below)
	o.topics.purgeAsked.Store(below)
	results, err := o.admin.DeleteRecords(ctx, kadm.Offsets{purgedTopic: {0: {Topic: purgedTopic, At: below}}})
	if err != nil {
		return err
	}
	result, answered := results.Lookup(purgedTopic, 0)
	if !answered || result.Err != nil {
		return fmt.Errorf("the answer is %v", results)
	}
	o.topics.purgeDone.Store(below)
	return nil
}

const (
	recreatedTopic                 = "recreated"
	topicIsBack    history.Anomaly = "records of a deleted topic are back"
)

// recreateTopic deletes a topic and creates it again. The first record of the new topic must get offset 0.
func (o *operator) recreateTopic(ctx context.Context) error {
	o.story.tell("operator: recreating a topic")
	if _, err := o.admin.DeleteTopic(ctx, recreatedTopic); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return err
	}
	created, err := o.admin.CreateTopic(ctx, 1, workload.Replicas, nil, recreatedTopic)
	if err != nil {
		return err
	}
	producer := o.clients.New()
	defer producer.Close()
	defer context.AfterFunc(ctx, producer.Close)() // an idempotent producer does not give up a record that it has sent
	first, err := producer.ProduceSync(ctx, &kgo.Record{Topic: recreatedTopic, Value: fmt.Append(nil, created.ID)}).First()
	if err == nil && first.Offset != 0 {
		o.story.fail("%s: the first record of %s has offset %d", topicIsBack, recreatedTopic, first.Offset)
	}
	return err
}
