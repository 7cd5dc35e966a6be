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

	shared Protection // what protectionTable is read into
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

// protectionTable has the settings that a listener may override, as listener.name.LISTENER.NAME.
var protectionTable = []definition[Broker]{
	brokerSetting("ssl.keystore.type", "PEM", "It must be PEM.", field[Broker]{kmsg.ConfigTypeString, onlyPEM}),
	brokerSetting("ssl.keystore.location", "", "The file with the certificate chain and the key.",
		text(func(b *Broker) *string { return &b.Security.shared.Files.Chain })),
	brokerSetting("ssl.key.location", "", "The file with the key, if it is apart. Kafka has no such setting.",
		text(func(b *Broker) *string { return &b.Security.shared.Files.Key })),
	brokerSetting("ssl.truststore.type", "PEM", "It must be PEM.", field[Broker]{kmsg.ConfigTypeString, onlyPEM}),
	brokerSetting("ssl.truststore.location", "", "The file with the authorities that sign for clients.",
		text(func(b *Broker) *string { return &b.Security.shared.Files.Trust })),
	brokerSetting("ssl.client.auth", "none", "Whether a client's certificate is required, requested or none.",
		choice(func(b *Broker, picked int) {
			b.Security.shared.ClientAuth = []tls.ClientAuthType{tls.NoClientCert, tls.VerifyClientCertIfGiven, tls.RequireAndVerifyClientCert}[picked]
		}, "none", "requested", "required")),
	brokerSetting("ssl.enabled.protocols", "TLSv1.2,TLSv1.3", "One or both of these.",
		someOf(func(b *Broker, picked int) {
			b.Security.shared.Versions = append(b.Security.shared.Versions, tls.VersionTLS12+uint16(picked))
		}, "TLSv1.2", "TLSv1.3")),
	brokerSetting("ssl.principal.mapping.rules", "DEFAULT", "How a certificate's subject becomes a user's name.",
		field[Broker]{kmsg.ConfigTypeString, func(b *Broker, text string) (err error) {
			b.Security.shared.mapsSubjects = MapsSubjects(text)
			b.Security.shared.Names, err = auth.ParseNameRules(text)
			return err
		}}),
	brokerSetting("sasl.enabled.mechanisms", "SCRAM-SHA-512,SCRAM-SHA-256", "Any of these, and PLAIN.",
		someOf(func(b *Broker, picked int) {
			b.Security.shared.Mechanisms = append(b.Security.shared.Mechanisms, auth.Mechanisms[picked])
		}, auth.Mechanisms...)),
}

var securityTable = []definition[Broker]{
	brokerSetting("connections.max.login.ms", "10000", "The time for the TLS handshake and SASL together. Kafka has no such setting.",
		millis(1, func(b *Broker) *time.Duration { return &b.Security.LoginTime })),
	brokerSetting("sasl.initial.user", "", "A user who is made at a start, if absent. Kafka has no such setting.",
		text(func(b *Broker) *string { return &b.Security.InitialUser })),
	brokerSetting("sasl.initial.password.file", "", "The file with that user's password. Kafka has no such setting.",
		text(func(b *Broker) *string { return &b.Security.InitialPasswordFile })),
	brokerSetting("authorizer.class.name", "", "StandardAuthorizer, with or without its Java package, turns ACLs on.",
		field[Broker]{kmsg.ConfigTypeString, setAuthorizer}),
	brokerSetting("super.users", "", "Who may do everything, as User:NAME;...", field[Broker]{kmsg.ConfigTypeString, setSuperUsers}),
	brokerSetting("allow.everyone.if.no.acl.found", "false", "Opens each resource that no ACL covers.",
		boolean(func(b *Broker) *bool { return &b.Security.AllowIfNone })),
	brokerSetting("controller.node.subjects", "", "The subjects of the nodes' certificates, as CN=a;CN=b. Kafka has no such setting.",
		field[Broker]{kmsg.ConfigTypeString, func(b *Broker, text string) error {
			b.Security.NodeSubjects = splitAt(text, ";")
			return nil
		}}),
	brokerSetting("controller.allow.plaintext", "false", "Lets a secured cluster leave the port between nodes open. Kafka has no such setting.",
		boolean(func(b *Broker) *bool { return &b.Security.AllowOpenNodes })),
	brokerSetting("security.allow.downgrade", "false", "Lets this start enforce fewer logins or ACLs than its directory or its cluster has. Kafka has no such setting.",
		boolean(func(b *Broker) *bool { return &b.Security.AllowDowngrade })),
}

func isSecured(protocol string) bool {
	return protocol != "" && !strings.EqualFold(protocol, plaintext)
}

func onlyPEM(_ *Broker, text string) error {
	if !strings.EqualFold(text, "PEM") {
		return errors.New("kauri reads only PEM; convert the store as docs/security.md shows")
	}
	return nil
}

// someOf reads a list of one or more of choices.
func someOf(add func(b *Broker, picked int), choices ...string) field[Broker] {
	item := choice(add, choices...)
	return field[Broker]{kmsg.ConfigTypeList, func(b *Broker, text string) error {
		if SplitList(text) == nil {
			return item.set(b, "") // for the error that lists the choices
		}
		return listOf(item).set(b, text)
	}}
}

func setAuthorizer(b *Broker, text string) error {
	b.Security.ACLs = text != ""
	if _, err := pick(text, "", "StandardAuthorizer", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"); err != nil {
		return errors.New("kauri runs no Java classes; StandardAuthorizer turns on its own ACLs")
	}
	return nil
}

func setSuperUsers(b *Broker, text string) error {
	b.Security.SuperUsers = splitAt(text, ";")
	for _, principal := range b.Security.SuperUsers {
		if !strings.HasPrefix(principal, "User:") || strings.Contains(principal, ",User:") {
			return errors.New("each must be User:NAME, with semicolons between")
		}
	}
	return nil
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
	b, err := resolve(protectionTable, own, Layers{{Values: static}})
	p := b.Security.shared
	p.TLS, p.SASL = strings.HasSuffix(protocol, "SSL"), strings.HasPrefix(protocol, "SASL")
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
