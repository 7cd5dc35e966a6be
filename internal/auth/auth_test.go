package auth

import (
	"bytes"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"strings"
	"testing"
)

func TestAnUnknownUserLooksKnown(t *testing.T) {
	users := Users{Secret: []byte("s"), ByName: map[string][]Credential{"a": {FromSalted(SHA256, 8192, []byte("z9z9z9z9"), nil)}}}
	challenge := func(name string) string {
		answer, _, err := users.Begin("SCRAM-SHA-256")([]byte("n,,n=" + name + ",r=x"))
		if err != nil {
			t.Fatal(err)
		}
		_, rest, _ := strings.Cut(string(answer), ",")
		return rest
	}
	if b, again := challenge("b"), challenge("b"); b != again || b == challenge("c") || len(b) != len(challenge("a")) || !strings.HasSuffix(b, "i=8192") {
		t.Errorf("got %q, then %q", b, again)
	}
}

func TestProofs(t *testing.T) {
	stored, _ := FromPassword(SHA256, "right")
	users := Users{ByName: map[string][]Credential{"a": {stored}}}
	for _, password := range []string{"right", "wrong"} {
		for _, before := range []string{"", "x", "y"} { // the second is librdkafka's way
			login := users.Begin("SCRAM-SHA-256")
			challenge, _, _ := login([]byte("n,,n=a,r=x"))
			nonce, _, _ := strings.Cut(string(challenge[2:]), ",")
			final := "c=biws,r=" + before + nonce
			salted, _ := pbkdf2.Key(sha256.New, password, stored.Salt, stored.Iterations, sha256.Size)
			proof := SHA256.mac(salted, "Client Key")
			subtle.XORBytes(proof, proof, SHA256.mac(SHA256.sum(proof), "n=a,r=x,"+string(challenge)+","+final))
			if _, user, err := login([]byte(final + ",p=" + base64.StdEncoding.EncodeToString(proof))); (user == "a") != (password == "right" && before != "y") {
				t.Errorf("%s, %q: got %q, %v", password, before, user, err)
			}
		}
	}
}

func FuzzLogin(f *testing.F) {
	f.Add("n,,n=a,r=x", "c=biws,r=xx,p=AAAA")
	f.Add("\x00a\x00b", "")
	users := Users{ByName: map[string][]Credential{"a": {FromSalted(SHA256, 1, []byte{1}, []byte{2})}}}
	f.Fuzz(func(t *testing.T, first, second string) {
		for _, mechanism := range Mechanisms {
			login := users.Begin(mechanism)
			for _, message := range []string{first, second} {
				if _, user, _ := login([]byte(message)); user != "" {
					t.Fatalf("%s let %q in", mechanism, user)
				}
			}
		}
	})
}

func TestNameRules(t *testing.T) {
	rules, err := ParseNameRules(`RULE:^CN=(.*?),OU=a\/b$/$1x/U, RULE:CN=(\w+),.*/$1/ ,DEFAULT`)
	if err != nil {
		t.Fatal(err)
	}
	for subject, want := range map[string]string{"CN=al,OU=a/b": "ALX", "CN=al,O=c": "al", "O=c,CN=al,O=d": "O=c,CN=al,O=d"} {
		if got, err := rules.User(subject); got != want {
			t.Errorf("%s: got %q, %v", subject, got, err)
		}
	}
}

func FuzzNameRules(f *testing.F) {
	f.Add(`RULE:CN=(.*)/$1/L`, "CN=a")
	f.Fuzz(func(t *testing.T, text, subject string) {
		if rules, err := ParseNameRules(text + ",DEFAULT"); err == nil {
			if _, err := rules.User(subject); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func FuzzReadPassword(f *testing.F) {
	f.Add([]byte("\xff\xfea\x00\r\x00\n\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if password, err := ReadPassword(bytes.NewReader(data)); err == nil && (password == "" || strings.ContainsAny(password, "\r\n\x00")) {
			t.Fatalf("got %q", password)
		}
	})
}
