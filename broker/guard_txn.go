package broker

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/record"
)

func guardInitProducerID(c caller, request *kmsg.InitProducerIDRequest, handle func() *kmsg.InitProducerIDResponse) *kmsg.InitProducerIDResponse {
	var err error
	if request.TransactionalID != nil {
		err = c.need(opWrite, aTransaction(*request.TransactionalID))
	} else if !c.b.node.Image().ACLs.AllowsSome(c.Caller, opWrite, kmsg.ACLResourceTypeTopic, c.b.settings.Security.AllowIfNone) {
		err = c.need(kmsg.ACLOperationIdempotentWrite, theCluster)
	}
	if err != nil {
		return &kmsg.InitProducerIDResponse{ErrorCode: kerrors.Code(err), ProducerID: -1, ProducerEpoch: -1}
	}
	return handle()
}

func guardAddPartitionsToTxn(c caller, request *kmsg.AddPartitionsToTxnRequest, handle func() *kmsg.AddPartitionsToTxnResponse) *kmsg.AddPartitionsToTxnResponse {
	ofAll := c.need(opWrite, aTransaction(request.TransactionalID))
	refuse := func(t kmsg.AddPartitionsToTxnRequestTopic, err error) kmsg.AddPartitionsToTxnResponseTopic {
		return kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p int32) kmsg.AddPartitionsToTxnResponseTopicPartition {
			return kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: p, ErrorCode: kerrors.Code(err)}
		})}
	}
	refused := sift(&request.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) error {
		return cmp.Or(ofAll, c.need(opWrite, aTopic(t.Topic)))
	}, refuse)
	if ofAll == nil && refused == nil {
		return handle()
	}
	for _, t := range request.Topics {
		refused = append(refused, refuse(t, kerr.OperationNotAttempted))
	}
	return &kmsg.AddPartitionsToTxnResponse{Topics: refused}
}

func guardAddOffsetsToTxn(c caller, request *kmsg.AddOffsetsToTxnRequest, handle func() *kmsg.AddOffsetsToTxnResponse) *kmsg.AddOffsetsToTxnResponse {
	if err := cmp.Or(c.need(opWrite, aTransaction(request.TransactionalID)), c.need(opRead, aGroup(request.Group))); err != nil {
		return &kmsg.AddOffsetsToTxnResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

func guardTxnOffsetCommit(c caller, request *kmsg.TxnOffsetCommitRequest, handle func() *kmsg.TxnOffsetCommitResponse) *kmsg.TxnOffsetCommitResponse {
	ofAll := cmp.Or(c.need(opWrite, aTransaction(request.TransactionalID)), c.need(opRead, aGroup(request.Group)))
	refused := sift(&request.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) error { return cmp.Or(ofAll, c.need(opRead, aTopic(t.Topic))) },
		func(t kmsg.TxnOffsetCommitRequestTopic, err error) kmsg.TxnOffsetCommitResponseTopic {
			return kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p kmsg.TxnOffsetCommitRequestTopicPartition) kmsg.TxnOffsetCommitResponseTopicPartition {
				return kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err)}
			})}
		})
	if len(request.Topics) == 0 {
		return &kmsg.TxnOffsetCommitResponse{Topics: refused}
	}
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func guardEndTxn(c caller, request *kmsg.EndTxnRequest, handle func() *kmsg.EndTxnResponse) *kmsg.EndTxnResponse {
	if err := c.need(opWrite, aTransaction(request.TransactionalID)); err != nil {
		return &kmsg.EndTxnResponse{ErrorCode: kerrors.Code(err), ProducerID: -1, ProducerEpoch: -1}
	}
	return handle()
}

func guardWriteTxnMarkers(c caller, request *kmsg.WriteTxnMarkersRequest, handle func() *kmsg.WriteTxnMarkersResponse) *kmsg.WriteTxnMarkersResponse {
	if c.may(kmsg.ACLOperationClusterAction, theCluster) || c.need(opAlter, theCluster) == nil {
		return handle()
	}
	return answerMarkers(request, func(_ txn.Producer, _ record.Marker, partitions []txn.Partition) []error {
		return slices.Repeat([]error{kerr.ClusterAuthorizationFailed}, len(partitions))
	})
}

func guardDescribeTransactions(c caller, request *kmsg.DescribeTransactionsRequest, handle func() *kmsg.DescribeTransactionsResponse) *kmsg.DescribeTransactionsResponse {
	refused := sift(&request.TransactionalIDs, func(t string) error { return c.need(opDescribe, aTransaction(t)) },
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

func guardListTransactions(c caller, _ *kmsg.ListTransactionsRequest, handle func() *kmsg.ListTransactionsResponse) *kmsg.ListTransactionsResponse {
	response := handle()
	response.TransactionStates = slices.DeleteFunc(response.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) bool {
		return !c.may(opDescribe, aTransaction(t.TransactionalID))
	})
	return response
}
