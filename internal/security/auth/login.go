package auth

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// A Login is how a client connects to a cluster. It holds the contents of its files and no path,
// so any node can use it, and nobody can have a node read a file for them. Its JSON is stored.
type Login struct {
	TLS bool `json:"tls,omitempty"`
	// Trust, Chain and Key are PEM, the key unencrypted. Without Trust, the system's authorities count.
	Trust string `json:"trust,omitempty"`
	Chain string `json:"chain,omitempty"`
	Key   string `json:"key,omitempty"`
	// AnyHost accepts a trusted certificate whatever host it names, as Kafka does under
	// an empty ssl.endpoint.identification.algorithm.
	AnyHost bool `json:"anyHost,omitempty"`

	// Mechanism is one of [Mechanisms], or empty for no SASL.
	Mechanism string `json:"mechanism,omitempty"`
	User      string `json:"user,omitempty"`
	Password  string `json:"password,omitempty"`
}

// String keeps the secrets out of whatever prints a Login.
func (Login) String() string { return "[login]" }

// HasSecret reports whether the login proves who the client is.
func (l Login) HasSecret() bool { return l.Mechanism != "" || l.Key != "" }

// TLSConfig returns nil for a login without TLS.
func (l Login) TLSConfig() (*tls.Config, error) {
	if !l.TLS {
		return nil, nil
	}
	var names Files // for the errors
	if l.Chain != "" || l.Key != "" {
		names.Chain = "the keystore"
	}
	if l.Trust != "" {
		names.Trust = "the truststore"
	}
	config, err := names.parse(contents{[]byte(l.Chain), []byte(l.Key), []byte(l.Trust)})
	if err == nil && l.AnyHost {
		// Go checks the chain and the host together or not at all, so the chain is checked here.
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(state.PeerCertificates, config.RootCAs) }
	}
	return config, err
}

func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	if len(chain) == 0 {
		return errors.New("the broker showed no certificate")
	}
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	if _, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates}); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

// SASL returns nil for a login without SASL.
func (l Login) SASL() (sasl.Mechanism, error) {
	switch l.Mechanism {
	case "":
		return nil, nil
	case Plain:
		return plain.Auth{User: l.User, Pass: l.Password}.AsMechanism(), nil
	case SHA256.String():
		return scram.Auth{User: l.User, Pass: l.Password}.AsSha256Mechanism(), nil
	case SHA512.String():
		return scram.Auth{User: l.User, Pass: l.Password}.AsSha512Mechanism(), nil
	}
	return nil, fmt.Errorf("the SASL mechanism must be one of %s", strings.Join(Mechanisms, ", "))
}
