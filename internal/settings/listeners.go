package settings

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
)

const plaintext = "PLAINTEXT"

var protocols = []string{plaintext, "SSL", "SASL_PLAINTEXT", "SASL_SSL"}

// A Listener is a named address for clients. An empty Host is every interface.
type Listener struct {
	Name, Host string
	Port       int
}

// Address returns HOST:PORT.
func (l Listener) Address() string { return net.JoinHostPort(l.Host, strconv.Itoa(l.Port)) }

// Everywhere reports whether the host stands for every interface.
func (l Listener) Everywhere() bool { return l.Host == "" || net.ParseIP(l.Host).IsUnspecified() }

// listenerSettings has the text of four settings that only mean something together: listeners,
// advertised.listeners, listener.security.protocol.map and controller.listener.names.
type listenerSettings struct{ bound, advertised, protocols, controllers string }

// resolve returns the listeners for clients, and the addresses that are advertised for them.
func (s listenerSettings) resolve() (bound, advertised []Listener, err error) {
	for _, item := range SplitList(strings.ToUpper(s.protocols)) {
		name, protocol, _ := strings.Cut(item, ":")
		name, protocol = strings.TrimSpace(name), strings.TrimSpace(protocol)
		if protocol != "" && protocol != s.protocolOf(name) {
			return nil, nil, fmt.Errorf("%s gives %q two protocols", protocolMap, name)
		}
	}
	if bound, err = s.parse(s.bound); err == nil && len(bound) == 0 {
		err = errors.New("it names no listener for clients")
	}
	if err != nil {
		return nil, nil, invalid("listeners", s.bound, err)
	}
	advertised, err = s.parse(s.advertised)
	for _, l := range advertised {
		switch {
		case !slices.ContainsFunc(bound, func(b Listener) bool { return b.Name == l.Name }):
			err = fmt.Errorf("%q is not among the listeners", l.Name)
		case l.Host != "" && l.Everywhere():
			err = fmt.Errorf("no client can connect to %s", l.Host)
		}
	}
	if err != nil {
		return nil, nil, invalid("advertised.listeners", s.advertised, err)
	}
	return bound, advertised, nil
}

// parse returns the listeners in a list that are for clients.
func (s listenerSettings) parse(list string) ([]Listener, error) {
	var listeners []Listener
	for _, item := range SplitList(list) {
		name, address, _ := splitListener(item)
		host, port, ok := parseAddress(address)
		switch protocol := s.protocolOf(name); {
		case !ok:
			return nil, fmt.Errorf("%q is not HOST:PORT", address)
		case s.isController(name):
		case !slices.Contains(protocols, protocol):
			return nil, fmt.Errorf("listener.security.protocol.map does not give the protocol of %q as one of %s", name, strings.Join(protocols, ", "))
		case slices.ContainsFunc(listeners, func(l Listener) bool { return l.Name == name }):
			return nil, fmt.Errorf("two listeners are named %q", name)
		default:
			listeners = append(listeners, Listener{name, host, port})
		}
	}
	return listeners, nil
}

func (s listenerSettings) isController(name string) bool {
	return slices.Contains(SplitList(strings.ToUpper(s.controllers)), strings.ToUpper(name))
}

// controller returns the HOST:PORT of the listener for other nodes, or "".
func (s listenerSettings) controller() string {
	for _, item := range SplitList(s.bound) {
		if name, address, named := strings.Cut(item, "://"); named && s.isController(name) {
			return address
		}
	}
	return ""
}

// controllerProtocol returns the first listener for other nodes that is secured, if any is.
// As in Kafka, such a listener is plaintext if the map gives no protocol for its name.
func (s listenerSettings) controllerProtocol() (name, protocol string) {
	for _, name := range SplitList(strings.ToUpper(s.controllers)) {
		if protocol := s.protocolOf(name); isSecured(protocol) && (protocol != name || slices.Contains(protocols, name)) {
			return name, protocol
		}
	}
	return "", plaintext
}

// protocolOf returns a listener's protocol in the map, or else its name, which may be that of a protocol.
func (s listenerSettings) protocolOf(listener string) string {
	for _, item := range SplitList(strings.ToUpper(s.protocols)) {
		if name, protocol, _ := strings.Cut(item, ":"); strings.TrimSpace(name) == listener && strings.TrimSpace(protocol) != "" {
			return strings.TrimSpace(protocol)
		}
	}
	return listener
}
