package metadata

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/security/acl"
	"github.com/kauri/kauri/internal/security/auth"
)

const maxRules, maxUsers = 100_000, 10_000

// ChangeACLs removes rules and adds others.
type ChangeACLs struct {
	Add    []acl.Rule `json:"add,omitempty"`
	Remove []acl.Rule `json:"remove,omitempty"`
}

func (c ChangeACLs) apply(m *Image) error {
	m.ACLs = m.ACLs.With(c.Add, c.Remove)
	if len(m.ACLs) > maxRules {
		return kerrors.Refuse(kerr.PolicyViolation, "a cluster can have %d ACLs", maxRules)
	}
	return nil
}

// ChangeUser sets and removes a user's SCRAM credentials. A user without any is removed.
type ChangeUser struct {
	Name   string            `json:"name"`
	Set    []auth.Credential `json:"set,omitempty"`
	Remove []auth.Hash       `json:"remove,omitempty"`
	// IfAbsent leaves a user who exists alone.
	IfAbsent bool `json:"ifAbsent,omitempty"`
	// Secret becomes that of [auth.Users], if the cluster has none yet.
	Secret []byte `json:"secret"`
}

func (c ChangeUser) apply(m *Image) error {
	held := map[auth.Hash]auth.Credential{}
	for _, credential := range m.Users.ByName[c.Name] {
		held[credential.Hash] = credential
	}
	if c.IfAbsent && len(held) > 0 {
		return nil
	}
	for _, hash := range c.Remove {
		if _, ok := held[hash]; !ok {
			return kerrors.Refuse(kerr.ResourceNotFound, "the user has no %s credential", hash)
		}
		delete(held, hash)
	}
	for _, credential := range c.Set {
		held[credential.Hash] = credential
	}
	credentials := slices.SortedFunc(maps.Values(held), func(a, b auth.Credential) int { return cmp.Compare(a.Hash, b.Hash) })
	m.Users.ByName = with(m.Users.ByName, c.Name, credentials)
	if len(held) == 0 {
		delete(m.Users.ByName, c.Name)
	}
	if len(m.Users.ByName) > maxUsers {
		return kerrors.Refuse(kerr.PolicyViolation, "a cluster can have %d users", maxUsers)
	}
	if m.Users.Secret == nil {
		m.Users.Secret = c.Secret
	}
	return nil
}
