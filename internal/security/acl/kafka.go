package acl

// This file carries a rule over from Apache Kafka, so that it admits no client which it did not admit there.

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// TwoPhaseCommit is an operation of Kafka 4.1 that kauri lets nobody do.
const TwoPhaseCommit kmsg.ACLOperation = 15

// NetworksSince is the level of Kafka's metadata.version, in 4.4, from which a rule's host can be a network.
const NetworksSince = 32

// inactive, put before a host, makes a rule match no client. Unlike a rule that is left out, it
// still keeps its resource closed under allow.everyone.if.no.acl.found.
const inactive = "inactive:"

// FromKafka returns the rule that admits no more, and denies no less, than r did in Kafka. Kafka compares
// a host as text with Java's spelling of the client's address, and reads it as a network only if readsNetworks.
// kauri parses both, so a host that matched nobody in Kafka could match here. The warning may be empty.
func FromKafka(r Rule, readsNetworks bool) (_ Rule, warning string, _ error) {
	denies := r.Permission == kmsg.ACLPermissionTypeDeny
	understood := Rule{Host: r.Host, Permission: kmsg.ACLPermissionTypeDeny}.CheckHost() == nil
	network, notNetwork := netip.ParsePrefix(r.Host)
	switch {
	case !canStore(r):
		return r, "", fmt.Errorf("kauri cannot express the ACL %s (operation %d, resource type %d). Delete or replace it in Kafka", r, r.Operation, r.Kind)
	case r.Host == Wildcard || isJavaAddress(r.Host):
	case !understood && denies && strings.Contains(r.Host, "/"):
		return r, "", fmt.Errorf("kauri cannot read the network in the ACL %s. Write it as 10.0.0.0/8 is written, in Kafka", r)
	case !understood:
		warning = fmt.Sprintf("the ACL %s matches no client, here as in Kafka, since its host is no IP address", r)
	case notNetwork == nil && !network.Addr().Is4In6() && readsNetworks:
		if network != network.Masked() { // Kafka takes 10.1.2.3/8 for all of 10.0.0.0/8
			r.Host = network.Masked().String()
		}
	case denies:
		warning = fmt.Sprintf("the ACL %s matched no client in Kafka, and now denies as it says", r)
	default:
		warning = fmt.Sprintf("the ACL %s matched no client in Kafka. Its host is now %q; create the rule again if it is to admit", r, inactive+r.Host)
		r.Host = inactive + r.Host
	}
	return r, warning, nil
}

// canStore asks only that kauri knows a rule's enum values, and that its strings survive JSON. A
// string that CreateAcls would refuse, such as an overlong name, keeps the meaning that it had in
// Kafka.
func canStore(r Rule) bool {
	plain := r
	plain.Name, plain.Principal, plain.Host = ClusterName, Everyone, Wildcard
	return plain.Check() == nil && utf8.ValidString(r.Name+" "+r.Principal+" "+r.Host)
}

// isJavaAddress reports whether Java could spell a client's address so: IPv6 has all eight
// groups, in lower case and without leading zeros, and a link-local address has its zone.
func isJavaAddress(host string) bool {
	address, err := netip.ParseAddr(host)
	if err != nil || address.Is4() {
		return err == nil
	}
	groups := make([]string, 8)
	for i := range groups {
		groups[i] = fmt.Sprintf("%x", binary.BigEndian.Uint16(address.AsSlice()[2*i:]))
	}
	text, _, hasZone := strings.Cut(host, "%")
	return text == strings.Join(groups, ":") && !address.Is4In6() && hasZone == address.IsLinkLocalUnicast()
}
