package importer

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/security/jaas"
	"github.com/kauri/kauri/internal/settings"
)

// A saslListener is one broker's listener on which clients logged in by SASL.
type saslListener struct {
	node             *node
	name, mechanisms string
}

// accepts reports whether the listener accepted a mechanism, and checked it with Kafka's own
// callback handler.
func (l saslListener) accepts(mechanism string) bool {
	return (slices.Contains(settings.SplitList(l.mechanisms), mechanism) || strings.Contains(l.mechanisms, placeholder)) &&
		l.ofMechanism(mechanism, "sasl.server.callback.handler.class") == ""
}

func (l saslListener) ofMechanism(mechanism, setting string) string {
	return l.node.values[listenerPrefix(l.name)+strings.ToLower(mechanism)+"."+setting]
}

func (p *Plan) saslListeners() (all []saslListener) {
	for _, n := range p.brokers() {
		for _, l := range n.boundListeners() {
			if isSASL(n.protocolOf(l.Name)) {
				all = append(all, saslListener{n, l.Name, cmp.Or(n.ofListener(l.Name, "sasl.enabled.mechanisms"), "GSSAPI")})
			}
		}
	}
	return all
}

// planUsers carries over the credentials with which a client could log in. If no SASL listener is
// known, nothing says which those were, so all are carried over.
func (p *Plan) planUsers() error {
	listeners, users := p.saslListeners(), map[string][]auth.Credential{}
	for _, name := range slices.Sorted(maps.Keys(p.metadata.Users)) {
		if !utf8.ValidString(name) {
			return fmt.Errorf("the name of the user %q is not UTF-8. Delete the user in Kafka", name)
		}
		for _, c := range p.metadata.Users[name] {
			if listeners == nil || slices.ContainsFunc(listeners, func(l saslListener) bool { return l.accepts(c.Hash.String()) }) {
				users[name] = append(users[name], c)
			} else {
				p.omit("the %s credential of %q, which no listener took", c.Hash, name)
			}
		}
	}
	if err := p.addPlainUsers(listeners, users); err != nil {
		return err
	}
	p.noteOtherLogins(listeners)
	if p.Users = len(users); p.Users > 0 {
		p.founding.Users = auth.Users{ByName: users, Secret: []byte(rand.Text())}
	}
	return nil
}

// addPlainUsers turns the PLAIN passwords in the JAAS settings into SCRAM credentials. In kauri a
// user can log in on every SASL listener, so a user whom only some listeners knew, such as the
// inter-broker user, is left out.
func (p *Plan) addPlainUsers(listeners []saslListener, users map[string][]auth.Credential) error {
	var byListener []map[string]string
	named := map[string]string{}
	for _, l := range listeners {
		var passwords map[string]string
		if l.accepts(auth.Plain) {
			passwords = plainPasswords(l.ofMechanism(auth.Plain, "sasl.jaas.config"))
		}
		byListener = append(byListener, passwords)
		maps.Copy(named, passwords)
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		password := named[name]
		switch {
		case slices.ContainsFunc(byListener, func(passwords map[string]string) bool { return passwords[name] != password }):
			p.omit("the PLAIN password of %q, which not every SASL listener took", name)
		case password == "" || strings.Contains(password, placeholder):
			p.omit("the PLAIN password of %q, which the settings do not hold", name)
		case users[name] != nil:
			p.omit("the PLAIN password of %q, whose SCRAM password now serves for PLAIN too", name)
		default:
			for _, hash := range []auth.Hash{auth.SHA256, auth.SHA512} {
				credential, err := auth.FromPassword(hash, password)
				if err != nil {
					return err
				}
				users[name] = append(users[name], credential)
			}
		}
	}
	return nil
}

// plainPasswords returns the passwords in a JAAS setting by user, or nil if it is not one of PlainLoginModule.
func plainPasswords(text string) map[string]string {
	module, err := jaas.Parse(text)
	if err != nil || module.Class != jaas.PlainModule {
		return nil
	}
	passwords := map[string]string{}
	for option, password := range module.Options {
		if name, isUser := strings.CutPrefix(option, "user_"); isUser && name != "" {
			passwords[name] = password
		}
	}
	return passwords
}

// noteOtherLogins names the ways of logging in whose users the import cannot see.
func (p *Plan) noteOtherLogins(listeners []saslListener) {
	unseen := map[string]bool{}
	for _, l := range listeners {
		for _, mechanism := range settings.SplitList(l.mechanisms) {
			seen := slices.Contains(auth.Mechanisms, mechanism) && l.accepts(mechanism)
			if !seen || mechanism == auth.Plain && plainPasswords(l.ofMechanism(mechanism, "sasl.jaas.config")) == nil {
				unseen[fmt.Sprintf("the users who logged in to %s by %s; make them with 'kauri user set'", l.name, mechanism)] = true
			}
		}
	}
	p.Omitted = append(p.Omitted, slices.Sorted(maps.Keys(unseen))...)
}
