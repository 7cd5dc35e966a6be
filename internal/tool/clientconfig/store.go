package clientconfig

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"golang.org/x/text/encoding/charmap"
	"software.sslmate.com/src/go-pkcs12"
)

// A store is what was wanted of a key store: the trusted certificates, or a key and its chain.
type store struct {
	certificates [][]byte // DER
	key          []byte   // DER of unencrypted PKCS#8
	// includesKeyChain says that the trusted certificates could not be told from those of a key.
	includesKeyChain bool
}

type passwords struct{ store, key string }

var (
	errStorePassword = errors.New("the store's password is wrong or missing, or the file is damaged")
	errKeyPassword   = errors.New("the key is encrypted, and ssl.key.password is wrong or missing")
	errUnknownFormat = errors.New("it is not JKS, PKCS12 or PEM")
)

func isJKS(data []byte) bool { return bytes.HasPrefix(data, []byte{0xfe, 0xed, 0xfe, 0xed}) }

// isPKCS12 looks for an ASN.1 SEQUENCE with a length of several bytes, which no text begins with.
func isPKCS12(data []byte) bool { return len(data) > 1 && data[0] == 0x30 && data[1] >= 0x80 }

func trustedIn(data []byte, given passwords) (store, error) {
	switch {
	case isJKS(data):
		return trustedInJKS(data, given.store)
	case isPKCS12(data):
		return trustedInPKCS12(data, given.store)
	}
	blocks, err := pemBlocks(data)
	return store{certificates: certificatesIn(blocks)}, err
}

func identityIn(data []byte, given passwords) (store, error) {
	switch {
	case isJKS(data):
		return identityInJKS(data, given)
	case isPKCS12(data):
		return identityInPKCS12(data, given.store)
	}
	blocks, err := pemBlocks(data)
	if err != nil {
		return store{}, err
	}
	key, err := keyIn(blocks, given.key)
	return store{certificates: certificatesIn(blocks), key: key}, err
}

func loadJKS(data []byte, password string) (keystore.KeyStore, error) {
	loaded := keystore.New(keystore.WithOrderedAliases(), keystore.WithCaseExactAliases())
	err := loaded.Load(bytes.NewReader(data), jksPassword(password))
	// Without a password Java skips the digest. The library has read every entry when it checks that.
	if err != nil && (password != "" || err.Error() != "got invalid digest") {
		return loaded, errStorePassword
	}
	return loaded, nil
}

// jksPassword gives the library one byte for each character, which it widens to one of Java's.
func jksPassword(password string) []byte {
	narrow, err := charmap.ISO8859_1.NewEncoder().String(password)
	if err != nil {
		return []byte(password)
	}
	return []byte(narrow)
}

// trustedInJKS returns what Java trusts: the certificate entries, and each key's own certificate.
func trustedInJKS(data []byte, password string) (s store, err error) {
	loaded, err := loadJKS(data, password)
	if err != nil {
		return s, err
	}
	for _, alias := range loaded.Aliases() {
		if entry, err := loaded.GetTrustedCertificateEntry(alias); err == nil {
			s.certificates = append(s.certificates, entry.Certificate.Content)
		} else if chain, _ := loaded.GetPrivateKeyEntryCertificateChain(alias); len(chain) > 0 {
			s.certificates = append(s.certificates, chain[0].Content)
		}
	}
	return s, nil
}

func identityInJKS(data []byte, given passwords) (s store, err error) {
	loaded, err := loadJKS(data, given.store)
	if err != nil {
		return s, err
	}
	keys := slices.DeleteFunc(loaded.Aliases(), func(alias string) bool { return !loaded.IsPrivateKeyEntry(alias) })
	if len(keys) != 1 {
		return s, fmt.Errorf("it holds %d private keys, and must hold one", len(keys))
	}
	entry, err := loaded.GetPrivateKeyEntry(keys[0], jksPassword(given.key))
	if err != nil {
		return s, errKeyPassword
	}
	for _, certificate := range entry.CertificateChain {
		s.certificates = append(s.certificates, certificate.Content)
	}
	s.key = entry.PrivateKey
	return s, nil
}

func trustedInPKCS12(data []byte, password string) (s store, err error) {
	certificates, err := pkcs12.DecodeTrustStore(data, password)
	if err != nil {
		// One file often serves as both stores, and the library reads one with a key only as a keystore.
		_, own, others, chainErr := pkcs12.DecodeChain(data, password)
		if chainErr != nil {
			return s, explainPKCS12(err)
		}
		certificates, s.includesKeyChain = append(others, own), true
	}
	for _, certificate := range certificates {
		s.certificates = append(s.certificates, certificate.Raw)
	}
	return s, nil
}

func identityInPKCS12(data []byte, password string) (s store, err error) {
	key, link, others, err := pkcs12.DecodeChain(data, password)
	if err != nil {
		return s, explainPKCS12(err)
	}
	// The others include the store's trusted certificates, which a broker would refuse as part of a chain.
	for {
		s.certificates = append(s.certificates, link.Raw)
		others = slices.DeleteFunc(others, link.Equal)
		issuer := slices.IndexFunc(others, func(other *x509.Certificate) bool { return bytes.Equal(other.RawSubject, link.RawIssuer) })
		if issuer < 0 {
			break
		}
		link = others[issuer]
	}
	s.key, err = x509.MarshalPKCS8PrivateKey(key)
	return s, err
}

func explainPKCS12(err error) error {
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return errStorePassword
	}
	return fmt.Errorf("it cannot be read as PKCS12 (%w); convert it to PEM with openssl", err)
}

func encodeCertificates(certificates [][]byte) string {
	var text []byte
	for _, certificate := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})...)
	}
	return string(text)
}

func encodeKey(key []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}
