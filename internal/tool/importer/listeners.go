package importer

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
)

const (
	defaultListeners = "PLAINTEXT://:9092"
	// placeholder begins a value that one of Kafka's config providers filled in, and that the import cannot know.
	placeholder = "${"
)

func (n *node) controllerListeners() []string {
	return settings.SplitList(strings.ToUpper(n.values["controller.listener.names"]))
}

// clientListeners reads a list of NAME://HOST:PORT, and leaves out the controller listeners. It
// refuses nothing: an address that it cannot read counts as bound to every interface.
func (n *node) clientListeners(list string) (listeners []settings.Listener) {
	for _, item := range settings.SplitList(list) {
		name, address, named := strings.Cut(item, "://")
		name = strings.ToUpper(name)
		if named && !slices.Contains(n.controllerListeners(), name) {
			host, portText, _ := net.SplitHostPort(address)
			port, _ := strconv.Atoi(portText)
			listeners = append(listeners, settings.Listener{Name: name, Host: host, Port: port})
		}
	}
	return listeners
}

// boundListeners returns the client listeners that the node listened on.
func (n *node) boundListeners() []settings.Listener {
	return n.clientListeners(cmp.Or(n.values["listeners"], defaultListeners))
}

func (n *node) protocolOf(listener string) string {
	for _, item := range settings.SplitList(strings.ToUpper(n.values["listener.security.protocol.map"])) {
		if name, protocol, _ := strings.Cut(item, ":"); strings.TrimSpace(name) == listener {
			return strings.TrimSpace(protocol)
		}
	}
	return listener
}

// ofListener returns a setting as it holds for one listener.
func (n *node) ofListener(listener, setting string) string {
	if own, ok := n.values[listenerPrefix(listener)+setting]; ok {
		return own
	}
	return n.values[setting]
}

func listenerPrefix(listener string) string {
	return "listener.name." + strings.ToLower(listener) + "."
}

func isSASL(protocol string) bool { return strings.HasPrefix(protocol, "SASL_") }

// demandsLogin reports whether every client of a listener had to authenticate.
func (n *node) demandsLogin(listener string) bool {
	protocol := n.protocolOf(listener)
	certificates := strings.ToLower(n.ofListener(listener, "ssl.client.auth"))
	return isSASL(protocol) || protocol == "SSL" && !slices.Contains([]string{"", "none", "requested"}, certificates)
}

func (n *node) hasTLS(l settings.Listener) bool {
	return strings.HasSuffix(n.protocolOf(l.Name), "SSL")
}

// mapsSubjects reports whether ssl.principal.mapping.rules made the principals of a listener's
// clients.
func (n *node) mapsSubjects(l settings.Listener) bool {
	return n.protocolOf(l.Name) == "SSL" && settings.MapsSubjects(n.ofListener(l.Name, "ssl.principal.mapping.rules"))
}

// explains reports whether the node's settings have a listener that a broker registered.
func (n *node) explains(e kraft.Endpoint) bool {
	return n.protocolOf(e.Name) == e.Protocol && slices.ContainsFunc(n.boundListeners(), func(l settings.Listener) bool { return l.Name == e.Name })
}

// loginsOfRegistration works out where a broker demanded logins from the listeners that it
// registered, for the case that the node's settings lack some of them. Nothing then says whether
// such an SSL listener wanted client certificates, so it counts as if it did.
func (n *node) loginsOfRegistration(b *kraft.Broker) settings.LoginScope {
	if !slices.ContainsFunc(b.Endpoints, func(e kraft.Endpoint) bool { return !n.explains(e) }) {
		return settings.NoLogins
	}
	var listeners []settings.Listener
	demands := map[string]bool{}
	for _, e := range b.Endpoints {
		listeners = append(listeners, settings.Listener{Name: e.Name, Host: e.Host})
		demands[e.Name] = e.Protocol != "PLAINTEXT"
		if n.explains(e) {
			demands[e.Name] = n.demandsLogin(e.Name)
		}
	}
	return settings.ScopeOfLogins(listeners, func(l settings.Listener) bool { return demands[l.Name] })
}
