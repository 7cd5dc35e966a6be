package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// guardMetadata answers alike for a hidden topic and for none. [Broker.autoCreate] checks for itself.
func guardMetadata(c caller, request *kmsg.MetadataRequest, handle func() *kmsg.MetadataResponse) *kmsg.MetadataResponse {
	refs, response := askedTopics(request), handle()
	if len(refs) == 0 {
		response.Topics = slices.DeleteFunc(response.Topics, func(t kmsg.MetadataResponseTopic) bool { return !c.may(opDescribe, aTopic(*t.Topic)) })
	}
	for i := range response.Topics {
		t := &response.Topics[i]
		if t.Topic == nil || t.ErrorCode == kerr.InvalidRequest.Code { // it says nothing of any topic
			t.AuthorizedOperations = min(t.AuthorizedOperations, 0)
			continue
		}
		c.narrow(&t.AuthorizedOperations, aTopic(*t.Topic))
		if len(refs) == 0 {
			continue
		}
		if err := c.need(opDescribe, aTopic(*t.Topic)); err != nil {
			*t = kmsg.NewMetadataResponseTopic()
			if t.ErrorCode, t.TopicID = kerrors.Code(err), refs[i].id; !refs[i].byID {
				t.Topic = &refs[i].name
			}
		}
	}
	c.narrowCluster(&response.AuthorizedOperations)
	return response
}

func guardCreateTopics(c caller, request *kmsg.CreateTopicsRequest, handle func() *kmsg.CreateTopicsResponse) *kmsg.CreateTopicsResponse {
	refused := sift(&request.Topics, func(t kmsg.CreateTopicsRequestTopic) error { return c.needCreate(t.Topic) },
		func(t kmsg.CreateTopicsRequestTopic, err error) kmsg.CreateTopicsResponseTopic {
			return kmsg.CreateTopicsResponseTopic{Topic: t.Topic, ErrorCode: kerrors.Code(err), NumPartitions: -1, ReplicationFactor: -1}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	for i := range response.Topics {
		if t := &response.Topics[i]; t.ErrorCode == 0 && !c.may(opDescribeConfigs, aTopic(t.Topic)) {
			t.ConfigErrorCode, t.NumPartitions, t.ReplicationFactor, t.Configs = kerr.TopicAuthorizationFailed.Code, -1, -1, t.Configs[:0]
		}
	}
	return response
}

func guardDeleteTopics(c caller, request *kmsg.DeleteTopicsRequest, handle func() *kmsg.DeleteTopicsResponse) *kmsg.DeleteTopicsResponse {
	for _, name := range request.TopicNames {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	if request.TopicNames = nil; c.may(opDelete, theCluster) {
		return handle()
	}
	refused := sift(&request.Topics, func(t kmsg.DeleteTopicsRequestTopic) error {
		return c.needTopic(opDelete, topicRef{orEmpty(t.Topic), t.TopicID, t.Topic == nil})
	},
		func(t kmsg.DeleteTopicsRequestTopic, err error) kmsg.DeleteTopicsResponseTopic {
			return kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID, ErrorCode: kerrors.Code(err)}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func guardCreatePartitions(c caller, request *kmsg.CreatePartitionsRequest, handle func() *kmsg.CreatePartitionsResponse) *kmsg.CreatePartitionsResponse {
	refused := sift(&request.Topics, func(t kmsg.CreatePartitionsRequestTopic) error { return c.need(opAlter, aTopic(t.Topic)) },
		func(t kmsg.CreatePartitionsRequestTopic, err error) kmsg.CreatePartitionsResponseTopic {
			return kmsg.CreatePartitionsResponseTopic{Topic: t.Topic, ErrorCode: kerrors.Code(err)}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func (c caller) needSettings(op kmsg.ACLOperation, kind kmsg.ConfigResourceType, name string) error {
	if kind == kmsg.ConfigResourceTypeTopic {
		return c.need(op, aTopic(name))
	}
	return c.need(op, theCluster)
}

func guardDescribeConfigs(c caller, request *kmsg.DescribeConfigsRequest, handle func() *kmsg.DescribeConfigsResponse) *kmsg.DescribeConfigsResponse {
	refused := sift(&request.Resources, func(t kmsg.DescribeConfigsRequestResource) error {
		return c.needSettings(opDescribeConfigs, t.ResourceType, t.ResourceName)
	},
		func(t kmsg.DescribeConfigsRequestResource, err error) kmsg.DescribeConfigsResponseResource {
			return kmsg.DescribeConfigsResponseResource{ResourceType: t.ResourceType, ResourceName: t.ResourceName, ErrorCode: kerrors.Code(err)}
		})
	response := handle()
	response.Resources = append(response.Resources, refused...)
	return response
}

func guardAlterConfigs(c caller, request *kmsg.AlterConfigsRequest, handle func() *kmsg.AlterConfigsResponse) *kmsg.AlterConfigsResponse {
	refused := sift(&request.Resources, func(t kmsg.AlterConfigsRequestResource) error {
		return c.needSettings(opAlterConfigs, t.ResourceType, t.ResourceName)
	},
		func(t kmsg.AlterConfigsRequestResource, err error) kmsg.AlterConfigsResponseResource {
			return kmsg.AlterConfigsResponseResource{ResourceType: t.ResourceType, ResourceName: t.ResourceName, ErrorCode: kerrors.Code(err)}
		})
	response := handle()
	response.Resources = append(response.Resources, refused...)
	return response
}

func guardIncrementalAlterConfigs(c caller, request *kmsg.IncrementalAlterConfigsRequest, handle func() *kmsg.IncrementalAlterConfigsResponse) *kmsg.IncrementalAlterConfigsResponse {
	refused := sift(&request.Resources, func(t kmsg.IncrementalAlterConfigsRequestResource) error {
		return c.needSettings(opAlterConfigs, t.ResourceType, t.ResourceName)
	},
		func(t kmsg.IncrementalAlterConfigsRequestResource, err error) kmsg.IncrementalAlterConfigsResponseResource {
			return kmsg.IncrementalAlterConfigsResponseResource{ResourceType: t.ResourceType, ResourceName: t.ResourceName, ErrorCode: kerrors.Code(err)}
		})
	response := handle()
	response.Resources = append(response.Resources, refused...)
	return response
}
