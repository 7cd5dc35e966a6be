package settings

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/security/auth"
)

// Security is who may connect, and whether their rights are checked.
type Security struct {
	ByListener map[string]Protection // by the name of each listener for clients
	LoginTime  time.Duration

	Nodes          Protection // of the port between nodes
	NodeSubjects   []string
	AllowOpenNodes bool // controller.allow.plaintext

	ACLs        bool
	SuperUsers  []string
	AllowIfNone bool // allow.everyone.if.no.acl.found

	AllowDowngrade bool

	InitialUser, InitialPasswordFile string
}

// Protection is how one listener is secured.
type Protection struct {
	TLS, SASL  bool
	Files      auth.Files
	ClientAuth tls.ClientAuthType
	Versions   []uint16
	Names      auth.NameRules
	Mechanisms []string

	mapsSubjects bool // Names has a rule other than DEFAULT
}

// Authenticates reports whether every client must say who it is.
func (p Protection) Authenticates() bool {
	return p.SASL || p.TLS && p.ClientAuth == tls.RequireAndVerifyClientCert
}

// Any reports whether anything is secured.
func (s *Security) Any() bool {
	return s.ACLs || slices.ContainsFunc(slices.Collect(maps.Values(s.ByListener)), func(p Protection) bool { return p.TLS || p.SASL })
}

const listenerPrefix = "listener.name."

// table returns the settings that a listener may override, as listener.name.LISTENER.NAME.
func (p *Protection) table() []definition {
	return []definition{
		setting("ssl.keystore.type", "PEM", field{kmsg.ConfigTypeString, onlyPEM}, "It must be PEM."),
		setting("ssl.keystore.location", "", text(&p.Files.Chain), "The file with the certificate chain and the key."),
		setting("ssl.key.location", "", text(&p.Files.Key), "The file with the key, if it is apart. Kafka has no such setting."),
		setting("ssl.truststore.type", "PEM", field{kmsg.ConfigTypeString, onlyPEM}, "It must be PEM."),
		setting("ssl.truststore.location", "", text(&p.Files.Trust), "The file with the authorities that sign for clients."),
		setting("ssl.client.auth", "none",
			choice(&p.ClientAuth, []string{"none", "requested", "required"}, tls.NoClientCert, tls.VerifyClientCertIfGiven, tls.RequireAndVerifyClientCert),
			"Whether a client's certificate is required, requested or none."),
		setting("ssl.enabled.protocols", "TLSv1.2,TLSv1.3", someOf(&p.Versions, []string{"TLSv1.2", "TLSv1.3"}, tls.VersionTLS12, tls.VersionTLS13),
			"One or both of these."),
		setting("ssl.principal.mapping.rules", "DEFAULT", field{kmsg.ConfigTypeString, p.setNames}, "How a certificate's subject becomes a user's name."),
		setting("sasl.enabled.mechanisms", "SCRAM-SHA-512,SCRAM-SHA-256", someOf(&p.Mechanisms, auth.Mechanisms, auth.Mechanisms...),
			"Any of these, and PLAIN."),
	}
}

func (s *Security) table() []definition {
	return []definition{
		setting("connections.max.login.ms", "10000", millis(&s.LoginTime, 1), "The time for the TLS handshake and SASL together. Kafka has no such setting."),
		setting("sasl.initial.user", "", text(&s.InitialUser), "A user who is made at a start, if absent. Kafka has no such setting."),
		setting("sasl.initial.password.file", "", text(&s.InitialPasswordFile), "The file with that user's password. Kafka has no such setting."),
		setting("authorizer.class.name", "", parsed(kmsg.ConfigTypeString, &s.ACLs, parseAuthorizer),
			"StandardAuthorizer, with or without its Java package, turns ACLs on."),
		setting("super.users", "", parsed(kmsg.ConfigTypeString, &s.SuperUsers, parseSuperUsers), "Who may do everything, as User:NAME;..."),
		setting("allow.everyone.if.no.acl.found", "false", boolean(&s.AllowIfNone), "Opens each resource that no ACL covers."),
		setting("controller.node.subjects", "", parsed(kmsg.ConfigTypeString, &s.NodeSubjects, parseSubjects),
			"The subjects of the nodes' certificates, as CN=a;CN=b. Kafka has no such setting."),
		setting("controller.allow.plaintext", "false", boolean(&s.AllowOpenNodes),
			"Lets a secured cluster leave the port between nodes open. Kafka has no such setting."),
		setting("security.allow.downgrade", "false", boolean(&s.AllowDowngrade),
			"Lets this start enforce fewer logins or ACLs than its directory or its cluster has. Kafka has no such setting."),
	}
}

func isSecured(protocol string) bool {
	return protocol != "" && !strings.EqualFold(protocol, plaintext)
}

func onlyPEM(text string) error {
	if !strings.EqualFold(text, "PEM") {
		return errors.New("kauri reads only PEM; convert the store as docs/security.md shows")
	}
	return nil
}

