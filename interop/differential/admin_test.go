package differential

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
)

const (
	offsetsTopic      = "__consumer_offsets"
	transactionsTopic = "__transaction_state"
	timeoutMillis     = 60_000
)

type topic struct {
	name string
	id   [16]byte
}

var absent = topic{"absent", [16]byte{1, 2, 3}}

func askVersions(v int16) *kmsg.ApiVersionsRequest {
	return &kmsg.ApiVersionsRequest{Version: v, ClientSoftwareName: "test", ClientSoftwareVersion: "1.0", NodeID: -1}
}

func apiVersions(s *script) {
	for _, v := range versions(0, 4) {
		s.ask("all", askVersions(v))
	}
	for _, name := range []string{"", "a b", "-a", "a."} {
		s.ask("a bad software name", with(askVersions(3), func(q *kmsg.ApiVersionsRequest) { q.ClientSoftwareName = name }))
	}
	s.client.Send(askVersions(5))
	s.note("too new", askVersions(5), s.receive(s.client, askVersions(0)))
	s.ask("the connection goes on", askMetadata(1, false))
}

func frames(s *script) {
	resized := func(frame []byte) []byte {
		binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
		return frame
	}
	sound := func() []byte { return wiretest.Frame(askMetadata(4, false, "absent"), 1) }
	patched := func(at int, bytes ...byte) []byte { return with(sound(), func(b []byte) { copy(b[at:], bytes) }) }
	const body = 18
	s.sendBytes("sound", sound())
	s.sendBytes("a negative size", patched(0, 0xff))
	s.sendBytes("a size of 2 GiB", patched(0, 0x7f, 0xff, 0xff, 0xff))
	s.sendBytes("an empty frame", []byte{0, 0, 0, 0})
	s.sendBytes("half a header", resized(sound()[:9]))
	s.sendBytes("half a body", resized(sound()[:body+7]))
	s.sendBytes("bytes after the body", resized(append(sound(), 1, 2, 3)))
	s.sendBytes("an unknown key", patched(4, 0x10))
	s.sendBytes("a negative key", patched(4, 0xff))
	s.sendBytes("a negative version", patched(6, 0xff))
	s.sendBytes("a client id beyond the frame", patched(12, 0x7f))
	s.sendBytes("a null client id", resized(slices.Replace(sound(), 12, body, 0xff, 0xff)))
	s.sendBytes("an array beyond the frame", patched(body, 0x7f))
	s.sendBytes("HTTP", []byte("GET / HTTP/1.1\r\n\r\n"))

	for key, version := range slices.All([]int16{14, 3, 0, 14}) {
		request := kmsg.RequestForKey(int16(key))
		request.SetVersion(version)
		s.ask("a version that is not served", request)
	}
	s.ask("a version that is not served", createTopic(1, "never", 1))
	s.ask("a version that is not served", commit(1, outsider("g"), absent.name, 0))
	s.ask("a version that is not served", fetchOffsets(0, "g", absent.name))
	s.ask("a version that is not served", describeConfigs(0, topicResource, absent.name))
	s.ask("a controller's API", kmsg.NewPtrBrokerHeartbeatRequest())
	s.ask("an API that kauri lacks", kmsg.NewPtrDescribeClientQuotasRequest())
	s.ask("AddPartitionsToTxn between brokers", &kmsg.AddPartitionsToTxnRequest{Version: 4, Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{
		{Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: absent.name, Partitions: []int32{0}}}},
	}})
}

