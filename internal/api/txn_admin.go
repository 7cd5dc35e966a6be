package api

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/coordinator/txn/markers"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/patterns"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/record"
)

type describedTxn = kmsg.DescribeTransactionsResponseTransactionState

func authorizeDescribeTransactions(c caller, request *kmsg.DescribeTransactionsRequest, handle func() *kmsg.DescribeTransactionsResponse) *kmsg.DescribeTransactionsResponse {
	refused := takeRefused(&request.TransactionalIDs, func(t string) error { return c.need(opDescribe, aTransaction(t)) },
		func(t string, err error) describedTxn {
			return describedTxn{TransactionalID: t, ErrorCode: kerrors.Code(err)}
		})
	response := handle()
	response.TransactionStates = append(response.TransactionStates, refused...)
	for i := range response.TransactionStates {
		d := &response.TransactionStates[i]
		d.Topics = slices.DeleteFunc(d.Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
			return !c.may(opDescribe, aTopic(t.Topic))
		})
	}
	return response
}

func (a txnAPI) describeTransactions(call *wire.Call, request *kmsg.DescribeTransactionsRequest) *kmsg.DescribeTransactionsResponse {
	return &kmsg.DescribeTransactionsResponse{TransactionStates: eachOnce(request.TransactionalIDs, func(id string) describedTxn {
		d, err := coordinator.Do(call.Context, a.Transactions, a.Transactions.PartitionFor(id), func(m *txn.Machine, _ time.Time) describedTxn { return m.Describe(id) })
		if id == "" {
			err = kerr.InvalidRequest
		}
		if err != nil {
			d = describedTxn{TransactionalID: id, ErrorCode: kerrors.Code(err)}
		}
		return d
	})}
}

func authorizeListTransactions(c caller, _ *kmsg.ListTransactionsRequest, handle func() *kmsg.ListTransactionsResponse) *kmsg.ListTransactionsResponse {
	response := handle()
	response.TransactionStates = slices.DeleteFunc(response.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) bool {
		return !c.may(opDescribe, aTransaction(t.TransactionalID))
	})
	return response
}

func (a txnAPI) listTransactions(call *wire.Call, request *kmsg.ListTransactionsRequest) *kmsg.ListTransactionsResponse {
	text := orEmpty(request.TransactionalIDPattern)
	pattern, err := patterns.Compile(text)
	if err != nil {
		return &kmsg.ListTransactionsResponse{ErrorCode: kerr.InvalidRegularExpression.Code}
	}
	matches := func(id string) bool {
		return text == "" || slices.Equal(pattern.FindStringIndex(id), []int{0, len(id)})
	}
	response, states := kmsg.NewPtrListTransactionsResponse(), map[string]bool{}
	for _, name := range request.StateFilters {
		states[name] = true
		if !slices.Contains(kmsg.TransactionStateStrings(), name) {
			response.UnknownStateFilters = append(response.UnknownStateFilters, name)
		}
	}
	slices.Sort(request.ProducerIDFilters)
	for _, partition := range a.Transactions.Led() {
		all, err := coordinator.Do(call.Context, a.Transactions, partition, func(m *txn.Machine, _ time.Time) []describedTxn { return m.List() })
		if err != nil {
			return &kmsg.ListTransactionsResponse{ErrorCode: kerrors.Code(err)}
		}
		for _, d := range all {
			_, named := slices.BinarySearch(request.ProducerIDFilters, d.ProducerID)
			if (len(states) == 0 || states[d.State]) && (len(request.ProducerIDFilters) == 0 || named) && matches(d.TransactionalID) &&
				(request.DurationFilterMillis < 0 || time.Now().UnixMilli()-d.StartTimestamp > request.DurationFilterMillis) {
				response.TransactionStates = append(response.TransactionStates,
					kmsg.ListTransactionsResponseTransactionState{TransactionalID: d.TransactionalID, ProducerID: d.ProducerID, TransactionState: d.State})
			}
		}
	}
	return response
}

func authorizeDescribeProducers(c caller, request *kmsg.DescribeProducersRequest, handle func() *kmsg.DescribeProducersResponse) *kmsg.DescribeProducersResponse {
	refused := takeRefused(&request.Topics, func(t kmsg.DescribeProducersRequestTopic) error { return c.need(opRead, aTopic(t.Topic)) },
		func(t kmsg.DescribeProducersRequestTopic, err error) kmsg.DescribeProducersResponseTopic {
			return kmsg.DescribeProducersResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p int32) kmsg.DescribeProducersResponseTopicPartition {
				return kmsg.DescribeProducersResponseTopicPartition{Partition: p, ErrorCode: kerrors.Code(err)}
			})}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func (a txnAPI) describeProducers(_ *wire.Call, request *kmsg.DescribeProducersRequest) *kmsg.DescribeProducersResponse {
	name := func(t *kmsg.DescribeProducersRequestTopic) string { return t.Topic }
	return &kmsg.DescribeProducersResponse{Topics: distinct(request.Topics, name, func(topic *kmsg.DescribeProducersRequestTopic, _ bool) kmsg.DescribeProducersResponseTopic {
		describe := func(index int32) kmsg.DescribeProducersResponseTopicPartition {
			return a.producersOf(topic.Topic, index)
		}
		return kmsg.DescribeProducersResponseTopic{Topic: topic.Topic, Partitions: eachOnce(topic.Partitions, describe)}
	})}
}

func (a txnAPI) producersOf(topic string, index int32) kmsg.DescribeProducersResponseTopicPartition {
	var producers []kafkadir.ProducerEntry
	leader, err := a.replica(topicRef{name: topic}, index)
	if err == nil {
		producers, err = leader.Producers()
	} else {
		err = cmp.Or(metadata.CheckTopicName(topic), err)
	}
	answer := kmsg.DescribeProducersResponseTopicPartition{Partition: index}
	answer.ErrorCode, answer.ErrorMessage = kerrors.Describe(err)
	for _, p := range producers {
		answer.ActiveProducers = append(answer.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.Timestamp,
			CoordinatorEpoch: p.CoordinatorEpoch, CurrentTxnStartOffset: p.TransactionStart,
		})
	}
	return answer
}

func authorizeWriteTxnMarkers(c caller, request *kmsg.WriteTxnMarkersRequest, handle func() *kmsg.WriteTxnMarkersResponse) *kmsg.WriteTxnMarkersResponse {
	if c.may(kmsg.ACLOperationClusterAction, theCluster) || c.need(opAlter, theCluster) == nil {
		return handle()
	}
	return markers.Answer(request, func(_ txn.Producer, _ record.Marker, partitions []records.TopicPartition) []error {
		return slices.Repeat([]error{kerr.ClusterAuthorizationFailed}, len(partitions))
	})
}

// writeTxnMarkers lets an operator abort a transaction that hangs. Only a coordinator commits.
func (a txnAPI) writeTxnMarkers(call *wire.Call, request *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	return markers.Answer(request, func(p txn.Producer, marker record.Marker, partitions []records.TopicPartition) []error {
		if marker.Commit {
			return slices.Repeat([]error{kerr.ClusterAuthorizationFailed}, len(partitions))
		}
		return a.Markers.Begin(p, marker, partitions)(call.Context)
	})
}
