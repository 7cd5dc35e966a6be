package admin

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Quorum returns the active controller, or -1 if there is none, and the voters in order.
func (c *Client) Quorum(ctx context.Context) (controller int32, voters []int32, _ error) {
	q, err := quorumFrom(ctx, c.Kgo)
	return q.controller, q.voters, Cannot(err, "list the voters")
}

type quorum struct {
	controller int32
	voters     []int32
}

func quorumFrom(ctx context.Context, node kmsg.Requestor) (quorum, error) {
	response, err := (&kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
	}}).RequestWith(ctx, node)
	if err == nil && (len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0) {
		err = cmp.Or(kerr.ErrorForCode(response.ErrorCode), ErrUnanswered)
	}
	if err != nil {
		return quorum{controller: -1}, err
	}
	described := response.Topics[0].Partitions[0]
	q := quorum{controller: described.LeaderID}
	for _, voter := range described.CurrentVoters {
		q.voters = append(q.voters, voter.ReplicaID)
	}
	slices.Sort(q.voters)
	return q, kerr.ErrorForCode(described.ErrorCode)
}

// Reassigning returns the partitions that are being reassigned.
func (c *Client) Reassigning(ctx context.Context) (map[TopicPartition]bool, error) {
	moving, err := movesFrom(ctx, c.Kgo)
	return moving, Cannot(err, "list the moves")
}

// movesFrom also has a kauri node catch up with the controller, so that its next answers are current.
func movesFrom(ctx context.Context, node kmsg.Requestor) (map[TopicPartition]bool, error) {
	response, err := kmsg.NewPtrListPartitionReassignmentsRequest().RequestWith(ctx, node)
	if err != nil {
		return nil, err
	}
	moving := map[TopicPartition]bool{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			moving[TopicPartition{topic.Topic, p.Partition}] = true
		}
	}
	return moving, kerr.ErrorForCode(response.ErrorCode)
}
