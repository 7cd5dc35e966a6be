package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// needSecurity cannot succeed on a plaintext listener without ACLs. Package clients has them secured.
var needSecurity = []kmsg.Key{kmsg.SASLHandshake, kmsg.SASLAuthenticate, kmsg.DescribeACLs, kmsg.CreateACLs, kmsg.DeleteACLs}

func security(s *script) {
	for _, v := range versions(0, 1) {
		s.ask("a handshake without SASL", &kmsg.SASLHandshakeRequest{Version: v, Mechanism: "PLAIN"})
	}
	for _, v := range versions(0, 2) {
		s.ask("a login without SASL", &kmsg.SASLAuthenticateRequest{Version: v})
	}
	const topic, literal, read, allow = kmsg.ACLResourceTypeTopic, kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLOperationRead, kmsg.ACLPermissionTypeAllow
	for _, v := range versions(1, 3) {
		s.ask("describe while ACLs are off", &kmsg.DescribeACLsRequest{Version: v, ResourceType: topic, ResourcePatternType: literal, Operation: read, PermissionType: allow})
		s.ask("create while ACLs are off", &kmsg.CreateACLsRequest{Version: v, Creations: []kmsg.CreateACLsRequestCreation{
			{ResourceType: topic, ResourceName: "t", ResourcePatternType: literal, Principal: "User:a", Host: "*", Operation: read, PermissionType: allow},
		}})
		s.ask("delete while ACLs are off", &kmsg.DeleteACLsRequest{Version: v, Filters: []kmsg.DeleteACLsRequestFilter{
			{ResourceType: topic, ResourcePatternType: literal, Operation: read, PermissionType: allow},
		}})
	}
	s.ask("no users", new(kmsg.DescribeUserSCRAMCredentialsRequest))
	s.ask("a new user", &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		{Name: "a", Mechanism: 1, Iterations: 4096, Salt: []byte("salt"), SaltedPassword: make([]byte, 32)},
	}})
	for _, label := range []string{"a deletion", "a deletion again"} {
		s.ask(label, &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "a", Mechanism: 1}}})
	}
}
