package clientconfig

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/security/auth/authtest"
	"github.com/kauri/kauri/internal/security/jaas"
)

const (
	secret = "hunter2"

	plainHead = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
	jaasHead  = plainHead + "sasl.jaas.config=" + jaas.PlainModule + " required "
	javaLogin = jaasHead + `username="ann" password="` + secret + `";` + "\n"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// read fails the test if a message gives away the secret or any PEM.
func read(t *testing.T, text string) (auth.Login, []string, error) {
	t.Helper()
	login, warnings, err := Read(authtest.Write(t, text))
	if said := fmt.Sprint(warnings, err); strings.Contains(said, secret) || strings.Contains(said, "-----") {
		t.Errorf("a message quotes the file: %s", said)
	}
	return login, warnings, err
}

func wantRefusal(t *testing.T, text, cause string) {
	t.Helper()
	if login, _, err := read(t, text); err == nil || !strings.Contains(err.Error(), cause) || login != (auth.Login{}) {
		t.Errorf("%q: got %v, want an error with %q", text, err, cause)
	}
}

func TestPasswordsArriveUnchanged(t *testing.T) {
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	continued := jaasHead + "\\\n  username=\"ann\" \\\n  password=\"a b\";"
	for name, c := range map[string]struct{ text, password string }{
		"Java":                     {javaLogin + "acks=all\ngroup.id=g\nschema.registry.ssl.truststore.location=x\nsasl.kerberos.service.name=kafka", secret},
		"continued lines":          {continued, "a b"},
		"CRLF and a BOM":           {"\ufeff" + strings.ReplaceAll(continued, "\n", "\r\n"), "a b"},
		"UTF-16":                   {must(utf16.String(continued)), "a b"},
		"two layers of escapes":    {jaasHead + `username=ann password=" a\\"b\\\\c\u00e9#${x} ";`, ` a"b\cé#${x} `},
		"ISO 8859-1":               {jaasHead + "username=ann password='caf\xe9';", "café"},
		"UTF-8":                    {jaasHead + "username=ann password='café';", "café"},
		"a last backslash":         {strings.TrimSpace(javaLogin) + ` \`, secret},
		"letter case and spaces":   {"Security.Protocol : sasl_plaintext \nSASL.MECHANISMS = plain\nsasl.username=ann\nsasl.password = Ab \n", "Ab"},
		"librdkafka has no escape": {plainHead + "acks=1\rsasl.password=a\\user\\\rsasl.username=ann\r", `a\user\`},
		"a space of Unicode's":     {plainHead + "sasl.username=ann\nsasl.password=a\u00a0\n", "a\u00a0"},
		"both clients' names":      {javaLogin + "sasl.username=ann\nsasl.password=" + secret, secret},
	} {
		login, warnings, err := read(t, c.text)
		if want := (auth.Login{Mechanism: auth.Plain, User: "ann", Password: c.password}); login != want || err != nil || warnings != nil {
			t.Errorf("%s: got %#v, %q, %v", name, login, warnings, err)
		}
	}
}

func TestTheProtocolChoosesTheLayers(t *testing.T) {
	scram := "sasl.mechanism=scram-sha-512\nsasl.jaas.config=" + jaas.ScramModule + " required username=ann password=pw;\n"
	for text, want := range map[string]auth.Login{
		"security.protocol=PLAINTEXT\nssl.truststore.location=\nssl.keystore.type=JKS":              {},
		"security.protocol=SSL\nssl.endpoint.identification.algorithm=HTTPS\nssl.ca.location=probe": {TLS: true},
		"security.protocol=SSL\nssl.endpoint.identification.algorithm=":                             {TLS: true, AnyHost: true},
		"security.protocol=ssl\nssl.endpoint.identification.algorithm=none":                         {TLS: true, AnyHost: true},
		"security.protocol=SASL_SSL\n" + scram:                                                      {TLS: true, Mechanism: "SCRAM-SHA-512", User: "ann", Password: "pw"},
	} {
		if login, warnings, err := read(t, text); login != want || err != nil || warnings != nil {
			t.Errorf("%q: got %#v, %q, %v", text, login, warnings, err)
		}
	}
}

func TestWhatIsNotFollowedDrawsAWarning(t *testing.T) {
	for text, want := range map[string]string{
		"acks=all": "neither TLS nor a login",
		"security.protocol=SSL\nssl.enabled.protocols=TLSv1.3":             "ssl.enabled.protocols is not applied",
		"security.protocol=SSL\nenable.ssl.certificate.verification=false": "verifies",
		javaLogin + "consumer.sasl.jaas.config=" + secret:                  "line 4 has another sasl.jaas.config",
	} {
		if _, warnings, err := read(t, text); err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], want) {
			t.Errorf("%q: got %q, %v", text, warnings, err)
		}
	}
}

var refusals = []struct{ text, cause string }{
	{"security.protocol=SASL_SSL", "means GSSAPI"},
	{"security.protocol=SASL_SSL\nsasl.mechanism=GSSAPI", "cannot log in by GSSAPI"},
	{"security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.client.secret=" + secret, "cannot log in by OAUTHBEARER"},
	{"security.protocol=SASL_SSL\nsasl.mechanism=AWS_MSK_IAM\nsasl.client.callback.handler.class=IAM", "cannot log in by AWS_MSK_IAM"},
	{"security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\\\nsasl.password=" + secret, "sasl.mechanism must be one of"},
	{jaasHead + `username=id password=` + secret + ` tokenauth="true";`, "delegation token"},
	{jaasHead + `username=ann password="${file:/` + secret + `:pw}";`, "placeholder"},
	{jaasHead + "\n  username=ann\n  password=" + secret + ";", "must end with ';'"},
	{jaasHead + "username=" + secret + ";", "needs a username and a password"},
	{jaasHead + `username=ann password="\ud83d\ude00";`, "cannot be read"},
	{plainHead + "sasl.jaas.config=" + secret + " required;", "the login module must be"},
	{javaLogin + "sasl.password=other", "keep one login"},
	{javaLogin + "sasl.mechanisms=SCRAM-SHA-256", "both sasl.mechanism and sasl.mechanisms"},
	{javaLogin + "sasl.login.callback.handler.class=Vault", "sasl.login.callback.handler.class"},
	{javaLogin + "Security.Protocol=SASL_SSL", "two spellings"},
	{javaLogin + "ssl.truststore.location=ca.pem", "nothing would be encrypted"},
	{"security.protocol=SSL\nsasl.password=" + secret, "there would be no login"},
	{"sasl.mechanism=PLAIN", "there would be no login"},
	{"ssl.ca.location=ca.pem", "nothing would be encrypted"},
	{"security.protocol=TLS", "security.protocol must be"},
	{"acks=1\nsecurty.protocol=SSL", "line 2 has a security setting that no client knows; the nearest is security.protocol"},
	{"KAFKA_SECURITY_PROTOCOL=SSL", "the nearest is security.protocol"},
	{"{\n\"security.protocol\": \"SSL\"\n}", "the nearest is security.protocol"},
	{"sasl.password-" + secret, "line 1 has a security setting"},
	{"source.security.protocol=SSL", "behind a prefix"},
	{"security.protocol=SSL\nssl.truststore.path=ca.pem", "line 2 has a security setting"},
	{"security.protocol=SSL\nssl.crl.location=crl.pem", "ssl.crl.location"},
	{"security.protocol=SSL\nssl.endpoint.identification.algorithm=off", "must be https"},
	{"security.protocol=SSL\nssl.truststore.location=absent\\\nssl.truststore.password=" + secret, "ssl.truststore.location: "},
	{"acks=1\n=" + secret, "line 2"},
	{"ssl.key.password=" + secret + `\user`, "line 1"},
	{"\xfe\xed\xfe\xed\x00\x00\x00\x02", "not a properties file"},
	{"-----BEGIN CERTIFICATE-----\n", "not a properties file"},
}

func TestRefusalsNameTheCause(t *testing.T) {
	for _, c := range refusals {
		wantRefusal(t, c.text, c.cause)
	}
	wantRefusal(t, strings.Repeat("#", maxFileBytes+1), "more than")
	absent := filepath.Join(t.TempDir(), "absent")
	if _, _, err := Read(absent); err == nil || !strings.Contains(err.Error(), absent) {
		t.Errorf("a missing file: got %v", err)
	}
}

func FuzzProperties(f *testing.F) {
	f.Add(javaLogin)
	for _, c := range refusals {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// The fuzzer must not choose files to open.
		if parsed, err := parseFile([]byte(text)); err == nil && strings.Contains(fmt.Sprint(parsed.values), ".location:") {
			return
		}
		login, warnings, err := parse([]byte(text))
		if said := fmt.Sprint(warnings, err); strings.Contains(said, secret) {
			t.Errorf("a message quotes the file: %s", said)
		}
		if _, unusable := login.SASL(); err == nil && (unusable != nil || (login.Mechanism == "") != (login.Password == "")) {
			t.Errorf("accepted %#v", login)
		}
	})
}
