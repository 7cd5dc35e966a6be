package auth

import (
	"crypto/hmac"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"strings"

	"github.com/xdg-go/scram"
)

// Plain is the mechanism that sends the password itself.
const Plain = "PLAIN"

// Mechanisms are those that [Users.Begin] knows.
var Mechanisms = []string{SHA512.String(), SHA256.String(), Plain}

// ErrLogin is all that a client learns of why it failed.
var ErrLogin = errors.New("the user name or the password is wrong")

// An Exchange is the server's side of one SASL login. It answers each message of the
// client, and returns the user with its last answer.
type Exchange func(message []byte) (answer []byte, user string, err error)

// Begin starts a login by one of the [Mechanisms].
func (u Users) Begin(mechanism string) Exchange {
	for _, h := range []Hash{SHA256, SHA512} {
		if mechanism == h.String() {
			return (&scramLogin{users: u, hash: h}).step
		}
	}
	return u.plain
}

// plain checks a message of RFC 4616: authorization id, user and password, separated by
// NULs. No user may act as another.
func (u Users) plain(message []byte) (answer []byte, user string, err error) {
	parts := strings.Split(string(message), "\x00")
	if len(parts) != 3 || parts[0] != "" && parts[0] != parts[1] || parts[2] == "" {
		return nil, "", ErrLogin
	}
	stored := u.credential(parts[1], anyHash)
	if given, err := derive(stored.Hash, stored.Iterations, stored.Salt, parts[2]); err != nil || !hmac.Equal(given.StoredKey, stored.StoredKey) {
		return nil, "", ErrLogin
	}
	return nil, parts[1], nil
}

type scramLogin struct {
	users            Users
	hash             Hash
	stored           Credential
	talk             *scram.ServerConversation
	first, challenge string // the client's and the server's first messages
}

func (l *scramLogin) step(message []byte) (answer []byte, user string, err error) {
	if l.talk == nil {
		return l.begin(string(message))
	}
	verifier, err := l.talk.Step(string(message))
	if err != nil {
		verifier, err = l.finishDoubled(string(message))
	}
	if as := l.talk.AuthzID(); err != nil || as != "" && as != l.talk.Username() {
		return nil, "", ErrLogin
	}
	return []byte(verifier), l.talk.Username(), nil
}

func (l *scramLogin) begin(first string) (answer []byte, user string, err error) {
	server, err := scram.HashGeneratorFcn(l.hash.new).NewServer(func(name string) (scram.StoredCredentials, error) {
		l.stored = l.users.credential(name, l.hash)
		return scram.StoredCredentials{
			KeyFactors: scram.KeyFactors{Salt: string(l.stored.Salt), Iters: l.stored.Iterations},
			StoredKey:  l.stored.StoredKey, ServerKey: l.stored.ServerKey,
		}, nil
	})
	if err != nil {
		return nil, "", err
	}
	l.talk, l.first = server.NewConversation(), first
	if l.challenge, err = l.talk.Step(first); err != nil {
		return nil, "", ErrLogin
	}
	return []byte(l.challenge), "", nil
}

// finishDoubled checks the final message of an older librdkafka, which repeats its own
// nonce before the combined nonce that it was sent. The SCRAM library refuses that, but
// the proof still covers the server's nonce, so it cannot be replayed.
func (l *scramLogin) finishDoubled(final string) (verifier string, err error) {
	first := strings.Split(l.first, ",")
	if l.challenge == "" || len(first) < 4 {
		return "", ErrLogin
	}
	nonce, _, _ := strings.Cut(strings.TrimPrefix(l.challenge, "r="), ",")
	unproved := "c=" + base64.StdEncoding.EncodeToString([]byte(first[0]+","+first[1]+",")) + "," + first[3] + nonce
	encoded, doubled := strings.CutPrefix(final, unproved+",p=")
	key, err := base64.StdEncoding.DecodeString(encoded)
	if !doubled || err != nil || len(key) != l.hash.Size() {
		return "", ErrLogin
	}
	signed := strings.Join(append(first[2:], l.challenge, unproved), ",")
	subtle.XORBytes(key, key, l.hash.mac(l.stored.StoredKey, signed)) // turns the proof into the client key
	if !hmac.Equal(l.hash.sum(key), l.stored.StoredKey) {
		return "", ErrLogin
	}
	return "v=" + base64.StdEncoding.EncodeToString(l.hash.mac(l.stored.ServerKey, signed)), nil
}
