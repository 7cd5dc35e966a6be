package acl

import (
	"cmp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Set is rules in order, each once. It never changes.
type Set []Rule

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

// Matching returns the rules that a filter picks.
func (s Set) Matching(f *Filter) (found []Rule) {
	for _, r := range s {
		if f.matches(r) {
			found = append(found, r)
		}
	}
	return found
}

// through returns the rules that sort no later than those with a resource's name.
func (s Set) through(kind kmsg.ACLResourceType, name string) Set {
	end, _ := slices.BinarySearchFunc(s, name, func(r Rule, name string) int {
		return cmp.Or(cmp.Compare(r.Kind, kind), strings.Compare(r.Name, name), -1)
	})
	return s[:end]
}

// Allows decides one request. open is the answer for a resource that no rule covers.
func (s Set) Allows(who Caller, op kmsg.ACLOperation, what Resource, open bool) bool {
	var covered, allowed bool
	for _, name := range [...]string{what.Name, Wildcard} {
		// A name's prefixes sort before it. From a rule that is none, it skips to what the two share.
		for rest := s.through(what.Kind, name); len(rest) > 0 && rest[len(rest)-1].Kind == what.Kind; {
			r := rest[len(rest)-1]
			if !strings.HasPrefix(name, r.Name) {
				rest = rest.through(what.Kind, sharedPrefix(name, r.Name))
				continue
			}
			if rest = rest[:len(rest)-1]; !r.covers(what.Name) {
				continue
			}
			if covered = true; r.concerns(who, op) {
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
	const unnamed = "\x00" // ends a name that only a prefix or a wildcard covers
	return s.Allows(who, op, Resource{kind, unnamed}, open) || slices.ContainsFunc(s, func(r Rule) bool {
		if r.Pattern == prefixed {
			r.Name += unnamed
		}
		return r.Kind == kind && !r.denies() && r.concerns(who, op) && s.Allows(who, op, Resource{kind, r.Name}, open)
	})
}
