package importer

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/security/acl"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
)

// twoPhaseCommit is an operation of Kafka 4.1 that kauri lets nobody do.
const twoPhaseCommit kmsg.ACLOperation = 15

// inactive, put before a host, makes a rule match no client. Unlike a rule that is left out, it
// still keeps its resource closed under allow.everyone.if.no.acl.found.
const inactive = "inactive:"

// planRules carries the ACLs over, so that none admits a client which it did not admit in Kafka.
func (p *Plan) planRules() error {
	var rules []acl.Rule
	for _, r := range acl.Set(nil).With(slices.Collect(maps.Values(p.metadata.ACLs)), nil) {
		switch {
		case r.Operation == twoPhaseCommit && p.Enforced.DenyByDefault:
			p.omit("the ACL %s of %q for TWO_PHASE_COMMIT on %q, since kauri lets nobody do that", r.Permission, r.Principal, r.Name)
			continue
		case !canStore(r):
			return fmt.Errorf("kauri cannot express the ACL %s (operation %d, resource type %d). Delete or replace it in Kafka", r, r.Operation, r.Kind)
		}
		host, err := p.hostInKauri(r)
		if err != nil {
			return err
		}
		r.Host = host
		rules = append(rules, r)
	}
	p.founding.ACLs = acl.Set(nil).With(rules, nil)
	p.Rules = len(p.founding.ACLs)
	return nil
}

// canStore asks only that kauri knows a rule's enum values, and that its strings survive JSON. A
// string that CreateAcls would refuse, such as an overlong name, keeps the meaning that it had in
// Kafka.
func canStore(r acl.Rule) bool {
	plain := r
	plain.Name, plain.Principal, plain.Host = acl.ClusterName, acl.Everyone, acl.Wildcard
	return plain.Check() == nil && utf8.ValidString(r.Name+" "+r.Principal+" "+r.Host)
}

// hostInKauri returns the host with which a rule admits no more, and denies no less, than it did
// in Kafka. Kafka compares a host as text with Java's spelling of the client's address, and reads
// it as a network only since 4.4. kauri parses both, so a host that matched nobody in Kafka could
// match here.
func (p *Plan) hostInKauri(r acl.Rule) (string, error) {
	denies := r.Permission == kmsg.ACLPermissionTypeDeny
	understood := acl.Rule{Host: r.Host, Permission: kmsg.ACLPermissionTypeDeny}.CheckHost() == nil
	network, notNetwork := netip.ParsePrefix(r.Host)
	switch {
	case r.Host == acl.Wildcard || isJavaAddress(r.Host):
		return r.Host, nil
	case !understood && denies && strings.Contains(r.Host, "/"):
		return "", fmt.Errorf("kauri cannot read the network in the ACL %s. Write it as 10.0.0.0/8 is written, in Kafka", r)
	case !understood:
		p.warn("the ACL %s matches no client, here as in Kafka, since its host is no IP address", r)
		return r.Host, nil
	case notNetwork == nil && !network.Addr().Is4In6() && p.allBrokersAreAtLeast(kraft.ReleaseWithCIDR):
		if network != network.Masked() { // Kafka takes 10.1.2.3/8 for all of 10.0.0.0/8
			return network.Masked().String(), nil
		}
		return r.Host, nil
	case denies:
		p.warn("the ACL %s matched no client in Kafka, and now denies as it says", r)
		return r.Host, nil
	}
	p.warn("the ACL %s matched no client in Kafka. Its host is now %q; create the rule again if it is to admit", r, inactive+r.Host)
	return inactive + r.Host, nil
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

func (p *Plan) allBrokersAreAtLeast(release int16) bool {
	for _, b := range p.metadata.Brokers {
		if b.Release < release {
			return false
		}
	}
	return true
}
