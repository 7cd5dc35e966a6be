package clientconfig

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/security/auth/authtest"
)

// keys are a client's key and certificate and their authority, from which a test makes each kind of store.
type keys struct {
	t              testing.TB
	authority, own *x509.Certificate
	key            *ecdsa.PrivateKey
	want           auth.Login
}

func newKeys(t testing.TB) keys {
	authority := authtest.NewAuthority(t)
	issued := authority.Issue("ann")
	pair := must(tls.LoadX509KeyPair(issued, issued))
	trust := must(os.ReadFile(authority.File))
	block, _ := pem.Decode(trust)
	return keys{t, must(x509.ParseCertificate(block.Bytes)), pair.Leaf, pair.PrivateKey.(*ecdsa.PrivateKey), auth.Login{
		TLS: true, Trust: string(trust), Chain: encodeCertificates(pair.Certificate), Key: encodeKey(must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))),
	}}
}

func (k keys) write(data []byte) string { return filepath.ToSlash(authtest.Write(k.t, string(data))) }

// jks makes a store with the authority, and with the key under each of the aliases.
func (k keys) jks(keyPassword string, aliases ...string) []byte {
	made := keystore.New()
	err := made.SetTrustedCertificateEntry("ca", keystore.TrustedCertificateEntry{Certificate: keystore.Certificate{Type: "X.509", Content: k.authority.Raw}})
	for _, alias := range aliases {
		err = must(err, made.SetPrivateKeyEntry(alias, keystore.PrivateKeyEntry{
			PrivateKey: must(x509.MarshalPKCS8PrivateKey(k.key)), CertificateChain: []keystore.Certificate{{Type: "X.509", Content: k.own.Raw}},
		}, []byte(keyPassword)))
	}
	var data bytes.Buffer
	must(must(&data, err), made.Store(&data, []byte(secret)))
	return data.Bytes()
}

func encryptedPEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: der})
}

func (k keys) pbes2() []byte {
	return encryptedPEM(must(pkcs8.MarshalPrivateKey(k.key, []byte(secret), nil)))
}

// tripleDES cuts the key out of a legacy PKCS12 store, so that another implementation has encrypted it.
func (k keys) tripleDES() []byte {
	keyBag := must(asn1.Marshal(asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 10, 1, 2}))
	_, rest, _ := bytes.Cut(must(pkcs12.LegacyDES.Encode(k.key, k.own, nil, secret)), keyBag)
	var value asn1.RawValue
	must(asn1.Unmarshal(rest, &value))
	return encryptedPEM(value.Bytes)
}

//nolint:staticcheck // the deprecated encryption is what is tested
func (k keys) oldOpenSSL() []byte {
	return pem.EncodeToMemory(must(x509.EncryptPEMBlock(rand.Reader, "EC PRIVATE KEY", must(x509.MarshalECPrivateKey(k.key)), []byte(secret), x509.PEMCipher3DES)))
}

func overTLS(lines ...string) string { return "security.protocol=SSL\n" + strings.Join(lines, "\n") }

func TestEveryKindOfStoreGivesTheSameLogin(t *testing.T) {
	k, stranger := newKeys(t), newKeys(t)
	trust, chain, key := []byte(k.want.Trust), []byte(k.want.Chain), []byte(k.want.Key)
	continued := func(text []byte) string { return strings.ReplaceAll(string(bytes.TrimSpace(text)), "\n", " \\\n    ") }
	spelled := func(text []byte) string { return strings.ReplaceAll(string(text), "\n", `\n`) }
	hashed := t.TempDir()
	for name, text := range map[string]string{"1a2b3c4d.0": k.want.Trust, "other.pem": stranger.want.Trust} {
		must(name, os.WriteFile(filepath.Join(hashed, name), []byte(text), 0o600))
	}
	for name, text := range map[string]string{
		"JKS": overTLS("ssl.truststore.location="+k.write(k.jks("")), "ssl.truststore.password="+secret,
			"ssl.keystore.location="+k.write(k.jks("other", "ann")), "ssl.keystore.password="+secret, "ssl.key.password=other"),
		"JKS with one password": overTLS("ssl.truststore.location="+k.write(k.jks("")),
			"ssl.keystore.location="+k.write(k.jks(secret, "ann")), "ssl.keystore.password="+secret),
		"PKCS12 under the type JKS, with an unrelated certificate": overTLS("ssl.truststore.type=JKS", "ssl.truststore.password="+secret, "ssl.keystore.password="+secret,
			"ssl.truststore.location="+k.write(must(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{k.authority}, secret))),
			"ssl.keystore.location="+k.write(must(pkcs12.LegacyRC2.Encode(k.key, k.own, []*x509.Certificate{stranger.own}, secret)))),
		"PEM files": overTLS("ssl.truststore.location="+k.write(append([]byte("\ufeff"), bytes.ReplaceAll(trust, []byte("\n"), []byte("\r\n"))...)),
			"ssl.keystore.location="+k.write(append(k.pbes2(), chain...)), "ssl.key.password="+secret),
		"PEM on continued lines": overTLS("ssl.truststore.certificates="+continued(trust), "ssl.keystore.certificate.chain="+continued(chain),
			"ssl.keystore.key="+continued(k.tripleDES()), "ssl.key.password="+secret),
		"PEM with escapes": overTLS("ssl.truststore.certificates="+spelled(trust), "ssl.keystore.certificate.chain="+spelled(chain), "ssl.keystore.key="+spelled(key)),
		"librdkafka's files": overTLS("ssl.ca.location="+hashed, "ssl.certificate.location="+k.write(chain),
			"ssl.key.location="+k.write(k.oldOpenSSL()), "ssl.key.password="+secret),
		"librdkafka's values": overTLS("ssl.ca.pem="+spelled(trust), "ssl.certificate.pem="+spelled(chain), "ssl.key.pem="+spelled(key)),
	} {
		if login, warnings, err := read(t, text); login != k.want || err != nil || warnings != nil {
			t.Errorf("%s: got %#v, %q, %v", name, login, warnings, err)
		}
	}
}

