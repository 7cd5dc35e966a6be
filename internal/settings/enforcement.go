package settings

import (
	"net"
	"strings"
)

// A LoginScope says on which listeners every client must say who it is. A higher
// one admits fewer. The numbers are stored, and must not change.
type LoginScope int

// The scopes, from the one that admits most.
const (
	NoLogins LoginScope = iota
	LoginsOnSomeListeners
	LoginsBeyondLoopback
	LoginsEverywhere
)

// Enforcement is what a start demands of clients. It is stored with the data, so
// that a later start which would demand less can be refused.
type Enforcement struct {
	Logins LoginScope `json:"logins,omitempty"`
	ACLs   bool       `json:"acls,omitempty"`
	// DenyByDefault says that a resource which no ACL covers is closed.
	DenyByDefault bool `json:"denyByDefault,omitempty"`
}

// Enforcement returns what a broker with these settings demands.
func (b *Broker) Enforcement() Enforcement {
	s := &b.Security
	logins := ScopeOfLogins(b.Listeners, func(l Listener) bool { return s.ByListener[l.Name].Authenticates() })
	return Enforcement{Logins: logins, ACLs: s.ACLs, DenyByDefault: s.ACLs && !s.AllowIfNone}
}

// ScopeOfLogins sums up a broker's listeners for clients.
func ScopeOfLogins(listeners []Listener, authenticates func(Listener) bool) LoginScope {
	scope, some := LoginsEverywhere, false
	for _, l := range listeners {
		switch {
		case authenticates(l):
			some = true
		case strings.EqualFold(l.Host, "localhost") || net.ParseIP(l.Host).IsLoopback():
			scope = min(scope, LoginsBeyondLoopback)
		default:
			scope = LoginsOnSomeListeners
		}
	}
	if !some {
		return NoLogins
	}
	return scope
}

// Union returns what demands all that either does.
func (e Enforcement) Union(other Enforcement) Enforcement {
	return Enforcement{Logins: max(e.Logins, other.Logins), ACLs: e.ACLs || other.ACLs, DenyByDefault: e.DenyByDefault || other.DenyByDefault}
}

// Shortfalls says, in words for the operator, how e demands less than required.
func (e Enforcement) Shortfalls(required Enforcement) (found []string) {
	switch {
	case e.Logins >= required.Logins:
	case e.Logins == NoLogins:
		found = append(found, "none of its listeners asks for a login (SASL, or ssl.client.auth=required)")
	case e.Logins == LoginsOnSomeListeners:
		found = append(found, "one of its listeners beyond loopback asks for no login")
	default:
		found = append(found, "one of its listeners asks for no login")
	}
	switch {
	case required.ACLs && !e.ACLs:
		found = append(found, "it checks no ACLs, since authorizer.class.name is not set")
	case required.DenyByDefault && !e.DenyByDefault:
		found = append(found, "allow.everyone.if.no.acl.found opens every resource that no ACL covers")
	}
	return found
}
