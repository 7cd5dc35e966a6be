package importer

import (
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
// They are matters of each start, so the import only shows them.
var accessSetting = regexp.MustCompile(`^((advertised\.)?listeners|listener\.security\.protocol\.map|controller\.listener\.names|` +
	`authorizer\.class\.name|super\.users|allow\.everyone\.if\.no\.acl\.found|` +
	`(listener\.name\..+\.)?(sasl\.enabled\.mechanisms|ssl\.client\.auth|ssl\.principal\.mapping\.rules))$`)

func isAboutAccess(name string) bool { return accessSetting.MatchString(name) }

// planAccess carries over the users and the ACLs, and what Kafka enforced, below which no start may go.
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

// enforcement returns the most that any node demanded of clients. It takes any authorizer for a
// check of ACLs, and stored ACLs too, since Kafka makes none without an authorizer.
func (p *Plan) enforcement() (e settings.Enforcement) {
	for _, n := range p.nodes {
		if n.values[authorizer] != "" {
			e = e.Union(n.checksACLs())
		}
		if n.isBroker {
			e.Logins = max(e.Logins, settings.ScopeOfLogins(n.bound(), func(l settings.Listener) bool { return n.demandsLogin(l.Name) }))
		}
	}
	for id, registration := range p.metadata.Brokers {
		e.Logins = max(e.Logins, p.standIn(id).loginsOfRegistration(registration))
	}
	if !e.ACLs && len(p.metadata.ACLs) > 0 {
		e = e.Union(p.brokers()[0].checksACLs())
	}
	isSecured := e != settings.Enforcement{}
	for _, n := range p.brokers() {
		e.Encrypted = e.Encrypted || isSecured && settings.Encrypts(n.bound(), n.hasTLS)
		e.MapsSubjects = e.MapsSubjects || e.ACLs && slices.ContainsFunc(n.bound(), n.mapsSubjects)
	}
	return e
}

// standIn returns a broker's node, or another's if it is lost and came without its file.
func (p *Plan) standIn(id int32) *node {
	if n := p.node(id); n != nil {
		return n
	}
	return p.brokers()[0]
}

func (n *node) checksACLs() settings.Enforcement {
	open := strings.EqualFold(n.values[allowEveryone], "true") && !isCustomAuthorizer(n.values[authorizer])
	return settings.Enforcement{ACLs: true, DenyByDefault: !open}
}

func isCustomAuthorizer(class string) bool {
	return !slices.Contains([]string{"", "StandardAuthorizer", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"}, class)
}

// accessSettings returns those of the node's, without its listeners for controllers.
func (n *node) accessSettings() settings.Values {
	ofControllers := settings.SplitList(strings.ToUpper(n.values["controller.listener.names"]))
	isForControllers := func(item string) bool {
		name, _, _ := strings.Cut(item, ":")
		return slices.Contains(ofControllers, strings.ToUpper(strings.TrimSpace(name)))
	}
	shown := maps.Clone(n.values)
	for _, list := range []string{"listeners", "advertised.listeners", "listener.security.protocol.map"} {
		shown[list] = strings.Join(slices.DeleteFunc(settings.SplitList(shown[list]), isForControllers), ",")
	}
	maps.DeleteFunc(shown, func(name, value string) bool {
		return !isAboutAccess(name) || value == "" || name == "controller.listener.names" ||
			slices.ContainsFunc(ofControllers, func(listener string) bool { return strings.HasPrefix(name, listenerPrefix(listener)) })
	})
	return shown
}

// A guard is a setting by which Kafka refused or kept something, in a way that kauri cannot.
// The import goes on only once --set has given it a harmless value.
type guard struct {
	// acts reports whether a value would be missed.
	acts           func(p *Plan, value string) bool
	loss, harmless string
}

var guards = map[string]guard{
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

func (p *Plan) checkGuards() error {
	for _, name := range slices.Sorted(maps.Keys(guards)) {
		for _, n := range p.nodes {
			if g, value := guards[name], merge(n.values, p.config.Set)[name]; g.acts(p, value) {
				return fmt.Errorf("node %d had %s=%q. %s. To accept that, add --set %[2]s=%[5]s", n.id, name, value, g.loss, g.harmless)
			}
		}
	}
	return nil
}
