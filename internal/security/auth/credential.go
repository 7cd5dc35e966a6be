// Package auth finds out who is calling: by SASL (SCRAM or PLAIN) against salted
// credentials, or by the subject of a TLS certificate.
//
// These things always hold:
//
//   - No password is stored, and no error or log line holds a secret.
//   - A client cannot tell an unknown user from a wrong password, since an unknown user
//     is checked against a made-up credential that looks like a real one.
package auth

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"hash"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A Hash is a SCRAM mechanism, by its number in Kafka's protocol.
type Hash int8

// The hashes.
const (
	SHA256 Hash = 1
	SHA512 Hash = 2
)

// Kafka's bounds on SCRAM's iteration count.
const MinIterations, MaxIterations = 4096, 16384

// Known reports whether h is one of the hashes.
func (h Hash) Known() bool { return h == SHA256 || h == SHA512 }

// Size returns the length of a salted password in bytes.
func (h Hash) Size() int { return h.new().Size() }

// String returns the name of the SASL mechanism.
func (h Hash) String() string { return fmt.Sprint("SCRAM-SHA-", 8*h.Size()) }

func (h Hash) new() hash.Hash {
	if h == SHA512 {
		return sha512.New()
	}
	return sha256.New()
}

func (h Hash) mac(key []byte, text string) []byte {
	m := hmac.New(h.new, key)
	m.Write([]byte(text))
	return m.Sum(nil)
}

func (h Hash) sum(data []byte) []byte {
	d := h.new()
	d.Write(data)
	return d.Sum(nil)
}

// A Credential is what a SCRAM server stores (RFC 5802). It can check a password, and
// cannot give the password back.
type Credential struct {
	Hash       Hash   `json:"hash"`
	Iterations int    `json:"iterations"`
	Salt       []byte `json:"salt"`
	StoredKey  []byte `json:"storedKey"`
	ServerKey  []byte `json:"serverKey"`
}

// FromSalted makes a credential of a password that a client has salted.
func FromSalted(h Hash, iterations int, salt, salted []byte) Credential {
	return Credential{h, iterations, salt, h.sum(h.mac(salted, "Client Key")), h.mac(salted, "Server Key")}
}

// FromPassword makes a credential with a new salt.
func FromPassword(h Hash, password string) (Credential, error) {
	return derive(h, MinIterations, []byte(strings.ToLower(rand.Text())), password)
}

// derive takes the password's bytes as they are, since Kafka applies no SASLprep.
func derive(h Hash, iterations int, salt []byte, password string) (Credential, error) {
	salted, err := pbkdf2.Key(h.new, password, salt, iterations, h.Size())
	return FromSalted(h, iterations, salt, salted), err
}

// Users are all who can log in. A Users value is immutable.
type Users struct {
	// ByName has at most one credential for each hash, the strongest last.
	ByName map[string][]Credential `json:"byName,omitempty"`
	// Secret seeds the made-up salts of unknown users, so that every node gives the same.
	Secret []byte `json:"secret,omitempty"`
}

// anyHash asks for a user's strongest credential.
const anyHash Hash = 0

func pick(credentials []Credential, h Hash) (found Credential, ok bool) {
	for _, c := range credentials {
		if c.Hash == h || h == anyHash {
			found, ok = c, true
		}
	}
	return found, ok
}

// credential returns a user's credential, or a decoy for an unknown user. It makes the
// decoy in both cases, so that the time it takes does not show which users exist.
func (u Users) credential(name string, h Hash) Credential {
	decoy := u.decoy(name, h)
	if c, ok := pick(u.ByName[name], h); ok {
		return c
	}
	return decoy
}

// decoy returns a credential that no password fits. Its salt is always the same for a
// name. Its iteration count, salt length and salt alphabet are those of a real user,
// who is picked by rendezvous hashing so that adding a user changes few decoys.
func (u Users) decoy(name string, h Hash) Credential {
	const javaSalt = "0123456789abcdefghijklmnopqrstuvwxyz"
	seed := SHA256.mac(u.Secret, name)
	model, best := Credential{Hash: max(h, SHA256), Iterations: MinIterations, Salt: []byte(javaSalt[:26])}, uint64(0)
	for other, credentials := range u.ByName {
		if c, ok := pick(credentials, h); ok {
			if score := xxhash.Sum64String(string(seed) + other); score >= best {
				model, best = c, score
			}
		}
	}
	var salt []byte
	for len(salt) < len(model.Salt) {
		salt = append(salt, model.Hash.mac(seed, string(salt))...)
	}
	salt = salt[:len(model.Salt)]
	// These are the alphabets of the salts that FromPassword and Kafka's Java client make.
	for _, alphabet := range []string{"abcdefghijklmnopqrstuvwxyz234567", javaSalt} {
		if strings.Trim(string(model.Salt), alphabet) == "" {
			for i, b := range salt {
				salt[i] = alphabet[int(b)%len(alphabet)]
			}
			break
		}
	}
	return FromSalted(model.Hash, model.Iterations, salt, []byte(rand.Text()))
}

const maxPasswordBytes = 1 << 10

// ReadPassword reads one line, in UTF-8 or, with a byte order mark, in UTF-16.
func ReadPassword(from io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), 2*maxPasswordBytes))
	if err != nil {
		return "", err
	}
	password := strings.TrimRight(string(data), "\r\n")
	if password == "" || len(password) > maxPasswordBytes || strings.ContainsAny(password, "\r\n\x00") || !utf8.ValidString(password) {
		return "", fmt.Errorf("a password must be one line of UTF-8, of 1 to %d bytes", maxPasswordBytes)
	}
	return password, nil
}

// ReadPasswordFile is [ReadPassword] for a file.
func ReadPasswordFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return ReadPassword(file)
}
