package clients_test

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	kauri "github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/security/auth/authtest"
	"github.com/kauri/kauri/interop/kafka"
)

const (
	aclsTool     tool = "org.apache.kafka.tools.AclCommand"
	consumerTool tool = "org.apache.kafka.tools.consumer.ConsoleConsumer"

	authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
)

// startSecured starts kauri with ACLs and the user admin, whose password is "secret".
func startSecured(t *testing.T, protocol string, authority *authtest.Authority) *broker {
	t.Helper()
	b, err := kauri.Start(kauri.Config{DataDir: t.TempDir(), NoSync: true, Listen: protocol + "://127.0.0.1:0", Settings: kafka.Settings{
		"ssl.keystore.location": authority.Issue("broker"), "ssl.truststore.location": authority.File, "ssl.client.auth": "required",
		"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512", "sasl.initial.user": "admin", "sasl.initial.password.file": authtest.Write(t, "secret"),
		"authorizer.class.name": authorizer, "super.users": "User:admin;User:CN=admin", "group.initial.rebalance.delay.ms": "0",
	}})
	check(t, err)
	t.Cleanup(func() { check(t, b.Close()) })
	return &broker{addr: b.Addr()}
}

func TestSecuredClients(t *testing.T) {
	authority := authtest.NewAuthority(t)
	trust := "ssl.truststore.type=PEM\nssl.truststore.location=" + authority.File + "\n"
	t.Run("sasl", func(t *testing.T) {
		b := startSecured(t, "SASL_SSL", authority)
		login := func(mechanism, module, user, password string) string {
			return authtest.Write(t, trust+fmt.Sprintf("security.protocol=SASL_SSL\nsasl.mechanism=%s\n"+
				"sasl.jaas.config=org.apache.kafka.common.security.%s required username=%q password=%q;\n", mechanism, module, user, password))
		}
		admin := "--command-config=" + login("SCRAM-SHA-512", "scram.ScramLoginModule", "admin", "secret")
		b.run(t, "Created topic t.", topicsTool, admin, "--create", "--topic", "t")
		b.run(t, "Completed.*", configsTool, admin, "--alter", "--user", "alice", "--add-config", "SCRAM-SHA-256=[iterations=8192,password=wonder]")
		b.run(t, ".*operation=WRITE.*", aclsTool, admin, "--add", "--allow-principal", "User:alice", "--producer", "--consumer", "--topic", "t", "--group", "g")
		b.run(t, ".*User:alice.*operation=READ.*", aclsTool, admin, "--list", "--topic", "t")
		for _, as := range [][3]string{{"PLAIN", "alice", "wonder"}, {"SCRAM-SHA-256", "alice", "wonder"}, {"SCRAM-SHA-512", "admin", "secret"}} {
			kcat{}.run(t, b.addr, as[0]+"\n", "-P", "-t", "t", "-X", "security.protocol=SASL_SSL", "-X", "ssl.ca.location="+authority.File,
				"-X", "sasl.mechanism="+as[0], "-X", "sasl.username="+as[1], "-X", "sasl.password="+as[2])
		}
		alice := login("PLAIN", "plain.PlainLoginModule", "alice", "wonder")
		b.run(t, "PLAIN\nSCRAM-SHA-256\nSCRAM-SHA-512", consumerTool,
			"--consumer.config", alice, "--topic", "t", "--group", "g", "--from-beginning", "--max-messages", "3", "--timeout-ms", "30000")
		b.refuse(t, ".*[aA]uthoriz.*", topicsTool, "--command-config", alice, "--delete", "--topic", "t")
		b.refuse(t, ".*password is wrong.*", topicsTool, "--command-config", login("SCRAM-SHA-256", "scram.ScramLoginModule", "alice", "no"), "--list")
		b.run(t, "", aclsTool, admin, "--remove", "--force", "--topic", "t")
		b.run(t, "", topicsTool, "--command-config", alice, "--list")
	})
	t.Run("certificates", func(t *testing.T) {
		b, keystore := startSecured(t, "SSL", authority), authority.Issue("admin")
		admin := authtest.Write(t, trust+"security.protocol=SSL\nssl.keystore.type=PEM\nssl.keystore.location="+keystore)
		b.run(t, "Created topic t.", topicsTool, "--command-config", admin, "--create", "--topic", "t")
		if listed := (kcat{}).run(t, b.addr, "", "-L", "-X", "security.protocol=SSL", "-X", "ssl.ca.location="+authority.File,
			"-X", "ssl.certificate.location="+keystore, "-X", "ssl.key.location="+keystore); !strings.Contains(listed, `topic "t"`) {
			t.Errorf("kcat lists %q", listed)
		}
	})
}

// nameAll gives each list of a request one item, and each name the value "x".
func nameAll(v reflect.Value) {
	switch v.Kind() { //nolint:exhaustive // numbers stay as they are
	case reflect.String:
		v.SetString("x")
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		nameAll(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		nameAll(v.Index(0))
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.Type == reflect.TypeFor[kmsg.ConfigResourceType]() {
				value.SetInt(int64(kmsg.ConfigResourceTypeTopic))
			} else if field.Name != "UnknownTags" {
				nameAll(value)
			}
		}
	}
}

