package acl

import "testing"

func TestJavasSpellingOfAnAddress(t *testing.T) {
	for host, want := range map[string]bool{
		"10.0.0.1": true, "0:0:0:0:0:0:0:1": true, "2001:db8:0:0:0:0:0:a": true, "fe80:0:0:0:0:0:0:1%2": true,
		"::1": false, "2001:DB8:0:0:0:0:0:A": false, "2001:0db8:0:0:0:0:0:a": false, "fe80:0:0:0:0:0:0:1": false, "0:0:0:0:0:ffff:a00:1": false,
	} {
		if isJavaAddress(host) != want {
			t.Errorf("%s: want %v", host, want)
		}
	}
}