func askMetadata(v int16, create bool, names ...string) *kmsg.MetadataRequest {
	q := &kmsg.MetadataRequest{Version: v, AllowAutoTopicCreation: create, Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range names {
		q.Topics = append(q.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return q
}

var badNames = []string{"", ".", "..", "a/b", "ü", strings.Repeat("x", 250)}

func metadata(s *script) {
	t := s.create("meta", 3)
	byID := func(v int16, id [16]byte) *kmsg.MetadataRequest {
		return &kmsg.MetadataRequest{Version: v, Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}
	}
	all := func(q *kmsg.MetadataRequest) {
		r := s.quietly(q).(*kmsg.MetadataResponse)
		r.Topics = slices.DeleteFunc(r.Topics, func(other kmsg.MetadataResponseTopic) bool { return *other.Topic != t.name })
		s.note("all topics", q, r)
	}
	all(askMetadata(0, false))
	for _, v := range versions(0, 13) {
		s.ask("one topic", askMetadata(v, false, t.name))
		s.ask("bad names", askMetadata(v, true, badNames...))
		if v >= 1 {
			all(&kmsg.MetadataRequest{Version: v})
			s.ask("no topic", askMetadata(v, false))
		}
		if v >= 4 {
			s.ask("unknown", askMetadata(v, false, absent.name, t.name, "a/b"))
		}
		if v >= 8 {
			s.ask("operations", with(askMetadata(v, false, t.name, absent.name), func(q *kmsg.MetadataRequest) {
				q.IncludeClusterAuthorizedOperations, q.IncludeTopicAuthorizedOperations = true, true
			}))
		}
		if v >= 12 {
			s.ask("by id", byID(v, t.id))
			s.ask("by an unknown id", byID(v, absent.id))
		}
	}
	s.ask("by id too early", byID(11, t.id))
	s.ask("twice", askMetadata(12, false, t.name, t.name))
	for _, v := range []int16{1, 9} {
		s.ask("auto-creation", askMetadata(v, true, named("auto", v)))
		s.await(askMetadata(v, false, named("auto", v)), "Leader", "1")
		s.ask("after auto-creation", askMetadata(v, false, named("auto", v)))
	}
}

func cluster(s *script) {
	for _, v := range versions(0, 2) {
		s.ask("brokers", &kmsg.DescribeClusterRequest{Version: v, EndpointType: 1})
		s.ask("operations", &kmsg.DescribeClusterRequest{Version: v, EndpointType: 1, IncludeClusterAuthorizedOperations: true, IncludeFencedBrokers: true})
	}
	s.ask("controllers", &kmsg.DescribeClusterRequest{Version: 1, EndpointType: 2})
	s.ask("an unknown kind of endpoint", &kmsg.DescribeClusterRequest{Version: 1, EndpointType: 9})

	t := s.create("sized", 2)
	s.ask("write", produce(9, t, 0, batchOf("a", "b")))
	for _, v := range versions(1, 4) {
		s.ask("sizes", &kmsg.DescribeLogDirsRequest{Version: v, Topics: []kmsg.DescribeLogDirsRequestTopic{
			{Topic: t.name, Partitions: []int32{0, 1, 2}}, {Topic: absent.name, Partitions: []int32{0}},
		}})
	}
	s.ask("no sizes", &kmsg.DescribeLogDirsRequest{Version: 4, Topics: []kmsg.DescribeLogDirsRequestTopic{}})
}

// setting splits "name=value". Without the sign the value is null.
func setting(text string) (string, *string) {
	if name, value, ok := strings.Cut(text, "="); ok {
		return name, &value
	}
	return text, nil
}

func createTopic(v int16, name string, partitions int32, settings ...string) *kmsg.CreateTopicsRequest {
	t := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	for _, text := range settings {
		name, value := setting(text)
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: value})
	}
	return &kmsg.CreateTopicsRequest{Version: v, TimeoutMillis: timeoutMillis, Topics: []kmsg.CreateTopicsRequestTopic{t}}
}

func createTopics(s *script) {
	type request = *kmsg.CreateTopicsRequest
	for _, v := range versions(2, 7) {
		label, name := "create", named("made", v)
		if v >= 5 {
			label = "create, and learn the settings"
		}
		s.ask(label, with(createTopic(v, name, 2, "retention.ms=1000000"), func(q request) { q.Topics[0].ReplicationFactor = 1 }))
		s.ask("it is there", askMetadata(12, false, name))
		s.ask("it exists", createTopic(v, name, 2))
	}
	s.ask("defaults", createTopic(4, "default", -1))
	s.ask("only validate", with(createTopic(4, "dry", 1), func(q request) { q.ValidateOnly = true }))
	s.ask("only validate, and learn the settings", with(createTopic(7, "dry", 1), func(q request) { q.ValidateOnly = true }))
	s.ask("which are there", askMetadata(12, false, "default", "dry"))
	for _, name := range badNames {
		s.ask("a bad name", createTopic(7, name, 1))
	}
	s.ask("the longest name", createTopic(4, strings.Repeat("x", 249), 1))
	s.ask("a dot", createTopic(4, "a.b", 1))
	s.ask("an underscore in its place", createTopic(7, "a_b", 1))
	s.ask("the metadata's name", createTopic(7, "__cluster_metadata", 1))
	s.ask("twice", with(createTopic(7, "twice", 1), func(q request) { q.Topics = append(q.Topics, q.Topics[0]) }))
	s.ask("nothing", with(createTopic(7, "", 1), func(q request) { q.Topics = nil }))
	for _, count := range []int32{0, -2, 1 << 30} {
		s.ask("a bad count", createTopic(7, "bad", count))
	}
	for _, factor := range []int16{0, -2, 2} {
		s.ask("a bad factor", with(createTopic(7, "bad", 1), func(q request) { q.Topics[0].ReplicationFactor = factor }))
	}
	assigned := func(v int16, name string, count, first int32, replicas ...[]int32) request {
		q := createTopic(v, name, count)
		for i, ids := range replicas {
			q.Topics[0].ReplicaAssignment = append(q.Topics[0].ReplicaAssignment,
				kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: first + int32(i), Replicas: ids})
		}
		return q
	}
	s.ask("an assignment", assigned(4, "assigned", -1, 0, []int32{1}, []int32{1}))
	s.ask("an assignment and a count", assigned(7, "bad", 1, 0, []int32{1}))
	s.ask("an assignment with a gap", assigned(7, "bad", -1, 1, []int32{1}))
	for _, replicas := range [][]int32{{2}, {1, 1}, {}} {
		s.ask("a bad assignment", assigned(7, "bad", -1, 0, replicas))
	}
	for _, text := range badSettings {
		s.ask("bad: "+text, createTopic(7, "bad", 1, text))
	}
	s.ask("the longest string", createTopic(7, "bad", 1, "cleanup.policy="+wiretest.Longest))
	s.sendBytes("a longer string", wiretest.Overlong(createTopic(7, "bad", 1, "cleanup.policy="+wiretest.Longest)))
	s.ask("a null value", createTopic(7, "bad", 1, "retention.ms"))
	s.ask("lags that cross", createTopic(7, "bad", 1, "min.compaction.lag.ms=10", "max.compaction.lag.ms=5"))
	for _, text := range []string{
		"retention.ms= 5 ", "retention.bytes=-2", "cleanup.policy=compact, delete", "cleanup.policy=", "unclean.leader.election.enable=TRUE",
		"cleanup.policy=Compact", "compression.type=GZIP", "min.insync.replicas=3", "preallocate=true", "preallocate=false",
		"segment.jitter.ms=60000", "remote.storage.enable=true", "segment.bytes=1000", "message.format.version=3.0", "confluent.tier.enable=false",
	} {
		s.ask("odd: "+text, with(createTopic(4, "odd", 1, text), func(q request) { q.ValidateOnly = true }))
	}
}

