package settings

import (
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// CheckHeeded finds the security settings in static that have no effect with these listeners,
// since their author may think the broker protected. ssl.client.auth=required is an error if no
// listener authenticates anyone. Kafka's files often carry the other such settings, so those are warnings.
func (s *Security) CheckHeeded(static Values) (warnings []string, err error) {
	someAuthenticate := slices.ContainsFunc(slices.Collect(maps.Values(s.ByListener)), Protection.Authenticates)
	for _, name := range slices.Sorted(maps.Keys(static)) {
		listener, setting, own := ofListener(name)
		if !own {
			setting = name
		}
		value := static[name]
		switch {
		case value == "":
		case !s.ACLs && (name == "super.users" || name == "allow.everyone.if.no.acl.found" && strings.EqualFold(value, "false")):
			warnings = append(warnings, name+": ACLs are off without authorizer.class.name, so every client may do everything")
		case s.heeds(listener, setting, value):
		case setting == "ssl.client.auth" && strings.EqualFold(value, "required") && !someAuthenticate && !s.AllowDowngrade:
			return nil, fmt.Errorf("%s=required cannot hold: no listener would ask for a certificate or a login. "+
				"Give listeners the protocol SSL, or remove the setting", printable(name))
		default:
			warnings = append(warnings, printable(name)+": no listener heeds it; see their protocols in docs/security.md")
		}
	}
	return warnings, nil
}

// heeds reports whether a setting acts on the given listener, or on any if that is empty.
// It is true for settings that are not about TLS or SASL.
func (s *Security) heeds(listener, setting, value string) bool {
	var actsOn func(Protection) bool
	switch {
	case setting == "ssl.client.auth" && strings.EqualFold(value, "required"):
		actsOn = func(p Protection) bool { return p.TLS && p.ClientAuth == tls.RequireAndVerifyClientCert }
	case setting == "ssl.keystore.location", setting == "ssl.truststore.location":
		actsOn = func(p Protection) bool { return p.TLS }
	case setting == "sasl.enabled.mechanisms", setting == "sasl.initial.user":
		actsOn = func(p Protection) bool { return p.SASL }
	default:
		return true
	}
	if p, forClients := s.ByListener[listener]; forClients {
		return actsOn(p)
	}
	// The port between nodes always asks for a certificate, if it has TLS.
	nodes := Protection{TLS: s.Nodes.TLS, ClientAuth: tls.RequireAndVerifyClientCert}
	return actsOn(nodes) || listener == "" && slices.ContainsFunc(slices.Collect(maps.Values(s.ByListener)), actsOn)
}
