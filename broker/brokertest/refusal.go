package brokertest

// This file builds the response that refuses a whole request with one error code. It puts the code where
// Kafka's getErrorResponse does, except for Fetch and Metadata. There a real broker sets the code
// at the top only for a few errors, and clients look for all others on the partitions or topics.

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/wire"
)

// A codePlace leads from the top of a response, down through nested lists, to the entries that get the code.
type codePlace []list

// A list of a response has an entry for each in a list of the request.
type list struct {
	request, response string
	// name is the response's field for a request's entry that is only a name or a number.
	name string
}

var (
	atTop         = codePlace{}
	topics        = list{request: "Topics", response: "Topics"}
	partitions    = list{request: "Partitions", response: "Partitions", name: "Partition"}
	eachTopic     = codePlace{topics}
	eachPartition = codePlace{topics, partitions}
	eachGroup     = codePlace{{"Groups", "Groups", "Group"}}
	eachResource  = codePlace{{request: "Resources", response: "Resources"}}
)

// codePlaces has every API that is served. A version's encoding leaves out the places that it lacks.
var codePlaces = map[kmsg.Key][]codePlace{
	kmsg.ApiVersions:          {atTop},
	kmsg.Produce:              {eachPartition},
	kmsg.Fetch:                {eachPartition},
	kmsg.ListOffsets:          {eachPartition},
	kmsg.OffsetForLeaderEpoch: {eachPartition},
	kmsg.DeleteRecords:        {eachPartition},
	kmsg.InitProducerID:       {atTop},

	kmsg.Metadata:                {eachTopic},
	kmsg.DescribeCluster:         {atTop},
	kmsg.DescribeLogDirs:         {atTop},
	kmsg.CreateTopics:            {eachTopic},
	kmsg.DeleteTopics:            {eachTopic, {{"TopicNames", "Topics", "Topic"}}},
	kmsg.CreatePartitions:        {eachTopic},
	kmsg.DescribeConfigs:         {eachResource},
	kmsg.AlterConfigs:            {eachResource},
	kmsg.IncrementalAlterConfigs: {eachResource},

	kmsg.ElectLeaders:               {atTop, eachPartition},
	kmsg.AlterPartitionAssignments:  {atTop, eachPartition},
	kmsg.ListPartitionReassignments: {atTop},
	kmsg.DescribeQuorum:             {atTop},
	kmsg.AddRaftVoter:               {atTop},
	kmsg.RemoveRaftVoter:            {atTop},
	kmsg.UnregisterBroker:           {atTop},

	kmsg.FindCoordinator:        {atTop, {{"CoordinatorKeys", "Coordinators", "Key"}}},
	kmsg.JoinGroup:              {atTop},
	kmsg.SyncGroup:              {atTop},
	kmsg.Heartbeat:              {atTop},
	kmsg.LeaveGroup:             {atTop},
	kmsg.ConsumerGroupHeartbeat: {atTop},
	kmsg.OffsetCommit:           {eachPartition},
	kmsg.OffsetFetch:            {atTop, eachGroup},
	kmsg.OffsetDelete:           {atTop},
	kmsg.ListGroups:             {atTop},
	kmsg.DescribeGroups:         {eachGroup},
	kmsg.ConsumerGroupDescribe:  {eachGroup},
	kmsg.DeleteGroups:           {eachGroup},

	kmsg.AddPartitionsToTxn:   {eachPartition},
	kmsg.AddOffsetsToTxn:      {atTop},
	kmsg.TxnOffsetCommit:      {eachPartition},
	kmsg.EndTxn:               {atTop},
	kmsg.WriteTxnMarkers:      {{{request: "Markers", response: "Markers"}, topics, partitions}},
	kmsg.DescribeProducers:    {eachPartition},
	kmsg.DescribeTransactions: {{{"TransactionalIDs", "TransactionStates", "TransactionalID"}}},
	kmsg.ListTransactions:     {atTop},

	kmsg.SASLHandshake:                {atTop},
	kmsg.SASLAuthenticate:             {atTop},
	kmsg.DescribeACLs:                 {atTop},
	kmsg.CreateACLs:                   {{{request: "Creations", response: "Results"}}},
	kmsg.DeleteACLs:                   {{{request: "Filters", response: "Results"}}},
	kmsg.DescribeUserSCRAMCredentials: {atTop, {{request: "Users", response: "Results"}}},
	kmsg.AlterUserSCRAMCredentials:    {{{request: "Deletions", response: "Results"}}, {{request: "Upsertions", response: "Results"}}},
}

// echoed has the fields of a response's entry that repeat a field of the request's.
var echoed = map[string]string{
	"Topic": "Topic", "TopicID": "TopicID", "Partition": "Partition", "Group": "Group",
	"ResourceType": "ResourceType", "ResourceName": "ResourceName", "ProducerID": "ProducerID", "User": "Name",
}

// unknown has the fields that Kafka sets to -1 beside an error, and kmsg to 0.
var unknown = []string{"BaseOffset", "HighWatermark", "LowWatermark", "Offset", "NodeID", "Port", "ProducerEpoch"}