// someOf is [choice] for a list of one word or more.
func someOf[V any](into *[]V, words []string, values ...V) field {
	return parsed(kmsg.ConfigTypeList, into, func(text string) (all []V, err error) {
		items := SplitList(text)
		if items == nil {
			items = []string{""} // for the error that lists the words
		}
		picked, err := pickEach(items, words...)
		for _, word := range picked {
			all = append(all, values[slices.Index(words, word)])
		}
		return all, err
	})
}

func (p *Protection) setNames(rules string) (err error) {
	p.mapsSubjects = MapsSubjects(rules)
	p.Names, err = auth.ParseNameRules(rules)
	return err
}

func parseAuthorizer(text string) (checksACLs bool, err error) {
	if _, err := pick(text, "", "StandardAuthorizer", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"); err != nil {
		return false, errors.New("kauri runs no Java classes; StandardAuthorizer turns on its own ACLs")
	}
	return text != "", nil
}

func parseSubjects(text string) ([]string, error) { return splitAt(text, ";"), nil }

func parseSuperUsers(text string) ([]string, error) {
	principals := splitAt(text, ";")
	for _, principal := range principals {
		if !strings.HasPrefix(principal, "User:") || strings.Contains(principal, ",User:") {
			return nil, errors.New("each must be User:NAME, with semicolons between")
		}
	}
	return principals, nil
}

// ofListener splits listener.name.LISTENER.NAME, if NAME is in protectionTable.
func ofListener(name string) (listener, setting string, ok bool) {
	if rest, prefixed := strings.CutPrefix(name, listenerPrefix); prefixed {
		for _, d := range protectionTable {
			if listener, ok = strings.CutSuffix(rest, "."+d.name); ok {
				return strings.ToUpper(listener), d.name, true
			}
		}
	}
	return "", "", false
}

// protectionOf reads one listener's settings: those with its prefix, and otherwise the broker's.
func protectionOf(listener, protocol string, static Values) (Protection, error) {
	own := Values{}
	for name, value := range static {
		if whose, setting, ok := ofListener(name); ok && whose == listener {
			own[setting] = value
		}
	}
	p := Protection{TLS: strings.HasSuffix(protocol, "SSL"), SASL: strings.HasPrefix(protocol, "SASL")}
	err := resolve(p.table(), own, Layers{{Values: static}})
	if _, says := own["ssl.client.auth"]; p.SASL && !says { // as in Kafka, a SASL listener ignores the unprefixed setting
		p.ClientAuth = tls.NoClientCert
	}
	if !p.SASL {
		p.Mechanisms = nil
	}
	switch {
	case err != nil:
		return p, fmt.Errorf("for the listener %s, %w", listener, err)
	case p.TLS && p.Files.Chain == "":
		return p, fmt.Errorf("%s, among the listeners, needs ssl.keystore.location", listener)
	case p.TLS && p.ClientAuth != tls.NoClientCert && p.Files.Trust == "":
		return p, fmt.Errorf("%s checks certificates, and so needs ssl.truststore.location", listener)
	}
	return p, nil
}

func (b *Broker) resolveSecurity(static Values) (err error) {
	s := &b.Security
	s.ByListener = map[string]Protection{}
	for _, l := range b.Listeners {
		if s.ByListener[l.Name], err = protectionOf(l.Name, b.listeners.protocolOf(l.Name), static); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(static)) {
		listener, _, ok := ofListener(name)
		if _, known := s.ByListener[listener]; ok && !known && !b.listeners.isController(listener) {
			return fmt.Errorf("%s is for a listener that is not among the listeners; correct or remove it", printable(name))
		}
	}
	switch {
	case (s.InitialUser == "") != (s.InitialPasswordFile == ""):
		return errors.New("sasl.initial.user and sasl.initial.password.file go together")
	case s.InitialUser != "" && s.ACLs && !slices.Contains(s.SuperUsers, "User:"+s.InitialUser):
		return fmt.Errorf("sasl.initial.user would have no rights; add User:%s to super.users", s.InitialUser)
	}
	return s.resolveNodes(b.listeners, static)
}

// resolveNodes reads how the port between nodes is secured, which is by mutual TLS or not at all.
func (s *Security) resolveNodes(listeners listenerSettings, static Values) (err error) {
	name, protocol := listeners.controllerProtocol()
	switch {
	case protocol == plaintext && isSecured(strings.TrimSpace(static["security.inter.broker.protocol"])):
		return errors.New("security.inter.broker.protocol cannot hold: replicas use the controller listener, so make that SSL")
	case protocol == plaintext && s.NodeSubjects != nil:
		return errors.New("controller.node.subjects needs controller.listener.names, with SSL for it in listener.security.protocol.map")
	case protocol == plaintext:
		return nil
	case protocol != "SSL":
		return fmt.Errorf("the controller listener cannot be %s: nodes know each other by certificates, so make it SSL", protocol)
	}
	s.Nodes, err = protectionOf(name, protocol, static)
	if err == nil && (s.Nodes.Files.Trust == "" || s.NodeSubjects == nil) {
		err = errors.New("a controller listener with SSL needs ssl.truststore.location, and the subjects of the nodes' certificates in controller.node.subjects")
	}
	return err
}
