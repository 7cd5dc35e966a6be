package broker_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// rights has, for each API, the grants that a request needs, as Kafka has them.
// The request names only things called "x".
var rights = map[kmsg.Key]string{
	kmsg.ApiVersions: "", kmsg.SASLHandshake: "", kmsg.SASLAuthenticate: "", kmsg.DescribeCluster: "",
	kmsg.ListGroups: "", kmsg.ListTransactions: "", // they are filtered

	kmsg.Produce: "write:topic write:transactional_id", kmsg.Fetch: "read:topic", kmsg.ListOffsets: "describe:topic", kmsg.Metadata: "describe:topic",
	kmsg.OffsetForLeaderEpoch: "describe:topic", kmsg.DeleteRecords: "delete:topic", kmsg.DescribeProducers: "read:topic",
	kmsg.CreateTopics: "create:topic", kmsg.DeleteTopics: "delete:topic", kmsg.CreatePartitions: "alter:topic",
	kmsg.DescribeConfigs: "describe_configs:topic", kmsg.AlterConfigs: "alter_configs:topic", kmsg.IncrementalAlterConfigs: "alter_configs:topic",

	kmsg.FindCoordinator: "describe:group", kmsg.JoinGroup: "read:group", kmsg.SyncGroup: "read:group", kmsg.Heartbeat: "read:group",
	kmsg.LeaveGroup: "read:group", kmsg.ConsumerGroupHeartbeat: "read:group describe:topic", kmsg.OffsetCommit: "read:group read:topic",
	kmsg.OffsetFetch: "describe:group describe:topic", kmsg.OffsetDelete: "delete:group read:topic", kmsg.DescribeGroups: "describe:group",
	kmsg.ConsumerGroupDescribe: "describe:group", kmsg.DeleteGroups: "delete:group",

	kmsg.InitProducerID: "write:transactional_id", kmsg.AddPartitionsToTxn: "write:transactional_id write:topic",
	kmsg.AddOffsetsToTxn: "write:transactional_id read:group", kmsg.TxnOffsetCommit: "write:transactional_id read:group read:topic",
	kmsg.EndTxn: "write:transactional_id", kmsg.DescribeTransactions: "describe:transactional_id", kmsg.WriteTxnMarkers: "alter:cluster",

	kmsg.DescribeLogDirs: "describe:cluster", kmsg.ElectLeaders: "alter:cluster", kmsg.AlterPartitionAssignments: "alter:cluster",
	kmsg.ListPartitionReassignments: "describe:cluster", kmsg.DescribeQuorum: "describe:cluster", kmsg.AddRaftVoter: "alter:cluster",
	kmsg.RemoveRaftVoter: "alter:cluster", kmsg.UnregisterBroker: "alter:cluster",
	kmsg.DescribeACLs: "describe:cluster", kmsg.CreateACLs: "alter:cluster", kmsg.DeleteACLs: "alter:cluster",
	kmsg.DescribeUserSCRAMCredentials: "describe:cluster", kmsg.AlterUserSCRAMCredentials: "alter:cluster",
}

var denials = map[string]*kerr.Error{
	"topic": kerr.TopicAuthorizationFailed, "group": kerr.GroupAuthorizationFailed,
	"transactional_id": kerr.TransactionalIDAuthorizationFailed, "cluster": kerr.ClusterAuthorizationFailed,
}

// grant leaves alice with exactly these rights on a name.
func (c client) grant(name string, grants ...string) {
	c.t.Helper()
	ask[kmsg.Response](c, &kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}}})
	for _, grant := range grants {
		op, kind, _ := strings.Cut(grant, ":")
		rule := kmsg.CreateACLsRequestCreation{
			ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral, Principal: "User:alice", Host: "127.0.0.1", PermissionType: kmsg.ACLPermissionTypeAllow,
		}
		must(c.t, rule.Operation.UnmarshalText([]byte(op)))
		must(c.t, rule.ResourceType.UnmarshalText([]byte(kind)))
		if kind == "cluster" {
			rule.ResourceName = "kafka-cluster"
		}
		wantCode(c.t, grant, ask[*kmsg.CreateACLsResponse](c, &kmsg.CreateACLsRequest{Version: 3, Creations: []kmsg.CreateACLsRequestCreation{rule}}).Results[0].ErrorCode, nil)
	}
}

// fill gives each list of a request one item, and each name the value "x".
func fill(v reflect.Value, id [16]byte) {
	switch v.Kind() { //nolint:exhaustive // numbers stay as they are
	case reflect.String:
		v.SetString("x")
	case reflect.Array:
		v.Set(reflect.ValueOf(id))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), id)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), id)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.Type == reflect.TypeFor[kmsg.ConfigResourceType]() {
				value.SetInt(int64(kmsg.ConfigResourceTypeTopic))
			} else if field.Name != "UnknownTags" {
				fill(value, id)
			}
		}
	}
}