// refuse answers a request with a code. It calls begin only where that has no effect.
func refuse(request kmsg.Request, code int16, begin func() wire.Wait) wire.Wait {
	if expectsNoAnswer(request) { // Kafka has no other way to tell such a producer
		return hangUp(fmt.Errorf("the test has failed a produce with acks=0: %w", kerr.ErrorForCode(code)))
	}
	places := codePlaces[kmsg.Key(request.Key())]
	switch request := request.(type) {
	case *kmsg.MetadataRequest:
		return refuseMetadata(request, code, begin)
	case *kmsg.FetchRequest:
		if !hasPlaceFor(request, code) { // the client then names its partitions
			code = kerr.FetchSessionIDNotFound.Code
		}
		if isOfFetchSession(code) && request.Version >= 7 {
			places = []codePlace{atTop}
		}
	case *kmsg.OffsetFetchRequest:
		if request.Version < 2 {
			places = []codePlace{eachPartition}
		}
	}
	response := request.ResponseKind()
	for _, place := range places {
		place.fill(reflect.ValueOf(request).Elem(), reflect.ValueOf(response).Elem(), code)
	}
	if altered, ok := response.(*kmsg.AlterUserSCRAMCredentialsResponse); ok { // a user has one result for all its credentials
		type result = kmsg.AlterUserSCRAMCredentialsResponseResult
		slices.SortFunc(altered.Results, func(a, b result) int { return cmp.Compare(a.User, b.User) })
		altered.Results = slices.CompactFunc(altered.Results, func(a, b result) bool { return a.User == b.User })
	}
	return wire.Now(response)
}

func expectsNoAnswer(request kmsg.Request) bool {
	produce, ok := request.(*kmsg.ProduceRequest)
	return ok && produce.Acks == 0
}

// hasPlaceFor is false for a request that names nothing which could get the code: a Fetch that goes on
// with its session's partitions, or a Metadata that asks only for the brokers.
func hasPlaceFor(request kmsg.Request, code int16) bool {
	switch request := request.(type) {
	case *kmsg.FetchRequest:
		return request.Version < 7 || request.SessionEpoch <= 0 || isOfFetchSession(code)
	case *kmsg.MetadataRequest:
		return asksForAllTopics(request) || len(request.Topics) > 0 || isOfAllMetadata(request, code)
	}
	return true
}

func isOfFetchSession(code int16) bool {
	return slices.Contains([]int16{kerr.FetchSessionIDNotFound.Code, kerr.InvalidFetchSessionEpoch.Code, kerr.FetchSessionTopicIDError.Code}, code)
}

func isOfAllMetadata(request *kmsg.MetadataRequest, code int16) bool {
	return request.Version >= 13 && code == kerr.RebootstrapRequired.Code
}

func asksForAllTopics(request *kmsg.MetadataRequest) bool {
	return request.Topics == nil || request.Version == 0 && len(request.Topics) == 0
}

// refuseMetadata starts from the broker's own answer, since a client needs the brokers beside any error.
func refuseMetadata(request *kmsg.MetadataRequest, code int16, begin func() wire.Wait) wire.Wait {
	if isOfAllMetadata(request, code) {
		response := kmsg.NewPtrMetadataResponse()
		response.ErrorCode = code
		return wire.Now(response)
	}
	if asksForAllTopics(request) {
		request.Topics = nil
	}
	// Versions before 4 always create the topics. The answer is still sent in the client's version.
	request.Version, request.AllowAutoTopicCreation = max(request.Version, 4), false
	wait := begin()
	return func(ctx context.Context) wire.Reply {
		reply := wait(ctx)
		if response, ok := reply.Message.(*kmsg.MetadataResponse); ok {
			for i := range response.Topics {
				response.Topics[i].ErrorCode, response.Topics[i].Partitions = code, nil
			}
		}
		return reply
	}
}

// fill puts the code into a part of a response, for the same part of its request.
func (p codePlace) fill(asked, answer reflect.Value, code int16) {
	if len(p) == 0 {
		setCode(answer, code)
		return
	}
	askedList, answers := asked.FieldByName(p[0].request), answer.FieldByName(p[0].response)
	for i := range askedList.Len() {
		entry := reflect.New(answers.Type().Elem())
		entry.Interface().(interface{ Default() }).Default()
		p[0].echo(askedList.Index(i), entry.Elem())
		p[1:].fill(askedList.Index(i), entry.Elem(), code)
		answers.Set(reflect.Append(answers, entry.Elem()))
	}
}

// echo has an entry of a response say what it is the answer to.
func (l list) echo(asked, answer reflect.Value) {
	if asked.Kind() != reflect.Struct {
		field := answer.FieldByName(l.name)
		if field.Kind() == reflect.Pointer {
			asked = asked.Addr()
		}
		field.Set(asked)
		return
	}
	for to, from := range echoed {
		if field, value := answer.FieldByName(to), asked.FieldByName(from); field.IsValid() && value.IsValid() {
			field.Set(value)
		}
	}
}

func setCode(answer reflect.Value, code int16) {
	answer.FieldByName("ErrorCode").SetInt(int64(code))
	for _, name := range unknown {
		if field := answer.FieldByName(name); field.IsValid() {
			field.SetInt(-1)
		}
	}
	if records := answer.FieldByName("RecordBatches"); records.IsValid() {
		records.SetBytes([]byte{}) // librdkafka fails the whole response for a null
	}
}
