package acl

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// effects tells whether a rule with the host would admit the client, and whether it would refuse it.
func effects(host, client string) (admits, refuses bool) {
	who, orders := Caller{alice.Principal, client}, Resource{topic, "orders"}
	rule := func(host string, permission kmsg.ACLPermissionType) Rule {
		return Rule{topic, orders.Name, literal, Everyone, host, read, permission}
	}
	admits = Set{rule(host, allow)}.Allows(who, read, orders, false)
	refuses = !Set{}.With([]Rule{rule(Wildcard, allow), rule(host, deny)}, nil).Allows(who, read, orders, false)
	return admits, refuses
}

func TestHostsAreComparedAsAddresses(t *testing.T) {
	for _, c := range []struct {
		host, client    string
		admits, refuses bool
	}{
		{"0:0:0:0:0:0:0:1", "::1", true, true},
		{"2001:DB8::A", "2001:db8::a", true, true},
		{"::1", "127.0.0.1", false, false},
		{"127.0.0.0/8", "127.255.255.255", true, true},
		{"127.0.0.0/8", "128.0.0.0", false, false},
		{"2001:db8::/32", "2001:db8:1::1", true, true},
		{"::ffff:10.0.0.1", "10.0.0.1", true, true},
		{"10.0.0.1", "::ffff:10.0.0.1", true, true},
		{"::ffff:10.0.0.0/104", "10.9.9.9", true, true},
		{"::/0", "10.0.0.1", false, false},
		{"0.0.0.0/0", "::1", false, false},
		{"0.0.0.0", "10.0.0.1", false, false},
		{"fe80::1", "fe80::1%eth0", true, true},
		{"fe80::/10", "fe80::1%eth0", true, true},
		{"fe80:0::1%eth0", "fe80::1%eth0", true, true},
		{"fe80::1%2", "fe80::1%eth0", false, true},
		{"10.1.2.3/8", "10.1.2.3", true, true},
		{"10.1.2.3/8", "10.1.2.4", false, true},
		{"localhost", "127.0.0.1", false, false},
		{"", "127.0.0.1", false, false},
	} {
		if admits, refuses := effects(c.host, c.client); admits != c.admits || refuses != c.refuses {
			t.Errorf("the host %q and the client %s: ALLOW admits: %v, DENY refuses: %v", c.host, c.client, admits, refuses)
		}
	}
}

func TestAnAmbiguousNetworkMayOnlyBeDenied(t *testing.T) {
	rule := Rule{topic, "orders", literal, Everyone, "10.1.2.3/8", read, deny}
	if err := rule.Check(); err != nil {
		t.Error(err)
	}
	rule.Permission = allow
	if rule.Check() == nil {
		t.Error("it may be allowed")
	}
}

func TestAStoredRuleWithAHostNameIsListedAndDeleted(t *testing.T) {
	var rules Set
	stored := `[{"kind":"TOPIC","name":"t","pattern":"LITERAL","principal":"User:a","host":"localhost","operation":"READ","permission":"DENY"}]`
	if err := json.Unmarshal([]byte(stored), &rules); err != nil {
		t.Fatal(err)
	}
	filter := &Filter{ResourceType: topic, ResourcePatternType: literal, Host: new("localhost"), Operation: read, PermissionType: deny}
	found := rules.Matching(filter)
	if err := filter.Check(); err != nil || len(found) != 1 || len(rules.With(nil, found)) != 0 {
		t.Errorf("found %v: %v", found, err)
	}
}

func FuzzHost(f *testing.F) {
	f.Add("10.1.2.3/8", "10.1.2.3")
	f.Add("::ffff:10.0.0.0/104", "10.0.0.1")
	f.Add("fe80::1%eth0", "fe80::1%eth0")
	f.Fuzz(func(t *testing.T, host, client string) {
		admits, refuses := effects(host, client)
		if admits && !refuses {
			t.Error("ALLOW reaches a client that DENY does not")
		}
		if _, err := netip.ParseAddr(client); err == nil && refuses && (Rule{Host: host, Permission: deny}).CheckHost() != nil {
			t.Error("a host that is refused as no address matches one")
		}
	})
}
