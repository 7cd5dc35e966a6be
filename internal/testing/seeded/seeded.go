// Package seeded is imported by tests that use rapid, so that every run tries
// the same cases. Pass -rapid.seed=0 for fresh ones.
package seeded

import (
	"flag"

	_ "pgregory.net/rapid" // registers the flags
)

func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}
