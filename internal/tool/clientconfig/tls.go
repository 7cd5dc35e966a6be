package clientconfig

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/kauri/kauri/internal/security/auth"
)

func (f *file) readTLS(login *auth.Login) (err error) {
	login.TLS = true
	if login.AnyHost, err = f.acceptsAnyHost(); err != nil {
		return err
	}
	if login.Trust, err = f.trust(); err != nil {
		return err
	}
	if login.Chain, login.Key, err = f.identity(); err != nil {
		return err
	}
	if strings.EqualFold(f.values["enable.ssl.certificate.verification"], "false") {
		f.warn("kauri verifies the brokers' certificates although enable.ssl.certificate.verification is false")
	}
	for _, name := range negotiatedNames {
		if f.values[name] != "" {
			f.warn(name + " is not applied: kauri uses TLS 1.3, or TLS 1.2 with a broker that lacks it, and Go's choice of ciphers")
		}
	}
	_, err = login.TLSConfig() // which checks that the key belongs to the certificate
	return err
}

func (f *file) acceptsAnyHost() (bool, error) {
	algorithm, given := f.values["ssl.endpoint.identification.algorithm"]
	switch strings.ToLower(algorithm) {
	case "https":
		return false, nil
	case "", "none": // as Java and librdkafka spell it
		return given, nil
	}
	return false, errors.New("ssl.endpoint.identification.algorithm must be https, or empty to accept any host name")
}

// trust returns the trusted certificates as PEM, or "" for the system's.
func (f *file) trust() (string, error) {
	name, err := f.oneOf("ssl.truststore.location", "ssl.truststore.certificates", "ssl.ca.location", "ssl.ca.pem")
	if err != nil || name == "" || name == "ssl.ca.location" && f.values[name] == "probe" {
		return "", err
	}
	s, err := f.open(name, passwords{store: f.values["ssl.truststore.password"]}, trustedIn)
	switch {
	case err != nil:
		return "", err
	case len(s.certificates) == 0: // an empty Trust would mean the system's authorities
		return "", fmt.Errorf("%s holds no certificate", name)
	case s.includesKeyChain:
		f.warn(name + " also holds a key, and every certificate in it is trusted, that key's chain included")
	}
	return encodeCertificates(s.certificates), nil
}

// identity returns the client's certificate chain and unencrypted key as PEM, or neither.
func (f *file) identity() (chain, key string, err error) {
	chainName, err := f.oneOf("ssl.keystore.location", "ssl.keystore.certificate.chain", "ssl.certificate.location", "ssl.certificate.pem")
	if err != nil {
		return "", "", err
	}
	keyName, err := f.oneOf("ssl.keystore.location", "ssl.keystore.key", "ssl.key.location", "ssl.key.pem")
	switch {
	case err != nil || chainName == "" && keyName == "":
		return "", "", err
	case chainName == "":
		return "", "", fmt.Errorf("%s needs its certificate, in ssl.keystore.certificate.chain or ssl.certificate.location", keyName)
	}
	storePassword := f.values["ssl.keystore.password"]
	given := passwords{store: storePassword, key: cmp.Or(f.values["ssl.key.password"], storePassword)}
	s, err := f.open(chainName, given, identityIn)
	if err != nil {
		return "", "", err
	}
	if keyName != "" && keyName != chainName {
		withKey, err := f.open(keyName, given, identityIn)
		if err != nil {
			return "", "", err
		}
		s.key = withKey.key
	}
	switch {
	case len(s.certificates) == 0:
		return "", "", fmt.Errorf("%s holds no certificate of a client", chainName)
	case s.key == nil:
		return "", "", fmt.Errorf("%s holds no private key", cmp.Or(keyName, chainName))
	}
	return encodeCertificates(s.certificates), encodeKey(s.key), nil
}

// open decodes the store that a setting names or holds.
func (f *file) open(name string, given passwords, decode func([]byte, passwords) (store, error)) (s store, err error) {
	data := []byte(f.values[name])
	if strings.HasSuffix(name, ".location") {
		data, err = readStore(f.values[name])
	}
	if err == nil {
		s, err = decode(data, given)
	}
	if err != nil {
		return store{}, fmt.Errorf("%s: %w", name, err)
	}
	return s, nil
}

// readStore reads a file, or the PEM files of a directory, which librdkafka takes for ssl.ca.location.
func readStore(path string) ([]byte, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return readBounded(path)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	var all []byte
	for _, entry := range entries {
		// OpenSSL looks only at the names that 'openssl rehash' makes, so no other file is trusted.
		if filepath.Ext(entry.Name()) != ".0" {
			continue
		}
		data, err := readBounded(filepath.Join(path, entry.Name()))
		if err != nil {
			return nil, err
		}
		if all = append(all, data...); len(all) > maxFileBytes {
			return nil, fmt.Errorf("the directory's certificates have more than %d bytes", maxFileBytes)
		}
	}
	if all == nil {
		return nil, errors.New("it is a directory without the links that 'openssl rehash' makes; name a file")
	}
	return all, nil
}
