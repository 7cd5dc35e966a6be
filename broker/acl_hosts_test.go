package broker_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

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
	admin, alice, _ := startGuarded(t)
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
