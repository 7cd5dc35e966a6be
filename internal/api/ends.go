package api

// This file finds the ends of partitions that any broker leads, from which a group's coordinator
// counts lag. Between brokers it uses ListOffsets, with only the names and the offsets filled in.

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
)

const endsVersion = 1

// Ends returns the high watermarks of partitions, and leaves out those that it has not learnt
// when ctx ends. It waits for no disk, here or elsewhere. A leader's word wins over a replica here,
// which may be out of sync.
func (n *Node) Ends(ctx context.Context, partitions map[records.TopicPartition]bool) map[records.TopicPartition]int64 {
	image, ends := n.Image(), map[records.TopicPartition]int64{}
	byLeader := map[int32]map[string][]kmsg.ListOffsetsRequestTopicPartition{}
	for p := range partitions {
		ref := image.Ref(p.Topic, p.Index)
		role := image.Partition(ref)
		if role == nil {
			continue
		}
		if end, known := n.localEnd(ref); known {
			ends[p] = end
		}
		// The first release would close the connection, and warn of an API that it does not serve.
		if role.Leader == n.Self.ID || role.Leader == metadata.NoLeader || image.Version() < metadata.StoredSettingsVersion {
			continue
		}
		if byLeader[role.Leader] == nil {
			byLeader[role.Leader] = map[string][]kmsg.ListOffsetsRequestTopicPartition{}
		}
		asked := byLeader[role.Leader]
		asked[p.Topic] = append(asked[p.Topic], kmsg.ListOffsetsRequestTopicPartition{Partition: p.Index, Timestamp: replica.Latest})
	}

	var asking sync.WaitGroup
	var merging sync.Mutex
	for leader, asked := range byLeader {
		request := &kmsg.ListOffsetsRequest{Version: endsVersion}
		for topic, indexes := range asked {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: indexes})
		}
		asking.Go(func() {
			response, err := n.Peers.Ask(ctx, leader, request)
			if err != nil {
				return
			}
			merging.Lock()
			defer merging.Unlock()
			for _, topic := range response.(*kmsg.ListOffsetsResponse).Topics {
				for _, p := range topic.Partitions {
					ends[records.TopicPartition{Topic: topic.Topic, Index: p.Partition}] = p.Offset
				}
			}
		})
	}
	asking.Wait()
	return ends
}

func (n *Node) localEnd(ref metadata.Ref) (end int64, known bool) {
	if hosted := n.Replicas.Replica(ref.Topic, ref.Index); hosted != nil {
		return hosted.KnownHighWatermark()
	}
	return 0, false
}

// listEndsForPeer answers [Node.Ends] of another broker, and leaves out what it does not know.
func (a offsetAPI) listEndsForPeer(_ *wire.Call, request *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	image, response := a.Image(), kmsg.NewPtrListOffsetsResponse()
	for _, topic := range request.Topics {
		answer := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			if end, known := a.localEnd(image.Ref(topic.Topic, p.Partition)); known {
				answer.Partitions = append(answer.Partitions, kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, Offset: end})
			}
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}
