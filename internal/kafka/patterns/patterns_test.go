package patterns

import (
	"strings"
	"testing"
)

func TestAPatternIsBoundedOnceCompiled(t *testing.T) {
	for pattern, sound := range map[string]bool{
		`orders\.[a-z0-9-]{1,249}\.v\d{1,3}`:       true,
		strings.Repeat("(orders-.*)|", 2000) + "x": true,
		strings.Repeat("a{1000}", 3000):            false,
		strings.Repeat("a", maxPatternBytes+1):     false,
		"(":                                        false,
	} {
		if _, err := Compile(pattern); (err == nil) != sound {
			t.Errorf("%.40s: %v", pattern, err)
		}
	}
}
