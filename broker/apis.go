package broker

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/wire"
)

// manyPartitionsBytes bounds a request that may name every partition.
const manyPartitionsBytes = 4 << 20

var features = []wire.Feature{{Name: "group.version", Level: 1}, {Name: "transaction.version", Level: 2}}

// apis is what the broker serves, and to whom. The lowest versions are Kafka's, since old
// clients turn features on by them.
func (b *Broker) apis() []wire.API {
	return mapped([]api{
		// Versions 0 to 2 are refused, but librdkafka compresses only if 0 is listed.
		deferred(0, 13, guardProduce, b.produce).upTo(math.MaxInt32).pipelined(),
		deferred(4, 18, guardFetch, b.fetch).upTo(manyPartitionsBytes),
		answer(1, 10, guardListOffsets, b.listOffsets).upTo(manyPartitionsBytes),
		answer(2, 4, guardOffsetForLeaderEpoch, b.offsetForLeaderEpoch).upTo(manyPartitionsBytes),
		answer(0, 2, guardDeleteRecords, b.deleteRecords),
		answer(0, 5, guardInitProducerID, b.initProducerID),

		answer(0, 13, guardMetadata, b.metadata),
		answer(0, 2, guardDescribeCluster, b.describeCluster),
		answer(1, 4, guardDescribeLogDirs, b.describeLogDirs),
		answer(2, 7, guardCreateTopics, current(b, b.createTopics)),
		answer(1, 6, guardDeleteTopics, current(b, b.deleteTopics)),
		answer(0, 3, guardCreatePartitions, current(b, b.createPartitions)),
		answer(1, 4, guardDescribeConfigs, current(b, b.describeConfigs)),
		answer(0, 2, guardAlterConfigs, current(b, b.alterConfigs)),
		answer(0, 1, guardIncrementalAlterConfigs, current(b, b.incrementalAlterConfigs)),

		answer(0, 2, guardElectLeaders, current(b, b.electLeaders)),
		answer(0, 1, guardAlterPartitionAssignments, current(b, b.alterReassignments)).upTo(manyPartitionsBytes),
		answer(0, 0, guardListPartitionReassignments, current(b, b.listReassignments)),
		answer(0, 2, guardDescribeQuorum, b.describeQuorum),
		answer(0, 0, guardAddRaftVoter, current(b, b.addRaftVoter)),
		answer(0, 0, guardRemoveRaftVoter, current(b, b.removeRaftVoter)),
		answer(0, 0, guardUnregisterBroker, current(b, b.unregisterBroker)),

		answer(0, 6, guardFindCoordinator, b.findCoordinator),
		deferred(0, 9, guardJoinGroup, b.joinGroup),
		deferred(0, 5, guardSyncGroup, b.syncGroup).upTo(manyPartitionsBytes),
		answer(0, 4, guardHeartbeat, b.heartbeat),
		answer(0, 5, guardLeaveGroup, b.leaveGroup),
		answer(0, 1, guardConsumerGroupHeartbeat, b.consumerGroupHeartbeat),
		deferred(2, 9, guardOffsetCommit, b.offsetCommit).pipelined(),
		answer(1, 9, guardOffsetFetch, b.offsetFetch),
		answer(0, 0, guardOffsetDelete, b.offsetDelete),
		answer(0, 5, guardListGroups, b.listGroups),
		answer(0, 6, guardDescribeGroups, b.describeGroups),
		answer(0, 1, guardConsumerGroupDescribe, b.consumerGroupDescribe),
		answer(0, 2, guardDeleteGroups, b.deleteGroups),

		// Later versions are between Kafka's brokers.
		answer(0, 3, guardAddPartitionsToTxn, b.addPartitionsToTxn),
		answer(0, 4, guardAddOffsetsToTxn, b.addOffsetsToTxn),
		answer(0, 5, guardTxnOffsetCommit, b.txnOffsetCommit),
		answer(0, 5, guardEndTxn, b.endTxn),
		answer(1, 1, guardWriteTxnMarkers, b.writeTxnMarkers),
		answer(0, 0, guardDescribeProducers, b.describeProducers),
		answer(0, 0, guardDescribeTransactions, b.describeTransactions),
		answer(0, 2, guardListTransactions, b.listTransactions),

		answer(0, 1, anyone, lateHandshake),
		answer(0, 2, anyone, lateAuthenticate),
		answer(1, 3, guardDescribeACLs, current(b, b.describeACLs)),
		answer(1, 3, guardCreateACLs, b.createACLs),
		answer(1, 3, guardDeleteACLs, current(b, b.deleteACLs)),
		answer(0, 0, guardDescribeUserSCRAMCredentials, current(b, b.describeUsers)),
		answer(0, 0, guardAlterUserSCRAMCredentials, b.alterUsers),
	}, func(a api) wire.API { return a.build(b) })
}

// current has a handler see every change that was made before it, through any node.
func current[Q kmsg.Request, R kmsg.Response](b *Broker, handle func(*wire.Call, Q) R) func(*wire.Call, Q) R {
	return func(call *wire.Call, request Q) R {
		ctx, cancel := context.WithTimeout(call.Context, b.settings.Cluster.Session)
		defer cancel()
		if b.node.CatchUp(ctx) == nil { // without a controller, what is known must do
			b.catchUp()
		}
		return handle(call, request)
	}
}
