package importer

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/settings"
)

const (
	authorizer    = "authorizer.class.name"
	allowEveryone = "allow.everyone.if.no.acl.found"
)

// accessSetting matches the settings that say whom a broker lets in, and that hold no secret.
// kauri takes them at each start and does not store them, so the import only shows them.
var accessSetting = regexp.MustCompile(`^((advertised\.)?listeners|listener\.security\.protocol\.map|controller\.listener\.names|` +
	`authorizer\.class\.name|super\.users|allow\.everyone\.if\.no\.acl\.found|` +
	`(listener\.name\..+\.)?(sasl\.enabled\.mechanisms|ssl\.client\.auth|ssl\.principal\.mapping\.rules))$`)

// planAccess carries over the users and the ACLs. It also records what Kafka checked of its
// clients, so that no start of the new node can check less.
func (p *Plan) planAccess() error {
	p.Enforced = p.enforcement()
	if err := p.planUsers(); err != nil {
		return err
	}
	if err := p.planRules(); err != nil {
		return err
	}
	if p.Enforced != (settings.Enforcement{}) {
		p.Access = p.brokers()[0].accessSettings()
	}
	return nil
}

// enforcement returns the most that any node demanded of clients. Any authorizer counts as a check
// of ACLs. So do stored ACLs, since Kafka creates none without an authorizer.
func (p *Plan) enforcement() (e settings.Enforcement) {
	for _, n := range p.nodes {
		if n.values[authorizer] != "" {
			e = e.Union(n.checksACLs())
		}
		if n.isBroker {
			e.Logins = max(e.Logins, settings.ScopeOfLogins(n.boundListeners(), func(l settings.Listener) bool { return n.demandsLogin(l.Name) }))
		}
	}
	for id, registration := range p.metadata.Brokers {
		n := cmp.Or(p.node(id), p.brokers()[0]) // a lost broker may come without its file
		e.Logins = max(e.Logins, n.loginsOfRegistration(registration))
	}
	if !e.ACLs && len(p.metadata.ACLs) > 0 {
		e = e.Union(p.brokers()[0].checksACLs())
	}
	isSecured := e != settings.Enforcement{}
	for _, n := range p.brokers() {
		e.Encrypted = e.Encrypted || isSecured && settings.Encrypts(n.boundListeners(), n.hasTLS)
		e.MapsSubjects = e.MapsSubjects || e.ACLs && slices.ContainsFunc(n.boundListeners(), n.mapsSubjects)
	}
	return e
}

func (n *node) checksACLs() settings.Enforcement {
	open := strings.EqualFold(n.values[allowEveryone], "true") && !isCustomAuthorizer(n.values[authorizer])
	return settings.Enforcement{ACLs: true, DenyByDefault: !open}
}

func isCustomAuthorizer(class string) bool {
	return !slices.Contains([]string{"", "StandardAuthorizer", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"}, class)
}

// accessSettings returns the node's settings about access, without its controller listeners.
func (n *node) accessSettings() settings.Values {
	ofControllers := n.controllerListeners()
	isForControllers := func(item string) bool {
		name, _, _ := strings.Cut(item, ":")
		return slices.Contains(ofControllers, strings.ToUpper(strings.TrimSpace(name)))
	}
	shown := maps.Clone(n.values)
	for _, list := range []string{"listeners", "advertised.listeners", "listener.security.protocol.map"} {
		shown[list] = strings.Join(slices.DeleteFunc(settings.SplitList(shown[list]), isForControllers), ",")
	}
	maps.DeleteFunc(shown, func(name, value string) bool {
		return !accessSetting.MatchString(name) || value == "" || name == "controller.listener.names" ||
			slices.ContainsFunc(ofControllers, func(listener string) bool { return strings.HasPrefix(name, listenerPrefix(listener)) })
	})
	return shown
}

// An unsupportedSetting made Kafka refuse or keep something in a way that kauri cannot. The import
// goes on only once --set has given it a harmless value, which shows that the operator accepts the
// loss.
type unsupportedSetting struct {
	// acts reports whether a value had an effect that kauri would lack.
	acts           func(p *Plan, value string) bool
	loss, harmless string
}

var unsupportedSettings = map[string]unsupportedSetting{
	"create.topic.policy.class.name": {isSet, "kauri runs no Java classes, so clients could create topics that the policy refused", ""},
	"alter.config.policy.class.name": {isSet, "kauri runs no Java classes, so clients could make changes that the policy refused", ""},
	"max.connections.per.ip": {
		func(_ *Plan, value string) bool { return value == "0" },
		"kauri would take connections from addresses that Kafka did not; use a firewall, or ACLs with hosts", "2147483647",
	},
	"principal.builder.class": {
		func(p *Plan, class string) bool {
			return len(p.metadata.ACLs) > 0 && class != "" && !strings.HasSuffix(class, ".DefaultKafkaPrincipalBuilder")
		},
		"kauri names clients as Kafka's default does, so the ACLs could apply to other clients than before", "",
	},
	authorizer: {
		func(p *Plan, class string) bool { return len(p.metadata.ACLs) > 0 && isCustomAuthorizer(class) },
		"kauri goes by the stored ACLs alone, and they may allow what that class refused", "StandardAuthorizer",
	},
	cleanerEnabled: {
		func(p *Plan, value string) bool { return strings.EqualFold(value, "false") && p.compacts },
		compactsNow, "true",
	},
	cleanerThreads: {func(p *Plan, value string) bool { return value == "0" && p.compacts }, compactsNow, "1"},
}

const (
	cleanerEnabled = "log.cleaner.enable"
	cleanerThreads = "log.cleaner.threads"
	compactsNow    = "kauri would compact the topics whose cleanup.policy says so, which Kafka did not"
)

func isSet(_ *Plan, value string) bool { return value != "" }

func (p *Plan) checkUnsupported() error {
	for _, name := range slices.Sorted(maps.Keys(unsupportedSettings)) {
		for _, n := range p.nodes {
			if s, value := unsupportedSettings[name], merge(n.values, p.config.Set)[name]; s.acts(p, value) {
				return fmt.Errorf("node %d had %s=%q. %s. To accept that, add --set %[2]s=%[5]s", n.id, name, value, s.loss, s.harmless)
			}
		}
	}
	return nil
}
