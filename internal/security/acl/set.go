package acl

import (
	"cmp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Set is rules without duplicates, sorted by resource type and then name. It is immutable.
type Set []Rule

// Is reports, without comparing rules, whether two sets are copies of one. Sets that were made apart differ, unless empty.
func (s Set) Is(other Set) bool {
	return len(s) == len(other) && (len(s) == 0 || &s[0] == &other[0])
}

// With returns the set with some rules removed, and then others added.
func (s Set) With(added, removed []Rule) Set {
	gone := make(map[Rule]bool, len(removed))
	for _, r := range removed {
		gone[r] = true
	}
	rules := append(slices.DeleteFunc(slices.Clone(s), func(r Rule) bool { return gone[r] }), added...)
	slices.SortFunc(rules, compare)
	return slices.Compact(rules)
}

// Has reports whether a rule is in the set.
func (s Set) Has(r Rule) bool {
	_, found := slices.BinarySearchFunc(s, r, compare)
	return found
}

// Matching returns the rules that a filter picks.
func (s Set) Matching(f *Filter) (found []Rule) {
	for _, r := range s {
		if f.matches(r) {
			found = append(found, r)
		}
	}
	return found
}

// through returns the rules up to and including those with a resource's type and name.
func (s Set) through(kind kmsg.ACLResourceType, name string) Set {
	end, _ := slices.BinarySearchFunc(s, name, func(r Rule, name string) int {
		return cmp.Or(cmp.Compare(r.Kind, kind), strings.Compare(r.Name, name), -1)
	})
	return s[:end]
}

// Allows decides one request. open is the answer for a resource that no rule covers,
// which is allow.everyone.if.no.acl.found.
//
// The rules that can cover a name are named by the wildcard or by a prefix of the name,
// and a name's prefixes sort before it. So Allows walks backwards from the name. At a
// rule that is no prefix, it jumps by binary search to the prefix that the two share.
func (s Set) Allows(who Caller, op kmsg.ACLOperation, what Resource, open bool) bool {
	var covered, allowed bool
	for _, name := range [...]string{what.Name, Wildcard} {
		for rest := s.through(what.Kind, name); len(rest) > 0 && rest[len(rest)-1].Kind == what.Kind; {
			r := rest[len(rest)-1]
			if !strings.HasPrefix(name, r.Name) {
				rest = rest.through(what.Kind, sharedPrefix(name, r.Name))
				continue
			}
			rest = rest[:len(rest)-1]
			if !r.covers(what.Name) {
				continue
			}
			covered = true
			if r.concerns(who, op) {
				if r.denies() {
					return false
				}
				allowed = true
			}
		}
	}
	return allowed || open && !covered
}

func sharedPrefix(a, b string) string {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return a[:n]
}

// AllowsSome reports whether the operation is allowed on any resource of a kind.
func (s Set) AllowsSome(who Caller, op kmsg.ACLOperation, kind kmsg.ACLResourceType, open bool) bool {
	const unnamed = "\x00" // no real name has it, so only a prefixed or wildcard rule covers a name that ends in it
	return s.Allows(who, op, Resource{kind, unnamed}, open) || slices.ContainsFunc(s, func(r Rule) bool {
		if r.Pattern == prefixed {
			r.Name += unnamed
		}
		return r.Kind == kind && !r.denies() && r.concerns(who, op) && s.Allows(who, op, Resource{kind, r.Name}, open)
	})
}
