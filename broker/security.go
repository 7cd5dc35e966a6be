package broker

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/settings"
)

// security is what the settings' files hold.
type security struct {
	gates       map[string]*wire.Gate // none for a plaintext listener
	nodeTrust   *peer.Trust
	watchedKeys []*auth.Keys
	initialUser *metadata.ChangeUser
}

// loadSecurity reads those files, so that a bad one stops the start before anything is changed.
func (b *Broker) loadSecurity() (err error) {
	s := &b.settings.Security
	b.gates = map[string]*wire.Gate{}
	for name, p := range s.ByListener {
		gate := &wire.Gate{Names: p.Names, Mechanisms: p.Mechanisms, Timeout: s.LoginTime, Users: func() auth.Users { return b.node.Image().Users }}
		if gate.TLS, err = b.watchTLS(p); err != nil {
			return fmt.Errorf("the listener %s: %w", name, err)
		}
		if p.TLS || p.SASL {
			b.gates[name] = gate
		}
	}
	if s.Nodes.TLS {
		b.nodeTrust = &peer.Trust{Nodes: s.NodeSubjects, Logger: b.logger}
		if b.nodeTrust.TLS, err = b.watchTLS(s.Nodes); err != nil {
			return fmt.Errorf("the controller listener: %w", err)
		}
		if own := auth.Subject(b.nodeTrust.TLS().Certificates[0].Leaf); !slices.Contains(s.NodeSubjects, own) {
			return fmt.Errorf("controller.node.subjects lacks %q, which is this node's", own)
		}
	}
	if s.InitialUser == "" {
		return nil
	}
	password, err := auth.ReadPasswordFile(s.InitialPasswordFile)
	if err != nil {
		return fmt.Errorf("sasl.initial.password.file: %w", err)
	}
	weaker, err := auth.FromPassword(auth.SHA256, password)
	stronger, otherErr := auth.FromPassword(auth.SHA512, password)
	b.initialUser = &metadata.ChangeUser{Name: s.InitialUser, Set: []auth.Credential{weaker, stronger}, IfAbsent: true, Secret: []byte(rand.Text())}
	return errors.Join(err, otherErr, checkUserName(s.InitialUser))
}

func (b *Broker) watchTLS(p settings.Protection) (configure func() *tls.Config, err error) {
	if p.TLS {
		var keys *auth.Keys
		keys, err = p.Files.Watch(b.logger)
		b.watchedKeys = append(b.watchedKeys, keys)
		configure = func() *tls.Config {
			config := keys.Config()
			config.ClientAuth, config.MinVersion, config.MaxVersion = p.ClientAuth, slices.Min(p.Versions), slices.Max(p.Versions)
			return config
		}
	}
	return configure, err
}

// checkEnforcement stops a start that would admit clients whom the data was closed to.
func (b *Broker) checkEnforcement(required settings.Enforcement, reason string) error {
	if shortfalls := b.settings.Shortfalls(required); shortfalls != nil {
		return b.refuseDowngrade(reason + ", and this start would enforce less: " + strings.Join(shortfalls, "; "))
	}
	return nil
}

func (b *Broker) checkClustersEnforcement(image *metadata.Image) error {
	reason := "this node's cluster is secured"
	if image.Version() < metadata.StoredSettingsVersion {
		reason = "this node's cluster has users or ACLs, so it counts as secured"
	}
	return b.checkEnforcement(image.Required(b.id), reason)
}

// refuseDowngrade returns nil if the settings say that it is meant.
func (b *Broker) refuseDowngrade(what string) error {
	if b.settings.Security.AllowDowngrade {
		return nil
	}
	return fmt.Errorf("%s. Start it with its security settings or, if this is meant, with security.allow.downgrade=true", what)
}

func (b *Broker) warnOfDowngrade() {
	if shortfalls := b.settings.Shortfalls(b.node.Image().Required(b.id).Union(b.data.Node().Enforced)); shortfalls != nil {
		b.logger.Warn("secured data is served with less protection, since security.allow.downgrade is set", "lacking", strings.Join(shortfalls, "; "))
	}
}

// prepareUsers makes the initial user.
func (b *Broker) prepareUsers(ctx context.Context) error {
	s := &b.settings.Security
	b.warnOfUnclearHosts()
	users := b.node.Image().Users.ByName
	if b.initialUser != nil && users[s.InitialUser] == nil {
		return b.insist(ctx, func() error { _, err := b.propose(ctx, 0, b.initialUser); return err })
	}
	for name, p := range s.ByListener {
		if p.SASL && len(users) == 0 {
			b.logger.Warn("there are no users, so nobody can log in; see sasl.initial.user", "listener", name)
		}
	}
	return nil
}

func isLocal(listener net.Listener) bool { return listener.Addr().(*net.TCPAddr).IP.IsLoopback() }

func (b *Broker) warnIfExposed(name string, listener net.Listener) {
	switch p := b.settings.Security.ByListener[name]; {
	case isLocal(listener):
	case !p.Authenticates():
		b.logger.Warn("listening beyond loopback without authentication; see docs/security.md", "listener", name, "address", listener.Addr().String())
	case !p.TLS && slices.Contains(p.Mechanisms, auth.Plain):
		b.logger.Warn("SASL PLAIN without TLS lets the network read passwords", "listener", name)
	}
}

// checkNodePort stops a secured cluster from leaving open the port that bypasses all its checks.
func (b *Broker) checkNodePort(listener net.Listener) error {
	switch s := &b.settings.Security; {
	case s.Nodes.TLS:
	case s.Any() && !s.AllowOpenNodes:
		return fmt.Errorf("clients are secured, but whoever reaches the port between nodes, %s, could read and change everything. A node that has had "+
			"such a port keeps it. Give it an SSL controller listener, as docs/security.md shows, or set controller.allow.plaintext=true if only nodes can reach it",
			listener.Addr())
	case s.Any() || !isLocal(listener):
		b.logger.Warn("the port between nodes has no authentication; see docs/security.md", "address", listener.Addr().String())
	}
	return nil
}
