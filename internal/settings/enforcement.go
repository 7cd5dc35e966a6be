package settings

import (
	"crypto/tls"
	"net"
	"slices"
	"strings"
)

// A LoginScope says on which listeners every client must authenticate. A higher scope
// admits fewer clients. The numbers are stored, and must not change.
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

	// Encrypted says that there are listeners beyond loopback, and that they all have TLS.
	// It is set only beside logins or ACLs, since TLS alone admits everyone.
	Encrypted bool `json:"encrypted,omitempty"`
	// MapsSubjects says that ACLs name users as ssl.principal.mapping.rules renames them.
	// Without those rules a user would have another name, which a DENY rule would miss.
	MapsSubjects bool `json:"mapsSubjects,omitempty"`
}

// Enforcement returns what a broker with these settings demands.
func (b *Broker) Enforcement() Enforcement {
	s := &b.Security
	logins := ScopeOfLogins(b.Listeners, func(l Listener) bool { return s.ByListener[l.Name].Authenticates() })
	e := Enforcement{Logins: logins, ACLs: s.ACLs, DenyByDefault: s.ACLs && !s.AllowIfNone}
	e.Encrypted = e != Enforcement{} && Encrypts(b.Listeners, func(l Listener) bool { return s.ByListener[l.Name].TLS })
	e.MapsSubjects = s.ACLs && b.hasListener(func(_ Listener, p Protection) bool { return p.namesByCertificate() && p.mapsSubjects })
	return e
}

// BeyondLoopback reports whether other machines can reach a listener for clients, and whether they can without a login.
func (b *Broker) BeyondLoopback() (exposed, open bool) {
	exposed = b.hasListener(func(l Listener, _ Protection) bool { return !l.isLoopback() })
	return exposed, b.hasListener(func(l Listener, p Protection) bool { return !l.isLoopback() && !p.Authenticates() })
}

func (b *Broker) hasListener(test func(Listener, Protection) bool) bool {
	return slices.ContainsFunc(b.Listeners, func(l Listener) bool { return test(l, b.Security.ByListener[l.Name]) })
}

func (p Protection) namesByCertificate() bool {
	return p.TLS && !p.SASL && p.ClientAuth != tls.NoClientCert
}

func (l Listener) isLoopback() bool { return IsLoopback(l.Host) }

// IsLoopback reports whether a host, as it is written, is this machine's loopback.
func IsLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// MapsSubjects reports whether a value of ssl.principal.mapping.rules renames anyone.
func MapsSubjects(rules string) bool { return strings.Contains(rules, "RULE:") }

// Encrypts reports whether some listeners are beyond loopback, and all of those have TLS.
func Encrypts(listeners []Listener, hasTLS func(Listener) bool) bool {
	exposed := slices.DeleteFunc(slices.Clone(listeners), Listener.isLoopback)
	return len(exposed) > 0 && !slices.ContainsFunc(exposed, func(l Listener) bool { return !hasTLS(l) })
}

// ScopeOfLogins returns the scope that a broker's listeners for clients have together.
func ScopeOfLogins(listeners []Listener, authenticates func(Listener) bool) LoginScope {
	scope, some := LoginsEverywhere, false
	for _, l := range listeners {
		switch {
		case authenticates(l):
			some = true
		case l.isLoopback():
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

// Union returns the enforcement that demands all that e or other does.
func (e Enforcement) Union(other Enforcement) Enforcement {
	return Enforcement{
		Logins: max(e.Logins, other.Logins), ACLs: e.ACLs || other.ACLs, DenyByDefault: e.DenyByDefault || other.DenyByDefault,
		Encrypted: e.Encrypted || other.Encrypted, MapsSubjects: e.MapsSubjects || other.MapsSubjects,
	}
}

// Shortfalls says, in words for the operator, how a broker with these settings demands less than required.
func (b *Broker) Shortfalls(required Enforcement) (found []string) {
	e := b.Enforcement()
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
	if required.Encrypted && b.hasListener(func(l Listener, p Protection) bool { return !l.isLoopback() && !p.TLS }) {
		found = append(found, "one of its listeners beyond loopback has no TLS")
	}
	if required.MapsSubjects && !e.MapsSubjects && b.hasListener(func(_ Listener, p Protection) bool { return p.namesByCertificate() }) {
		found = append(found, "without ssl.principal.mapping.rules, users would have other names than the ACLs give them")
	}
	return found
}