// denialsIn returns every code in a response that says "not authorized".
func denialsIn(v reflect.Value) (found []string) {
	switch v.Kind() { //nolint:exhaustive // no other holds a code
	case reflect.Slice:
		for i := range v.Len() {
			found = append(found, denialsIn(v.Index(i))...)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.Name != "ErrorCode" {
				found = append(found, denialsIn(value)...)
			} else if code := kerr.TypedErrorForCode(int16(value.Int())); code != nil && strings.Contains(code.Message, "AUTHORIZATION") {
				found = append(found, code.Message)
			}
		}
	}
	return slices.Compact(found)
}

func TestEveryAPIIsGuarded(t *testing.T) {
	admin, alice, _ := startWithACLs(t)
	admin.findCoordinators()
	b, _ := startWith(t, "PLAINTEXT", "authorizer.class.name=StandardAuthorizer")
	anonymous := dial(t, b.Addr())
	for _, request := range served(admin) {
		key := kmsg.Key(request.Key())
		what := fmt.Sprintf("%s v%d", key.Name(), request.GetVersion())
		needed, listed := rights[key]
		if !listed {
			t.Fatalf("%s has no row in the table of rights", what)
		}
		admin.tryCreate("x", 1)
		id := ask[*kmsg.MetadataResponse](admin, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: new("x")}}}).Topics[0].TopicID
		byID := (key == kmsg.Produce || key == kmsg.Fetch) && request.GetVersion() >= 13
		if !byID {
			id = [16]byte{}
		}
		fill(reflect.ValueOf(request).Elem(), id)
		denied := func(c client) []string {
			response := ask[kmsg.Response](c, request)
			if dirs, ok := response.(*kmsg.DescribeLogDirsResponse); ok && dirs.Version < 3 && len(dirs.Dirs) == 0 { // it has no code
				dirs.ErrorCode = kerr.ClusterAuthorizationFailed.Code
			}
			return denialsIn(reflect.ValueOf(response).Elem())
		}

		if key != kmsg.ApiVersions && key != kmsg.SASLHandshake {
			stranger := dial(t, admin.RemoteAddr().String())
			stranger.Send(request)
			stranger.ExpectHangup()
			must(t, stranger.Close())
		}
		grants := strings.Fields(needed)
		admin.grant("x")
		same(t, what+" is denied to a user without rights", denied(alice) != nil, len(grants) > 0)
		if !byID { // which its broker does not know
			same(t, what+" is denied to nobody", denied(anonymous) != nil, len(grants) > 0)
		}
		for i, missing := range grants {
			if key == kmsg.Produce && request.GetVersion() < 3 && i == 1 { // it has no such id
				continue
			}
			admin.grant("x", slices.Delete(slices.Clone(grants), i, i+1)...)
			_, kind, _ := strings.Cut(missing, ":")
			same(t, what+" without "+missing, denied(alice), []string{denials[kind].Message})
		}
		admin.grant("x", grants...)
		same(t, what+" with its rights", denied(alice), nil)
	}
}

func TestTopicsAreHidden(t *testing.T) {
	admin, alice, _ := startWithACLs(t)
	admin.create("secret", 1)
	admin.create("shared", 1)
	describe := func(name string) kmsg.MetadataResponseTopic {
		return ask[*kmsg.MetadataResponse](alice, &kmsg.MetadataRequest{
			Version: 12, AllowAutoTopicCreation: true, IncludeTopicAuthorizedOperations: true, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}},
		}).Topics[0]
	}
	hidden, absent := describe("secret"), describe("absent")
	hidden.Topic, absent.Topic = nil, nil
	same(t, "a hidden topic beside none", fmt.Sprint(hidden), fmt.Sprint(absent))

	admin.grant("new", "write:topic")
	wantCode(t, "creation without the right", describe("new").ErrorCode, kerr.TopicAuthorizationFailed)
	same(t, "the topics", len(admin.metadata()), 2)
	admin.grant("new", "write:topic", "create:topic")
	wantCode(t, "creation with it", describe("new").ErrorCode, nil)

	admin.grant("shared", "read:topic", "read:group")
	same(t, "the topics listed", len(alice.metadata()), 1)
	same(t, "the operations", describe("shared").AuthorizedOperations, 1<<kmsg.ACLOperationRead|1<<kmsg.ACLOperationDescribe)

	admin.findCoordinators()
	beat := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "shared", MemberID: "m", RebalanceTimeoutMillis: 60_000, SubscribedTopicRegex: new("s.*"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	joined := ask[*kmsg.ConsumerGroupHeartbeatResponse](alice, beat)
	same(t, "the topics of a pattern", len(joined.Assignment.Topics), 1)
	admin.grant("*", "read:topic", "read:group")
	beat.MemberEpoch = joined.MemberEpoch
	same(t, "those after a grant", len(ask[*kmsg.ConsumerGroupHeartbeatResponse](alice, beat).Assignment.Topics), 2)
}

