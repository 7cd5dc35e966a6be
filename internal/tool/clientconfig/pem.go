package clientconfig

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"regexp"
	"strings"
)

var pemBoundary = regexp.MustCompile(`\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)\s*`)

// pemBlocks also takes PEM that is the value of a setting. There the line breaks have been lost
// to continued lines, or in librdkafka's files are spelled \n.
func pemBlocks(data []byte) (blocks []*pem.Block, err error) {
	data = pemBoundary.ReplaceAll(bytes.ReplaceAll(data, []byte(`\n`), []byte("\n")), []byte("\n$1\n"))
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	switch begun := bytes.Count(data, []byte("-----BEGIN ")); {
	case begun == 0:
		return nil, errUnknownFormat
	case begun != len(blocks):
		return nil, errors.New("its PEM is damaged or cut off; within a properties file, each of its lines but the last must end with a backslash")
	}
	return blocks, nil
}

func certificatesIn(blocks []*pem.Block) (certificates [][]byte) {
	for _, block := range blocks {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, block.Bytes)
		}
	}
	return certificates
}

// keyIn returns the first private key as unencrypted PKCS#8, or nil if there is none.
func keyIn(blocks []*pem.Block, password string) ([]byte, error) {
	for _, block := range blocks {
		if !strings.HasSuffix(block.Type, "PRIVATE KEY") {
			continue
		}
		key, err := decodeKey(block, password)
		if err != nil {
			return nil, err
		}
		return x509.MarshalPKCS8PrivateKey(key)
	}
	return nil, nil
}

//nolint:staticcheck // OpenSSL's old encryption of PEM is weak, but keys that were made for librdkafka have it
func decodeKey(block *pem.Block, password string) (key crypto.PrivateKey, err error) {
	der, unreadable := block.Bytes, errors.New("its private key is damaged, or of an unknown kind")
	if x509.IsEncryptedPEMBlock(block) {
		// A wrong password often shows only when the result is parsed.
		unreadable = errKeyPassword
		if der, err = x509.DecryptPEMBlock(block, []byte(password)); err != nil {
			return nil, unreadable
		}
	}
	switch block.Type {
	case "ENCRYPTED PRIVATE KEY":
		return decryptPKCS8(der, password)
	case "RSA PRIVATE KEY":
		key, err = x509.ParsePKCS1PrivateKey(der)
	case "EC PRIVATE KEY":
		key, err = x509.ParseECPrivateKey(der)
	default:
		key, err = x509.ParsePKCS8PrivateKey(der)
	}
	if err != nil {
		return nil, unreadable
	}
	return key, nil
}
