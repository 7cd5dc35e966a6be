package broker

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/store/kafkadir"
)

type describedTxn = kmsg.DescribeTransactionsResponseTransactionState

func (b *Broker) describeTransactions(call *wire.Call, request *kmsg.DescribeTransactionsRequest) *kmsg.DescribeTransactionsResponse {
	response := kmsg.NewPtrDescribeTransactionsResponse()
	eachOnce(request.TransactionalIDs, func(id string) {
		d, err := coordinator.Do(call.Context, b.transactions, b.transactions.PartitionFor(id), func(m *txn.Machine, _ time.Time) describedTxn { return m.Describe(id) })
		if id == "" {
			err = kerr.InvalidRequest
		}
		if err != nil {
			d = describedTxn{TransactionalID: id, ErrorCode: kerrors.Code(err)}
		}
		response.TransactionStates = append(response.TransactionStates, d)
	})
	return response
}

func (b *Broker) listTransactions(call *wire.Call, request *kmsg.ListTransactionsRequest) *kmsg.ListTransactionsResponse {
	text := orEmpty(request.TransactionalIDPattern)
	pattern, err := wire.CompilePattern(text)
	if err != nil {
		return &kmsg.ListTransactionsResponse{ErrorCode: kerr.InvalidRegularExpression.Code}
	}
	matches := func(id string) bool {
		return text == "" || slices.Equal(pattern.FindStringIndex(id), []int{0, len(id)})
	}
	response, states := kmsg.NewPtrListTransactionsResponse(), map[string]bool{}
	for _, name := range request.StateFilters {
		if states[name] = true; !slices.Contains(kmsg.TransactionStateStrings(), name) {
			response.UnknownStateFilters = append(response.UnknownStateFilters, name)
		}
	}
	slices.Sort(request.ProducerIDFilters)
	for _, partition := range b.transactions.Led() {
		all, err := coordinator.Do(call.Context, b.transactions, partition, func(m *txn.Machine, _ time.Time) []describedTxn { return m.List() })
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

func (b *Broker) describeProducers(_ *wire.Call, request *kmsg.DescribeProducersRequest) *kmsg.DescribeProducersResponse {
	response := kmsg.NewPtrDescribeProducersResponse()
	distinct(request.Topics, func(t *kmsg.DescribeProducersRequestTopic) string { return t.Topic }, func(topic *kmsg.DescribeProducersRequestTopic, _ bool) {
		answer := kmsg.DescribeProducersResponseTopic{Topic: topic.Topic}
		distinct(topic.Partitions, func(index *int32) int32 { return *index }, func(index *int32, _ bool) {
			answer.Partitions = append(answer.Partitions, b.producersOf(topic.Topic, *index))
		})
		response.Topics = append(response.Topics, answer)
	})
	return response
}

func (b *Broker) producersOf(topic string, index int32) kmsg.DescribeProducersResponseTopicPartition {
	var producers []kafkadir.ProducerEntry
	replica, err := b.replica(topicRef{name: topic}, index)
	if err == nil {
		producers, err = replica.Producers()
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
