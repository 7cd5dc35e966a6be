package acl

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

const (
	topic, read, describe = kmsg.ACLResourceTypeTopic, kmsg.ACLOperationRead, kmsg.ACLOperationDescribe
	allow, deny           = kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny
)

var alice = Caller{"User:alice", "127.0.0.1"}

func TestDecisions(t *testing.T) {
	reads := Rule{topic, "or", prefixed, alice.Principal, Wildcard, read, allow}
	denies := Rule{topic, Wildcard, literal, Everyone, alice.Host, read, deny}
	elsewhere := Rule{topic, "orders", literal, alice.Principal, "::1", kmsg.ACLOperationAll, allow}
	for name, c := range map[string]struct {
		rules      []Rule
		op         kmsg.ACLOperation
		open, want bool
	}{
		"no rule":                   {nil, read, false, false},
		"no rule, open":             {nil, read, true, true},
		"another host's rule, open": {[]Rule{elsewhere}, read, true, false},
		"a prefix":                  {[]Rule{reads}, read, false, true},
		"another operation":         {[]Rule{reads}, kmsg.ACLOperationWrite, false, false},
		"deny wins":                 {[]Rule{reads, denies}, read, false, false},
		"only allow implies":        {[]Rule{reads, denies}, describe, false, true},
	} {
		s := Set{}.With(c.rules, nil)
		if got := s.Allows(alice, c.op, Resource{topic, "orders"}, c.open); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
		if got := s.AllowsSome(alice, c.op, topic, false); !c.open && got != c.want {
			t.Errorf("%s, on some topic: got %v", name, got)
		}
	}
}

func TestTheSearchFindsWhatAScanDoes(t *testing.T) {
	name := rapid.StringMatching(`[*ab]{1,3}`)
	rule := rapid.Custom(func(t *rapid.T) Rule {
		return Rule{
			rapid.SampledFrom([]kmsg.ACLResourceType{topic, topic + 1}).Draw(t, "kind"), name.Draw(t, "name"),
			rapid.SampledFrom([]kmsg.ACLResourcePatternType{literal, prefixed}).Draw(t, "pattern"), Everyone, Wildcard, read,
			rapid.SampledFrom([]kmsg.ACLPermissionType{allow, allow, deny}).Draw(t, "permission"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		s, asked := Set{}.With(rapid.SliceOf(rule).Draw(t, "rules"), nil), rule.Draw(t, "asked")
		covering := slices.DeleteFunc(slices.Clone(s), func(r Rule) bool {
			covers := r.Name == asked.Name || r.Pattern == literal && r.Name == "*" || r.Pattern == prefixed && strings.HasPrefix(asked.Name, r.Name)
			return r.Kind != asked.Kind || !covers
		})
		if want := len(covering) > 0 && !slices.ContainsFunc(covering, Rule.denies); s.Allows(alice, read, Resource{asked.Kind, asked.Name}, false) != want {
			t.Fatalf("want %v", want)
		}
	})
}
