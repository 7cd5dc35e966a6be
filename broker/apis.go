package broker

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/wire"
)

// manyPartitionsBytes bounds a request that may name every partition.
const manyPartitionsBytes = 4 << 20

var features = []wire.Feature{{Name: "group.version", Level: 1}, {Name: "transaction.version", Level: 2}}

// apis is what the broker serves. The lowest versions are Kafka's, since old
// clients turn features on by them.
func (b *Broker) apis() []wire.API {
	return []wire.API{
		// Versions 0 to 2 are refused, but librdkafka compresses only if 0 is listed.
		wire.Defer(0, 13, b.produce).UpTo(math.MaxInt32).Pipelined(),
		wire.Defer(4, 18, b.fetch).UpTo(manyPartitionsBytes),
		wire.Answer(1, 10, b.listOffsets).UpTo(manyPartitionsBytes),
		wire.Answer(2, 4, b.offsetForLeaderEpoch).UpTo(manyPartitionsBytes),
		wire.Answer(0, 2, b.deleteRecords),
		wire.Answer(0, 5, b.initProducerID),

		wire.Answer(0, 13, b.metadata),
		wire.Answer(0, 2, b.describeCluster),
		wire.Answer(1, 4, b.describeLogDirs),
		wire.Answer(2, 7, current(b, b.createTopics)),
		wire.Answer(1, 6, current(b, b.deleteTopics)),
		wire.Answer(0, 3, current(b, b.createPartitions)),
		wire.Answer(1, 4, current(b, b.describeConfigs)),
		wire.Answer(0, 2, current(b, b.alterConfigs)),
		wire.Answer(0, 1, current(b, b.incrementalAlterConfigs)),

		wire.Answer(0, 2, current(b, b.electLeaders)),
		wire.Answer(0, 1, current(b, b.alterReassignments)).UpTo(manyPartitionsBytes),
		wire.Answer(0, 0, current(b, b.listReassignments)),
		wire.Answer(0, 2, b.describeQuorum),
		wire.Answer(0, 0, current(b, b.addRaftVoter)),
		wire.Answer(0, 0, current(b, b.removeRaftVoter)),
		wire.Answer(0, 0, current(b, b.unregisterBroker)),

		wire.Answer(0, 6, b.findCoordinator),
		wire.Defer(0, 9, b.joinGroup),
		wire.Defer(0, 5, b.syncGroup).UpTo(manyPartitionsBytes),
		wire.Answer(0, 4, b.heartbeat),
		wire.Answer(0, 5, b.leaveGroup),
		wire.Answer(0, 1, b.consumerGroupHeartbeat),
		wire.Defer(2, 9, b.offsetCommit).Pipelined(),
		wire.Answer(1, 9, b.offsetFetch),
		wire.Answer(0, 0, b.offsetDelete),
		wire.Answer(0, 5, b.listGroups),
		wire.Answer(0, 6, b.describeGroups),
		wire.Answer(0, 1, b.consumerGroupDescribe),
		wire.Answer(0, 2, b.deleteGroups),

		// Later versions are between Kafka's brokers.
		wire.Answer(0, 3, b.addPartitionsToTxn),
		wire.Answer(0, 4, b.addOffsetsToTxn),
		wire.Answer(0, 5, b.txnOffsetCommit),
		wire.Answer(0, 5, b.endTxn),
		wire.Answer(1, 1, b.writeTxnMarkers),
		wire.Answer(0, 0, b.describeProducers),
		wire.Answer(0, 0, b.describeTransactions),
		wire.Answer(0, 2, b.listTransactions),
	}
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