// codesIn lists a response's error codes, each with its place.
func codesIn(v reflect.Value, path string) (codes []string) {
	switch v.Kind() { //nolint:exhaustive // no other holds a code
	case reflect.Slice:
		for i := range v.Len() {
			codes = append(codes, codesIn(v.Index(i), path)...)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			codes = append(codes, codesIn(value, path+"."+field.Name)...)
			if field.Name == "ErrorCode" && value.Int() != 0 {
				codes = append(codes, fmt.Sprint(path, "=", value.Int()))
			}
		}
	}
	return codes
}

func TestDenialsAreKafkas(t *testing.T) {
	const open = "allow.everyone.if.no.acl.found"
	ours := wiretest.Dial(t, brokertest.Start(t, brokertest.Setting("authorizer.class.name", authorizer), brokertest.Setting(open, "true")).Addr())
	theirs := wiretest.Dial(t, jvm(t).StartBroker(t, kafka.Settings{"authorizer.class.name": authorizer, open: "true"}).Addr)
	codes := func(c *wiretest.Client, request kmsg.Request) []string {
		return codesIn(reflect.ValueOf(wiretest.Ask[kmsg.Response](c, request)).Elem(), "")
	}
	compare := func(request kmsg.Request) {
		if got, want := codes(ours, request), codes(theirs, request); !slices.Equal(got, want) {
			t.Errorf("%s: kauri has %v, and Kafka %v", kmsg.NameForKey(request.Key()), got, want)
		}
	}
	type upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	for _, request := range []*kmsg.AlterUserSCRAMCredentialsRequest{
		{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "x", Mechanism: 1}}},
		{Upsertions: []upsertion{{Name: "x", Mechanism: 3, Iterations: 4096}}},
		{Upsertions: []upsertion{{Name: "x", Mechanism: 1, Iterations: 1}}},
		{Upsertions: []upsertion{{Mechanism: 1, Iterations: 4096}}},
	} {
		compare(request)
	}
	compare(&kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: "x"}, {Name: "y"}, {Name: "y"}}})

	// A rule for another user closes a resource. Kafka's own requests are anonymous too, and need ClusterAction.
	rule := func(kind kmsg.ACLResourceType, name, principal string) kmsg.CreateACLsRequestCreation {
		return kmsg.CreateACLsRequestCreation{
			ResourceType: kind, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Principal: principal, Host: "*", Operation: kmsg.ACLOperationClusterAction, PermissionType: kmsg.ACLPermissionTypeAllow,
		}
	}
	compare(&kmsg.CreateACLsRequest{Version: 3, Creations: []kmsg.CreateACLsRequestCreation{
		rule(kmsg.ACLResourceTypeTopic, "", "User:other"), rule(kmsg.ACLResourceTypeCluster, "x", "User:other"), rule(kmsg.ACLResourceTypeTopic, "x", "other"),
		rule(kmsg.ACLResourceTypeTopic, "x", "User:other"), rule(kmsg.ACLResourceTypeGroup, "x", "User:other"),
		rule(kmsg.ACLResourceTypeTransactionalId, "x", "User:other"), rule(kmsg.ACLResourceTypeCluster, "kafka-cluster", "User:ANONYMOUS"),
	}})
	await(t, func() error {
		if codes(theirs, &kmsg.DescribeLogDirsRequest{Version: 4}) == nil {
			return errors.New("the rules have yet to reach Kafka's broker")
		}
		return nil
	})
	for _, api := range wiretest.Ask[*kmsg.ApiVersionsResponse](ours, new(kmsg.ApiVersionsRequest)).ApiKeys {
		request := kmsg.RequestForKey(api.ApiKey)
		request.SetVersion(min(api.MaxVersion, 12)) // topics by name
		nameAll(reflect.ValueOf(request).Elem())
		switch q := request.(type) {
		case *kmsg.ProduceRequest, *kmsg.WriteTxnMarkersRequest, *kmsg.OffsetForLeaderEpochRequest:
			continue // the first needs a batch, and ClusterAction allows the others
		case *kmsg.CreateACLsRequest:
			q.Creations[0] = rule(kmsg.ACLResourceTypeTopic, "y", "User:other")
		case *kmsg.DescribeACLsRequest:
			q.ResourceType, q.Operation, q.PermissionType = 1, 1, 1
		case *kmsg.DeleteACLsRequest:
			q.Filters[0] = kmsg.DeleteACLsRequestFilter{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}
		case *kmsg.FetchRequest:
			q.ReplicaID, q.ForgottenTopics, q.Topics[0].Partitions[0] = -1, nil, kmsg.NewFetchRequestTopicPartition()
			q.ReplicaState.Default()
		}
		compare(request)
	}
}
