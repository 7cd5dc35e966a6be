package settings

import "testing"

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
