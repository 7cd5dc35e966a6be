package auth

import (
	"bytes"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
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

func TestASubjectIsWrittenAsJavaDoes(t *testing.T) {
	raw, _ := hex.DecodeString("3081bc31133011060a0992268993f22c6401191603636f6d31173015060a0992268993f22c64011916076578616d706c65310b3009060355040613024445" +
		"310c300a06035504090c03412031310b300906035504110c02313231133011060355040a0c0a412c20423d23633bc3a9310c300a060355040b0c03207820" +
		"311e300a06035504030c036170703010060a0992268993f22c6401010c0275373114301206092a864886f70d01090116056140622e63310b3009060355040513023432")
	// From X500Principal.getName.
	const want = `2.5.4.5=#13023432,1.2.840.113549.1.9.1=#16056140622e63,CN=app+UID=u7,OU=\ x\ ,O=A\, B\=\#c\;é,2.5.4.17=#0c023132,STREET=A 1,C=DE,DC=example,DC=com`
	if got := Subject(&x509.Certificate{RawSubject: raw}); got != want {
		t.Errorf("got %s", got)
	}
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
