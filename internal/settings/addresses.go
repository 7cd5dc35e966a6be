package settings

import (
	"fmt"
	"net"
	"slices"
	"strings"
)

// These are the settings that say where a broker listens, and how.
const (
	Listeners           = "listeners"
	AdvertisedListeners = "advertised.listeners"
	protocolMap         = "listener.security.protocol.map"
)

func listenersIn(values Values) listenerSettings {
	return listenerSettings{values[Listeners], values[AdvertisedListeners], values[protocolMap], values["controller.listener.names"]}
}

// splitListener reads NAME://ADDRESS. A bare address has the name PLAINTEXT.
func splitListener(item string) (name, address string, named bool) {
	if name, address, named = strings.Cut(item, "://"); !named {
		return plaintext, item, false
	}
	return strings.ToUpper(name), address, true
}

// names returns the names of all listeners, and of the listeners for clients.
func (s listenerSettings) names() (all, forClients []string) {
	for _, item := range SplitList(s.bound) {
		name, _, _ := splitListener(item)
		all = append(all, name)
	}
	return all, slices.DeleteFunc(slices.Clone(all), s.isController)
}

// MoveListeners changes the addresses of listeners in values, and keeps their names and so their
// protocols. addresses is HOST:PORT if there is one listener for clients, or else a list of
// NAME://HOST:PORT. If values has no listeners, addresses defines them.
func MoveListeners(values Values, addresses string) error {
	all, forClients := listenersIn(values).names()
	for _, item := range SplitList(addresses) {
		name, address, named := splitListener(item)
		switch {
		case named && forClients != nil && !slices.Contains(all, name):
			return fmt.Errorf("cannot listen on %q: %q is not among the listeners, which are %q", item, name, values[Listeners])
		case !named && len(forClients) > 1: // a guess could expose a listener that is meant for loopback
			return whichListener("listen on", address, forClients)
		case !named && len(forClients) == 1:
			name = forClients[0]
		}
		values[Listeners] = withAddress(values[Listeners], name, address)
	}
	return nil
}

// MoveAdvertised is [MoveListeners] for advertised.listeners. A wrong guess here exposes nothing,
// so among several listeners an address without a name is taken for that of PLAINTEXT.
func MoveAdvertised(values Values, addresses string) error {
	_, forClients := listenersIn(values).names()
	for _, item := range SplitList(addresses) {
		name, address, named := splitListener(item)
		switch {
		case !named && len(forClients) == 1:
			name = forClients[0]
		case !named && len(forClients) > 1 && !slices.Contains(forClients, plaintext):
			return whichListener("advertise", address, forClients)
		}
		values[AdvertisedListeners] = withAddress(values[AdvertisedListeners], name, address)
	}
	return nil
}

func whichListener(verb, address string, names []string) error {
	return fmt.Errorf("cannot %s %q: there are the listeners %s, so say which, as %s",
		verb, address, printable(strings.Join(names, " and ")), printable(names[0]+"://"+address))
}

// withAddress replaces a listener's address in a list, or adds the listener.
func withAddress(list, name, address string) string {
	items := SplitList(list)
	at := slices.IndexFunc(items, func(item string) bool {
		listed, _, _ := splitListener(item)
		return listed == name
	})
	if at < 0 {
		at, items = len(items), append(items, "")
	}
	items[at] = name + "://" + address
	return strings.Join(items, ",")
}

// DropControllerListeners removes the controller listeners from listeners, so that the port between
// nodes binds the node's address among the voters. That port keeps its protocol.
func DropControllerListeners(values Values) {
	if s := listenersIn(values); s.bound != "" {
		values[Listeners] = strings.Join(slices.DeleteFunc(SplitList(s.bound), func(item string) bool {
			name, _, _ := splitListener(item)
			return s.isController(name)
		}), ",")
	}
}

// OnEveryInterface returns a list of listeners without their hosts. An address that is
// not HOST:PORT stays, for the start to refuse.
func OnEveryInterface(list string) string {
	items := SplitList(list)
	for i, item := range items {
		name, address, _ := splitListener(item)
		if _, port, err := net.SplitHostPort(address); err == nil {
			items[i] = name + "://:" + port
		}
	}
	return strings.Join(items, ",")
}