var badSettings = []string{
	"no.such=1", "retention.ms=soon", "retention.ms=-2", "retention.ms=", "segment.bytes=13", "segment.jitter.ms=-1",
	"compression.gzip.level=0", "leader.replication.throttled.replicas=x", "segment.ms=0", "cleanup.policy=shred",
	"compression.type=zip", "min.cleanable.dirty.ratio=2", "min.insync.replicas=0", "flush.messages=0", "max.message.bytes=-1",
	"max.message.bytes=3000000000", "message.timestamp.type=Now", "unclean.leader.election.enable=yes",
}

func deleteTopic(v int16, names ...string) *kmsg.DeleteTopicsRequest {
	q := &kmsg.DeleteTopicsRequest{Version: v, TimeoutMillis: timeoutMillis, TopicNames: names}
	for _, name := range names {
		q.Topics = append(q.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	return q
}

func deleteTopics(s *script) {
	for _, v := range versions(1, 6) {
		t := s.create(named("doomed", v), 1)
		s.ask("delete", deleteTopic(v, t.name))
		s.ask("again", deleteTopic(v, t.name))
		s.ask("it is gone", askMetadata(12, false, t.name))
	}
	t := s.create("doomed", 1)
	these := func(topics ...kmsg.DeleteTopicsRequestTopic) *kmsg.DeleteTopicsRequest {
		return &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: timeoutMillis, Topics: topics}
	}
	type which = kmsg.DeleteTopicsRequestTopic
	s.ask("write", produce(9, t, 0, batchOf("a")))
	s.ask("a bad name", deleteTopic(6, "a/b"))
	s.ask("twice", deleteTopic(6, t.name, t.name))
	s.ask("an id twice", these(which{TopicID: t.id}, which{TopicID: t.id}))
	s.ask("name and id", these(which{Topic: &t.name, TopicID: t.id}))
	s.ask("neither", these(which{}))
	s.ask("an unknown id", these(which{TopicID: absent.id}))
	s.ask("once by name and once by id", these(which{Topic: &t.name}, which{TopicID: t.id}))
	s.ask("by id", these(which{TopicID: t.id}))
	again := s.create(t.name, 1)
	s.ask("the old id", fetch(13, t, 0))
	s.ask("its successor is empty", fetch(13, again, 0))
}

func grow(v int16, name string, count int32, replicas ...[]int32) *kmsg.CreatePartitionsRequest {
	t := kmsg.CreatePartitionsRequestTopic{Topic: name, Count: count}
	for _, ids := range replicas {
		t.Assignment = append(t.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: ids})
	}
	return &kmsg.CreatePartitionsRequest{Version: v, TimeoutMillis: timeoutMillis, Topics: []kmsg.CreatePartitionsRequestTopic{t}}
}

