package settings

import (
	"strings"
	"testing"
)

func TestTheScopeOfLogins(t *testing.T) {
	for listeners, want := range map[string]LoginScope{
		"PLAINTEXT://127.0.0.1:1":                     NoLogins,
		"SASL_PLAINTEXT://:1,PLAINTEXT://:2":          LoginsOnSomeListeners,
		"PLAINTEXT://a.example:1,SASL_PLAINTEXT://:2": LoginsOnSomeListeners,
		"SASL_PLAINTEXT://:1,PLAINTEXT://[::1]:2":     LoginsBeyondLoopback,
		"PLAINTEXT://LocalHost:1,SASL_PLAINTEXT://:2": LoginsBeyondLoopback,
		"SASL_PLAINTEXT://:1":                         LoginsEverywhere,
	} {
		b, _, err := ResolveBroker(Values{"listeners": listeners})
		if got := b.Enforcement().Logins; err != nil || got != want {
			t.Errorf("%s: got %v, want %v (%v)", listeners, got, want, err)
		}
	}
}

func TestAStartMayDropNeitherTLSNorTheNamesThatACLsGoBy(t *testing.T) {
	const rules = "RULE:^CN=(.*)$/$1/"
	resolved := func(listeners, mappingRules string) *Broker {
		b, _, err := ResolveBroker(Values{
			"listeners": listeners, "ssl.principal.mapping.rules": mappingRules, "authorizer.class.name": "StandardAuthorizer",
			"ssl.keystore.location": "key", "ssl.truststore.location": "trust", "ssl.client.auth": "required",
		})
		if err != nil {
			t.Fatal(err)
		}
		return &b
	}
	required := resolved("SSL://:1", rules).Enforcement()
	for _, c := range []struct{ listeners, rules, shortfall string }{
		{"SSL://:2", rules, ""},
		{"SASL_SSL://:1", "DEFAULT", ""},
		{"SASL_PLAINTEXT://127.0.0.1:1", "DEFAULT", ""}, // the way in when a certificate has expired
		{"SASL_PLAINTEXT://:1", "DEFAULT", "no TLS"},
		{"SSL://:1", "DEFAULT", "ssl.principal.mapping.rules"},
	} {
		got := strings.Join(resolved(c.listeners, c.rules).Shortfalls(required), "; ")
		if !strings.Contains(got, c.shortfall) || (got == "") != (c.shortfall == "") {
			t.Errorf("%s with %s: got %q, want %q", c.listeners, c.rules, got, c.shortfall)
		}
	}
}
