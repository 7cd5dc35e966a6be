package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/controller"
	"github.com/kauri/kauri/internal/wire"
)

func (b *Broker) removeRaftVoter(call *wire.Call, request *kmsg.RemoveRaftVoterRequest) *kmsg.RemoveRaftVoterResponse {
	err := error(kerr.InconsistentClusterID)
	if request.ClusterID == nil || *request.ClusterID == b.node.Image().ClusterID.String() {
		_, err = b.propose(call.Context, 0, controller.Demote{ID: request.VoterID})
	}
	response := kmsg.NewPtrRemoveRaftVoterResponse()
	response.ErrorCode, response.ErrorMessage = wire.Describe(err)
	return response
}