func createPartitions(s *script) {
	type request = *kmsg.CreatePartitionsRequest
	t := s.create("growing", 1)
	for _, v := range versions(0, 3) {
		s.ask("grow", grow(v, t.name, int32(v)+2))
		s.ask("the same count", grow(v, t.name, int32(v)+2))
	}
	s.ask("fewer", grow(3, t.name, 1))
	s.ask("a negative count", grow(3, t.name, -1))
	s.ask("unknown", grow(3, absent.name, 2))
	s.ask("an assignment", grow(3, t.name, 6, []int32{1}))
	s.ask("too short an assignment", grow(3, t.name, 8, []int32{1}))
	s.ask("an empty assignment", with(grow(3, t.name, 7), func(q request) { q.Topics[0].Assignment = []kmsg.CreatePartitionsRequestTopicAssignment{} }))
	s.ask("an unknown broker", grow(3, t.name, 7, []int32{2}))
	s.ask("twice", with(grow(3, t.name, 7), func(q request) { q.Topics = append(q.Topics, q.Topics[0]) }))
	s.ask("only validate", with(grow(3, t.name, 9), func(q request) { q.ValidateOnly = true }))
	s.ask("the result", askMetadata(12, false, t.name))
}

const topicResource, brokerResource = kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker

func describeConfigs(v int16, kind kmsg.ConfigResourceType, name string, settings ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Version: v, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: settings}}}
}

func replace(v int16, kind kmsg.ConfigResourceType, name string, settings ...string) *kmsg.AlterConfigsRequest {
	r := kmsg.AlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, text := range settings {
		name, value := setting(text)
		r.Configs = append(r.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: name, Value: value})
	}
	return &kmsg.AlterConfigsRequest{Version: v, Resources: []kmsg.AlterConfigsRequestResource{r}}
}

func change(v int16, kind kmsg.ConfigResourceType, name string, op kmsg.IncrementalAlterConfigOp, settings ...string) *kmsg.IncrementalAlterConfigsRequest {
	r := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, text := range settings {
		name, value := setting(text)
		r.Configs = append(r.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Op: op, Value: value})
	}
	return &kmsg.IncrementalAlterConfigsRequest{Version: v, Resources: []kmsg.IncrementalAlterConfigsRequestResource{r}}
}

const (
	opSet      = kmsg.IncrementalAlterConfigOpSet
	opDelete   = kmsg.IncrementalAlterConfigOpDelete
	opAppend   = kmsg.IncrementalAlterConfigOpAppend
	opSubtract = kmsg.IncrementalAlterConfigOpSubtract
)

