package broker

import (
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/kauri/kauri/internal/api"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/settings"
)

// security is what the files that the settings name hold: keys, certificates and the first
// password.
type security struct {
	gates       map[string]*wire.Gate // by listener; a plaintext listener has none
	nodeTrust   *peer.Trust
	watchedKeys []*auth.Keys
	initialUser *metadata.ChangeUser
}

// loadSecurity reads those files, so that a bad one stops the start before anything is changed.
func loadSecurity(s *settings.Security, users func() auth.Users, logger *slog.Logger) (loaded *security, err error) {
	loaded = &security{gates: map[string]*wire.Gate{}}
	for name, p := range s.ByListener {
		gate := &wire.Gate{Names: p.Names, Mechanisms: p.Mechanisms, Timeout: s.LoginTime, Users: users}
		if gate.TLS, err = loaded.watchTLS(p, logger); err != nil {
			return nil, fmt.Errorf("the listener %s: %w", name, err)
		}
		if p.TLS || p.SASL {
			loaded.gates[name] = gate
		}
	}
	if s.Nodes.TLS {
		loaded.nodeTrust = &peer.Trust{Nodes: s.NodeSubjects, Logger: logger}
		if loaded.nodeTrust.TLS, err = loaded.watchTLS(s.Nodes, logger); err != nil {
			return nil, fmt.Errorf("the controller listener: %w", err)
		}
		if own := auth.Subject(loaded.nodeTrust.TLS().Certificates[0].Leaf); !slices.Contains(s.NodeSubjects, own) {
			return nil, fmt.Errorf("controller.node.subjects lacks %q, which is this node's", own)
		}
	}
	if s.InitialUser == "" {
		return loaded, nil
	}
	password, err := auth.ReadPasswordFile(s.InitialPasswordFile)
	if err != nil {
		return nil, fmt.Errorf("sasl.initial.password.file: %w", err)
	}
	weaker, err := auth.FromPassword(auth.SHA256, password)
	stronger, otherErr := auth.FromPassword(auth.SHA512, password)
	loaded.initialUser = &metadata.ChangeUser{Name: s.InitialUser, Set: []auth.Credential{weaker, stronger}, IfAbsent: true, Secret: []byte(rand.Text())}
	return loaded, errors.Join(err, otherErr, api.CheckUserName(s.InitialUser))
}

// watchTLS returns what gives each new connection the TLS files as they then are, or nil without
// TLS.
func (s *security) watchTLS(p settings.Protection, logger *slog.Logger) (configure func() *tls.Config, err error) {
	if p.TLS {
		var keys *auth.Keys
		keys, err = p.Files.Watch(logger)
		s.watchedKeys = append(s.watchedKeys, keys)
		configure = func() *tls.Config {
			config := keys.Config()
			config.ClientAuth, config.MinVersion, config.MaxVersion = p.ClientAuth, slices.Min(p.Versions), slices.Max(p.Versions)
			return config
		}
	}
	return configure, err
}
