package broker

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
)

const (
	maxIdlePeerConnections = 16
	enterVersion           = 4 // of AddPartitionsToTxn, the first between brokers
)

// peers is this broker's connections to the others.
type peers struct {
	port    *peer.Port
	markers markerFence

	mu     sync.Mutex
	idle   map[int32][]idleClient
	closed bool
}

type idleClient struct {
	*wire.Client
	brokerEpoch uint64
}

func (p *peers) dial(ctx context.Context, to metadata.Broker) (*wire.Client, error) {
	conn, err := p.port.Dial(ctx, quorum.TargetOf(to), peer.Data)
	if err != nil {
		return nil, err
	}
	return wire.NewClient(conn), nil
}

func (p *peers) take(to metadata.Broker) *wire.Client {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle[to.ID]) > 0 {
		last := len(p.idle[to.ID]) - 1
		c := p.idle[to.ID][last]
		if p.idle[to.ID] = p.idle[to.ID][:last]; c.brokerEpoch == to.Epoch {
			return c.Client
		}
		c.Close()
	}
	return nil
}

func (p *peers) giveBack(to metadata.Broker, c *wire.Client) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.idle[to.ID]) >= maxIdlePeerConnections {
		c.Close()
		return
	}
	if p.idle == nil {
		p.idle = map[int32][]idleClient{}
	}
	p.idle[to.ID] = append(p.idle[to.ID], idleClient{c, to.Epoch})
}

func (p *peers) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, clients := range p.idle {
		for _, c := range clients {
			c.Close()
		}
	}
	if p.idle, p.closed = nil, true; p.port == nil {
		return nil
	}
	return p.port.Close()
}

// askPeer sends a request whose response has no byte slices. It waits about as
// long as it takes for a silent broker to be replaced.
func (b *Broker) askPeer(ctx context.Context, id int32, request kmsg.Request) (_ kmsg.Response, err error) {
	to, known := b.image.Load().Brokers[id]
	if !known {
		return nil, kerr.LeaderNotAvailable
	}
	ctx, cancel := context.WithTimeout(ctx, b.settings.Cluster.Session+settlePatience)
	defer cancel()
	c := b.peers.take(to)
	if c == nil {
		if c, err = b.peers.dial(ctx, to); err != nil {
			return nil, err
		}
	}
	response, err := c.Ask(ctx, request)
	if err != nil {
		c.Close()
		return nil, err
	}
	b.peers.giveBack(to, c)
	return response, nil
}

func (b *Broker) servePeers() {
	if !b.hasPeers {
		return
	}
	const maxBytes, sessions = 64 << 20, 10_000
	b.followerSessions.slots, b.followerSessions.room = sessions, math.MaxInt
	server := wire.NewServer(wire.Config{
		APIs: []wire.API{
			wire.Defer(replica.FollowerFetchVersion, replica.FollowerFetchVersion, b.followerFetch).UpTo(maxBytes),
			wire.Answer(1, 1, b.markersFromPeer).UpTo(maxBytes),
			wire.Answer(enterVersion, enterVersion, b.enterForPeer).UpTo(maxBytes),
		},
		Logger: b.logger, MaxConnections: math.MaxInt, MaxRequestBytes: maxBytes, MaxBytesInFlight: math.MaxInt64, IdleTime: time.Hour,
	})
	b.onClose(func() error { server.Close(); return nil })
	server.Serve("", peer.Steadfast(b.peers.port.Listener(peer.Data, ""), time.Minute))
}

// askCoordinator adds or verifies partitions, wherever the transaction's coordinator is.
func (b *Broker) askCoordinator(ctx context.Context, id string, p txn.Producer, add bool, partitions []txn.Partition) []error {
	leader := b.id
	if topic := b.image.Load().Topic(records.TransactionsTopic); topic != nil {
		leader = topic.Partitions[records.PartitionFor(id, len(topic.Partitions))].Leader
	}
	if leader == b.id {
		return b.enter(ctx, id, p, add, partitions)
	}
	asked := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: id, ProducerID: p.ID, ProducerEpoch: p.Epoch, VerifyOnly: !add}
	for _, partition := range partitions {
		asked.Topics = append(asked.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic{Topic: partition.Topic, Partitions: []int32{partition.Index}})
	}
	errs := slices.Repeat([]error{kerr.CoordinatorNotAvailable}, len(partitions))
	response, err := b.askPeer(ctx, leader, &kmsg.AddPartitionsToTxnRequest{Version: enterVersion, Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{asked}})
	if err == nil {
		for i, topic := range response.(*kmsg.AddPartitionsToTxnResponse).Transactions[0].Topics {
			errs[i] = kerr.ErrorForCode(topic.Partitions[0].ErrorCode)
		}
	}
	return errs
}

// enterForPeer answers [Broker.askCoordinator], with one topic for each partition.
func (b *Broker) enterForPeer(call *wire.Call, request *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	response := kmsg.NewPtrAddPartitionsToTxnResponse()
	for _, asked := range request.Transactions {
		var partitions []txn.Partition
		known := true
		for _, topic := range asked.Topics {
			for _, index := range topic.Partitions {
				_, exists := b.leaderAt(txn.Partition{Topic: topic.Topic, Index: index})
				partitions, known = append(partitions, txn.Partition{Topic: topic.Topic, Index: index}), known && exists
			}
		}
		// A partition that is not known here would be taken for deleted, and get no marker.
		errs := slices.Repeat([]error{kerr.CoordinatorNotAvailable}, len(partitions))
		if known {
			errs = b.enter(call.Context, asked.TransactionalID, txn.Producer{ID: asked.ProducerID, Epoch: asked.ProducerEpoch}, !asked.VerifyOnly, partitions)
		}
		answer := kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: asked.TransactionalID}
		for i, p := range partitions {
			answer.Topics = append(answer.Topics, kmsg.AddPartitionsToTxnResponseTransactionTopic{
				Topic: p.Topic, Partitions: []kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{{Partition: p.Index, ErrorCode: kerrors.Code(errs[i])}},
			})
		}
		response.Transactions = append(response.Transactions, answer)
	}
	return response
}