func topicSettings(s *script) {
	type request = *kmsg.IncrementalAlterConfigsRequest
	t := s.create("tuned", 1, "segment.bytes=2000000")
	some := func(v int16) *kmsg.DescribeConfigsRequest {
		return describeConfigs(v, topicResource, t.name, "segment.bytes", "retention.ms", "cleanup.policy", "max.message.bytes", "no.such")
	}
	for _, v := range versions(1, 4) {
		s.ask("some", some(v))
		s.ask("synonyms", with(some(v), func(q *kmsg.DescribeConfigsRequest) { q.IncludeSynonyms, q.IncludeDocumentation = true, true }))
	}
	s.ask("all", describeConfigs(4, topicResource, t.name))
	s.ask("describe twice", with(some(4), func(q *kmsg.DescribeConfigsRequest) { q.Resources = append(q.Resources, q.Resources[0]) }))
	for _, name := range []string{absent.name, "a/b"} {
		s.ask("describe no topic", describeConfigs(4, topicResource, name))
		s.ask("replace for no topic", replace(2, topicResource, name, "retention.ms=1"))
		s.ask("change for no topic", change(1, topicResource, name, opSet, "retention.ms=1"))
	}
	for _, v := range versions(0, 2) {
		s.ask("replace", replace(v, topicResource, t.name, []string{"retention.ms=7000000", "max.message.bytes=100", "segment.bytes=3000000"}[v]))
		s.ask("replaced", some(4))
	}
	s.ask("replace with a bad value", replace(2, topicResource, t.name, "retention.ms=soon"))
	s.ask("replace with null", replace(2, topicResource, t.name, "retention.ms"))
	s.ask("replace twice", replace(2, topicResource, t.name, "retention.ms=1", "retention.ms=2"))
	for _, v := range versions(0, 1) {
		for _, q := range []request{
			change(v, topicResource, t.name, opSet, "max.message.bytes=50"), change(v, topicResource, t.name, opDelete, "max.message.bytes"),
			change(v, topicResource, t.name, opAppend, "cleanup.policy=compact"), change(v, topicResource, t.name, opSubtract, "cleanup.policy=compact"),
		} {
			s.ask("change", q)
			s.ask("changed", some(4))
			s.ask("it acts", produce(9, t, 0, batchOf("a")))
		}
	}
	for _, text := range badSettings {
		s.ask("bad: "+text, change(1, topicResource, t.name, opSet, text))
	}
	s.ask("set null", change(1, topicResource, t.name, opSet, "retention.ms"))
	s.ask("set twice", change(1, topicResource, t.name, opSet, "retention.ms=1", "retention.ms=2"))
	s.ask("append to a number", change(1, topicResource, t.name, opAppend, "retention.ms=1"))
	s.ask("delete what does not exist", change(1, topicResource, t.name, opDelete, "no.such"))
	s.ask("a topic twice", with(change(1, topicResource, t.name, opSet, "retention.ms=1"), func(q request) { q.Resources = append(q.Resources, q.Resources[0]) }))
	s.ask("only validate", with(change(1, topicResource, t.name, opSet, "retention.ms=1"), func(q request) { q.ValidateOnly = true }))
	s.ask("an unknown kind", change(1, 99, t.name, opSet, "retention.ms=1"))
	s.ask("unchanged", some(4))
	s.ask("a group's", describeConfigs(4, kmsg.ConfigResourceTypeGroupConfig, "g"))
}

func brokerSettings(s *script) {
	t := s.create("inheriting", 1)
	show := func() {
		for _, q := range []*kmsg.DescribeConfigsRequest{
			describeConfigs(4, brokerResource, "1", "message.max.bytes"), describeConfigs(4, topicResource, t.name, "max.message.bytes"),
		} {
			q.IncludeSynonyms = true
			s.ask("in force", q)
		}
		s.ask("every broker's", describeConfigs(4, brokerResource, "", "message.max.bytes"))
	}
	show()
	for _, name := range []string{"", "1"} {
		s.ask("set", change(1, brokerResource, name, opSet, "message.max.bytes=200000"+name))
		show()
	}
	for _, name := range []string{"", "1"} {
		s.ask("delete", change(1, brokerResource, name, opDelete, "message.max.bytes"))
		show()
	}
	s.ask("fixed ones", describeConfigs(4, brokerResource, "1", "node.id", "num.partitions", "auto.create.topics.enable", "group.max.size"))
	s.ask("another broker", describeConfigs(4, brokerResource, "2"))
	s.ask("no broker", describeConfigs(4, brokerResource, "x"))
	s.ask("change a fixed one", change(1, brokerResource, "1", opSet, "log.dirs=elsewhere"))
	s.ask("a bad value", change(1, brokerResource, "1", opSet, "message.max.bytes=big"))
	s.ask("change another broker", change(1, brokerResource, "2", opSet, "message.max.bytes=1"))
	s.ask("change a limit", with(change(1, brokerResource, "1", opSet, "max.connections=500"), func(q *kmsg.IncrementalAlterConfigsRequest) { q.ValidateOnly = true }))
}

func internalTopics(s *script) {
	s.needCoordinators()
	t := topic{name: offsetsTopic}
	s.ask("metadata", askMetadata(9, false, offsetsTopic, transactionsTopic))
	s.ask("produce", produce(9, t, 0, batchOf("a")))
	s.ask("delete records", deleteRecords(2, t, 0, 0))
	s.ask("create", createTopic(7, t.name, 1))
	s.ask("grow", with(grow(3, t.name, 2), func(q *kmsg.CreatePartitionsRequest) { q.ValidateOnly = true }))
	s.ask("delete", deleteTopic(5, transactionsTopic))
}
