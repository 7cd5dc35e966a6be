// Package api has the handlers of Kafka's APIs, in one file for each family. One table,
// [Node.ForClients], drives both dispatch and the ApiVersions response.
//
// A handler is thin: it finds the replica, coordinator or metadata command that owns the rule, and
// maps the result to Kafka's error codes for the request's version. Beside each handler stands its
// ACL rule, named authorize and the API's name; authorize.go says how those work.
//
// These things always hold:
//
//   - A handler that changes the metadata applies the change before it answers, so
//     the client's next request to this broker sees it.
//   - A request that repeats a name gets one answer for it, so a small request cannot
//     make a huge response.
package api

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/kauri/kauri/internal/cluster/member"
	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/group"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/coordinator/txn/markers"
	"github.com/kauri/kauri/internal/coordinator/txn/producerids"
	"github.com/kauri/kauri/internal/health"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/mirror"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/store/iolock"
)

// A Node has the parts of one broker that handlers call. Each family of APIs is a type
// that embeds it.
type Node struct {
	*member.Member
	Replicas     *replica.Manager
	Groups       *coordinator.Coordinator[*group.Machine]
	Transactions *coordinator.Coordinator[*txn.Machine]
	Markers      *markers.Writer
	ProducerIDs  *producerids.Allocator
	Health       *health.Watch
	Mirror       *mirror.Service
	// OnDenial, if set, hears of each right that a request needed and the ACLs denied.
	OnDenial func(kmsg.ACLOperation, kmsg.ACLResourceType)

	naming iolock.Mutex // held to create a topic where the file system ignores case
	// A client can cause these log lines at will, so each is logged once a second at most.
	deniedLog, notCreatedLog rate.Sometimes
}

// New returns a member's node. The caller sets its other parts before it serves.
func New(m *member.Member) *Node {
	return &Node{Member: m, deniedLog: rate.Sometimes{Interval: time.Second}, notCreatedLog: rate.Sometimes{Interval: time.Second}}
}

const (
	// manyPartitionsBytes bounds a request that may name every partition.
	manyPartitionsBytes = 4 << 20
	// commitBytes also has room for the text that clients store with each offset.
	commitBytes = 2 * manyPartitionsBytes
)

// Features are the feature levels that ApiVersions reports: the consumer protocol of KIP-848, and
// the transactions of KIP-890.
var Features = []wire.Feature{{Name: "group.version", Level: 1}, {Name: "transaction.version", Level: 2}}

// ForClients returns what a broker serves to clients: each API's versions, its ACL rule and its
// handler. The lowest versions are Kafka's, since old clients turn features on by them.
func (n *Node) ForClients() []wire.API {
	topics, offsets, configs, groups, security := topicAPI{n}, offsetAPI{n}, configAPI{n}, groupAPI{n}, securityAPI{n}
	produce, txns, cluster := produceAPI{n}, txnAPI{n}, clusterAPI{n}
	fetch := fetchAPI{n, newFetchSessions(n.Settings.MaxFetchSessions, sessionsPerPartition*n.Settings.MaxPartitions)}
	return mapped([]row{
		// Versions 0 to 2 are refused, but librdkafka compresses only if 0 is listed.
		deferred(0, 13, authorizeProduce, produce.produce).upTo(math.MaxInt32).pipelined(),
		deferred(4, 18, authorizeFetch, fetch.fetch).upTo(manyPartitionsBytes),
		answer(1, 10, authorizeListOffsets, offsets.listOffsets).upTo(manyPartitionsBytes),
		answer(2, 4, authorizeOffsetForLeaderEpoch, offsets.offsetForLeaderEpoch).upTo(manyPartitionsBytes),
		answer(0, 2, authorizeDeleteRecords, offsets.deleteRecords),
		answer(0, 5, authorizeInitProducerID, txns.initProducerID),

		answer(0, 13, authorizeMetadata, cluster.metadata).upTo(manyPartitionsBytes),
		deferred(0, 2, authorizeDescribeCluster, cluster.describeClusterOrMirror),
		answer(1, 4, authorizeDescribeLogDirs, cluster.describeLogDirs).upTo(manyPartitionsBytes),
		answer(2, 7, authorizeCreateTopics, current(n, topics.createTopics)),
		answer(1, 6, authorizeDeleteTopics, current(n, topics.deleteTopics)),
		answer(0, 3, authorizeCreatePartitions, current(n, topics.createPartitions)),
		answer(1, 4, authorizeDescribeConfigs, current(n, configs.describeConfigs)),
		answer(0, 2, authorizeAlterConfigs, current(n, configs.alterConfigs)),
		answer(0, 1, authorizeIncrementalAlterConfigs, current(n, configs.incrementalAlterConfigs)),

		answer(0, 2, authorizeElectLeaders, current(n, cluster.electLeaders)),
		answer(0, 1, authorizeAlterPartitionAssignments, current(n, cluster.alterReassignments)).upTo(manyPartitionsBytes),
		answer(0, 0, authorizeListPartitionReassignments, current(n, cluster.listReassignments)),
		answer(0, 2, authorizeDescribeQuorum, cluster.describeQuorum),
		answer(0, 0, authorizeAddRaftVoter, current(n, cluster.addRaftVoter)),
		answer(0, 0, authorizeRemoveRaftVoter, current(n, cluster.removeRaftVoter)),
		answer(0, 0, authorizeUnregisterBroker, current(n, cluster.unregisterBroker)),

		answer(0, 6, authorizeFindCoordinator, cluster.findCoordinator),
		deferred(0, 9, authorizeJoinGroup, groups.joinGroup).upTo(manyPartitionsBytes),
		deferred(0, 5, authorizeSyncGroup, groups.syncGroup).upTo(manyPartitionsBytes),
		answer(0, 4, authorizeHeartbeat, groups.heartbeat),
		answer(0, 5, authorizeLeaveGroup, groups.leaveGroup),
		answer(0, 1, authorizeConsumerGroupHeartbeat, groups.consumerGroupHeartbeat).upTo(manyPartitionsBytes),
		deferred(2, 9, authorizeOffsetCommit, groups.offsetCommit).upTo(commitBytes).pipelined(),
		answer(1, 9, authorizeOffsetFetch, groups.offsetFetch).upTo(manyPartitionsBytes),
		answer(0, 0, authorizeOffsetDelete, groups.offsetDelete),
		answer(0, 5, authorizeListGroups, groups.listGroups),
		answer(0, 6, authorizeDescribeGroups, groups.describeGroups),
		answer(0, 1, authorizeConsumerGroupDescribe, groups.consumerGroupDescribe),
		answer(0, 2, authorizeDeleteGroups, groups.deleteGroups),

		// Later versions are between Kafka's brokers.
		answer(0, 3, authorizeAddPartitionsToTxn, txns.addPartitionsToTxn).upTo(manyPartitionsBytes),
		answer(0, 4, authorizeAddOffsetsToTxn, txns.addOffsetsToTxn),
		answer(0, 5, authorizeTxnOffsetCommit, txns.txnOffsetCommit).upTo(commitBytes),
		answer(0, 5, authorizeEndTxn, txns.endTxn),
		answer(1, 1, authorizeWriteTxnMarkers, txns.writeTxnMarkers),
		answer(0, 0, authorizeDescribeProducers, txns.describeProducers).upTo(manyPartitionsBytes),
		answer(0, 0, authorizeDescribeTransactions, txns.describeTransactions),
		answer(0, 2, authorizeListTransactions, txns.listTransactions),

		answer(0, 1, anyone, lateHandshake),
		answer(0, 2, anyone, lateAuthenticate),
		answer(1, 3, authorizeDescribeACLs, current(n, security.describeACLs)),
		answer(1, 3, authorizeCreateACLs, security.createACLs),
		answer(1, 3, authorizeDeleteACLs, current(n, security.deleteACLs)),
		answer(0, 0, authorizeDescribeUserSCRAMCredentials, current(n, security.describeUsers)),
		answer(0, 0, authorizeAlterUserSCRAMCredentials, security.alterUsers),
	}, func(a row) wire.API { return a.build(n) })
}

