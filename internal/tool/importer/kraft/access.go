package kraft

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/security/acl"
	"github.com/kauri/kauri/internal/security/auth"
)

// addUser reads a UserScramCredentialRecord, which replaces the user's credential for one hash.
func (m *Metadata) addUser(r *reader) error {
	name := r.CompactString()
	c := auth.Credential{
		Hash: auth.Hash(r.Int8()), Salt: r.CompactBytes(), StoredKey: r.CompactBytes(), ServerKey: r.CompactBytes(), Iterations: int(r.Int32()),
	}
	if !c.Hash.Known() || len(c.StoredKey) != c.Hash.Size() || len(c.ServerKey) != c.Hash.Size() || c.Iterations < 1 {
		return fmt.Errorf("the user %q has a credential that is neither SCRAM-SHA-256 nor SCRAM-SHA-512", name)
	}
	m.dropCredential(name, c.Hash)
	m.Users[name] = append(m.Users[name], c)
	slices.SortFunc(m.Users[name], func(a, b auth.Credential) int { return int(a.Hash - b.Hash) })
	return nil
}

func (m *Metadata) removeUser(r *reader) error {
	m.dropCredential(r.CompactString(), auth.Hash(r.Int8()))
	return nil
}

func (m *Metadata) dropCredential(name string, hash auth.Hash) {
	m.Users[name] = slices.DeleteFunc(m.Users[name], func(c auth.Credential) bool { return c.Hash == hash })
	if len(m.Users[name]) == 0 {
		delete(m.Users, name)
	}
}

func (m *Metadata) addACL(r *reader) error {
	id := r.Uuid()
	m.ACLs[id] = acl.Rule{
		Kind: kmsg.ACLResourceType(r.Int8()), Name: r.CompactString(), Pattern: kmsg.ACLResourcePatternType(r.Int8()),
		Principal: r.CompactString(), Host: r.CompactString(),
		Operation: kmsg.ACLOperation(r.Int8()), Permission: kmsg.ACLPermissionType(r.Int8()),
	}
	return nil
}

func (m *Metadata) removeACL(r *reader) error {
	delete(m.ACLs, r.Uuid())
	return nil
}
