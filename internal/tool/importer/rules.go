package importer

import (
	"maps"
	"slices"

	"github.com/kauri/kauri/internal/security/acl"
)

// planRules carries the ACLs over, so that none admits a client which it did not admit in Kafka.
func (p *Plan) planRules() error {
	var rules []acl.Rule
	readsNetworks := p.allBrokersAreAtLeast(acl.NetworksSince)
	for _, r := range acl.Set(nil).With(slices.Collect(maps.Values(p.metadata.ACLs)), nil) {
		if r.Operation == acl.TwoPhaseCommit && p.Enforced.DenyByDefault {
			p.omit("the ACL %s of %q for TWO_PHASE_COMMIT on %q, since kauri lets nobody do that", r.Permission, r.Principal, r.Name)
			continue
		}
		rule, warning, err := acl.FromKafka(r, readsNetworks)
		if err != nil {
			return err
		}
		if warning != "" {
			p.warn("%s", warning)
		}
		rules = append(rules, rule)
	}
	p.founding.ACLs = acl.Set(nil).With(rules, nil)
	p.Rules = len(p.founding.ACLs)
	return nil
}

func (p *Plan) allBrokersAreAtLeast(release int16) bool {
	for _, b := range p.metadata.Brokers {
		if b.Release < release {
			return false
		}
	}
	return true
}