func TestOneFileServesAsBothStores(t *testing.T) {
	k := newKeys(t)
	for _, data := range [][]byte{k.jks(secret, "own"), must(pkcs12.Modern.Encode(k.key, k.own, []*x509.Certificate{k.authority}, secret))} {
		path := k.write(data)
		login, warnings, err := read(t, overTLS("ssl.truststore.location="+path, "ssl.truststore.password="+secret, "ssl.keystore.location="+path, "ssl.keystore.password="+secret))
		if err != nil || login.Trust != k.want.Trust+k.want.Chain || login.Key != k.want.Key || (warnings != nil) != isPKCS12(data) {
			t.Errorf("got %#v, %q, %v", login, warnings, err)
		}
	}
}

func TestUnusableStoresAreRefused(t *testing.T) {
	k := newKeys(t)
	p12 := must(pkcs12.Modern.Encode(k.key, k.own, nil, secret))
	truststore := func(data []byte) string { return "ssl.truststore.location=" + k.write(data) }
	keystoreOf := func(data []byte) string { return "ssl.keystore.location=" + k.write(data) }
	for text, cause := range map[string]string{
		overTLS(truststore(k.jks("")), "ssl.truststore.password=wrong"):               "ssl.truststore.location: the store's password is wrong",
		overTLS(truststore(k.jks("")[:100])):                                          "damaged",
		overTLS(truststore(p12)):                                                      "password is wrong or missing",
		overTLS(truststore(p12[:100])):                                                "cannot be read as PKCS12",
		overTLS(truststore(nil)):                                                      "not JKS, PKCS12 or PEM",
		overTLS(truststore([]byte(k.want.Key))):                                       "holds no certificate",
		overTLS(truststore([]byte(k.want.Trust + k.want.Trust[:100]))):                "cut off",
		overTLS(truststore(make([]byte, maxFileBytes+1))):                             "more than",
		overTLS("ssl.ca.location=" + t.TempDir()):                                     "openssl rehash",
		overTLS("ssl.truststore.certificates=" + k.want.Trust):                        "must end with a backslash",
		overTLS(keystoreOf(p12), "ssl.keystore.password=wrong"):                       "ssl.keystore.location: the store's password is wrong",
		overTLS(keystoreOf(k.jks("other", "ann")), "ssl.keystore.password="+secret):   "ssl.key.password is wrong",
		overTLS(keystoreOf(k.jks(secret, "a", "b")), "ssl.keystore.password="+secret): "holds 2 private keys",
		overTLS(keystoreOf(k.pbes2())):                                                "ssl.key.password is wrong or missing",
		overTLS(keystoreOf(k.tripleDES()), "ssl.key.password=wrong"):                  "ssl.key.password is wrong",
		overTLS(keystoreOf(k.oldOpenSSL()), "ssl.key.password=wrong"):                 "ssl.key.password is wrong",
		overTLS(keystoreOf([]byte(k.want.Chain))):                                     "holds no private key",
		overTLS(keystoreOf([]byte(k.want.Trust + k.want.Key))):                        "does not match",
		overTLS("ssl.key.location=" + k.write([]byte(k.want.Key))):                    "needs its certificate",
	} {
		wantRefusal(t, text, cause)
	}
}

func FuzzPEM(f *testing.F) {
	k := newKeys(f)
	for _, key := range [][]byte{[]byte(k.want.Key), k.oldOpenSSL()} {
		f.Add(append(key, k.want.Chain...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		blocks, err := pemBlocks(data)
		if err != nil {
			return
		}
		if key, err := keyIn(blocks, secret); key != nil && err == nil {
			if _, err := x509.ParsePKCS8PrivateKey(key); err != nil {
				t.Errorf("the key is not PKCS#8: %v", err)
			}
		}
	})
}

func FuzzEncryptedKey(f *testing.F) {
	block, _ := pem.Decode(newKeys(f).tripleDES())
	f.Add(block.Bytes)
	f.Fuzz(func(t *testing.T, der []byte) {
		if key, err := decryptPKCS8(der, secret); (key == nil) == (err == nil) {
			t.Errorf("got %T and %v", key, err)
		}
	})
}
