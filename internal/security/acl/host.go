package acl

import (
	"fmt"
	"net/netip"
	"strings"
)

// A hostRange is the client addresses that a rule's host names. A single address is a
// network of full length.
type hostRange struct {
	// network keeps the bits past its length as they were written, as in 10.1.2.3/8.
	network netip.Prefix
	// zone is the interface of a link-local address, or "" for any.
	zone string
}

// parseHost reads an address, or a network in CIDR form. An IPv4-mapped one becomes IPv4,
// since that is how a client of a dual-stack listener is known.
func parseHost(text string) (hostRange, bool) {
	const mappedBits = 96 // the length of ::ffff:0:0/96
	if !strings.Contains(text, "/") {
		address, err := netip.ParseAddr(text)
		address = address.Unmap()
		return hostRange{netip.PrefixFrom(address, address.BitLen()), address.Zone()}, err == nil
	}
	network, err := netip.ParsePrefix(text)
	if network.Addr().Is4In6() && network.Bits() >= mappedBits {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits)
	}
	return hostRange{network: network}, err == nil
}

// isAmbiguous reports whether the text could mean one machine or its whole network.
func (h hostRange) isAmbiguous() bool { return h.network != h.network.Masked() }

// CheckHost tells why a new rule cannot have its host. A stored rule may have any text.
func (r Rule) CheckHost() error {
	hosts, ok := parseHost(r.Host)
	switch {
	case r.Host == Wildcard:
		return nil
	case !ok:
		return fmt.Errorf("the host %q is not an IP address, a network such as 10.0.0.0/8, or *", r.Host)
	case hosts.isAmbiguous() && !r.denies():
		return fmt.Errorf("the host %q could mean the address %s or the network %s; write one of those",
			r.Host, hosts.network.Addr(), hosts.network.Masked())
	}
	return nil
}

// matchesHost reports whether the rule applies to a client's address. Where the rule's
// host can be read in two ways, a rule that denies takes the wider reading, and a rule
// that allows takes the narrower.
func (r Rule) matchesHost(client string) bool {
	if r.Host == Wildcard || r.Host == client {
		return true
	}
	hosts, ok := parseHost(r.Host)
	address, err := netip.ParseAddr(client)
	if !ok || err != nil {
		return false
	}
	zone := address.Zone()
	address = address.Unmap().WithZone("")
	switch {
	case r.denies():
		return hosts.network.Contains(address)
	case hosts.isAmbiguous():
		return hosts.network.Addr() == address
	}
	return hosts.network.Contains(address) && (hosts.zone == "" || hosts.zone == zone)
}
