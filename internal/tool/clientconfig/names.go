package clientconfig

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const securityProtocol = "security.protocol"

var (
	// saslNames and tlsNames are the settings that are read, and that show which layer a file means to use.
	saslNames = []string{"sasl.mechanism", "sasl.mechanisms", "sasl.jaas.config", "sasl.username", "sasl.password"}
	tlsNames  = []string{
		"ssl.truststore.location", "ssl.truststore.certificates", "ssl.truststore.password",
		"ssl.keystore.location", "ssl.keystore.key", "ssl.keystore.certificate.chain", "ssl.keystore.password", "ssl.key.password",
		"ssl.ca.location", "ssl.ca.pem", "ssl.certificate.location", "ssl.certificate.pem", "ssl.key.location", "ssl.key.pem",
		"ssl.endpoint.identification.algorithm",
	}
	// negotiatedNames narrow what TLS may agree on, which a Login cannot say.
	negotiatedNames = []string{"ssl.enabled.protocols", "ssl.cipher.suites", "ssl.curves.list", "ssl.sigalgs.list"}
	// unsupportedNames load a client's plug-ins, or add a check that kauri cannot make.
	unsupportedNames = []string{
		"sasl.client.callback.handler.class", "sasl.login.callback.handler.class", "sasl.login.class",
		"ssl.engine.factory.class", "ssl.engine.location", "ssl.engine.id", "ssl.crl.location",
	}
	// otherNames need no layer. A store's type is told from its contents, since Java too opens PKCS12 as the type JKS.
	otherNames = []string{
		securityProtocol, "enable.ssl.certificate.verification", "ssl.truststore.type", "ssl.keystore.type",
		"security.providers", "ssl.protocol", "ssl.provider", "ssl.providers", "ssl.ca.certificate.stores",
		"ssl.keymanager.algorithm", "ssl.trustmanager.algorithm", "ssl.secure.random.implementation", "ssl.client.auth",
	}
	knownNames = slices.Concat(saslNames, tlsNames, negotiatedNames, unsupportedNames, otherNames)

	// ofOtherMechanisms matches the settings that have no effect under PLAIN and SCRAM.
	ofOtherMechanisms = regexp.MustCompile(`^sasl\.(kerberos|oauthbearer|login\.(refresh|retry|connect|read))\.`)
	// aboutSecurity matches the families of the known names, also as the environment or another language spells them.
	aboutSecurity = regexp.MustCompile(`^\W*(kafka[._-])?(security|sasl|ssl|tls)[._-]`)
	placeholder   = regexp.MustCompile(`\$\{[^}]*:[^}]*\}`)
)

// checkNames refuses what looks like a security setting and is none, since a client would
// connect without it. It also refuses placeholders, which only a client's config providers can fill.
func (f *file) checkNames() error {
	for _, name := range slices.Sorted(maps.Keys(f.values)) {
		if slices.Contains(knownNames, name) {
			if placeholder.MatchString(f.values[name]) {
				return fmt.Errorf("%s has a ${provider:...} placeholder, which kauri cannot fill; put the value itself in a copy of the file", name)
			}
			continue
		}
		// A schema registry is another server, with a login of its own.
		if ofOtherMechanisms.MatchString(name) || strings.HasPrefix(name, "schema.registry.") {
			continue
		}
		if err := f.checkUnknown(name); err != nil {
			return err
		}
	}
	return nil
}

func (f *file) checkUnknown(name string) error {
	// Connect and MirrorMaker put "consumer." or a cluster's alias before a client's settings.
	for _, known := range knownNames {
		if !strings.HasSuffix(name, "."+known) {
			continue
		}
		if _, alsoBare := f.values[known]; !alsoBare {
			return fmt.Errorf("%s has %s behind a prefix, where a client would not see it; remove the prefix", f.placeOf(name), known)
		}
		if f.values[name] != f.values[known] {
			f.warn(fmt.Sprintf("%s has another %s behind a prefix; the one without a prefix is used", f.placeOf(name), known))
		}
		return nil
	}
	const mostEdits, mostCompared = 2, 100
	compared := name[:min(len(name), mostCompared)]
	edits := func(known string) int { return levenshtein.ComputeDistance(compared, known) }
	nearest := slices.MinFunc(knownNames, func(a, b string) int { return edits(a) - edits(b) })
	if edits(nearest) <= mostEdits || aboutSecurity.MatchString(name) {
		return fmt.Errorf("%s has a security setting that no client knows; the nearest is %s", f.placeOf(name), nearest)
	}
	return nil
}

func (f *file) checkUnsupported() error {
	if name := f.firstSet(unsupportedNames...); name != "" {
		return fmt.Errorf("kauri cannot do what %s asks for; remove it if the connection may do without", name)
	}
	return nil
}