// MaxPeerRequestBytes bounds a request from another broker.
const MaxPeerRequestBytes = 64 << 20

// ForPeers returns what a broker serves to the other brokers. They come through the port
// between nodes, which no client can reach, so these APIs have no ACL rules.
func (n *Node) ForPeers() []wire.API {
	const sessions = 10_000
	fetch := fetchAPI{n, newFetchSessions(sessions, math.MaxInt)}
	return []wire.API{
		wire.Defer(replica.FollowerFetchVersion, replica.FollowerFetchVersion, fetch.followerFetch).UpTo(MaxPeerRequestBytes).Yielding(),
		wire.Answer(1, 1, n.Markers.AnswerPeer).UpTo(MaxPeerRequestBytes),
		wire.Answer(betweenBrokersVersion, betweenBrokersVersion, txnAPI{n}.addOrVerifyForPeer).UpTo(MaxPeerRequestBytes),
		wire.Answer(endsVersion, endsVersion, offsetAPI{n}.listEndsForPeer).UpTo(MaxPeerRequestBytes),
		wire.Answer(mirror.PeerVersion, mirror.PeerVersion, n.Mirror.AnswerPeer).UpTo(MaxPeerRequestBytes),
	}
}

// A row is a handler behind its ACL rule. The table for clients takes nothing else, so no
// API can be added without a rule.
type row struct{ build func(*Node) wire.API }

// answer is the row of [wire.Answer].
func answer[Q kmsg.Request, R kmsg.Response](minVersion, maxVersion int16, authorize rule[Q, R], handle func(*wire.Call, Q) R) row {
	return row{func(n *Node) wire.API { return wire.Answer(minVersion, maxVersion, authorize.around(n, handle)) }}
}

// deferred is the row of [wire.Defer], for a handler that may wait for long.
func deferred[Q kmsg.Request](minVersion, maxVersion int16, authorize rule[Q, wire.Wait], begin func(*wire.Call, Q) wire.Wait) row {
	return row{func(n *Node) wire.API { return wire.Defer(minVersion, maxVersion, authorize.around(n, begin)) }}
}

func (r row) upTo(maxBytes int) row {
	return row{func(n *Node) wire.API { return r.build(n).UpTo(maxBytes) }}
}

func (r row) pipelined() row { return row{func(n *Node) wire.API { return r.build(n).Pipelined() }} }

// current has a handler see every change of the metadata that was made before its request,
// through any node. Without a controller, the handler goes by what this node knows.
func current[Q kmsg.Request, R kmsg.Response](n *Node, handle func(*wire.Call, Q) R) func(*wire.Call, Q) R {
	return func(call *wire.Call, request Q) R {
		if n.AskController(call.Context) {
			n.ApplyLatest()
		}
		return handle(call, request)
	}
}
