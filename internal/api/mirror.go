package api

// This file lets "kauri mirror" reach a node's mirror, and the mirror reach the rules of the APIs.

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/mirror"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/settings"
)

// authorizeMirror asks for ALTER on the cluster to change a mirror, since that can write ACLs. It returns nil if the caller may.
func authorizeMirror(c caller, request mirror.Request) *kmsg.DescribeClusterResponse {
	op := opDescribe
	if request.Changes() {
		op = opAlter
	}
	if c.need(op, theCluster) == nil {
		return nil
	}
	response := kmsg.NewPtrDescribeClusterResponse()
	response.ErrorCode, response.ErrorMessage = kerrors.Describe(kerrors.Refuse(kerr.ClusterAuthorizationFailed, "this takes %s on the cluster, which %s lacks", op, c.Principal))
	return response
}

// describeClusterOrMirror answers a mirror's request in the second step, which ends when the client has gone.
// So an operator who interrupts a promotion that is still waiting has called it off.
func (a clusterAPI) describeClusterOrMirror(call *wire.Call, request *kmsg.DescribeClusterRequest) wire.Wait {
	asked := mirror.RequestField.Get(&request.UnknownTags)
	if asked == nil {
		return wire.Now(a.describeCluster(call, request))
	}
	return func(ctx context.Context) wire.Reply { return wire.Reply{Message: a.Mirror.Answer(ctx, *asked)} }
}

// PlanMirrored is part of [mirror.Cluster].
func (n *Node) PlanMirrored(name string, partitions int32, own settings.Values) (metadata.CreateTopic, error) {
	topic := newTopicRequest(name, partitions, own)
	return topicAPI{n}.checkTopic(&topic, n.Data.IgnoresCase(), func(settings.Values, *settings.Topic) error { return replica.ErrMirrorAdoptsNothing })
}

// EnsureOffsetsTopic is part of [mirror.Cluster].
func (n *Node) EnsureOffsetsTopic(ctx context.Context) error {
	_, err := topicAPI{n}.internalTopic(ctx, records.OffsetsTopic)
	return err
}