func TestListingsAreFiltered(t *testing.T) {
	admin, alice, _ := startWithACLs(t)
	admin.create("t", 1)
	admin.findCoordinators()
	for _, id := range []string{"a", "b"} {
		ask[kmsg.Response](admin, committing(id, 1))
		ask[kmsg.Response](admin, &kmsg.InitProducerIDRequest{TransactionalID: &id, TransactionTimeoutMillis: 1000})
	}
	admin.grant("a", "describe:group", "describe:transactional_id")
	same(t, "groups", len(ask[*kmsg.ListGroupsResponse](alice, new(kmsg.ListGroupsRequest)).Groups), 1)
	same(t, "transactions", len(ask[*kmsg.ListTransactionsResponse](alice, new(kmsg.ListTransactionsRequest)).TransactionStates), 1)
	for c, want := range map[client]int{admin: 1, alice: 0} {
		same(t, "topics with offsets", len(ask[*kmsg.OffsetFetchResponse](c, &kmsg.OffsetFetchRequest{Version: 7, Group: "a"}).Topics), want)
	}
	wantCode(t, "a producer id", ask[*kmsg.InitProducerIDResponse](alice, new(kmsg.InitProducerIDRequest)).ErrorCode, kerr.ClusterAuthorizationFailed)
}

func TestAFetchSessionOutlivesNoRight(t *testing.T) {
	admin, alice, _ := startWithACLs(t)
	admin.create("t", 1)
	admin.grant("t", "read:topic")
	request := fetching("t", 0)
	request.Version, request.SessionEpoch, request.MaxWaitMillis = 12, 0, 0
	request.SessionID, request.SessionEpoch, request.Topics = ask[*kmsg.FetchResponse](alice, request).SessionID, 1, nil
	wantCode(t, "another user's session", ask[*kmsg.FetchResponse](admin, request).ErrorCode, kerr.FetchSessionIDNotFound)
	admin.grant("t")
	wantCode(t, "the next fetch", ask[*kmsg.FetchResponse](alice, request).Topics[0].Partitions[0].ErrorCode, kerr.TopicAuthorizationFailed)
}

func TestADeniedNameCannotFillTheLog(t *testing.T) {
	_, alice, log := startWithACLs(t)
	ask[kmsg.Response](alice, &kmsg.HeartbeatRequest{Version: 4, Group: strings.Repeat("g", 30_000)})
	same(t, "whether the name is logged, and cut", strings.Contains(log.String(), "name="+strings.Repeat("g", 256)+"\n"), true)
}

// addHostRule gives alice a rule for creating a topic from a host.
func (c client) addHostRule(permission kmsg.ACLPermissionType, topic, host string) int16 {
	c.t.Helper()
	return ask[*kmsg.CreateACLsResponse](c, &kmsg.CreateACLsRequest{Version: 3, Creations: []kmsg.CreateACLsRequestCreation{{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: topic, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:alice", Host: host, Operation: kmsg.ACLOperationCreate, PermissionType: permission,
	}}}).Results[0].ErrorCode
}

func TestARulesHostIsAnAddressOrANetwork(t *testing.T) {
	const allow, deny = kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny
	admin, alice, _ := startWithACLs(t)
	for topic, c := range map[string]struct {
		host string
		want *kerr.Error
	}{
		"network":   {"127.0.0.0/8", kerr.TopicAuthorizationFailed},
		"mapped":    {"0:0:0:0:0:ffff:7f00:1", kerr.TopicAuthorizationFailed},
		"elsewhere": {"10.0.0.0/8", nil},
	} {
		wantCode(t, "allowing all hosts", admin.addHostRule(allow, topic, "*"), nil)
		wantCode(t, "denying "+c.host, admin.addHostRule(deny, topic, c.host), nil)
		wantCode(t, "a client on loopback, with "+c.host+" denied", alice.tryCreate(topic, 1).ErrorCode, c.want)
	}
	for _, host := range []string{"", "localhost", "127.0.0.*", "127.0.0.1:9092", "127.0.0.0/33", "127.0.0.1,10.0.0.1"} {
		wantCode(t, "denying "+host, admin.addHostRule(deny, "t", host), kerr.InvalidRequest)
	}
}
