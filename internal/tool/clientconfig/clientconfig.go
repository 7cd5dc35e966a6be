// Package clientconfig reads how to connect to a cluster from a Kafka client's properties file,
// with the setting names of the Java client or of librdkafka.
//
// Two rules always hold. A file that asks for protection either gets it, or is refused, or draws a
// warning. And no message quotes the file: after a stray line break or backslash, any name or value
// may be part of a password. So messages give line numbers, and only names that are in our own tables.
package clientconfig

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kauri/kauri/internal/security/auth"
)

// Read returns the login that a properties file describes, with the contents of the key stores that
// it names. As in a client, a relative path starts at the working directory. Settings that only tune
// a client are passed over. The warnings say where kauri will not do quite what the file says.
func Read(path string) (login auth.Login, warnings []string, err error) {
	data, err := readBounded(path)
	if err == nil {
		login, warnings, err = parse(data)
	}
	if err != nil {
		return auth.Login{}, nil, fmt.Errorf("%s: %w", path, err)
	}
	return login, warnings, nil
}

func parse(data []byte) (login auth.Login, warnings []string, err error) {
	f, err := parseFile(data)
	if err != nil {
		return login, nil, err
	}
	if err := f.checkNames(); err != nil {
		return login, nil, err
	}
	useTLS, useSASL, err := f.protocol()
	if err != nil {
		return login, nil, err
	}
	if useSASL {
		if err := f.readSASL(&login); err != nil {
			return login, nil, err
		}
	}
	// This comes after SASL, so that an unusable mechanism is named before the handler that it needs.
	if err := f.checkUnsupported(); err != nil {
		return login, nil, err
	}
	if useTLS {
		if err := f.readTLS(&login); err != nil {
			return login, nil, err
		}
	}
	return login, f.warnings, nil
}

// protocol reads security.protocol. A client ignores the settings of a layer that the protocol
// leaves off, but whoever wrote them expects that protection, so they are refused.
func (f *file) protocol() (useTLS, useSASL bool, err error) {
	switch strings.ToUpper(f.values[securityProtocol]) {
	case "":
		f.warn("the file has no security.protocol, so the connection has neither TLS nor a login")
	case "PLAINTEXT":
	case "SSL":
		useTLS = true
	case "SASL_PLAINTEXT":
		useSASL = true
	case "SASL_SSL":
		useTLS, useSASL = true, true
	default:
		return false, false, errors.New("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL, with no quotes or comment on its line")
	}
	if name := f.firstSet(saslNames...); name != "" && !useSASL {
		return false, false, fmt.Errorf("%s is set, but security.protocol is not SASL_SSL or SASL_PLAINTEXT, so there would be no login", name)
	}
	if name := f.firstSet(tlsNames...); name != "" && !useTLS {
		return false, false, fmt.Errorf("%s is set, but security.protocol is not SSL or SASL_SSL, so nothing would be encrypted", name)
	}
	return useTLS, useSASL, nil
}
