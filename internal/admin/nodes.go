package admin

// This file asks single nodes, each within a time limit. A client that is left to choose
// its broker may choose one that hangs, and wait long for it.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/health"
)

// nodePatience is for a connection, a login and an answer that a node has in memory.
const nodePatience = 3 * time.Second

var errNoAnswer = errors.New("no answer")

// within gives a request a time limit, after which its error is errNoAnswer.
func within[T any](ctx context.Context, limit time.Duration, ask func(context.Context) (T, error)) (T, error) {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	answer, err := ask(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w in %v", errNoAnswer, limit)
	}
	return answer, err
}

// A view is the cluster as one node sees it.
type view struct {
	node kmsg.Requestor
	*kmsg.DescribeClusterResponse
	report *health.Report // nil from Apache Kafka, and from the first release
	err    error
}

func viewFrom(ctx context.Context, node kmsg.Requestor) view {
	request := &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeFencedBrokers: true}
	health.Ask(request)
	response, err := within(ctx, nodePatience, func(ctx context.Context) (*kmsg.DescribeClusterResponse, error) {
		return request.RequestWith(ctx, node)
	})
	if err == nil {
		err = ResponseError(response.ErrorCode, response.ErrorMessage)
	}
	if err != nil {
		return view{node: node, err: err}
	}
	return view{node, response, health.Attached(response), nil}
}

func (v view) isStale() bool { return v.report != nil && v.report.IsStale() }

func addressOf(b kmsg.DescribeClusterResponseBroker) string {
	return net.JoinHostPort(b.Host, fmt.Sprint(b.Port))
}

// viewsOfAll asks every broker of the first view at once, at the address that clients are told.
// That takes a client for each, since a client knows no way to a fenced broker. They last until closeAll.
func (c *Client) viewsOfAll(ctx context.Context, first view) (views map[int32]view, closeAll func()) {
	all := make([]view, len(first.Brokers))
	var clients []*kgo.Client
	var asking sync.WaitGroup
	for i, b := range first.Brokers {
		client, err := c.Dial(addressOf(b))
		if err != nil {
			all[i].err = err
			continue
		}
		clients = append(clients, client)
		asking.Go(func() {
			v := viewFrom(ctx, client.SeedBrokers()[0])
			if v.err == nil && (v.ClusterID != first.ClusterID || v.report != nil && v.report.Node != b.NodeID) {
				v = view{err: errors.New("another node answers there")}
			}
			all[i] = v
		})
	}
	asking.Wait()
	views = map[int32]view{}
	for i, b := range first.Brokers {
		views[b.NodeID] = all[i]
	}
	return views, func() {
		for _, client := range clients {
			client.Close()
		}
	}
}

// freshest returns the first view, unless that is stale and another node's is not.
func freshest(first view, others map[int32]view) view {
	if first.isStale() {
		for _, b := range first.Brokers {
			if v := others[b.NodeID]; v.err == nil && !v.isStale() {
				return v
			}
		}
	}
	return first
}

// Health returns what the broker that the client was pointed at finds wrong with itself, or nil if
// it is one that does not tell. It dials no other address.
func (c *Client) Health(ctx context.Context) (*health.Report, error) {
	seed := c.Kgo.SeedBrokers()[0]
	v := viewFrom(ctx, seed)
	if v.err == nil {
		return v.report, nil
	}
	versions, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, seed)
	if err == nil && !slices.ContainsFunc(versions.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey == int16(kmsg.DescribeCluster) }) {
		return nil, nil
	}
	return nil, v.err
}
